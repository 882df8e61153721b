"""CSV and JSON export of a view in long format: one row per run, layer and measure, with its conditions."""

import csv
import json
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import Any

from layerspectra.findings.notes import is_imported_log
from layerspectra.record import MetricValue
from layerspectra.reporting.figures.dimension import get_class_dimension
from layerspectra.reporting.layer_columns import LayerColumn, list_layer_columns
from layerspectra.reporting.origins import dump_reported_spec
from layerspectra.reporting.projection_export import escape_spreadsheet_formula
from layerspectra.schemas.results import LayerResult
from layerspectra.schemas.view import View
from layerspectra_frontend.comparison.run_data import DisplayedRun, build_displayed_family, get_primary_split
from layerspectra_frontend.comparison.similarity import SimilarityPair

type Row = dict[str, Any]

COLUMNS = (
    *("run_id", "run", "status", "model", "dataset", "resolution", "seed", "final_test_accuracy"),
    *("position", "layer", "role", "width", "past_border", "in_tail", "tail_source"),
    *("measure", "value", "split", "epoch", "delta", "tap", "class", "samples", "classes", "origin"),
)
FINDING_FIELDS = {
    *("test_accuracy", "train_accuracy", "parameters", "compute", "border_layer", "tail", "tail_share"),
    *("no_tail", "drop_off", "summary", "notes"),
}
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel decodes UTF-8 with the local code page


def iter_export_rows(displayed_runs: Sequence[DisplayedRun], view: View) -> Iterator[Row]:
    """Yield every measured value at the view's settings, whether or not the view plots it."""
    for displayed in displayed_runs:
        run_cells = dict.fromkeys(COLUMNS) | _get_run_cells(displayed)
        yield from (run_cells | row for row in _iter_run_rows(displayed, view) if row["value"] is not None)


def _get_run_cells(displayed: DisplayedRun) -> Row:
    run, results = displayed.run, displayed.results
    return {
        "run_id": run.id,
        "run": run.name,
        "status": run.status,
        "model": run.spec.model.name,
        "dataset": run.spec.data.name,
        "resolution": run.spec.data.resolution,
        "seed": run.spec.training.seed if run.origin == "server" else None,
        "final_test_accuracy": results.test_accuracy,
        "tail_source": results.tail and results.tail.source,
        "origin": run.origin,
    }


def _iter_run_rows(displayed: DisplayedRun, view: View) -> Iterator[Row]:
    results = displayed.results
    # Rows of `layer_metrics` carry their own conditions, so they replace those metrics' columns.
    stored_rows: dict[str | None, list[Row]] = {}
    for value in results.layer_metrics:
        if view.classes or value.class_name is None:
            stored_rows.setdefault(value.layer, []).append(_convert_metric_value(value))
    stored_names = {value.metric for value in results.layer_metrics}
    columns = [
        column
        for column in list_layer_columns(results)
        if column.export_name and not (column.metric and column.metric.name in stored_names)
    ]
    tail_layers = set(results.tail_layers)
    for position, layer in enumerate(results.layers):
        cells: Row = {"position": position, "layer": layer.name, "width": layer.width}
        if not is_imported_log(results):
            cells |= {
                "role": layer.role,
                "past_border": layer.past_border,
                "in_tail": layer.name in tail_layers,
            }
        rows = [row for column in columns for row in _iter_column_rows(column, displayed, position, view)]
        if view.classes:
            rows += _iter_class_rows(displayed, layer, view)
        yield from (cells | row for row in [*rows, *stored_rows.get(layer.name, ())])
    yield from stored_rows.get(None, ())  # values of the whole model


def _convert_metric_value(value: MetricValue) -> Row:
    conditions = {"split": value.split, "epoch": value.epoch, "tap": value.tap, "class": value.class_name}
    return {"measure": value.metric, "value": value.value, "samples": value.sample_count} | conditions


