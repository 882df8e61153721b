"""Results as pandas DataFrames."""

import pandas as pd

from layerspectra.errors import require_choice
from layerspectra.reporting.layer_columns import LayerColumn, list_layer_columns
from layerspectra.schemas.results import Results
from layerspectra.spec.registry import BUILTIN_METRICS


def build_dataframe(results: Results, by: str) -> pd.DataFrame:
    """Return one row per layer if `by` is "layer", or one per layer, split and epoch if it is "epoch"."""
    builders = {"layer": _build_layer_frame, "epoch": _build_epoch_frame}
    require_choice("row type", by, builders)
    return builders[by](results)


def _get_column_group(column: LayerColumn) -> int:
    """Sort key that keeps column positions stable across releases: newer metrics follow the markers."""
    if not (metric := column.metric):
        return 0
    if metric not in BUILTIN_METRICS:
        return 3
    if metric.spectral and metric.name != "saturation":
        return 1 if column.name == metric.name else 2
    return 0


def _build_layer_frame(results: Results) -> pd.DataFrame:
    columns = sorted(
        (column for column in list_layer_columns(results) if column.dtype), key=_get_column_group
    )
    series = {
        column.name: pd.Series(list(map(column.get_value, results.layers)), dtype=column.dtype)
        for column in columns
    }
    return pd.DataFrame(series).set_index("layer")


def _build_epoch_frame(results: Results) -> pd.DataFrame:
    field_dtypes = {"saturation": "float64", "samples": "Int64"}
    field_dtypes |= {metric.name: "float64" for metric in BUILTIN_METRICS if metric.spectral}
    rows = [
        (epoch, split, layer.name, *values)
        for layer in results.layers
        for split, history in layer.saturation_by_epoch.items()
        for epoch, *values in zip(
            history.epoch_numbers, *(getattr(history, name) for name in field_dtypes), strict=True
        )
    ]
    dtypes = {"epoch": "int64", "split": "string", "layer": "string"} | field_dtypes
    return pd.DataFrame(rows, columns=list(dtypes)).astype(dtypes)
