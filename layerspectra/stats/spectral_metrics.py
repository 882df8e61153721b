"""Participation ratio, entropy rank and power-law slope: the metrics of a spectrum that need no delta."""

from typing import Literal, get_args

import numpy as np

from layerspectra.record import Saturation, Split
from layerspectra.schemas.results import LayerResult
from layerspectra.stats.spectra import SpectrumValues, count_components

SpectralMetric = Literal["participation_ratio", "entropy_rank", "power_law_slope"]
SPECTRAL_METRICS: tuple[SpectralMetric, ...] = get_args(SpectralMetric)
# Eigenvalues beyond a layer's fan-in or sample count are rounding noise, which would dominate a log-log fit.
FITTED_VARIANCE_FRACTION = 0.999
MIN_FITTED_COMPONENTS = 3
EPOCH_DECIMALS = 3  # full precision for every epoch would double the size of the results document


def compute_spectral_metrics(eigenvalues: SpectrumValues) -> dict[SpectralMetric, float | None]:
    """Return the metrics of descending `eigenvalues`. A zero spectrum has ranks of 0 and no slope."""
    values = np.asarray(eigenvalues, np.float64)
    if not len(values):
        return dict.fromkeys(SPECTRAL_METRICS)
    if values[0] <= 0:
        return {"participation_ratio": 0.0, "entropy_rank": 0.0, "power_law_slope": None}
    fractions = values / values[0]  # rescale first, so that the sum cannot overflow
    fractions /= fractions.sum()
    fractions = fractions[fractions > 0]
    log_fractions = np.log(fractions)
    fitted_count = count_components(fractions, FITTED_VARIANCE_FRACTION)
    slope = None
    if fitted_count >= MIN_FITTED_COMPONENTS:
        log_ranks = np.log(np.arange(1, fitted_count + 1))
        log_ranks -= log_ranks.mean()
        slope = float(log_ranks @ log_fractions[:fitted_count] / (log_ranks @ log_ranks))
    return {
        "participation_ratio": float(1 / (fractions @ fractions)),
        "entropy_rank": float(np.exp(-fractions @ log_fractions)),
        "power_law_slope": slope,
    }


def get_spectral_metrics(layer: LayerResult, split: Split, epoch: int | None) -> dict[str, float | None]:
    """Return the layer's metrics for `split` in `epoch`, or in the frozen pass if `epoch` is None."""
    if epoch is None:
        return {name: getattr(layer, _get_field_name(name, split)) for name in SPECTRAL_METRICS}
    history = layer.saturation_by_epoch.get(split)
    if history is None or epoch not in history.epoch_numbers:
        return dict.fromkeys(SPECTRAL_METRICS)
    return {name: getattr(history, name)[history.epoch_numbers.index(epoch)] for name in SPECTRAL_METRICS}


def _get_field_name(name: SpectralMetric, split: Split) -> str:
    return name if split == "train" else f"test_{name}"


def add_spectral_metrics(layer: LayerResult, measured: Saturation) -> None:
    """Add the metrics of `measured` to `layer`, after its saturation. Stored rows have them precomputed."""
    computed = compute_spectral_metrics(measured.spectrum)
    for name in SPECTRAL_METRICS:
        value = computed[name] if measured.spectrum else getattr(measured, name)
        if measured.frozen:
            setattr(layer, _get_field_name(name, measured.split), value)
        else:
            history = layer.saturation_by_epoch[measured.split]
            getattr(history, name).append(value and round(value, EPOCH_DECIMALS))
