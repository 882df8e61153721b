"""Recomputation of a results document at another delta, split or epoch, from stored eigenvalues."""

from collections.abc import Sequence

from layerspectra.findings.derivation import derive_findings, set_saturation
from layerspectra.findings.notes import DOWNSAMPLED_PHRASE
from layerspectra.record import Split
from layerspectra.schemas.api import Spectrum
from layerspectra.schemas.results import Results
from layerspectra.stats.spectra import count_components
from layerspectra.stats.spectral_metrics import get_spectral_metrics

_UNMEASURED = dict.fromkeys(("saturation", "saturation_dimensions", "saturation_samples"))


def recompute_results(
    results: Results,
    spectra: Sequence[Spectrum],
    delta: float,
    epoch: int | None = None,
    split: Split = "train",
) -> Results:
    """Return a copy of `results` with headline saturation, tails and notes computed from `spectra`.

    The spectral metrics are those of `epoch` and `split`; all other values are the final model's. A model
    that was near chance in `epoch` gets no saturation tail. A layer without a spectrum keeps its logged
    saturation for `epoch` and `split`, but only if `delta` equals the run's delta.
    """
    spectra_by_layer = {spectrum.layer: spectrum for spectrum in spectra if len(spectrum.values)}
    is_run_delta = results.spec and results.spec.analyses.saturation.delta == delta
    layers = []
    for layer in results.layers:
        update = _UNMEASURED | get_spectral_metrics(layer, split, epoch)
        updated_layer = layer.model_copy(update=update | {"saturation_flags": []})
        history = layer.saturation_by_epoch.get(split)
        if spectrum := spectra_by_layer.get(layer.name):
            saturation = count_components(spectrum.values, delta) / len(spectrum.values)
            set_saturation(updated_layer, saturation, spectrum.samples)
        elif is_run_delta and history and epoch and epoch in history.epoch_numbers:
            set_saturation(updated_layer, history.saturation[history.epoch_numbers.index(epoch)], None)
        layers.append(updated_layer)
    recomputed = results.model_copy(update={"layers": layers})
    if layers:
        derive_findings(recomputed, results.no_tail != "not judged", epoch)
        recomputed.notes += [note for note in results.notes if DOWNSAMPLED_PHRASE in note]
    return recomputed
