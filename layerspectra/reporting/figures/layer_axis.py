"""Axes, traces and markers for plots whose x-axis is one run's layer names."""

import re
from collections.abc import Callable, Container, Sequence
from html import unescape
from typing import Any

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.metric_axes import get_empty_message
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import LayerResult, Results

type LayerAccessor = Callable[[LayerResult], Any]

HOLLOW_MARKER: Figure = {"symbol": "circle-open", "size": 6}
SIDE_LAYER_LABEL = "Side layer (shortcut or gate)"
DEFAULT_TICK_LENGTH, MAX_TICK_LENGTH = 14, 26  # characters
MIN_LABEL_DISTANCE = 0.35  # fraction of the axis; closer labels would overlap on a phone
MAX_CURVES = 8
POSITION_EPSILON = 1e-6


def get_layer_points(
    results: Results, get_value: LayerAccessor, side: bool | None = False
) -> tuple[list[str], list[Any]]:
    """Return the escaped names and the values of the layers whose value is not None.

    `side` selects the side layers (True), the other layers (False) or all layers (None).
    """
    layers = [layer for layer in results.layers if side in (None, layer.role == "side")]
    points = [(layer.name, value) for layer in layers if (value := get_value(layer)) is not None]
    return [style.escape_text(name) for name, _ in points], [value for _, value in points]


def trim_missing_ends(names: Sequence[str], measured_names: Container[str]) -> Sequence[str]:
    """Drop unmeasured names from both ends. Those in between remain, so that a line has a gap there."""
    indices = [index for index, name in enumerate(names) if name in measured_names]
    return names[indices[0] : indices[-1] + 1] if indices else []


def get_main_path_points(results: Results, get_value: LayerAccessor) -> tuple[list[str], list[Any]]:
    """Return the escaped names and the values of all but the side layers, with None at each gap."""
    values = dict(zip(*get_layer_points(results, get_value), strict=True))
    all_names = [style.escape_text(layer.name) for layer in results.layers if layer.role != "side"]
    names = trim_missing_ends(all_names, values)
    return list(names), list(map(values.get, names))


def build_layer_customdata(escaped_names: list[str]) -> Figure:
    """Return the trace property from which the dashboard reads the name of a clicked layer."""
    return {"customdata": [[unescape(name)] for name in escaped_names]}


def build_layer_traces(
    results: Results,
    name: str,
    get_value: LayerAccessor,
    color: str,
    hover_format: str = ".3f",
    dash: str = "solid",
) -> list[Figure]:
    """Return a line through the main path and hollow markers for the side layers, omitting empty traces."""
    main_line = style.build_line_trace(name, *get_main_path_points(results, get_value), color, dash)
    side_markers = style.build_line_trace(name, *get_layer_points(results, get_value, side=True), color)
    side_markers |= {"mode": "markers", "marker": HOLLOW_MARKER | {"color": color}, "showlegend": False}
    common = {"legendgroup": style.escape_text(name), "yhoverformat": hover_format}
    return [
        trace | common | build_layer_customdata(trace["x"])
        for trace in (main_line, side_markers)
        if trace["x"]
    ]


def build_epoch_traces(names: list[str], epochs: list[int], columns: list[Any]) -> list[Figure]:
    """Return lines for up to `MAX_CURVES` evenly spaced epochs. `columns[i][j]` is layer i in epoch j."""
    count, traces = min(len(epochs), MAX_CURVES), []
    for curve_index, color in enumerate(style.sample_color_scale(count)):
        index = round(curve_index * (len(epochs) - 1) / max(count - 1, 1))
        name = f"Epoch {epochs[index]}" if epochs[index] else "Before training"
        values = [column[index] for column in columns]
        traces.append(style.build_line_trace(name, names, values, color, yhoverformat=".3f"))
    return traces


def get_axis_position(results: Results, position: float) -> float:
    """Offset `position` if it equals a layer name such as "3" or "0.5", which Plotly would use instead."""
    is_layer_name = any(layer.name == f"{position:g}" for layer in results.layers)
    return position + POSITION_EPSILON if is_layer_name else position


def get_layer_span(results: Results, first_layer: str, last_layer: str) -> tuple[float, float]:
    """Return the axis interval that covers the layers from `first_layer` to `last_layer`."""
    names = [layer.name for layer in results.layers]
    start, end = names.index(first_layer) - 0.5, names.index(last_layer) + 0.5
    return get_axis_position(results, start), get_axis_position(results, end)


def get_compressed_layer(results: Results) -> str | None:
    return results.spec.training.compressed_layer if results.spec else None


def build_marker_shapes(results: Results) -> dict[str, Figure]:
    """Return shapes for the run's tail, borders and compressed layer, where it has them."""
    indices, shapes = {layer.name: index for index, layer in enumerate(results.layers)}, {}
    if tail := results.tail:
        span = get_layer_span(results, tail.first_layer, tail.last_layer)
        shapes["tail"] = style.build_shaded_region(*span, style.MUTED_COLOR, 0.16, name="tail")
    if results.border_layer:
        x = get_axis_position(results, indices[results.border_layer])
        shapes["border"] = style.build_vertical_line(x, style.TEXT_COLOR, name="border")
    if results.border_layer_by_max and results.border_layer_by_max != results.border_layer:
        x = get_axis_position(results, indices[results.border_layer_by_max])
        shapes["border_by_max"] = style.build_vertical_line(
            x, style.MUTED_COLOR, "dashdot", name="Border by the largest field", showlegend=True
        )
    if (name := get_compressed_layer(results)) and name in indices:
        label = f"Compressed layer, {style.escape_text(name)}"
        shapes["compressed"] = style.build_shaded_region(
            *get_layer_span(results, name, name), style.COLORS[4], 0.3, name=label, showlegend=True
        )
    return shapes


