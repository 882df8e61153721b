"""The per-layer table, defined once for DataFrames, text tables and the CSV and JSON exports."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

from layerspectra.record import TRACKS
from layerspectra.reporting.formatting import MISSING, format_receptive_field
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.spec.registry import Metric, list_analyses


@dataclass(frozen=True)
class LayerColumn:
    """One per-layer value, with its name in each output.

    Attributes:
        name: Column name in a DataFrame.
        get_value: Returns a layer's value, or None if it was not measured.
        dtype: pandas dtype, fixed so that it does not depend on what was measured. None omits the column
            from DataFrames.
        header: Header in a text table. None omits the column from text tables.
        brief_header: Header in a brief text table. None omits the column from brief tables.
        format_value: Formats a value for a text table.
        export_name: Value of the exports' `measure` column. None omits the column from the exports.
        metric: The metric that the column contains or describes. None for the model's structure.
    """

    name: str
    get_value: Callable[[LayerResult], Any]
    dtype: str | None = "float64"
    header: str | None = None
    brief_header: str | None = None
    format_value: Callable[[Any], str] = str
    export_name: str | None = None
    metric: Metric | None = None

    def format_cell(self, layer: LayerResult) -> str:
        return MISSING if (value := self.get_value(layer)) is None else self.format_value(value)


MAX_HEADER_LENGTH = 12  # a metric with a longer title uses its short title


def _build_field_column(name: str, dtype: str | None = "float64", **options: Any) -> LayerColumn:
    return LayerColumn(name, attrgetter(name), dtype, **options)


def _build_text_column(header: str, get_text: Callable[[LayerResult], str]) -> LayerColumn:
    return LayerColumn(header, get_text, dtype=None, header=header, brief_header=header)


def _format_metric_value(value: float, number_format: str) -> str:
    """Format `value`, without a minus sign if it rounds to zero."""
    return re.sub(r"^-(?=[0.%]+$)", "", format(value, number_format))


def _get_interval_end(layer: LayerResult, index: int) -> float | None:
    return layer.probe_interval[index] if layer.probe_interval else None


def _get_track(layer: LayerResult, track: str) -> float | None:
    return layer.singular_values.get(track)


_STRUCTURE_COLUMNS = (
    LayerColumn("layer", attrgetter("name"), "string", header="Layer", brief_header="Layer"),
    _build_field_column("role", "string", header="Role"),
    _build_field_column("width", "Int64"),
    _build_text_column("Shape", lambda layer: "×".join(map(str, layer.shape))),
    _build_field_column("parameters", "Int64", export_name="parameters"),
    _build_field_column("compute", dtype=None, export_name="compute"),
    _build_text_column("Field", lambda layer: format_receptive_field(layer.receptive_field)),
    LayerColumn("field_kind", attrgetter("receptive_field.kind"), "string"),
    LayerColumn("field_min", attrgetter("receptive_field.min"), "Int64", export_name="receptive_field_min"),
    LayerColumn("field_max", attrgetter("receptive_field.max"), "Int64", export_name="receptive_field_max"),
)


def _list_detail_columns(metric: Metric, results: Results) -> list[LayerColumn]:
    """Return the columns that accompany `metric`, such as its sample count or confidence interval."""
    match metric.name:
        case "saturation":
            integer: dict[str, Any] = {"dtype": "Int64", "format_value": "{:,}".format}
            return [
                _build_field_column("saturation_ceiling", export_name="saturation_ceiling"),
                _build_field_column(
                    "saturation_dimensions", header="k", export_name="saturation_dimensions", **integer
                ),
                _build_field_column("saturation_samples", header="Samples", **integer),
            ]
        case "centered_effective_dimension":
            tracks = dict.fromkeys(
                [*TRACKS, *(track for layer in results.layers for track in layer.singular_values)]
            )
            return [
                LayerColumn(
                    f"singular_value_{track}", partial(_get_track, track=track), export_name=f"track_{track}"
                )
                for track in tracks
            ]
        case "probe_accuracy":
            return [
                LayerColumn(
                    "probe_low", partial(_get_interval_end, index=0), export_name="probe_interval_low"
                ),
                LayerColumn(
                    "probe_high", partial(_get_interval_end, index=1), export_name="probe_interval_high"
                ),
                _build_field_column(
                    "probe_interval",
                    dtype=None,
                    header="95% interval",
                    format_value=lambda interval: "{:.1%}–{:.1%}".format(*interval),
                ),
            ]
    return []


def _iter_metric_columns(results: Results) -> Iterator[LayerColumn]:
    """Yield the columns of every metric, by analysis. Brief tables have each analysis's first metric."""
    metrics = results.list_metrics()
    registered = [metric for analysis in list_analyses() for metric in analysis.metrics if metric in metrics]
    unregistered = [metric for metric in metrics if metric not in registered]
    secondary_names = {metric.name for analysis in list_analyses() for metric in analysis.metrics[1:]}
    for metric in registered + unregistered:
        yield LayerColumn(
            metric.name,
            methodcaller("get_metric", metric.name),
            header=metric.title if len(metric.title) <= MAX_HEADER_LENGTH else metric.short_title,
            brief_header=None if metric.name in secondary_names else metric.short_title,
            format_value=partial(_format_metric_value, number_format=metric.number_format),
            export_name=metric.name,
            metric=metric,
        )
        yield from (replace(column, metric=metric) for column in _list_detail_columns(metric, results))
        if metric.spectral:
            yield _build_field_column(f"test_{metric.name}", metric=metric)


def _list_marker_columns(results: Results) -> list[LayerColumn]:
    tail_layers = set(results.tail_layers)

    def format_markers(layer: LayerResult) -> str:
        border = "border" if layer.name == results.border_layer else "beyond" if layer.past_border else None
        tail = "tail" if layer.name in tail_layers else None
        return ", ".join(filter(None, [border, tail, *layer.saturation_flags]))

    return [
        _build_field_column("past_border", "bool"),
        LayerColumn("in_tail", lambda layer: layer.name in tail_layers, "bool"),
        _build_text_column("Markers", format_markers),
    ]


def list_layer_columns(results: Results) -> list[LayerColumn]:
    """Return the columns for the model's structure, for each metric of `results`, and for the markers."""
    return [*_STRUCTURE_COLUMNS, *_iter_metric_columns(results), *_list_marker_columns(results)]
