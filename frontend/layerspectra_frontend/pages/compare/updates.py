"""Rendering of everything below the layer-by-layer plots. Only changed components are sent to the browser."""

from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.schemas.view import View
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison.captions import format_run_plot_caption
from layerspectra_frontend.comparison.plots import (
    Plot,
    build_projection_figures,
    build_run_plots,
    compute_drop_off_scatter,
)
from layerspectra_frontend.comparison.query_string import parse_view
from layerspectra_frontend.comparison.run_data import load_displayed_runs, prefetch_eigenvalues
from layerspectra_frontend.comparison.series import Series, build_series, list_members
from layerspectra_frontend.comparison.table import build_comparison_columns
from layerspectra_frontend.components import common, group_cards
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.components.group_cards import compute_digest
from layerspectra_frontend.pages.compare import similarity

type Update = tuple[Any, dict[str, Any]]  # (component ID, properties to set)

MAX_HALF_WIDTH_LAYERS = 30  # the plot of a run with more layers takes a full row


def build_stores() -> list[Component]:
    return [dcc.Store(id=f"compare-{name}") for name in ("digests", "updates", "narrow", "debounced-view")]


def _build_swatch(series: Series) -> Component:
    return html.Span(
        className="swatch dashed" if series.is_dashed else "swatch", style={"background": series.color}
    )


def _build_table(all_series: Sequence[Series], home_path: str) -> Component:
    def build_run_link(label: str, run_id: str) -> Component:
        return dcc.Link(label, href=request_context.add_prefix(f"{home_path}/runs/{run_id}"))

    def build_name_cell(series: Series) -> list[Component]:
        runs = [member.run for member in series.members]
        if len(runs) == 1:
            return [
                _build_swatch(series),
                build_run_link(series.label, series.id),
                common.build_origin_tag(runs[0]),
            ]
        seed_links = [build_run_link(str(run.spec.training.seed), run.id) for run in runs]
        return [_build_swatch(series), series.label, html.Small(["Seeds", *seed_links])]

    def build_cell(text: str) -> list[Component]:
        first_line, *other_lines = text.split("\n")
        return [first_line, *map(html.Small, other_lines)]

    columns = {"Run": list(map(build_name_cell, all_series))}
    for header, texts in build_comparison_columns(all_series).items():
        if header != "Origin":  # shown as a tag in the name cell
            columns[header] = list(map(build_cell, texts))
    return common.build_table(list(columns), zip(*columns.values(), strict=True))


def _build_plot_card(plot: Plot, is_wide: bool) -> Component:
    title = [plot.series and _build_swatch(plot.series), plot.title]
    caption = dmc.Text(plot.caption, id={"compare-caption": plot.key}, size="sm", className="finding")
    graph = common.build_graph({"compare-plot": plot.key}, plot.height, plot.figure)
    return common.build_titled_card(title, None, caption, graph, className="full-width" if is_wide else "")


def compute_updates(
    plots: Sequence[Plot],
    other_updates: Sequence[Update],
    previous_digests: Mapping[str, str],
    wide_keys: Sequence[str],
) -> tuple[Any, dict[str, Any], dict[str, str]]:
    """Return the run cards (`no_update` if their layout is unchanged), the changed updates and digests."""
    plot_updates: list[Update] = [({"compare-plot": plot.key}, {"figure": plot.figure}) for plot in plots]
    plot_updates += [({"compare-caption": plot.key}, {"children": plot.caption}) for plot in plots]
    digests = {
        str(component_id): compute_digest(props) for component_id, props in [*plot_updates, *other_updates]
    }
    card_layouts = [
        (plot.key, plot.title, plot.series and plot.series.color_index, plot.height) for plot in plots
    ]
    digests["cards"] = compute_digest(card_layouts, wide_keys)
    rebuild_cards = previous_digests.get("cards") != digests["cards"]
    changed_updates = [
        (component_id, props)
        for component_id, props in (other_updates if rebuild_cards else [*plot_updates, *other_updates])
        if previous_digests.get(str(component_id)) != digests[str(component_id)]
    ]
    cards = [_build_plot_card(plot, plot.key in wide_keys) for plot in plots] if rebuild_cards else no_update
    return cards, {"cardsRebuilt": rebuild_cards, "updates": changed_updates}, digests


def _list_layer_options(all_series: Sequence[Series]) -> list[dict[str, Any]]:
    return [
        {
            "group": member.label,
            "items": [
                {"value": f"{member.run.id}:{layer.name}", "label": layer.name}
                for layer in member.results.layers
            ],
        }
        for member in list_members(all_series)
    ]


def _build_other_updates(all_series: Sequence[Series], view: View, home_path: str) -> list[Update]:
    findings = [
        group_cards.build_drop_off_card(*compute_drop_off_scatter(all_series)),
        group_cards.build_projection_card(build_projection_figures(all_series)),
    ]
    return [
        ("compare-table", {"children": _build_table(all_series, home_path)}),
        ("compare-each-caption", {"children": format_run_plot_caption(view)}),
        ("compare-layer", {"data": _list_layer_options(all_series)}),
        ("compare-findings", {"children": findings}),
    ]


def register_callbacks(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    @app.callback(
        Output("compare-each-plots", "children"),
        Output("compare-updates", "data"),
        Output("compare-digests", "data"),
        Input("compare-debounced-view", "data"),
        State("compare-narrow", "data"),
        State("compare-digests", "data"),
        prevent_initial_call=True,
    )
    def render_view(
        debounced: dict[str, Any], is_narrow: bool, previous_digests: dict[str, str] | None
    ) -> Any:
        view = parse_view(debounced["view"])
        displayed_runs = load_displayed_runs(client, results_at, view)
        all_series = build_series(displayed_runs, view)
        prefetch_eigenvalues(client, results_at, displayed_runs, view)
        wide_keys = [
            displayed.run.id
            for displayed in displayed_runs
            if len(displayed.results.layers) > MAX_HALF_WIDTH_LAYERS or len(displayed_runs) == 1
        ]
        home_path = request_context.get_home_path(request_context.get_principal(client))
        other_updates = _build_other_updates(all_series, view, home_path)
        other_updates += similarity.build_updates(client, all_series, view)
        return compute_updates(
            build_run_plots(all_series, view, is_narrow), other_updates, previous_digests or {}, wide_keys
        )

    app.clientside_callback(
        ClientsideFunction("compare", "queueUpdates"),
        Input("compare-updates", "data"),
        prevent_initial_call=True,
    )