def get_tail_label(results: Results) -> str:
    return "probe tail" if results.tail and results.tail.source == "probes" else "tail"


def abbreviate_layer_names(names: Sequence[str]) -> dict[str, str]:
    """Map long names to tick labels, keeping the numbers and the last component, which distinguish them."""
    labels = list(names)
    for letter_count in (3, 1):
        if max(map(len, labels), default=0) > MAX_TICK_LENGTH:
            pattern = rf"([^\W\d_]{{{letter_count}}})[^\W\d_]+(?=.*[.-]\D)"
            labels = [re.sub(pattern, r"\1", name) for name in names]
    labels = [
        label if len(label) <= MAX_TICK_LENGTH else f"…{label[1 - MAX_TICK_LENGTH :]}" for label in labels
    ]
    return {name: label for name, label in zip(names, labels, strict=True) if label != name}


def get_extra_label_height(results: Results) -> int:
    """Return the additional pixels needed by tick labels longer than `DEFAULT_TICK_LENGTH`."""
    max_length = max((len(layer.name) for layer in results.layers), default=0)
    return 5 * max(min(max_length, MAX_TICK_LENGTH) - DEFAULT_TICK_LENGTH, 0)


def build_layer_axis(results: Results, padding: float = 0.6) -> Figure:
    """Return a category axis that extends `padding` beyond the first and the last layer."""
    names = [layer.name for layer in results.layers]
    labels = abbreviate_layer_names(names)
    return {
        "labelalias": {style.escape_text(name): style.escape_text(label) for name, label in labels.items()},
        "type": "category",
        "categoryarray": list(map(style.escape_text, names)),
        "range": [-padding, get_axis_position(results, len(names) - 1 + padding)],
        "tickangle": -60 if len(names) < 30 else -90,
        "tickfont": {"size": 10},
    }


def _build_marker_label(text: str, x: float, anchor: str, shift: int = 0) -> Figure:
    position = {"x": x, "xanchor": anchor, "y": 1, "yref": "paper", "yanchor": "bottom", "yshift": shift + 2}
    return position | {"text": text, "showarrow": False, "font": {"size": 11, "color": style.MUTED_COLOR}}


def build_layer_figure(
    results: Results, traces: list[Figure], yaxis: Figure, *shapes: Figure, **overrides: Any
) -> Figure:
    """Return a figure of `traces` and `shapes` on the layer axis, with labeled tail and border markers."""
    markers, labels = build_marker_shapes(results), []
    if border := markers.get("border"):
        labels.append(_build_marker_label("border", border["x0"], "center"))
    if tail := markers.get("tail"):
        overlaps = border and tail["x1"] - border["x0"] < MIN_LABEL_DISTANCE * len(results.layers)
        labels.append(
            _build_marker_label(get_tail_label(results), tail["x1"], "right", 12 if overlaps else 0)
        )
    if any(HOLLOW_MARKER.items() <= trace.get("marker", {}).items() for trace in traces):
        legend_entry = style.build_line_trace(
            SIDE_LAYER_LABEL, [None], [None], style.MUTED_COLOR, mode="markers"
        )
        marker = HOLLOW_MARKER | {"color": style.MUTED_COLOR}
        traces = [*traces, legend_entry | {"marker": marker, "hoverinfo": "skip"}]
    layout = {
        "shapes": [*shapes, *markers.values()],
        "annotations": labels,
        "hovermode": "x unified",
    } | overrides
    return style.build_figure(traces, build_layer_axis(results), yaxis, get_empty_message(results), **layout)


def _build_heatmap_markers(results: Results) -> list[Figure]:
    """Outline the lines, as no color contrasts with every cell, and move shading above the opaque cells."""
    shapes = []
    for shape in build_marker_shapes(results).values():
        if shape["type"] == "line":
            outline = style.build_vertical_line(shape["x0"], style.BACKGROUND_COLOR, "solid")
            outline["line"]["width"] = 4
            shapes += [outline, shape | {"line": shape["line"] | {"color": style.TEXT_COLOR, "width": 2}}]
        else:
            shapes.append(shape | {"ysizemode": "pixel", "yanchor": 1, "y0": 0, "y1": 4, "opacity": 1})
    return shapes


def build_epoch_heatmap(
    results: Results, names: list[str], epochs: list[int], columns: list[Any], *overlays: Figure, **scale: Any
) -> Figure:
    """Return a heat map under the `overlays` traces. `columns[i][j]` is layer i in epoch j."""
    heatmap = {
        "type": "heatmap",
        "x": names,
        "y": epochs,
        "z": [list(row) for row in zip(*columns, strict=True)],
        "customdata": [build_layer_customdata(names)["customdata"]] * len(epochs),
        "colorscale": style.COLOR_SCALE,
        "colorbar": style.COLOR_BAR,
        "hovertemplate": "%{x}, epoch %{y}: <b>%{z:.3f}</b><extra></extra>",
    }
    traces = [heatmap | scale, *overlays] if names else []
    yaxis = build_epoch_axis(results) | {"showgrid": False}
    return build_layer_figure(
        results, traces, yaxis, shapes=_build_heatmap_markers(results), hovermode="closest"
    )


def build_epoch_axis(results: Results) -> Figure:
    return {"title": "Epoch"} | ({"dtick": 1} if len(results.epochs) <= 10 else {})
