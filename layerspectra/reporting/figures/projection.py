"""Plots of projection results against delta: for one run, for several runs, or averaged over seeds."""

from collections.abc import Iterable, Mapping, Sequence
from math import log10
from typing import Any, NamedTuple

from layerspectra.record import Projection
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.metric_axes import get_empty_message
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.tables import LAYER_SET_LABELS, format_projection_label
from layerspectra.schemas.api import ProjectionTable
from layerspectra.schemas.results import Results
from layerspectra.text import LOSS_FORMAT

SCORES = ("accuracy", "loss")
AXES: dict[str, Figure] = {
    "accuracy": {"title": "Test accuracy", "tickformat": ".1~%", "hoverformat": ".2%"},
    "loss": {"title": "Test loss", "hoverformat": LOSS_FORMAT, "rangemode": "tozero"},
    "saturation": {"title": "Mean saturation", "hoverformat": ".3f", **style.FRACTION_AXIS},
    "dimensions": {"title": "Summed dimensions", "tickformat": ",~f", "rangemode": "tozero"},
}
RUN_FIELDS = {
    "accuracy": "test_accuracy",
    "loss": "test_loss",
    "saturation": "mean_saturation",
    "dimensions": "dimensions",
}
SEED_FIELDS = {  # (mean, standard deviation)
    "accuracy": ("mean_projected", "deviation"),
    "loss": ("mean_projected", "deviation"),
    "saturation": ("mean_saturation", "saturation_deviation"),
    "dimensions": ("mean_dimensions", "dimensions_deviation"),
}
METHOD_DASHES = {"centered": "solid", "uncentered": "dash", "random": "dashdot"}
LAYER_SET_SYMBOLS = {"main": "circle", "all": "square", "convolutions": "diamond", "encoding": "triangle-up"}
DELTA_ONE_OFFSET = 0.7  # decades
MIN_TICK_DISTANCE = 0.12  # fraction of the axis


class _TraceGroup(NamedTuple):
    """The traces of one run or one set of seeds, which share a color."""

    name: str
    legend_group: str
    traces: list[Figure]


def get_delta_positions(deltas: Sequence[float]) -> dict[float, float]:
    """Map each delta to -log10(1 - delta). Delta 1 would be infinite, so it follows the largest other."""
    positions = {delta: -log10(1 - delta) for delta in sorted(set(deltas)) if delta < 1}
    if 1 in deltas:
        positions[1] = max(positions.values(), default=0) + DELTA_ONE_OFFSET
    return positions


def _build_delta_axis(positions: Mapping[float, float]) -> Figure:
    """Label as many deltas as fit without overlap, preferring short labels such as 0.99."""
    ticks: dict[float, str] = {}
    axis_length = max(positions.values(), default=0) - min(positions.values(), default=0)
    labels = {delta: f"{delta:.12g}" for delta in positions}
    for delta in sorted(
        positions, key=lambda delta: (bool(labels[delta].strip("019.")), len(labels[delta]), -delta)
    ):
        if all(abs(positions[delta] - tick) >= MIN_TICK_DISTANCE * axis_length for tick in ticks):
            ticks[positions[delta]] = labels[delta]
    return {
        "title": "Delta (logarithmic in 1 - delta)",
        "tickvals": list(ticks),
        "ticktext": list(ticks.values()),
    }


def _build_trace(
    name: str,
    projection: Projection | ProjectionTable,
    rows: Sequence[Any],
    field: str,
    color: str,
    std_field: str | None = None,
) -> Figure:
    """Return a trace whose x values are deltas, which `_build_delta_figure` converts to positions."""
    rows = sorted(rows, key=lambda row: row.delta)
    deltas, values = [row.delta for row in rows], [getattr(row, field) for row in rows]
    trace = style.build_line_trace(name, deltas, values, color, METHOD_DASHES[projection.method])
    trace["marker"] = {"size": 6, "symbol": LAYER_SET_SYMBOLS[projection.layers]}
    if std_field:
        trace["error_y"] = {"array": [getattr(row, std_field) for row in rows], "thickness": 1, "width": 3}
    return trace | {"customdata": deltas, "hovertemplate": "Delta %{customdata}: <b>%{y}</b>"}


def _merge_trace_groups(groups: Sequence[_TraceGroup]) -> list[Figure]:
    """Return all traces, with one legend entry per group and, if there are several, per projection method."""
    traces, method_entries = [], {}
    for group in groups:
        for index, trace in enumerate(group.traces):
            gray = {key: trace[key] | {"color": style.MUTED_COLOR} for key in ("line", "marker")}
            entry = style.build_line_trace("", [None], [None], style.MUTED_COLOR, **gray)
            method_entries[trace["name"]] = entry | {"name": trace["name"]}
            hover = f"{trace['name']}<br>{trace['hovertemplate']}"
            legend = {"legendgroup": group.legend_group, "showlegend": index == 0}
            traces.append(trace | {"name": style.escape_text(group.name), "hovertemplate": hover} | legend)
    return traces + (list(method_entries.values()) if len(method_entries) > 1 else [])


