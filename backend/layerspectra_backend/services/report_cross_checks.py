"""Checks that a report's redundant values agree, such as a saturation and its spectrum."""

from collections import Counter
from collections.abc import Iterator
from math import isclose

from layerspectra.record import Record
from layerspectra.schemas.report import Report
from layerspectra.stats.spectra import compute_effective_dimension, compute_tracks, count_components

type ValidationErrors = Iterator[tuple[str, str]]  # (field path, message)
ROUNDING_TOLERANCE = 1e-4  # accepts values computed in float32


def find_inconsistencies(report: Report) -> ValidationErrors:
    """Yield each contradiction in a report whose values have passed their range checks."""
    yield from _check_epochs(report)
    yield from _check_saturations(report.record, report.spec.analyses.saturation.delta)
    yield from _check_class_names(report.record)
    yield from _check_class_spectra(report.record)
    yield from _check_confusion_matrices(report.record)


def _check_epochs(report: Report) -> ValidationErrors:
    saturations = report.record.saturations
    frozen_epochs = sorted({saturation.epoch for saturation in saturations if saturation.frozen})
    if len(frozen_epochs) > 1:
        yield "record.saturations", f"A run has one frozen pass; got epochs {frozen_epochs[:2]}."
    if any(not saturation.frozen and saturation.epoch <= report.since for saturation in saturations):
        yield "since", f"The record must omit the saturations of the first {report.since:,} epochs."


def _check_saturations(record: Record, delta: float) -> ValidationErrors:
    for saturation in (saturation for saturation in record.saturations if saturation.spectrum):
        dimensions = count_components(saturation.spectrum, delta)
        if round(saturation.saturation * len(saturation.spectrum)) != dimensions:
            message = (
                f"The spectrum of {saturation.layer!r} gives {dimensions:,} dimensions at a delta of "
                f"{delta:g}, which contradicts a saturation of {saturation.saturation:g}."
            )
            yield "record.saturations", message


def _check_class_names(record: Record) -> ValidationErrors:
    name_counts = Counter(record.setup.classes if record.setup else ())
    for name in (name for name, count in name_counts.items() if count > 1):
        yield "record.setup.classes", f"More than one class is named {name!r}."
    names_by_field = {
        "class_spectra": [spectrum.class_name for spectrum in record.class_spectra],
        "tap_spectra": [spectrum.class_name for spectrum in record.tap_spectra],
        "embeddings": [name for embedding in record.embeddings for name in embedding.points],
    }
    for field, names in names_by_field.items():
        for name in (name for name in names if name not in name_counts):
            yield f"record.{field}", f"`setup.classes` has no class {name[:64]!r}."


def _check_class_spectra(record: Record) -> ValidationErrors:
    for field in ("class_spectra", "tap_spectra"):
        for item in (item for item in getattr(record, field) if item.spectrum):
            pairs = [(item.effective_dimension, compute_effective_dimension(item.spectrum))]
            pairs += [(item.tracks[index], ratio) for index, ratio in compute_tracks(item.spectrum).items()]
            if any(_is_mismatch(*pair) for pair in pairs):
                message = (
                    f"The effective dimension or tracks of class {item.class_name!r} at {item.layer!r} "
                    "contradict its spectrum."
                )
                yield f"record.{field}", message


def _check_confusion_matrices(record: Record) -> ValidationErrors:
    for field in ("probes", "tap_probes", "ablated_probes"):
        for probe in (probe for probe in getattr(record, field) if probe.confusion):
            total = sum(count for *_, count in probe.confusion)
            correct = sum(count for true, predicted, count in probe.confusion if true == predicted)
            if total != probe.test_samples or _is_mismatch(probe.accuracy, correct / total):
                message = (
                    f"The confusion matrix of {probe.layer!r} has {correct:,} correct of {total:,}, which "
                    "contradicts `accuracy` or `test_samples`."
                )
                yield f"record.{field}", message


def _is_mismatch(reported: float | None, derived: float | None) -> bool:
    """An omitted value is never a mismatch."""
    if reported is None:
        return False
    return derived is None or not isclose(
        reported, derived, rel_tol=ROUNDING_TOLERANCE, abs_tol=ROUNDING_TOLERANCE
    )
