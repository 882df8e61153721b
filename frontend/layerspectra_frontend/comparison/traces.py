"""Traces of one measure for one series: a run's values, or their mean and standard deviation over seeds."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.dimension import get_class_dimension
from layerspectra.reporting.figures.layer_axis import LayerAccessor, trim_missing_ends
from layerspectra.reporting.figures.metric_axes import get_measure_axis
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.comparison.axis import is_layer_visible
from layerspectra_frontend.comparison.series import Series


class _Statistic(NamedTuple):
    mean: float
    std: float  # sample standard deviation over seeds


def _aggregate_seeds(runs: Sequence[Results], get_value: LayerAccessor) -> dict[str, _Statistic]:
    """Return statistics by layer name, where every run has a value. All `runs` have the same layers."""
    rows = [[get_value(layer) for layer in results.layers] for results in runs]
    names = [layer.name for layer in runs[0].layers]
    if len(rows) == 1:
        return {
            name: _Statistic(value, 0)
            for name, value in zip(names, rows[0], strict=True)
            if value is not None
        }
    values = np.array(rows, dtype=float)
    statistics = zip(names, values.mean(axis=0).tolist(), values.std(axis=0, ddof=1).tolist(), strict=True)
    return {name: _Statistic(mean, std) for name, mean, std in statistics if not np.isnan(mean)}


def is_capped(layer: LayerResult) -> bool:
    """Return whether the fan-in limits saturation to at most 0.25, as in a bottleneck's expansion layer."""
    return bool(layer.fan_in and 4 * layer.fan_in <= (layer.width or 0))


def _is_off_line(layer: LayerResult, key: str, view: ViewOptions) -> bool:
    """Return whether the layer is drawn as a separate hollow point, since it would distort the line.

    A head layer's saturation is high because its width is only the number of classes.
    """
    if layer.role == "side":
        return True
    return key == "saturation" and (layer.role == "head" or (is_capped(layer) and not view.ceiling))


def build_series_traces(
    series: Series, key: str, view: ViewOptions, positions: Mapping[str, float], show_markers: bool
) -> list[Figure]:
    """Return the traces from back to front. The page reads a point's run and measure from `meta`."""
    measure, runs = get_measure_axis(key, view), [member.results for member in series.members]
    layers = [layer for layer in runs[0].layers if layer.name in positions and is_layer_visible(layer, view)]
    point_names = [layer.name for layer in layers if _is_off_line(layer, key, view)]
    line_names = [layer.name for layer in layers if layer.name not in point_names]
    is_mean, symbol = len(runs) > 1, style.SYMBOLS[series.color_index % len(style.SYMBOLS)]
    number_format = ".4~g" if measure.number_format == "d" and is_mean else measure.number_format

    def build_line(
        values: Mapping[str, _Statistic], names: Sequence[str], variant: str = "", **overrides: Any
    ) -> list[Figure]:
        if not (names := trim_missing_ends(names, values)):
            return []
        points = [(name, *values.get(name, (None, None))) for name in names]
        x, y = [positions[name] for name in names], [mean for _, mean, _ in points]
        variant_text = ", %{meta.variant}" if variant else ""
        std_text = f" ± %{{customdata[1]:{number_format}}}" if is_mean else ""
        meta = {"run": series.id, "measure": key, "format": number_format}
        properties: Figure = {
            "mode": "lines+markers" if show_markers or None in y else "lines",
            "marker": {"size": 5, "symbol": symbol},
            "customdata": [[name, std] if is_mean else [name] for name, _, std in points],
            "meta": meta | {"variant": style.escape_text(variant), "main": not variant},
            "hovertemplate": f"%{{fullData.name}}<br>%{{customdata[0]}}{variant_text}: "
            f"<b>%{{y:{number_format}}}</b>{std_text}<extra></extra>",
        }
        dash = "dash" if series.is_dashed else "solid"
        return [style.build_line_trace(series.short_label, x, y, series.color, dash) | properties | overrides]

    def build_band(values: Mapping[str, _Statistic], names: Sequence[str]) -> Figure:
        outline = [(name, sign) for sign in (1, -1) for name in names[::sign]]
        x = [positions[name] for name, _ in outline]
        y = [values[name].mean + sign * values[name].std for name, sign in outline]
        trace = style.build_line_trace(
            series.short_label, x, y, series.color, mode="lines", line={"width": 0}
        )
        return trace | {"fill": "toself", "fillcolor": series.color, "opacity": 0.18, "hoverinfo": "skip"}

    def build_bands(values: Mapping[str, _Statistic]) -> list[Figure]:
        segments = groupby(line_names, values.__contains__)
        return [build_band(values, list(names)) for has_values, names in segments if has_values and is_mean]

    def get_line_style(width: float, dash: str) -> Figure:
        return {"mode": "lines", "line": {"color": series.color, "width": width, "dash": dash}}

    values = _aggregate_seeds(runs, measure.get_value)
    traces = build_bands(values)
    if key == "dimension" and view.classes:
        for class_name in runs[0].class_samples:
            get_value = partial(get_class_dimension, class_name=class_name, centered=view.centered)
            class_style = get_line_style(0.8, "solid") | {"opacity": 0.35}
            traces += build_line(
                _aggregate_seeds(runs, get_value), line_names, f"class {class_name}", **class_style
            )
    test_runs = [member.test_results for member in series.members if member.test_results]
    if measure.is_spectral and test_runs:
        test_values = _aggregate_seeds(test_runs, measure.get_value)
        traces += build_bands(test_values)
        traces += build_line(test_values, line_names, "test images", **get_line_style(2, "dot"))
    elif (
        key == "fields"
        and (max_fields := _aggregate_seeds(runs, attrgetter("receptive_field.max"))) != values
    ):
        traces += build_line(max_fields, line_names, "longest path", **get_line_style(2, "dot"))
    hollow_marker = {"size": 6, "symbol": f"{symbol}-open", "color": series.color}
    traces += build_line(
        values, [name for name in point_names if name in values], mode="markers", marker=hollow_marker
    )
    return traces + build_line(values, line_names)
