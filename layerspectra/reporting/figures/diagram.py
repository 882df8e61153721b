"""Architecture diagram: a chain of layers with skip connections, colored by a metric."""

from collections.abc import Mapping, Sequence
from math import log2
from typing import NamedTuple

from layerspectra.findings.notes import is_imported_log
from layerspectra.record import Layer
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.layer_axis import (
    build_layer_axis,
    build_layer_customdata,
    build_marker_shapes,
    get_tail_label,
)
from layerspectra.reporting.figures.metric_axes import get_empty_message
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.formatting import format_receptive_field
from layerspectra.schemas.results import Results

# In axis units. Layers are 1 apart along the chain, and the widest layer spans -1 to 1 across it.
BOX_LENGTH = 0.56
INPUT_OFFSET = 0.43  # distance before a layer at which a connection leaves from its input
FIRST_LEVEL_OFFSET, LEVEL_SPACING = 1.45, 0.25  # overlapping connections are drawn on separate levels
SIDE_BOX_SIZE = 0.5
# In pixels, for a vertical diagram. The padding holds the color bar and the legend.
VERTICAL_ROW_HEIGHT, VERTICAL_PADDING = 17, 190


class SkipConnection(NamedTuple):
    """A connection outside the chain, from the output of `source`, or from its input if `from_input`."""

    source: str
    target: str
    from_input: bool


def find_skip_connections(layers: Sequence[Layer]) -> list[SkipConnection]:
    """Return every connection except those between consecutive layers of the chain.

    A residual or dense stream contains every output added to it, so a layer's input list grows with depth.
    The inputs that it shares with an earlier layer are merged into one connection from that layer's input.
    """
    connections: list[SkipConnection] = []
    chain: list[Layer] = []
    for layer in layers:
        remaining = set(layer.inputs or ())
        if chain and layer.role != "side":
            remaining.discard(chain[-1].name)
        for earlier in reversed(chain):
            if (stream := set(earlier.inputs or ())) and stream <= remaining:
                connections.append(SkipConnection(earlier.name, layer.name, from_input=True))
                remaining -= stream
        sources = [source.name for source in layers if source.name in remaining]
        connections += [SkipConnection(source, layer.name, from_input=False) for source in sources]
        if layer.role != "side":
            chain.append(layer)
    return connections


def _build_connection_paths(layers: Sequence[Layer], vertical: bool) -> tuple[str, str, float]:
    """Return the SVG paths of the chain and of the skip connections, and the outermost level's offset."""
    indices = {layer.name: index for index, layer in enumerate(layers)}
    side_names = {layer.name for layer in layers if layer.role == "side"}

    def format_point(along: float, across: float) -> str:
        return f"{across:.2f},{along:.2f}" if vertical else f"{along:.2f},{across:.2f}"

    segments, level_ends = [], [-1.0]
    for source, target, from_input in find_skip_connections(layers):
        start_offset = -INPUT_OFFSET if from_input else 0 if source in side_names else 1 - INPUT_OFFSET
        start = indices[source] + start_offset
        end = indices[target] - (0 if target in side_names else 1 - INPUT_OFFSET)
        level = 0
        if not side_names & {source, target}:
            level = next((index for index, last in enumerate(level_ends) if last < start), len(level_ends))
        level_ends[level : level + 1] = [end]
        offset, radius = FIRST_LEVEL_OFFSET + level * LEVEL_SPACING, min(0.35, (end - start) / 2)
        if source in side_names:
            segments.append(f"M{format_point(start, offset)}")
        else:
            segments.append(f"M{format_point(start, 0)}L{format_point(start, offset - 0.3)}")
            segments.append(f"Q{format_point(start, offset)} {format_point(start + radius, offset)}")
        if target in side_names:
            segments.append(f"L{format_point(end, offset)}")
        else:
            segments.append(f"L{format_point(end - radius, offset)}")
            segments.append(f"Q{format_point(end, offset)} {format_point(end, offset - 0.3)}")
            segments.append(f"L{format_point(end, 0)}")
    chain_path = f"M{format_point(0, 0)}L{format_point(len(layers) - 1, 0)}"
    return chain_path, "".join(segments), FIRST_LEVEL_OFFSET + (len(level_ends) - 1) * LEVEL_SPACING