def _build_delta_figure(
    traces: list[Figure], shapes: list[Figure], quantity: str, empty_message: str
) -> Figure:
    positions = get_delta_positions([delta for trace in traces for delta in trace["x"] if delta])
    traces = [trace | {"x": [positions.get(delta) for delta in trace["x"]]} for trace in traces]
    legend = style.LEGEND | {"itemwidth": 52}  # long enough to distinguish the dash patterns
    xaxis = _build_delta_axis(positions)
    return style.build_figure(traces, xaxis, AXES[quantity], empty_message, shapes=shapes, legend=legend)


def _group_by_label[T: (Projection, ProjectionTable)](
    projections: Iterable[T], quantity: str
) -> dict[str, list[T]]:
    """Group by trace label. All methods retain equally many directions, so only scores differ by method."""
    groups: dict[str, list[T]] = {}
    for projection in projections:
        if quantity in SCORES:
            label = format_projection_label(projection.method, projection.layers)
        else:
            label = LAYER_SET_LABELS[projection.layers].capitalize()
        if label not in groups or groups[label][0].method == projection.method:
            groups.setdefault(label, []).append(projection)
    return groups


def _get_unprojected_score(results: Results, quantity: str) -> float | None:
    return {"accuracy": results.test_accuracy, "loss": results.test_loss}.get(quantity)


def get_score_name(results: Results) -> str:
    """Return "accuracy", or "loss" for an autoencoder. `results.projection` must not be empty."""
    return "loss" if results.projection[0].test_accuracy is None else "accuracy"


def _build_run_traces(results: Results, quantity: str, color: str | None = None) -> list[Figure]:
    return [
        _build_trace(label, rows[0], rows, RUN_FIELDS[quantity], color or style.get_color(index))
        for index, (label, rows) in enumerate(_group_by_label(results.projection, quantity).items())
    ]


def plot_run_projection(results: Results, quantity: str) -> Figure:
    """Plot one trace per projection method. `quantity` is a key of `AXES`."""
    shapes = []
    if (score := _get_unprojected_score(results, quantity)) is not None:
        name = f"Unprojected, {score:{AXES[quantity]['hoverformat']}}"
        shapes.append(style.build_horizontal_line(score, style.TEXT_COLOR, name=name, showlegend=True))
    return _build_delta_figure(
        _build_run_traces(results, quantity), shapes, quantity, get_empty_message(results)
    )


def plot_compared_projections(runs: Mapping[str, Results], quantity: str) -> Figure:
    """Plot several runs. `runs` is keyed by label, and its order determines the colors."""
    groups, shapes = [], []
    for index, (label, results) in enumerate(runs.items()):
        if results.projection and (quantity not in SCORES or quantity == get_score_name(results)):
            color = style.get_color(index)
            groups.append(_TraceGroup(label, str(index), _build_run_traces(results, quantity, color)))
            if (score := _get_unprojected_score(results, quantity)) is not None:
                shapes.append(style.build_horizontal_line(score, color, legendgroup=str(index)))
    return _build_delta_figure(
        _merge_trace_groups(groups), shapes, quantity, get_empty_message(*runs.values())
    )


def plot_seed_projections(tables: Sequence[ProjectionTable], quantity: str) -> Figure:
    """Plot means over seeds, with error bars of one standard deviation (for scores, of plain - projected)."""
    tables_by_runs: dict[tuple[str, ...], list[ProjectionTable]] = {}
    for table in tables:
        if quantity not in SCORES or quantity == table.score:
            tables_by_runs.setdefault(tuple(table.runs), []).append(table)
    is_single_group, (mean_field, std_field) = len(tables_by_runs) == 1, SEED_FIELDS[quantity]
    groups, shapes = [], []
    for group_index, group_tables in enumerate(tables_by_runs.values()):
        traces = []
        for trace_index, (label, (table, *_)) in enumerate(_group_by_label(group_tables, quantity).items()):
            color = style.get_color(trace_index if is_single_group else group_index)
            traces.append(_build_trace(label, table, table.rows, mean_field, color, std_field))
        groups.append(_TraceGroup(group_tables[0].title, str(group_index), traces))
        if quantity in SCORES:
            color = style.TEXT_COLOR if is_single_group else style.get_color(group_index)
            shapes.append(
                style.build_horizontal_line(group_tables[0].mean_plain, color, legendgroup=str(group_index))
            )
    traces = groups[0].traces if is_single_group else _merge_trace_groups(groups)
    return _build_delta_figure(traces, shapes, quantity, "Not measured")
