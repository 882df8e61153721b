"""Validates that a report can be stored, and that results can be derived from it."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any, get_args

from pydantic import BaseModel

from layerspectra.findings.results_builder import build_results
from layerspectra.findings.taps import select_tap
from layerspectra.record import TRACKS, Record, Structure
from layerspectra.schemas.report import Report
from layerspectra.spec import Tap, raise_validation_error
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra.spec.registry import RESERVED_METRIC_NAMES
from layerspectra.stats.cka import get_grams_error
from layerspectra_backend.services.report_cross_checks import ValidationErrors, find_inconsistencies
from layerspectra_backend.store.external_runs import fill_layer_compute

MAX_LAYERS, MAX_MEASUREMENTS = 10_000, 1_000_000
MAX_LABEL_LENGTH = 1000  # of a layer or class name
INT32_RANGE, FRACTION_RANGE = (0, 2**31 - 1), (0, 1)
COUNT_RANGE = (0, 2**49)  # the sum of MAX_LAYERS counts stays under 2^63
# Any other integer must be in INT32_RANGE.
RANGES_BY_FIELD_SUFFIX: dict[str, tuple[float, float]] = {
    "accuracy": FRACTION_RANGE,
    "saturation": FRACTION_RANGE,
    "delta": FRACTION_RANGE,
    "tracks": FRACTION_RANGE,
    "effective_dimension": (0.5, INT32_RANGE[1]),  # at least 1, apart from rounding
    "parameters": COUNT_RANGE,
    "compute": COUNT_RANGE,
    "samples": COUNT_RANGE,
    "sample_count": COUNT_RANGE,
    "seed": COUNT_RANGE,
    "latency.seconds": (1e-9, 1e9),
    "batch_size": (1, INT32_RANGE[1]),
    "width": (1, INT32_RANGE[1]),
}
# The fields that identify an item in each list of a `Record`.
UNIQUE_KEYS = {
    "epochs": ("epoch",),
    "saturations": ("layer", "split", "epoch", "frozen"),
    "class_spectra": ("layer", "class_name"),
    "probes": ("layer",),
    "epoch_dimensions": ("layer", "epoch"),
    "ablated_probes": ("layer", "downsampling", "size"),
    "projections": ("delta", "method", "layers"),
    "embeddings": ("layer",),
    "tap_spectra": ("layer", "class_name", "tap"),
    "tap_probes": ("layer", "tap"),
    "grams": ("layer",),
    "layer_metrics": ("analysis", "metric", "layer", "split", "epoch", "tap", "class_name"),
    "artifacts": ("analysis", "name", "layer"),
}


def validate_report(report: Report) -> None:
    """Raise a `ValidationError` for the first invalid field. Each check assumes that earlier ones passed."""
    for path, message in _find_errors(report):
        raise_validation_error({path: message})


def _find_errors(report: Report) -> ValidationErrors:
    spec, record = report.spec, report.record
    if report.origin == "server":
        yield "origin", "Must be analyzed, tracked or imported. To train on this server, submit a spec."
    if not report.finished and report.origin != "tracked":
        yield "finished", f"Must be true unless the origin is tracked; got {report.origin}."
    if spec.model.source != "external":
        yield "spec.model.name", f"Must have the form external:TEXT; got {spec.model.name[:64]!r}."
    if not 0 < len(spec.data.name) <= MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f]", spec.data.name):
        yield "spec.data.name", f"Must be one line of 1 to {MAX_NAME_LENGTH} characters."
    if record.pictures:
        yield "record.pictures", "Must be empty: only the server's own autoencoder runs have pictures."
    if record.survey and (record.survey.edits or record.survey.probes):
        yield "record.survey", "May contain only `latency`, because an external model cannot be edited."
    if sum(len(getattr(record, field)) for field in UNIQUE_KEYS) > MAX_MEASUREMENTS:
        yield "record", f"A report may contain at most {MAX_MEASUREMENTS:,} measurements."
    yield from _check_values("record", record)
    yield from _check_unique_keys(record)
    yield from _check_layer_names(record)
    yield from _check_analysis_names(report)
    yield from _check_metric_names(record)
    yield from _check_measurements(record)
    yield from _check_grams(record)
    yield from find_inconsistencies(report)
    yield from _check_results(report)


def _check_values(path: str, value: Any) -> ValidationErrors:
    """Check recursively that strings and numbers fit their SQL columns and ranges."""
    if isinstance(value, BaseModel):
        for name, field_value in value:
            if name == "spectrum":
                yield from _check_spectrum(f"{path}.{name}", field_value)
            elif name != "values":  # an artifact's elements may be any finite floats
                yield from _check_values(f"{path}.{name}", field_value)
    elif isinstance(value, list | tuple | dict):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _check_values(path, item)
    elif isinstance(value, str):
        if "\0" in value:
            yield path, f"{value[:64]!r} contains a null character."
        if len(value) > MAX_LABEL_LENGTH and path.endswith(("name", "layer", "classes")):
            yield path, f"The name that starts with {value[:64]!r} is over {MAX_LABEL_LENGTH:,} characters."
    elif value is not None:
        ranges = (bounds for suffix, bounds in RANGES_BY_FIELD_SUFFIX.items() if path.endswith(suffix))
        bounds = next(ranges, INT32_RANGE if isinstance(value, int) else None)
        if bounds and not bounds[0] <= value <= bounds[1]:
            yield path, f"{str(value)[:24]} is not between {bounds[0]:,} and {bounds[1]:,}."


def _check_spectrum(path: str, values: list[float]) -> ValidationErrors:
    if values and (values[-1] < 0 or values[0] > 1e300 or any(a < b for a, b in pairwise(values))):
        yield path, "A spectrum must be in descending order, with values between 0 and 1e300."


def _check_unique_keys(record: Record) -> ValidationErrors:
    for field, key_names in UNIQUE_KEYS.items():
        counts = Counter(tuple(getattr(item, name) for name in key_names) for item in getattr(record, field))
        for key in (key for key, count in counts.items() if count > 1):
            description = ", ".join(f"{name} {value!r}" for name, value in zip(key_names, key, strict=True))
            yield f"record.{field}", f"Duplicate entry for {description}."


def _check_layer_names(record: Record) -> ValidationErrors:
    """Without a structure, only the saturations may name layers."""
    structure = record.structure
    name_counts = Counter(layer.name for layer in structure.layers) if structure else Counter[str]()
    if structure:
        yield from _check_structure(structure, name_counts)
    elif len({saturation.layer for saturation in record.saturations}) > MAX_LAYERS:
        yield "record.saturations", f"A report may contain at most {MAX_LAYERS:,} layers."
    for field, key_names in UNIQUE_KEYS.items():
        if "layer" in key_names and (structure or field != "saturations"):
            for item in getattr(record, field):
                if item.layer is not None and item.layer not in name_counts:
                    yield f"record.{field}", f"The structure has no layer {item.layer!r}."


def _check_structure(structure: Structure, name_counts: Counter[str]) -> ValidationErrors:
    path, earlier_names = "record.structure.layers", set[str]()
    if not 0 < len(structure.layers) <= MAX_LAYERS:
        yield path, f"A structure must have 1 to {MAX_LAYERS:,} layers; got {len(structure.layers):,}."
    for layer in structure.layers:
        if name_counts[layer.name] > 1:
            yield path, f"More than one layer is named {layer.name!r}."
        for input_name in (name for name in layer.inputs or () if name not in earlier_names):
            yield path, f"{layer.name!r} has the input {input_name!r}, which is not an earlier layer."
        earlier_names.add(layer.name)


def _check_analysis_names(report: Report) -> ValidationErrors:
    """Check against the report's spec, not the registry: the server need not have the plug-in."""
    enabled_names = set(report.spec.analyses.enabled)
    for field in ("layer_metrics", "artifacts"):
        for item in getattr(report.record, field):
            if item.analysis not in enabled_names:
                yield f"record.{field}", f"The analysis {item.analysis!r} is not enabled in `spec.analyses`."