def _build_box_trace(layers: Sequence[Layer], max_width: int, labels: list[str], vertical: bool) -> Figure:
    sizes = [
        SIDE_BOX_SIZE if layer.role == "side" else 2 * log2(1 + layer.width) / log2(1 + max_width)
        for layer in layers
    ]
    centers = [FIRST_LEVEL_OFFSET if layer.role == "side" else 0 for layer in layers]
    names = [style.escape_text(layer.name) for layer in layers]
    return {
        "type": "bar",
        "orientation": "h" if vertical else "v",
        "x": sizes if vertical else names,
        "y": names if vertical else sizes,
        "base": [center - size / 2 for center, size in zip(centers, sizes, strict=True)],
        "width": BOX_LENGTH,
        "hovertext": [
            f"{name}: <b>{label}</b><br>{' × '.join(map(str, layer.shape))}, "
            f"field {format_receptive_field(layer.receptive_field)}"
            for name, layer, label in zip(names, layers, labels, strict=True)
        ],
        "hoverinfo": "text",
    } | build_layer_customdata(names)


def _build_box_traces(
    layers: Sequence[Layer], values: Mapping[str, float | None], title: str, vertical: bool
) -> list[Figure]:
    """Return a colored trace for the layers that have a value, and a blank one for the others."""
    max_width = max(layer.width or 1 for layer in layers)
    outline = {"color": style.MUTED_COLOR, "width": 0.8}
    measured = {layer.name: value for layer in layers if (value := values.get(layer.name)) is not None}
    traces = []
    if measured:
        labels = [f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}" for value in measured.values()]
        color_bar = style.COLOR_BAR | {
            "title": {"text": style.escape_text(title), "side": "top" if vertical else "right"}
        }
        marker: Figure = {"color": list(measured.values()), "colorscale": style.COLOR_SCALE, "line": outline}
        marker["colorbar"] = color_bar | (
            {"orientation": "h", "y": 1, "yanchor": "bottom"} if vertical else {}
        )
        if all(0 <= value <= 1 for value in measured.values()):  # a fixed scale, to compare across runs
            marker |= {"cmin": 0, "cmax": 1}
        boxes = _build_box_trace(
            [layer for layer in layers if layer.name in measured], max_width, labels, vertical
        )
        traces.append(boxes | {"name": style.escape_text(title), "marker": marker, "showlegend": False})
    if unmeasured := [layer for layer in layers if layer.name not in measured]:
        boxes = _build_box_trace(unmeasured, max_width, ["no value"] * len(unmeasured), vertical)
        traces.append(
            boxes | {"name": "No value", "marker": {"color": style.BACKGROUND_COLOR, "line": outline}}
        )
    return traces


def _transpose_shape(shape: Figure) -> Figure:
    corners = {"x0": shape["y0"], "x1": shape["y1"], "y0": shape["x0"], "y1": shape["x1"]}
    return shape | corners | {"xref": "paper", "yref": "y"}


def get_vertical_height(results: Results) -> int:
    return VERTICAL_ROW_HEIGHT * len(results.layers) + VERTICAL_PADDING


def plot_architecture(
    results: Results,
    values: Mapping[str, float | None],
    title: str,
    *,
    vertical: bool = False,
) -> Figure:
    """Plot one box per layer, sized by log width and colored by `values`, which is keyed by layer name.

    A `vertical` diagram suits narrow screens, and needs the height from `get_vertical_height`.
    """
    layers = results.layers
    if not layers or is_imported_log(results):
        message = "An imported log contains no architecture" if layers else get_empty_message(results)
        return style.build_figure([], {}, {}, message)
    traces = _build_box_traces(layers, values, title, vertical)
    legend_names = {"tail": get_tail_label(results).capitalize(), "border": "Border"}
    shapes = [
        (_transpose_shape(shape) if vertical else shape)
        | {"name": legend_names.get(key, shape["name"]), "showlegend": True}
        for key, shape in build_marker_shapes(results).items()
    ]
    chain_path, skip_path, max_offset = _build_connection_paths(layers, vertical)
    connection = {"type": "path", "layer": "below", "line": {"color": style.MUTED_COLOR, "width": 1.3}}
    shapes.append(connection | {"path": chain_path})
    if skip_path:
        shapes.append(connection | {"path": skip_path, "name": "skips"})
    layer_axis: Figure = build_layer_axis(results) | {"showgrid": False, "showline": False, "ticks": ""}
    width_axis = {
        "visible": False,
        "fixedrange": True,
        "range": [-1.1, max_offset + 0.35 if skip_path else 1.1],
    }
    layout: Figure = {"shapes": shapes, "barmode": "overlay", "hovermode": "y" if vertical else "x"}
    if not results.sequential and not any(layer.inputs for layer in layers):
        layout["annotations"] = [style.build_caption("The skip connections are not known.")]
    if not vertical:
        return style.build_figure(traces, layer_axis, width_axis, "", **layout)
    layer_axis |= {"range": layer_axis["range"][::-1], "tickangle": 0, "dtick": 1}
    return style.build_figure(
        traces, width_axis, layer_axis, "", dragmode=False, uirevision="vertical", **layout
    )
