"""The compare page's cards for verdicts on variants and for accuracy against cost."""

from collections.abc import Mapping
from typing import Any

from dash import Dash, Input, Output, State, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.findings.verdict import build_family
from layerspectra.reporting.figures import style
from layerspectra.schemas.family import Family, Verdict
from layerspectra.schemas.view import MAX_COMPARED_RUNS
from layerspectra.text import format_count
from layerspectra_frontend import request_context
from layerspectra_frontend.components import common, run_grid, verdicts
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.components.group_cards import compute_digest


def build_container() -> Component:
    cards = html.Div(id="compare-family", className="contents")
    return html.Div([cards, dcc.Store(id="compare-family-digest")], className="contents")


def _build_partial_verdict_note(client: Client, verdict: Verdict, home_path: str) -> Component:
    """Warn if more seeds were trained than are compared. For a guest, the API counts only the link's runs."""
    compared_count, run_id = len(verdict.variants), verdict.variants[0]
    full_verdict = next(
        (other for other in client.family(run_id).verdicts if run_id in other.variants), verdict
    )
    if (total_count := len(full_verdict.variants)) <= compared_count:
        return None
    link = common.build_link("See them all", f"{home_path}/runs/{verdict.parents[0]}", inherit=True)
    return html.P(
        [
            html.Strong(f"This is {compared_count} of the {format_count(total_count, 'seed')} tried. "),
            link,
            ".",
        ]
    )


def build_cards(client: Client, family: Family, run_colors: Mapping[str, str]) -> list[Component]:
    """Build the verdict card and the Pareto card. Without a verdict, the latter goes last on the page."""
    pareto_card = verdicts.build_pareto_card(family, run_colors)
    if not family.verdicts:
        return [html.Div(pareto_card, style={"order": 1}) if pareto_card else None]
    home_path = request_context.get_home_path(request_context.get_principal(client))
    panels = [
        verdicts.build_verdict_panel(
            verdict, home_path, caveat=_build_partial_verdict_note(client, verdict, home_path)
        )
        for verdict in family.verdicts
    ]
    caption = f"{verdicts.VERDICT_CAPTION} {verdicts.COMPARED_SEEDS_NOTE}"
    return [
        common.build_titled_card("Verdict", caption, html.Div(panels, className="panels"), id="verdicts"),
        pareto_card,
    ]


def register_callbacks(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    @app.callback(
        Output("compare-family", "children"),
        Output("compare-family-digest", "data"),
        Input("compare-family", "id"),  # Dash skips an initial call whose inputs are all outputs of others
        Input("compare-revisions", "data"),
        Input("compare-selection", "data"),
        State("compare-family-digest", "data"),
    )
    def render_family(
        _id: str, _revisions: list[Any], selection: dict[str, Any], previous_digest: str | None
    ) -> Any:
        runs = run_grid.fetch_runs_in_order(client, selection["runs"][:MAX_COMPARED_RUNS])
        run_colors = {run.id: style.get_color(selection["colors"].get(run.id, 0)) for run in runs}
        family = build_family([(run, results_at(run)) for run in runs])
        if (digest := compute_digest(family.verdicts, family.points, run_colors)) == previous_digest:
            return no_update
        return build_cards(client, family, run_colors), digest
