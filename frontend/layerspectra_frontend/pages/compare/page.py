"""The compare page, at `/compare` and, for a saved view, at `/v/TOKEN`.

The store `compare-view` holds the page's state. `assets/compare.js` updates it from the controls and writes
it to the URL. The modules `layer_plots`, `notices` and `updates` render it.
"""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.schemas.api import Run
from layerspectra.schemas.view import DEFAULT_MEASURES, MAX_COMPARED_RUNS, View, ViewOptions
from layerspectra.spec.registry import list_analyses
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison import table
from layerspectra_frontend.comparison.labels import build_run_labels
from layerspectra_frontend.comparison.plots import LAYER_PLOTS_TITLE
from layerspectra_frontend.comparison.query_string import ParsedComparison, parse_comparison_query
from layerspectra_frontend.comparison.run_data import fetch_stored_measure_keys
from layerspectra_frontend.comparison.series import assign_colors, group_seed_replicates
from layerspectra_frontend.components import common, layer_drawer, run_grid
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.pages.compare import (
    controls,
    layer_plots,
    notices,
    sharing,
    similarity,
    updates,
    verdicts,
)

MAX_RUN_OPTIONS = 50  # the newest runs; typing searches all
MAX_SEARCH_LENGTH = 200
SUBTITLE = "Each run's metrics, layer by layer."


def build_layout(client: Client, search: str) -> Component:
    return _build_page(client, search, None)


def build_shared_layout(client: Client, token: str, search: str = "") -> Component:
    """Build the page of a saved view. Options in `search` override the saved ones."""
    return _build_page(client, search, client.view(token))


def list_run_options(client: Client, selected_runs: list[Run], search: str = "") -> list[dict[str, str]]:
    """Return the run selector's options: `selected_runs`, then the newest runs that match `search`."""
    selected_ids = {run.id for run in selected_runs}  # by ID, since an active run changes between requests
    other_runs = [
        run for run in client.runs(limit=MAX_RUN_OPTIONS, search=search) if run.id not in selected_ids
    ]
    runs = selected_runs + other_runs
    labels = build_run_labels(selected_runs) + build_run_labels(runs)[len(selected_runs) :]
    return [{"value": run.id, "label": label} for run, label in zip(runs, labels, strict=True)]


def _select_default_measures(runs: list[Run]) -> list[str]:
    """Return the default measures that any run has enabled, or all of them if there is none."""
    enabled = {name for run in runs for name in run.spec.analyses.enabled}
    keys = {
        metric.address_key
        for analysis in list_analyses()
        if analysis.name in enabled
        for metric in analysis.metrics
    }
    return [key for key in DEFAULT_MEASURES if key in keys] or list(DEFAULT_MEASURES)


def _describe_selection(runs: list[Run], colors: dict[str, int]) -> dict[str, Any]:
    """Return the data of the store `compare-selection`. Any change to it redraws the page."""
    return {
        "runs": [run.id for run in runs],
        "colors": colors,
        "seedGroups": [[runs[index].id for index in group] for group in group_seed_replicates(runs)],
        "deltas": sorted({run.spec.analyses.saturation.delta for run in runs}),
        "epochs": max((run.spec.training.epochs for run in runs), default=0),
    }


def _list_revisions(runs: list[Run]) -> list[list[Any]]:
    return [[run.id, run.revision, run.name] for run in runs]


def _resolve_options(query: ParsedComparison, runs: list[Run], is_saved: bool) -> ViewOptions:
    """Adapt the options to `runs`, the query's runs that still exist."""
    options, run_ids = query.options, [run.id for run in runs]
    colors = options.colours
    if not colors and len(runs) < len(query.runs):
        # A URL omits colors that follow the run order, and a deleted run must not shift them.
        colors = {run_id: index for index, run_id in enumerate(query.runs)}
    update: dict[str, Any] = {"colours": assign_colors(runs, colors)}
    update |= {key: None for key in similarity.SELECT_LABELS if getattr(options, key) not in run_ids}
    if not is_saved and tuple(options.measures) == DEFAULT_MEASURES:
        update["measures"] = _select_default_measures(runs)
    return options.model_copy(update=update)


def _build_run_selector(client: Client, runs: list[Run], is_saved: bool) -> Component:
    selector = dmc.MultiSelect(
        id="compare-runs",
        data=[] if is_saved else list_run_options(client, runs),
        value=[run.id for run in runs],
        placeholder="Add a run",
        searchable=True,
        hidePickedOptions=True,
        maxValues=MAX_COMPARED_RUNS,
        filter={"function": "keepAllOptions"},
        nothingFoundMessage="No other run",
        **{"aria-label": "Runs"},
    )
    return html.Div(selector, hidden=is_saved)


def _build_heading(client: Client, saved_view: View | None) -> list[Component]:
    note = saved_view.note if saved_view else ""
    title = (saved_view.title or "Shared comparison") if saved_view else "Compare"
    restore_link = html.A("Restore the saved view", id="compare-restore", hidden=True)
    actions = sharing.build_actions(bool(saved_view), request_context.get_principal(client))
    return [
        common.build_heading(title, [None if note else f"{SUBTITLE} ", restore_link], actions),
        dmc.Text(note, className="compare-note wrap") if note else None,
    ]


