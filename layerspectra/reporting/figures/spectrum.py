"""Plots of one layer's eigenvalues, with the number of directions that delta retains."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil, log10

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure
from layerspectra.stats.spectra import count_components

MAX_MARKERS = 128
CONSTANT_OUTPUT_MESSAGE = "This layer's output is constant"


def _build_rank_figure(
    values: Sequence[float | None], component_count: int, delta: float, yaxis: Figure, *shapes: Figure
) -> Figure:
    traces, ranks = [], list(range(1, len(values) + 1))
    for name, indices, color in (
        ("Retained", slice(component_count), style.get_color(0)),
        ("Discarded", slice(component_count, None), style.MUTED_COLOR),
    ):
        if component_count and (x := ranks[indices]):
            mode = "lines+markers" if len(values) <= MAX_MARKERS or len(x) == 1 else "lines"
            hover = "Direction %{x:,}: <b>%{y}</b><extra></extra>"
            traces.append(
                style.build_line_trace(name, x, list(values[indices]), color, mode=mode, hovertemplate=hover)
            )
    label = f"k = {component_count:,} at delta {delta:.12g}"
    cutoff = style.build_vertical_line(component_count, style.get_color(1), name=label, showlegend=True)
    mantissas = (1, 2, 5) if len(values) <= 1000 else (1,)
    ticks = [
        mantissa * 10**exponent for exponent in range(ceil(log10(len(values) + 1))) for mantissa in mantissas
    ]
    xaxis = {"title": "Direction, by variance", "type": "log", "tickvals": ticks, "tickformat": ","}
    return style.build_figure(
        traces, xaxis, yaxis, CONSTANT_OUTPUT_MESSAGE, shapes=[cutoff, *shapes], uirevision=None
    )


def _compute_variance_fractions(eigenvalues: Sequence[float]) -> list[float]:
    total = sum(eigenvalues) or 1
    return [value / total for value in eigenvalues]


def plot_spectrum(eigenvalues: Sequence[float], delta: float) -> Figure:
    """Plot the normalized eigenvalues on log-log axes, omitting zeros."""
    yaxis = {
        "title": "Fraction of variance",
        "type": "log",
        "exponentformat": "power",
        "minorloglabels": "complete",
        "hoverformat": ".3g",
    }
    fractions = [fraction if fraction > 0 else None for fraction in _compute_variance_fractions(eigenvalues)]
    return _build_rank_figure(fractions, count_components(eigenvalues, delta), delta, yaxis)


def plot_cumulative_variance(eigenvalues: Sequence[float], delta: float) -> Figure:
    yaxis = {"title": "Cumulative fraction of variance", "hoverformat": ".5f", **style.FRACTION_AXIS}
    cumulative = list(accumulate(_compute_variance_fractions(eigenvalues)))
    threshold = style.build_horizontal_line(delta, style.get_color(1))
    return _build_rank_figure(cumulative, count_components(eigenvalues, delta), delta, yaxis, threshold)
