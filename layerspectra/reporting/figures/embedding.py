"""t-SNE embeddings of layers as a grid of tiles."""

from collections.abc import Sequence
from math import ceil

from layerspectra.record import Embedding
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure

TILE_FILL_FRACTION = 0.8  # of a tile's side; the remainder holds the layer name
MAX_SVG_POINTS = 30_000
# Extends the shared palette to ten classes.
CLASS_COLORS = (*style.COLORS, "#A0B868", "#984878")


def count_rows(tile_count: int, columns: int) -> int:
    return ceil(tile_count / columns)


def plot_embeddings(
    embeddings: Sequence[Embedding], columns: int = 6, empty_message: str = "Not measured"
) -> Figure:
    """Plot all tiles on one pair of axes, which renders much faster than one subplot per tile."""
    class_points: dict[str, list[tuple[float, float]]] = {}
    frames, labels = [], []
    for index, embedding in enumerate(embeddings):
        row, column = divmod(index, columns)
        tile_x, tile_y = column + 0.5, -row - 0.56
        xs, ys = zip(*(point for points in embedding.points.values() for point in points), strict=True)
        center_x, center_y = (min(xs) + max(xs)) / 2, (min(ys) + max(ys)) / 2
        scale = TILE_FILL_FRACTION / (max(max(xs) - min(xs), max(ys) - min(ys)) or 1)
        for class_name, points in embedding.points.items():
            class_points.setdefault(class_name, []).extend(
                (round(tile_x + scale * (x - center_x), 4), round(tile_y + scale * (y - center_y), 4))
                for x, y in points
            )
        corners = {"x0": column + 0.02, "x1": column + 0.98, "y0": -row - 0.99, "y1": -row - 0.03}
        frames.append(
            corners | {"type": "rect", "layer": "below", "line": {"color": style.AXIS_COLOR, "width": 1}}
        )
        position = {"x": tile_x, "y": -row - 0.03, "yanchor": "top", "showarrow": False}
        labels.append(position | {"text": style.escape_text(embedding.layer), "font": {"size": 10}})
    trace_type = "scattergl" if sum(map(len, class_points.values())) > MAX_SVG_POINTS else "scatter"
    traces = []
    for index, (class_name, points) in enumerate(class_points.items()):
        symbol_index, color_index = divmod(index, len(CLASS_COLORS))
        symbol = style.SYMBOLS[symbol_index % len(style.SYMBOLS)]
        marker = {"size": 3.5, "color": CLASS_COLORS[color_index], "symbol": symbol}
        trace = style.build_line_trace(
            class_name, [x for x, _ in points], [y for _, y in points], style.TEXT_COLOR
        )
        traces.append(trace | {"type": trace_type, "mode": "markers", "marker": marker, "hoverinfo": "name"})
    hidden_axis = {"visible": False, "constrain": "domain"}
    xaxis = hidden_axis | {"range": [0, columns]}
    row_count = count_rows(len(embeddings), columns)
    yaxis = hidden_axis | {"range": [-row_count, 0], "scaleanchor": "x", "constraintoward": "top"}
    return style.build_figure(
        traces,
        xaxis,
        yaxis,
        empty_message,
        shapes=frames,
        annotations=labels,
        margin={"l": 0, "r": 0, "t": 8, "b": 8},
        legend=style.LEGEND | {"itemsizing": "constant"},
        uirevision=" ".join(embedding.layer for embedding in embeddings),
    )
