"""Plots of one run's effective dimension, by class and by epoch."""

from functools import partial
from statistics import fmean

from layerspectra.findings.drop_off import compute_relative_depths
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.layer_axis import (
    build_epoch_heatmap,
    build_epoch_traces,
    build_layer_figure,
    build_layer_traces,
    get_layer_points,
    get_main_path_points,
)
from layerspectra.reporting.figures.metric_axes import get_measure_axis
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.schemas.view import ViewOptions


def get_class_dimension(layer: LayerResult, class_name: str, centered: bool) -> float | None:
    by_class = layer.centered_effective_dimension_by_class if centered else layer.effective_dimension_by_class
    return by_class.get(class_name)


def _build_drop_off_traces(results: Results) -> list[Figure]:
    """Return a ring at the peak, and the least-squares line whose slope is the drop-off."""
    if not (drop_off := results.drop_off):
        return []
    color, peak_layer = style.TEXT_COLOR, drop_off.peak_layer
    ring = {"symbol": "circle-open", "size": 15, "color": color, "line": {"width": 2}}
    peak = [style.escape_text(peak_layer)], [drop_off.peak]
    traces = [style.build_line_trace(f"Peak, {peak_layer}", *peak, color, mode="markers", marker=ring)]
    if drop_off.slope is not None:
        all_depths = compute_relative_depths([(layer.name, layer.role) for layer in results.layers])
        depths = {name: depth for name, depth in all_depths.items() if depth >= all_depths[peak_layer]}
        mean_depth = fmean(depths.values())
        mean_value = fmean(layer.effective_dimension or 0 for layer in results.layers if layer.name in depths)
        fitted = [
            mean_value + drop_off.slope * drop_off.peak * (depth - mean_depth) for depth in depths.values()
        ]
        name, layer_names = f"Drop-off, slope {drop_off.slope:z.2f}", list(map(style.escape_text, depths))
        traces.append(style.build_line_trace(name, layer_names, fitted, color, "dash", mode="lines"))
    return [trace | {"hoverinfo": "skip"} for trace in traces]


def plot_dimension_by_class(results: Results, centered: bool) -> Figure:
    measure = get_measure_axis("dimension", ViewOptions(centered=centered))
    traces = []
    for index, class_name in enumerate(results.class_samples):
        get_value = partial(get_class_dimension, class_name=class_name, centered=centered)
        color, dash = style.get_color(index), "solid" if index < len(style.COLORS) else "dot"
        thin_line: Figure = {
            "mode": "lines",
            "line": {"color": color, "width": 1, "dash": dash},
            "opacity": 0.7,
        }
        points = get_main_path_points(results, get_value)
        traces.append(style.build_line_trace(class_name, *points, color, yhoverformat=".3f", **thin_line))
    traces += build_layer_traces(results, "Mean", measure.get_value, style.TEXT_COLOR)
    if not centered:
        traces += _build_drop_off_traces(results)
    return build_layer_figure(results, traces, measure.axis)


def plot_dimension_by_epoch(results: Results, centered: bool, as_heatmap: bool) -> Figure:
    """Plot curves for a few evenly spaced epochs, or a heat map of all measured epochs."""

    def get_history(layer: LayerResult) -> list[float | None] | None:
        if not (history := layer.dimension_by_epoch):
            return None
        return history.centered_effective_dimension if centered else history.effective_dimension

    epochs = next((history.epochs for layer in results.layers if (history := layer.dimension_by_epoch)), [])
    names, columns = get_layer_points(results, get_history, side=None if as_heatmap else False)
    if as_heatmap:
        return build_epoch_heatmap(results, names, epochs, columns)
    yaxis = get_measure_axis("dimension", ViewOptions(centered=centered)).axis
    return build_layer_figure(results, build_epoch_traces(names, epochs, columns), yaxis)