def _iter_column_rows(
    column: LayerColumn, displayed: DisplayedRun, position: int, view: View
) -> Iterator[Row]:
    if column.metric and column.metric.spectral:
        yield from _iter_spectral_rows(column, displayed, position, view)
        return
    results, analyses = displayed.results, displayed.run.spec.analyses
    row = {"measure": column.export_name, "value": column.get_value(results.layers[position])}
    match column.metric and column.metric.address_key:
        case "probes":
            row |= {
                "split": "test",
                "tap": view.tap or analyses.probes.tap,
                "samples": results.probe_samples.get("test"),
            }
        case "dimension":
            class_sizes = results.class_samples.values()
            row |= {"split": "train", "tap": view.tap or analyses.effective_dimension.tap}
            row |= {"samples": min(class_sizes, default=None), "classes": len(class_sizes)}
    yield row


def _iter_spectral_rows(
    column: LayerColumn, displayed: DisplayedRun, position: int, view: View
) -> Iterator[Row]:
    """Yield a row for each split of the view. Only saturation depends on delta."""
    conditions: Row = {"tap": "output", "epoch": view.epoch or displayed.fallback_epoch}
    if column.metric and column.metric.name == "saturation":
        conditions["delta"] = view.delta or displayed.run.spec.analyses.saturation.delta
    for split, results in ((get_primary_split(view), displayed.results), ("test", displayed.test_results)):
        if results and (layer := results.layers[position]).saturation is not None:
            # Without a width, delve's count stays one direction too low, so it has its own name.
            name = (
                "delve_saturation" if column.name == "saturation" and not layer.width else column.export_name
            )
            row = {"measure": name, "value": column.get_value(layer)}
            yield row | {"split": split, "samples": layer.saturation_samples} | conditions


def _iter_class_rows(displayed: DisplayedRun, layer: LayerResult, view: View) -> Iterator[Row]:
    tap = view.tap or displayed.run.spec.analyses.effective_dimension.tap
    for class_name, sample_count in displayed.results.class_samples.items():
        conditions = {"split": "train", "tap": tap, "class": class_name, "samples": sample_count}
        for name, centered in (
            ("class_effective_dimension", False),
            ("class_centered_effective_dimension", True),
        ):
            yield {"measure": name, "value": get_class_dimension(layer, class_name, centered)} | conditions


def export_csv(displayed_runs: Sequence[DisplayedRun], view: View) -> str:
    """Return unrounded values. A column that does not apply to a row is empty."""
    writer = csv.writer(buffer := StringIO())
    writer.writerow(COLUMNS)
    writer.writerows(
        [escape_spreadsheet_formula(cell) if isinstance(cell, str) else cell for cell in row.values()]
        for row in iter_export_rows(displayed_runs, view)
    )
    return BYTE_ORDER_MARK + buffer.getvalue()


def export_json(
    displayed_runs: Sequence[DisplayedRun], view: View, pair: SimilarityPair | None = None
) -> str:
    """Return the CSV's rows with the view, each run's spec and findings, the verdicts and the CKA matrix."""
    runs = [
        displayed.run.model_dump(mode="json", include={"id", "name", "status", "origin"})
        | {"spec": dump_reported_spec(displayed.run.spec, displayed.run.origin)}
        | displayed.results.model_dump(mode="json", include=FINDING_FIELDS)
        for displayed in displayed_runs
    ]
    document = {
        "view": view.model_dump(mode="json"),
        "runs": runs,
        "rows": list(iter_export_rows(displayed_runs, view)),
    }
    if verdicts := build_displayed_family(displayed_runs).verdicts:
        document["verdicts"] = [verdict.model_dump(mode="json") for verdict in verdicts]
    if pair and pair.similarity:
        run_ids = {"row_run": pair.rows.run.id, "column_run": pair.columns.run.id}
        document["similarity"] = run_ids | pair.similarity.model_dump(mode="json")
    return json.dumps(document, ensure_ascii=False, indent=1)
