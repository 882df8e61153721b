"""All plots of a view, for the compare page and the HTML export."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from layerspectra.client import Client
from layerspectra.findings.drop_off import build_drop_off_scatter
from layerspectra.reporting.figures import diagram, layers, similarity
from layerspectra.reporting.figures.drop_off import plot_drop_off_scatter
from layerspectra.reporting.figures.layer_axis import get_extra_label_height
from layerspectra.reporting.figures.metric_axes import get_measure_axis
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.api import DropOffScatter
from layerspectra.schemas.view import View, ViewOptions
from layerspectra_frontend.comparison import overlay
from layerspectra_frontend.comparison.axis import filter_visible_layers
from layerspectra_frontend.comparison.captions import (
    build_captions,
    format_run_finding,
    format_run_plot_caption,
)
from layerspectra_frontend.comparison.run_data import (
    DisplayedRun,
    build_displayed_family,
    get_primary_split,
    load_displayed_runs,
)
from layerspectra_frontend.comparison.series import Series, build_series, list_members
from layerspectra_frontend.comparison.similarity import load_similarity_pair, plot_similarity_pair
from layerspectra_frontend.components import group_cards, verdicts
from layerspectra_frontend.components.common import ResultsLoader

LAYER_PLOTS_TITLE = "Layer by layer"
RUN_PLOT_HEIGHT = 400  # px

type CaptionedFigure = tuple[str, str, Figure]  # (title, caption, figure)


@dataclass(frozen=True)
class Plot:
    key: str  # the run ID, or "all" for an overlay
    title: str
    figure: Figure
    height: int  # px, excluding the legend
    series: Series | None = None  # supplies the color of the title's swatch
    caption: str = ""
    legend_entry_count: int = 0


def build_layer_plots(all_series: Sequence[Series], view: ViewOptions) -> list[Plot]:
    """Return the main figure: one overlay, or a small multiple per series."""
    if view.layout == "overlay":
        figure, height = (
            overlay.plot_overlay(all_series, view),
            overlay.get_figure_height(view, len(all_series)),
        )
        return [Plot("all", LAYER_PLOTS_TITLE, figure, height, legend_entry_count=len(all_series))]
    return [
        Plot(series.id, series.label, figure, overlay.get_figure_height(view, 1), series)
        for series, figure in zip(all_series, overlay.plot_small_multiples(all_series, view), strict=True)
    ]


def _plot_run(displayed: DisplayedRun, color: str, view: ViewOptions, is_narrow: bool) -> tuple[Figure, int]:
    """Return the figure that `view.each` selects, and its height."""
    results, height = displayed.results, RUN_PLOT_HEIGHT + get_extra_label_height(displayed.results)
    if view.each == "diagram":
        measure = get_measure_axis(view.diagram, view)
        values = {layer.name: measure.get_value(layer) for layer in results.layers}
        figure = diagram.plot_architecture(results, values, measure.axis["title"], vertical=is_narrow)
        return figure, diagram.get_vertical_height(results) if is_narrow else height
    if view.each == "heat":  # the cells are at the run's own delta, so the tail must be too
        stored_results = filter_visible_layers(displayed.stored_results, view)
        return layers.plot_saturation_by_epoch(stored_results, get_primary_split(view), view.heat), height
    # Removes the history, so that the plot cannot fall back to the latest epoch if the view's is missing.
    results = filter_visible_layers(results, view)
    results.layers = [layer.model_copy(update={"saturation_by_epoch": {}}) for layer in results.layers]
    return layers.plot_summary(results, color), height


def build_run_plots(all_series: Sequence[Series], view: ViewOptions, is_narrow: bool = False) -> list[Plot]:
    plots = []
    for series in all_series:
        for member in series.members:
            figure, height = _plot_run(member, series.color, view, is_narrow)
            plots.append(
                Plot(member.run.id, member.label, figure, height, series, format_run_finding(member, view))
            )
    return plots


def compute_drop_off_scatter(all_series: Sequence[Series]) -> tuple[DropOffScatter, dict[str, str]]:
    """Return the scatter at the view's tap, and colors by run ID. A series has one legend entry."""
    runs, run_colors = [], {}
    for series in all_series:
        for member in series.members:
            drop_off, run_colors[member.run.id] = member.results.drop_off, series.color
            update = {
                "name": series.label,
                "spec": member.results.spec or member.run.spec,
                "drop_off": drop_off and drop_off.slope,
                "peak_layer": drop_off and drop_off.peak_layer,
            }
            runs.append(member.run.model_copy(update=update))
    return build_drop_off_scatter(runs), run_colors


def build_projection_figures(all_series: Sequence[Series]) -> dict[str, Figure]:
    runs = {member.label: member.results for member in list_members(all_series)}
    return group_cards.build_projection_figures(
        runs, [series.color for series in all_series for _ in series.members]
    )


def _apply_height(plot: Plot) -> Figure:
    height = plot.height + group_cards.LEGEND_ROW_HEIGHT * plot.legend_entry_count
    return plot.figure | {"layout": plot.figure["layout"] | {"height": height}}


def build_view_figures(client: Client, results_at: ResultsLoader, view: View) -> list[CaptionedFigure]:
    """Return every figure of the view, in page order."""
    displayed_runs = load_displayed_runs(client, results_at, view)
    all_series = build_series(displayed_runs, view)
    plots = build_layer_plots(all_series, view)
    if plots:
        caption = " ".join(f"{title}: {text}" for title, text in build_captions(all_series, view))
        plots[0] = replace(plots[0], caption=caption)
    for plot in build_run_plots(all_series, view):
        plots.append(replace(plot, caption=f"{plot.caption} {format_run_plot_caption(view)}".strip()))
    figures = [(plot.title, plot.caption, _apply_height(plot)) for plot in plots]
    caption, heatmap = plot_similarity_pair(load_similarity_pair(client, all_series, view), view)
    if heatmap:
        figures.append((similarity.TITLE, caption, heatmap))
    scatter, run_colors = compute_drop_off_scatter(all_series)
    if scatter.n > 1:
        caption = " ".join([group_cards.DROP_OFF_CAPTION, *scatter.notes])
        figures.append((group_cards.DROP_OFF_TITLE, caption, plot_drop_off_scatter(scatter, run_colors)))
    for quantity, figure in build_projection_figures(all_series).items():
        figures.append((f"Projection: {quantity}", group_cards.PROJECTION_CAPTION, figure))
    return figures + verdicts.build_export_plots(build_displayed_family(displayed_runs), run_colors)