def _build_page(client: Client, search: str, saved_view: View | None) -> Component:
    is_saved = saved_view is not None
    query = parse_comparison_query(search, saved_view)
    runs = run_grid.fetch_runs_in_order(client, query.runs)
    if stored_keys := fetch_stored_measure_keys(client, runs):
        query = parse_comparison_query(search, saved_view, stored_keys)
    options = _resolve_options(query, runs, is_saved)
    selection = _describe_selection(runs, options.colours)
    view = options.model_dump(mode="json") | {"runs": selection["runs"]}
    if saved_view:
        view |= {"title": saved_view.title, "note": saved_view.note}
    base_view = (saved_view or ViewOptions()).model_dump(mode="json")
    page_state = {
        "initialView": view,
        "baseView": base_view,
        "isSaved": is_saved,
        "rescaledAxes": controls.get_rescaled_axes(),
    }
    empty_message = (
        "All runs of this view have been deleted." if is_saved else "Select runs above to compare them."
    )
    missing_ids = [run_id for run_id in query.runs if run_id not in selection["runs"]]
    return dmc.Stack(
        [
            *_build_heading(client, saved_view),
            notices.build_link_alert(missing_ids, query.ignored),
            _build_run_selector(client, runs, is_saved),
            notices.build_container(),
            common.build_card(
                dmc.Text(empty_message, c="dimmed", ta="center", py="xl"),
                id="compare-empty",
                display=common.get_display_style(not runs),
            ),
            html.Div(_build_body(options, runs, stored_keys), id="compare-body", hidden=not runs),
            layer_drawer.build_drawer(),
            dcc.Store(id="compare-view", data=view if runs else None),
            dcc.Store(id="compare-page", data=page_state),
            dcc.Store(id="compare-selection", data=selection),
            dcc.Store(id="compare-revisions", data=_list_revisions(runs)),
            dcc.Interval(
                id="compare-poll", interval=common.POLL_MILLISECONDS, disabled=common.are_all_finished(runs)
            ),
            *updates.build_stores(),
        ],
        className="compare",
    )


def _build_body(options: ViewOptions, runs: list[Run], stored_keys: list[str]) -> list[Component]:
    measure_titles = controls.get_measure_titles(options, stored_keys)
    run_plots_heading = [
        dmc.Group(
            [
                dmc.Title("Run by run", order=2, size="h4"),
                controls.build_run_plot_controls(options, measure_titles),
            ],
            justify="space-between",
        ),
        dmc.Text(id="compare-each-caption", c="dimmed", size="xs"),
    ]
    content = [
        verdicts.build_container(),
        common.build_titled_card(
            LAYER_PLOTS_TITLE,
            None,
            layer_plots.build_container(),
            html.Div(id="compare-captions"),
            control=controls.build_layer_plot_controls(options),
        ),
        common.build_titled_card(table.TITLE, table.CAPTION, html.Div(id="compare-table")),
        dmc.Stack(run_plots_heading, gap=4, mt="xs"),
        html.Div(id="compare-each-plots"),
        similarity.build_card(options),
        html.Div(id="compare-findings", className="contents"),
    ]
    return [controls.build_sidebar(options, runs, measure_titles), dmc.Stack(content, miw=0)]


def register_callbacks(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    @app.callback(
        Output("compare-runs", "data"),
        Input("compare-runs", "searchValue"),
        State("compare-runs", "value"),
        prevent_initial_call=True,
    )
    def search_runs(search: str | None, run_ids: list[str]) -> list[dict[str, str]]:
        selected_runs = run_grid.fetch_runs_in_order(client, run_ids)
        return list_run_options(client, selected_runs, (search or "").strip()[:MAX_SEARCH_LENGTH])

    @app.callback(
        Output("compare-selection", "data"),
        Output("compare-revisions", "data"),
        Output("compare-poll", "disabled"),
        Output("compare-progress", "children"),
        Input("compare-runs", "value"),
        Input("compare-poll", "n_intervals"),
        Input("compare-tap-request", "data"),
        Input("window-focus", "data"),  # a run may have been deleted in another window
        State("compare-selection", "data"),
        State("compare-revisions", "data"),
        State("compare-fold", "checked"),
    )
    def poll_runs(run_ids: list[str], *arguments: Any) -> Any:
        *_triggers, previous_selection, previous_revisions, is_folded = arguments
        runs = run_grid.fetch_runs_in_order(client, run_ids[:MAX_COMPARED_RUNS])
        previous_groups = previous_selection["seedGroups"] if is_folded else ()
        selection = _describe_selection(
            runs, assign_colors(runs, previous_selection["colors"], previous_groups)
        )
        revisions = _list_revisions(runs)
        return (
            no_update if selection == previous_selection else selection,
            no_update if revisions == previous_revisions else revisions,
            common.are_all_finished(runs),
            notices.build_progress(runs, run_ids),
        )

    app.clientside_callback(
        ClientsideFunction("compare", "initializePage"),
        Output("compare-narrow", "data"),
        Input("compare-page", "data"),
        State("compare-selection", "data"),
        State("compare-deltas", "data"),
    )
    app.clientside_callback(
        ClientsideFunction("compare", "handleChange"),
        Input("compare-selection", "data"),
        Input("compare-revisions", "data"),
        *(Input(*control) for control in controls.CONTROL_PROPERTIES),
        Input("compare-reset-delta", "n_clicks"),
        Input("compare-reset-zoom", "n_clicks"),
        prevent_initial_call=True,
    )
    # A separate callback, because these inputs also exist on the run page, which lacks the controls.
    app.clientside_callback(
        ClientsideFunction("compare", "handleChange"),
        Input("detail-request", "data"),
        Input("detail-drawer", "opened"),
        prevent_initial_call=True,
    )
    app.clientside_callback(
        ClientsideFunction("compare", "handleLayerSelection"),
        Input("compare-layer", "value"),
        Input({"compare-plot": ALL}, "clickData"),
        prevent_initial_call=True,
    )
    layer_plots.register_route(app, client, results_at)
    notices.register_callbacks(app, client, results_at)
    updates.register_callbacks(app, client, results_at)
    verdicts.register_callbacks(app, client, results_at)