def _check_metric_names(record: Record) -> ValidationErrors:
    """A metric with a reserved name would overwrite that column of the layer table and the CSV export."""
    for name in sorted({item.metric for item in record.layer_metrics}):
        if RESERVED_METRIC_NAMES.fullmatch(name):
            yield "record.layer_metrics", f"The metric name {name!r} is reserved."


def _check_measurements(record: Record) -> ValidationErrors:
    widths = {layer.name: layer.width for layer in record.structure.layers} if record.structure else {}
    if any(not epoch.epoch for epoch in record.epochs):
        yield "record.epochs", "Epochs count from 1."
    for saturation in record.saturations:
        path, layer, width = "record.saturations", saturation.layer, widths.get(saturation.layer)
        if not (saturation.epoch or saturation.frozen):
            yield path, "Epochs count from 1."
        if saturation.spectrum and len(saturation.spectrum) != width:
            yield path, f"{layer!r} needs a width, and an eigenvalue for each channel."
        dimensions = saturation.dimensions
        if dimensions is not None and width and abs(dimensions / width - saturation.saturation) > 1e-6:
            yield path, f"The saturation of {layer!r} does not equal dimensions / width."
    for field in ("class_spectra", "tap_spectra", "epoch_dimensions"):
        if any(item.tracks.keys() != set(TRACKS) for item in getattr(record, field)):
            yield f"record.{field}", f"`tracks` must have the keys {', '.join(TRACKS)}."
    class_count = len(record.setup.classes) if record.setup else 0
    for field in ("probes", "tap_probes", "ablated_probes"):
        for probe in getattr(record, field):
            if not probe.test_samples:
                yield f"record.{field}", f"The probe of {probe.layer!r} has no test samples."
            if any(max(cell[:2]) >= class_count for cell in probe.confusion or ()):
                message = f"The confusion matrix of {probe.layer!r} has a class outside `setup.classes`."
                yield f"record.{field}", message


def _check_grams(record: Record) -> ValidationErrors:
    samples = {(item.tap, item.fingerprint, item.seed, item.images, item.batch_size) for item in record.grams}
    if len(samples) > 1:
        yield "record.grams", "All layers must use the same tap, and the same images and batches."
    for grams in record.grams:
        if message := get_grams_error(grams):
            yield "record.grams", f"For {grams.layer!r}, {message}."


def _check_results(report: Report) -> ValidationErrors:
    """Results are derived on every read, so a record that makes `build_results` fail must not be stored."""
    record = fill_layer_compute(report.record)
    taps = get_args(Tap) if record.tap_spectra or record.tap_probes else ()
    try:
        for tap_record in (record, *(select_tap(record, report.spec.analyses, tap) for tap in taps)):
            if (build_results(tap_record, report.spec).compute or 0) >= 2**63:
                yield "record.structure.layers", "The sum of `compute` does not fit a 64-bit integer."
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        yield "record", f"No results can be derived from this record ({type(error).__name__}: {error})."
