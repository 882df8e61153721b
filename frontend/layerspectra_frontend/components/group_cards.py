"""Cards that aggregate several runs, for the group page and the comparison page."""

from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256

import dash_mantine_components as dmc
from dash import html

from layerspectra.findings.drop_off import format_correlation
from layerspectra.reporting.figures import projection
from layerspectra.reporting.figures.drop_off import plot_drop_off_scatter
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.tables import (
    SIGNIFICANCE_LEVEL,
    build_seed_table,
    format_seed_caption,
    is_significant,
)
from layerspectra.schemas.api import DropOffScatter, ProjectionTable
from layerspectra.schemas.results import Results
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

DROP_OFF_TITLE = "Drop-off against training accuracy"
DROP_OFF_CAPTION = (
    "Drop-off is the slope of uncentered effective dimension, as a fraction of its peak, against relative "
    "depth from the peak on. A lower value means a faster decline."
)
PROJECTION_CAPTION = (
    "Each layer's output is projected onto its top directions. A dotted line is a run's unprojected score."
)
SEEDS_CAPTION = (
    "Means over runs that differ only in their seed; a dotted line is the unprojected mean. Error bars are "
    "one standard deviation: for the score, that of unprojected minus projected."
)
T_TEST_CAPTION = (
    "Two-sided t-tests of unprojected minus projected, across seeds. Bold rows have p < "
    f"{SIGNIFICANCE_LEVEL}."
)
LEGEND_ROW_HEIGHT, MAX_LEGEND_ROWS = 19, 12  # px, and the row count above which a legend scrolls


def compute_digest(*values: object) -> str:
    """Hash `values` to skip redraws: every epoch increments the revision, but these cards rarely change."""
    return sha256(repr(values).encode()).hexdigest()


def build_drop_off_card(scatter: DropOffScatter, colors: Mapping[str, str] | None = None) -> Component:
    if scatter.n < 2:
        return None
    return common.build_titled_card(
        DROP_OFF_TITLE,
        DROP_OFF_CAPTION,
        common.build_graph("drop-off", figure=plot_drop_off_scatter(scatter, colors)),
        common.build_notes(([format_correlation(scatter)] if scatter.r is None else []) + scatter.notes),
    )


def _build_figures_by_quantity(
    scores: Sequence[str], build_figure: Callable[[str], Figure]
) -> dict[str, Figure]:
    return {key: build_figure(key) for key in [*dict.fromkeys(scores), "saturation", "dimensions"] if scores}


def _build_delta_graphs(figures: Mapping[str, Figure]) -> Component:
    legend_row_count = max(
        sum(trace.get("showlegend", True) for trace in figure["data"]) for figure in figures.values()
    )
    height = 340 + LEGEND_ROW_HEIGHT * min(legend_row_count, MAX_LEGEND_ROWS)
    return common.build_graph_row(
        [common.build_graph(f"delta-{key}", height, figure) for key, figure in figures.items()]
    )


def build_projection_figures(runs: Mapping[str, Results], colors: Sequence[str]) -> dict[str, Figure]:
    """Return the projection figures by quantity. `colors` has one entry per run."""
    scores = [projection.get_score_name(results) for results in runs.values() if results.projection]
    figures = _build_figures_by_quantity(
        scores, lambda quantity: projection.plot_compared_projections(runs, quantity)
    )
    for figure in figures.values():
        for element in [*figure["data"], *figure["layout"].get("shapes", ())]:
            if run_index := element.get("legendgroup"):  # the run's index as a string
                element["line"] = element["line"] | {"color": colors[int(run_index)]}
    return figures


def build_projection_card(figures: Mapping[str, Figure]) -> Component:
    return (
        common.build_titled_card("Projection", PROJECTION_CAPTION, _build_delta_graphs(figures))
        if figures
        else None
    )


def _build_t_test_table(table: ProjectionTable) -> Component:
    headers, rows = build_seed_table(table)
    formatted_rows = [
        [html.Strong(cell) for cell in cells] if is_significant(row) else cells
        for row, cells in zip(table.rows, rows, strict=True)
    ]
    caption = dmc.Text(format_seed_caption(table), size="sm", className="wrap", mb="xs")
    return html.Div([caption, common.build_table(headers, formatted_rows, "dense numeric")])


def build_seed_cards(group_id: str, tables: Sequence[ProjectionTable]) -> list[Component]:
    if not tables:
        return []
    scores = [table.score for table in tables]
    plots = _build_delta_graphs(
        _build_figures_by_quantity(scores, lambda key: projection.plot_seed_projections(tables, key))
    )
    downloads = [
        common.build_api_link(label, "groups", group_id, f"projection.{extension}")
        for label, extension in (("CSV", "csv"), ("LaTeX", "tex"))
    ]
    return [
        common.build_titled_card("Projection across seeds", SEEDS_CAPTION, plots),
        common.build_titled_card(
            "Does projection change the score?",
            T_TEST_CAPTION,
            dmc.Stack([_build_t_test_table(table) for table in tables], gap="xl", mt="xs"),
            control=dmc.Group(downloads, gap="xs"),
        ),
    ]
