"""Selection of the measurements at one tap."""

from layerspectra.record import Record
from layerspectra.spec import AnalysesSpec, Tap


def select_tap(record: Record, analyses: AnalysesSpec, tap: Tap) -> Record:
    """Return a copy of `record` with the class spectra and probes at `tap`, or none if not measured."""
    update: dict[str, object] = {}
    if tap != analyses.effective_dimension.tap:
        update["class_spectra"] = [spectrum for spectrum in record.tap_spectra if spectrum.tap == tap]
    if tap != analyses.probes.tap:
        update["probes"] = [probe for probe in record.tap_probes if probe.tap == tap]
    return record.model_copy(update=update)
