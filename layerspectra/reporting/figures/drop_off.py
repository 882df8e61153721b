"""Scatter plot of drop-off against training accuracy, with one point per run."""

from collections.abc import Mapping
from statistics import linear_regression

from layerspectra.findings.drop_off import format_correlation
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.api import DropOffPoint, DropOffScatter


def plot_drop_off_scatter(scatter: DropOffScatter, run_colors: Mapping[str, str] | None = None) -> Figure:
    """Color the points by model, or by `run_colors`, which is keyed by run ID."""
    groups: dict[str, list[DropOffPoint]] = {}
    for point in scatter.points:
        groups.setdefault(point.name if run_colors else point.model, []).append(point)
    traces, annotations = [], []
    for index, (name, points) in enumerate(groups.items()):
        color = run_colors[points[0].run] if run_colors else style.get_color(index)
        symbol = style.SYMBOLS[index // len(style.COLORS) % len(style.SYMBOLS)]
        outline = {"color": style.BACKGROUND_COLOR, "width": 1}
        markers: Figure = {
            "mode": "markers",
            "marker": {"size": 10, "color": color, "symbol": symbol, "line": outline},
            "text": [style.escape_text(point.name) for point in points],
            "hovertemplate": "%{text}<br>%{x:.1%}, slope <b>%{y:.3f}</b><extra></extra>",
        }
        x, y = [point.train_accuracy for point in points], [point.drop_off for point in points]
        traces.append(style.build_line_trace(name, x, y, color, **markers))
    if scatter.r is not None:
        accuracies = [point.train_accuracy for point in scatter.points]
        slope, intercept = linear_regression(accuracies, [point.drop_off for point in scatter.points])
        x = [min(accuracies), max(accuracies)]
        y = [intercept + slope * accuracy for accuracy in x]
        fit = style.build_line_trace("Least squares", x, y, style.MUTED_COLOR, "dot", mode="lines")
        traces.append(fit | {"hoverinfo": "skip"})
        annotations.append(
            style.build_caption(style.escape_text(format_correlation(scatter)), 12, style.TEXT_COLOR)
        )
    xaxis = {"title": "Training accuracy", "tickformat": ".2~%"}
    return style.build_figure(
        traces, xaxis, {"title": "Drop-off (slope)"}, "Not measured", annotations=annotations
    )
