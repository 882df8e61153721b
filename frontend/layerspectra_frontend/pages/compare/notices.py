"""Alerts on the compare page about runs that are missing, unfinished or measured differently."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, dcc, html

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import Principal, Run
from layerspectra.schemas.view import View, ViewOptions
from layerspectra.spec import Tap
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison.captions import build_captions
from layerspectra_frontend.comparison.labels import build_run_labels, format_missing_runs, list_caveats
from layerspectra_frontend.comparison.query_string import parse_view
from layerspectra_frontend.comparison.run_data import (
    DisplayedRun,
    explain_missing_values,
    is_tap_missing,
    load_displayed_runs,
)
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.components import common, run_grid
from layerspectra_frontend.components.common import Component, ResultsLoader


def _build_alert(messages: Sequence[str], title: str | None = None, color: str = "yellow") -> Component:
    if not messages:
        return None
    body = messages[0] if len(messages) == 1 else common.build_notes(messages)
    return dmc.Alert(body, title=title, color=color, className="wrap", py="xs")


def build_link_alert(missing_ids: Sequence[str], ignored_items: Sequence[str]) -> Component:
    messages = [format_missing_runs(missing_ids)] if missing_ids else []
    if ignored_items:
        messages.append(f"Ignored invalid parts of this link: {'; '.join(ignored_items)}.")
    return _build_alert(messages)


def build_container() -> Component:
    tap_notice = [
        dmc.Text(id="compare-tap-message", size="sm"),
        dmc.Button("Measure it", id="compare-measure-tap", size="xs"),
    ]
    return html.Div(
        [
            html.Div(id="compare-progress", className="contents"),
            html.Div(id="compare-caveats", className="contents"),
            dmc.Alert(
                dmc.Group(tap_notice, justify="space-between"),
                id="compare-tap-alert",
                display="none",
                py="xs",
            ),
            html.Div(id="compare-tap-errors", className="contents"),
            dcc.Store(id="compare-tap-request"),
        ],
        className="contents",
    )


def build_progress(runs: Sequence[Run], selected_ids: Sequence[str]) -> list[Component]:
    """Show runs that have not succeeded, failed added analyses, and runs deleted since the page loaded."""
    rows = [
        dmc.Group(
            [dmc.Text(label, size="sm", className="wrap"), common.build_status(run)], justify="space-between"
        )
        for run, label in zip(runs, build_run_labels(runs), strict=True)
        if run.status != "succeeded"
    ]
    existing_ids = {run.id for run in runs}
    analysis_errors = [f"{run.name}: {run.error}" for run in runs if run.status == "succeeded" and run.error]
    return [
        build_link_alert([run_id for run_id in selected_ids if run_id not in existing_ids], ()),
        common.build_card(dmc.Stack(rows, gap="xs")) if rows else None,
        _build_alert(analysis_errors, common.ANALYSIS_FAILED_TITLE),
    ]


def _can_measure_tap(run: Run, tap: Tap | None, principal: Principal) -> bool:
    can_add_analyses = (
        run.status == "succeeded" and run.origin == "server" and principal.can_modify(run.owner)
    )
    return can_add_analyses and is_tap_missing(run.spec.analyses, tap)


def build_notices(
    displayed_runs: Sequence[DisplayedRun], view: ViewOptions, is_saved: bool, principal: Principal
) -> tuple[Any, ...]:
    """Return the alerts, then the missing-tap alert's display style, text and button display style."""
    alerts = [
        _build_alert(
            list_caveats([displayed.results for displayed in displayed_runs]),
            "These runs were measured differently",
        ),
        _build_alert(list(explain_missing_values(displayed_runs, view)), color="blue"),
    ]
    runs_without_tap = [
        displayed
        for displayed in displayed_runs
        if is_tap_missing(displayed.run.spec.analyses, view.tap) and not displayed.run.adding
    ]
    can_measure = not is_saved and any(
        _can_measure_tap(displayed.run, view.tap, principal) for displayed in runs_without_tap
    )
    labels = "; ".join(displayed.label for displayed in runs_without_tap)
    message = f"Some analyses were not measured at the {view.tap} tap: {labels}." if labels else ""
    if can_measure:
        message += " Measuring them needs no retraining."
    return alerts, common.get_display_style(runs_without_tap), message, common.get_display_style(can_measure)


def measure_tap(client: Client, view: View) -> list[str]:
    """Queue the view's tap for the user's runs that lack it, keeping their other taps. Return the errors."""
    error_messages = []
    for run in run_grid.fetch_runs_in_order(client, view.runs):
        if _can_measure_tap(run, view.tap, request_context.get_principal(client)):
            section = run.spec.analyses.taps
            taps = [*(section.taps if section.enabled else ()), view.tap]
            try:
                client.add_analyses(run.id, {"taps": {"taps": taps}}, replace=True)
            except ApiError as error:
                error_messages.append(f"{run.name}: {error}")
    return error_messages


def register_callbacks(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    @app.callback(
        Output("compare-caveats", "children"),
        Output("compare-tap-alert", "display"),
        Output("compare-tap-message", "children"),
        Output("compare-measure-tap", "display"),
        Output("compare-captions", "children"),
        Input("compare-debounced-view", "data"),
        State("compare-page", "data"),
        prevent_initial_call=True,
    )
    def render_notices(debounced: dict[str, Any], page: dict[str, Any]) -> tuple[Any, ...]:
        view = parse_view(debounced["view"])
        displayed_runs = load_displayed_runs(client, results_at, view)
        captions = [
            html.P([html.B(f"{title}. "), text])
            for title, text in build_captions(build_series(displayed_runs, view), view)
        ]
        return *build_notices(
            displayed_runs, view, page["isSaved"], request_context.get_principal(client)
        ), captions

    @app.callback(
        Output("compare-tap-request", "data"),
        Output("compare-tap-errors", "children"),
        Input("compare-measure-tap", "n_clicks"),
        State("compare-view", "data"),
        running=[(Output("compare-measure-tap", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def request_tap(click_count: int, view: dict[str, Any]) -> tuple[int, Component]:
        return click_count, _build_alert(
            measure_tap(client, parse_view(view)), common.ANALYSIS_FAILED_TITLE, "red"
        )
