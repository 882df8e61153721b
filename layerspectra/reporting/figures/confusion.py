"""Confusion matrix of a layer's probe."""

from collections import Counter
from collections.abc import Sequence

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure

MAX_ANNOTATED_CLASSES, MAX_LABELED_CLASSES, MAX_DENSE_CLASSES = 12, 20, 200
MAX_LABEL_LENGTH = 14

type ConfusionCells = Sequence[tuple[int, int, int]]  # (true class, predicted class, count)


def _count_class_samples(cells: ConfusionCells) -> Counter[int]:
    totals: Counter[int] = Counter()
    for true, _, count in cells:
        totals[true] += count
    return totals


def _shorten_label(name: str) -> str:
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: MAX_LABEL_LENGTH - 1]}…"


def find_top_confusions(
    classes: Sequence[str], cells: ConfusionCells, limit: int = 5
) -> list[tuple[str, str, int, int]]:
    """Return the most frequent errors as (true class, predicted class, count, samples of the true class)."""
    totals = _count_class_samples(cells)
    errors = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
    return [
        (classes[true], classes[predicted], count, totals[true]) for true, predicted, count in errors[:limit]
    ]


def plot_confusion_matrix(classes: Sequence[str], cells: ConfusionCells) -> Figure:
    """Plot the row-normalized matrix. Above `MAX_DENSE_CLASSES`, only non-zero cells are drawn."""
    totals, class_count = _count_class_samples(cells), len(classes)
    names = [style.escape_text(name) for name in classes]
    fractions = [count / totals[true] for true, _, count in cells]
    hover_texts = [
        f"{names[true]} predicted as {names[predicted]}: <b>{count:,}</b> of {totals[true]:,}"
        for true, predicted, count in cells
    ]
    scale = {"colorscale": style.COLOR_SCALE, "colorbar": style.COLOR_BAR | {"tickformat": ".0%"}}
    trace: Figure
    if class_count > MAX_DENSE_CLASSES:
        marker = scale | {"color": fractions, "cmin": 0, "cmax": 1, "size": 3, "symbol": "square"}
        trace = {"type": "scatter", "mode": "markers", "marker": marker, "hovertext": hover_texts}
        trace |= {"x": [predicted for _, predicted, _ in cells], "y": [true for true, _, _ in cells]}
    else:
        grid: list[list[float | None]] = [
            [0 if totals[true] else None] * class_count for true in range(class_count)
        ]
        hover_grid = [[""] * class_count for _ in classes]
        for (true, predicted, _), fraction, text in zip(cells, fractions, hover_texts, strict=True):
            grid[true][predicted], hover_grid[true][predicted] = fraction, text
        trace = scale | {"type": "heatmap", "z": grid, "zmin": 0, "zmax": 1, "hovertext": hover_grid}
    annotations = [
        {"x": predicted, "y": true, "text": str(count), "showarrow": False}
        | {
            "font": {
                "size": 10,
                "color": style.FIXED_DARK_COLOR if fraction > 0.55 else style.FIXED_LIGHT_COLOR,
            }
        }
        for (true, predicted, count), fraction in zip(cells, fractions, strict=True)
        if class_count <= MAX_ANNOTATED_CLASSES
    ]
    axis: Figure = {"showgrid": False, "range": [-0.5, class_count - 0.5]}
    if class_count <= MAX_LABELED_CLASSES:
        labels = [style.escape_text(_shorten_label(name)) for name in classes]
        axis |= {"tickvals": list(range(class_count)), "ticktext": labels}
    suffix = "" if class_count <= MAX_LABELED_CLASSES else ", by index"
    xaxis = axis | {"title": f"Predicted class{suffix}"}
    yaxis = axis | {"title": f"True class{suffix}", "range": axis["range"][::-1]}
    return style.build_figure(
        [trace | {"hoverinfo": "text"}], xaxis, yaxis, "", annotations=annotations, showlegend=False
    )
