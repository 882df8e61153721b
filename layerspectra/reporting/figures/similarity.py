"""Heat map of linear CKA between the layers of two runs, or of one run."""

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.layer_axis import (
    build_layer_axis,
    get_axis_position,
    get_extra_label_height,
    get_layer_span,
    get_tail_label,
)
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity

TITLE = "Which layers match"
DESCRIPTION = (
    "Linear CKA is 1 if two layers have the same representation up to rotation and scale, and near 0 if they "
    "are unrelated. A bright block is a range of layers that change the representation little."
)
ROW_HEIGHT, PADDING, MIN_HEIGHT, MAX_HEIGHT = 15, 230, 460, 880  # px
# Horizontal and below the plot, since a vertical color bar takes too much of a phone's width.
COLOR_BAR: Figure = style.COLOR_BAR | {
    "orientation": "h",
    "yref": "container",
    "y": 0,
    "yanchor": "bottom",
    "x": 1,
    "xanchor": "right",
    "lenmode": "pixels",
    "len": 220,
    "tickvals": [0, 0.5, 1],
    "ticktext": ["0", "CKA 0.5", "1"],
}
TAIL_COLOR = style.COLORS[1]


def format_similarity_caption(similarity: Similarity, rows: Results, columns: Results) -> str:
    taps = list(dict.fromkeys(similarity.taps))
    sentences = [
        DESCRIPTION,
        f"Computed with the unbiased minibatch estimator on {similarity.images:,} test images in batches of "
        f"{similarity.batch_size}, at the {' and '.join(taps)} {'taps' if len(taps) > 1 else 'tap'}.",
    ]
    if rows.tail or columns.tail:
        sentences.append("Orange marks a tail.")
    if any(None in row for row in similarity.values):
        sentences.append("A layer with constant output has empty cells.")
    return " ".join(sentences)


def get_similarity_height(rows: Results, columns: Results) -> int:
    height = min(max(ROW_HEIGHT * len(rows.layers) + PADDING, MIN_HEIGHT), MAX_HEIGHT)
    return height + get_extra_label_height(columns)


def _build_tail_markers(results: Results, axis: str) -> tuple[list[Figure], list[Figure]]:
    """Return the shapes (a bar outside the cells, a line at the tail's start) and the label along `axis`."""
    if not (tail := results.tail):
        return [], []
    cross_axis = "y" if axis == "x" else "x"
    start, end = get_layer_span(results, tail.first_layer, tail.last_layer)
    common = {"name": f"tail {axis}", f"{cross_axis}ref": "paper", f"{axis}0": start}
    bar = {"type": "rect", f"{axis}1": end, f"{cross_axis}0": 2, f"{cross_axis}1": 7}
    bar |= {
        f"{cross_axis}sizemode": "pixel",
        f"{cross_axis}anchor": 1,
        "fillcolor": TAIL_COLOR,
        "line": {"width": 0},
    }
    line = {"type": "line", f"{axis}1": start, f"{cross_axis}0": 0, f"{cross_axis}1": 1}
    line |= {"line": {"color": TAIL_COLOR, "width": 1.5}}
    center = get_axis_position(results, (start + end) / 2)
    label = {axis: center, cross_axis: 1, f"{cross_axis}ref": "paper", f"{cross_axis}shift": 7}
    label |= {"yanchor": "bottom"} if axis == "x" else {"xanchor": "left", "textangle": 90}
    label |= {
        "text": get_tail_label(results),
        "showarrow": False,
        "font": {"size": 11, "color": style.MUTED_COLOR},
    }
    return [common | bar, common | line], [label]


def plot_similarity(
    similarity: Similarity, rows: Results, columns: Results, titles: tuple[str, str] | None = None
) -> Figure:
    """Plot the cells for the layers of `rows` and `columns`. `titles` label the y-axis and the x-axis."""
    values = {
        name: dict(zip(similarity.columns, row, strict=True))
        for name, row in zip(similarity.rows, similarity.values, strict=True)
    }
    heatmap = {
        "type": "heatmap",
        "x": [style.escape_text(layer.name) for layer in columns.layers],
        "y": [style.escape_text(layer.name) for layer in rows.layers],
        "z": [
            [values.get(row.name, {}).get(column.name) for column in columns.layers] for row in rows.layers
        ],
        "zmin": 0,
        "zmax": 1,
        "colorscale": style.COLOR_SCALE,
        "colorbar": COLOR_BAR,
        "hoverongaps": False,
        "hovertemplate": "%{y} (row) and %{x}: <b>%{z:.2f}</b><extra></extra>",
    }
    yaxis, xaxis = (
        build_layer_axis(results, padding=0.5) | {"showgrid": False, "title": style.escape_text(title)}
        for results, title in zip((rows, columns), titles or ("", ""), strict=True)
    )
    (x_shapes, x_labels), (y_shapes, y_labels) = (
        _build_tail_markers(columns, "x"),
        _build_tail_markers(rows, "y"),
    )
    layout: Figure = {"shapes": x_shapes + y_shapes, "annotations": x_labels + y_labels, "showlegend": False}
    layout["margin"] = {"l": 20, "r": 28, "t": 30, "b": 44}
    return style.build_figure([heatmap], xaxis, yaxis | {"tickangle": 0}, "", **layout)
