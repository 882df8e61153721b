"""Plots of accuracy against cost, with one point per network and the Pareto front."""

from collections.abc import Sequence
from math import log10

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.formatting import COST_FORMATS
from layerspectra.schemas.family import Cost, ParetoPoint

MAX_TICKS = 5
MIN_ACCURACY_MARGIN = 0.002  # keeps the axis range non-empty when all accuracies are equal
TICK_MANTISSAS = ((1, 1.2, 1.5, 2, 3, 4, 5, 6, 8), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


def _build_cost_axis(cost: Cost, values: Sequence[float]) -> Figure:
    """Return a log axis with explicit ticks, as Plotly labels those between powers of ten with one digit."""
    low, high = log10(min(values)), log10(max(values))
    margin = max((high - low) * 0.12, 0.1)
    low, high = low - margin, high + margin
    exponents = range(int(low) - 1, int(high) + 1)
    for mantissas in TICK_MANTISSAS:
        candidates = (mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas)
        if len(ticks := [tick for tick in candidates if low <= log10(tick) <= high]) <= MAX_TICKS:
            break
    title, format_value = COST_FORMATS[cost]
    labels = list(map(format_value, ticks))
    return {"title": title, "type": "log", "range": [low, high], "tickvals": ticks, "ticktext": labels}


def _build_accuracy_axis(points: Sequence[ParetoPoint]) -> Figure:
    low = min(point.accuracy - (point.deviation or 0) for point in points)
    high = max(point.accuracy + (point.deviation or 0) for point in points)
    margin = max((high - low) * 0.12, MIN_ACCURACY_MARGIN)
    return {"title": "Test accuracy", "tickformat": ".1~%", "range": [low - margin, high + margin]}


def _build_point_trace(point: ParetoPoint, cost: Cost, color: str) -> Figure:
    value, (title, format_value) = getattr(point, cost), COST_FORMATS[cost]
    marker = {"size": 11, "color": color, "symbol": "circle" if cost in point.front else "circle-open"}
    error_bar = {"array": [point.deviation or 0], "visible": bool(point.deviation)}
    cost_text = f"{title.lower()} {format_value(value)}"
    return style.build_line_trace(
        point.title,
        [value],
        [point.accuracy],
        color,
        mode="markers",
        marker=marker | {"line": {"color": color, "width": 2}},
        error_y=error_bar | {"color": color, "thickness": 1.5, "width": 4},
        hovertemplate=f"{style.escape_text(point.title)}<br><b>%{{y:.1%}}</b>, {cost_text}<extra></extra>",
    )


def plot_accuracy_against_cost(cost: Cost, points: Sequence[ParetoPoint], colors: Sequence[str]) -> Figure:
    measured = [(point, color) for point, color in zip(points, colors, strict=True) if getattr(point, cost)]
    front = sorted((getattr(point, cost), point.accuracy) for point, _ in measured if cost in point.front)
    x, y = [value for value, _ in front], [accuracy for _, accuracy in front]
    front_trace = style.build_line_trace("Pareto front", x, y, style.MUTED_COLOR, "dot", mode="lines")
    front_trace["line"] |= {"shape": "hv", "width": 1.5}  # steps: the best accuracy within each cost budget
    return style.build_figure(
        [
            front_trace | {"hoverinfo": "skip"},
            *(_build_point_trace(point, cost, color) for point, color in measured),
        ],
        _build_cost_axis(cost, [getattr(point, cost) for point, _ in measured]),
        _build_accuracy_axis(points),
        "",
        showlegend=False,
    )


def plot_pareto_fronts(points: Sequence[ParetoPoint], colors: Sequence[str]) -> dict[Cost, Figure]:
    """Return a figure for each cost that at least two points have."""
    costs = [cost for cost in COST_FORMATS if sum(bool(getattr(point, cost)) for point in points) > 1]
    return {cost: plot_accuracy_against_cost(cost, points, colors) for cost in costs}
