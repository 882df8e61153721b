"""The dialog that trains a recommended variant of a run and compares it with its parent."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, ctx, dcc, html, no_update
from pydantic import ValidationError

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import MAX_VARIANT_SEEDS, VariantRequest, VariantResponse
from layerspectra.schemas.view import MAX_COMPARED_RUNS
from layerspectra.spec import get_field_errors
from layerspectra.text import format_count, pluralize
from layerspectra_frontend.comparison.query_string import build_compare_path
from layerspectra_frontend.components import modal
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms.controls import DESCRIPTION_BELOW_PROPS
from layerspectra_frontend.forms.parsing import format_list, parse_value

DESCRIPTION = (
    "The variant trains with the same data, training settings and seeds as this run, and is then compared "
    "with it seed by seed. This run is not changed."
)
SEEDS_DESCRIPTION = (
    f"One seed cannot separate a change from noise; use three or more. Up to {MAX_VARIANT_SEEDS}."
)


def build_button(advice_id: str, label: str, **props: Any) -> Component:
    return dmc.Button(label, id={"try": advice_id}, **props)


def build_dialog() -> Component:
    seeds = dmc.TextInput(
        id="try-seeds",
        label="Number of seeds",
        description=SEEDS_DESCRIPTION,
        inputProps={"inputMode": "numeric", "data-autofocus": True},
        **DESCRIPTION_BELOW_PROPS,
    )
    body = [
        dmc.Text(DESCRIPTION, size="sm"),
        seeds,
        dmc.Text(id="try-count", size="sm", fw=600, mih="2lh", **{"aria-live": "polite"}),
        dmc.Group(dmc.Button("Start", id="try-submit"), justify="end"),
    ]
    return html.Div(
        [
            modal.build_modal("try-dialog", dmc.Stack(body, gap="sm")),
            dcc.Store(id="try-advice"),
        ],
        className="contents",
    )


def describe_plan(plan: VariantResponse) -> tuple[str, str]:
    """Return a description of the runs that `plan` queues, and the label of the submit button."""
    seeds = f"{pluralize(len(plan.seeds), 'seed')} {format_list(sorted(plan.seeds))}"
    if not (queued_count := plan.new_parents + plan.new_variants):
        return f"Nothing to queue: the runs exist for {seeds}.", "Open the comparison"
    counts = {"of the variant": plan.new_variants, "of this network": plan.new_parents}
    breakdown = " and ".join(f"{count} {kind}" for kind, count in counts.items() if count)
    return (
        f"This queues {format_count(queued_count, 'run')}, {breakdown}. The verdict is over {seeds}.",
        f"Start {format_count(queued_count, 'run')}",
    )


def get_pairs_path(parents: list[str], variants: list[str]) -> str:
    """Return the path of a comparison of as many complete pairs as `MAX_COMPARED_RUNS` allows."""
    return build_compare_path(parents[: MAX_COMPARED_RUNS // 2] + variants[: MAX_COMPARED_RUNS // 2])


def _parse_seed_count(advice_id: str, seeds_text: str) -> int | None:
    return VariantRequest(
        advice=advice_id, seeds=parse_value(seeds_text.strip(), "integer") if seeds_text.strip() else None
    ).seeds


def _format_error(error: ValidationError | ApiError) -> str:
    fields = error.fields if isinstance(error, ApiError) else get_field_errors(error.errors())
    return " ".join(fields.values()) or str(error)


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("try-dialog", "opened"),
        Output("try-dialog", "title"),
        Output("try-advice", "data"),
        Output("try-seeds", "value"),
        Input({"try": ALL}, "n_clicks"),
        State("run-id", "data"),
        prevent_initial_call=True,
    )
    def open_dialog(_clicks: list[int | None], run_id: str) -> Any:
        if not (ctx.triggered_id and ctx.triggered[0]["value"]):  # triggered by a re-render, not by a click
            return no_update
        advice_id = ctx.triggered_id["try"]
        seed_count = len(client.try_advice(run_id, advice_id, dry_run=True).seeds)
        title = next(
            recommendation.title
            for recommendation in client.results(run_id).advice
            if recommendation.id == advice_id
        )
        return True, title, advice_id, str(seed_count)

    @app.callback(
        Output("try-count", "children"),
        Output("try-submit", "children"),
        Output("try-submit", "disabled"),
        Output("try-seeds", "error"),
        Input("try-advice", "data"),
        Input("try-seeds", "value"),
        State("run-id", "data"),
        prevent_initial_call=True,
    )
    def render_plan(advice_id: str | None, seeds_text: str | None, run_id: str) -> Any:
        if not advice_id:
            return no_update
        try:
            plan = client.try_advice(
                run_id, advice_id, _parse_seed_count(advice_id, seeds_text or ""), dry_run=True
            )
        except (ValidationError, ApiError) as error:
            return None, "Start", True, _format_error(error)
        return *describe_plan(plan), False, None

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Output("try-seeds", "error", allow_duplicate=True),
        Input("try-submit", "n_clicks"),
        Input("try-seeds", "n_submit"),
        State("try-advice", "data"),
        State("try-seeds", "value"),
        State("run-id", "data"),
        running=[(Output("try-submit", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def submit_variant(
        clicks: int | None, submits: int | None, advice_id: str | None, seeds_text: str, run_id: str
    ) -> Any:
        if not (advice_id and (clicks or submits)):
            return no_update
        try:
            response = client.try_advice(run_id, advice_id, _parse_seed_count(advice_id, seeds_text or ""))
        except (ValidationError, ApiError) as error:
            return no_update, _format_error(error)
        return get_pairs_path(response.parents, response.variants), None
