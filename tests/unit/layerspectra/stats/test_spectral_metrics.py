"""Consistency of the spectral formulas with the registry and the results schema."""

from layerspectra.record import Saturation
from layerspectra.schemas.results import EpochSaturation, LayerResult
from layerspectra.spec.registry import BUILTIN_METRICS
from layerspectra.stats.spectral_metrics import compute_spectral_metrics


def test_every_spectral_metric_has_a_formula_and_result_fields():
    names = {metric.name for metric in BUILTIN_METRICS if metric.spectral}
    assert names == {"saturation", *compute_spectral_metrics([3, 2, 1])}
    assert names <= Saturation.model_fields.keys() & EpochSaturation.model_fields.keys()
    assert names | {f"test_{name}" for name in names} <= LayerResult.model_fields.keys()
