"""The participation ratio, the entropy rank and the power-law slope."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

import layerspectra as ls
from layerspectra.stats.spectral_metrics import SPECTRAL_METRICS, compute_spectral_metrics
from tests.support import reference_formulas

DIGITS = load_digits().data


def compute_all_metrics(x):
    return {name: getattr(ls, name)(x) for name in SPECTRAL_METRICS}


@pytest.mark.parametrize("offset", [0, 1e6])
def test_metrics_match_reference_formulas_at_any_offset(offset):
    assert compute_all_metrics((DIGITS + offset).astype(np.float32)) == pytest.approx(
        reference_formulas.compute_spectral_metrics(DIGITS), rel=1e-5
    )


def test_feature_map_positions_are_samples():
    maps = DIGITS.reshape(-1, 8, 2, 4)
    assert compute_all_metrics(maps) == pytest.approx(
        reference_formulas.compute_spectral_metrics(maps.transpose(0, 2, 3, 1).reshape(-1, 8))
    )


@pytest.mark.parametrize(
    ("eigenvalues", "expected"),
    [
        ([7, 7, 7, 7, 0, 0], (4, 4, 0)),
        ([1e308] * 4, (4, 4, 0)),
        ([2, 1, 1], (16 / 6, 2**1.5, np.polyfit(np.log([1, 2, 3]), np.log([2, 1, 1]), 1)[0])),
        ([5, 0, 0], (1, 1, None)),
        ([0, 0, 0], (0, 0, None)),
        ([], (None, None, None)),
    ],
)
def test_simple_spectra_match_closed_form_values(eigenvalues, expected):
    assert tuple(compute_spectral_metrics(eigenvalues).values()) == pytest.approx(expected)


@pytest.mark.parametrize("exponent", [0.5, 1, 3])
def test_slope_ignores_noise_eigenvalues_beyond_the_rank(exponent):
    noise = np.geomspace(1e-7, 1e-12, 192)
    spectrum = np.concatenate([np.arange(1.0, 65) ** -exponent, noise])
    assert compute_spectral_metrics(spectrum)["power_law_slope"] == pytest.approx(-exponent)


def test_float32_orthogonal_expansion_preserves_metrics():
    expansion = np.linalg.qr(np.random.default_rng(0).normal(size=(256, 64))).Q
    assert compute_all_metrics((DIGITS @ expansion.T).astype(np.float32)) == pytest.approx(
        reference_formulas.compute_spectral_metrics(DIGITS), rel=1e-3
    )


@pytest.mark.parametrize(
    ("x", "message"),
    [(DIGITS[:, 20:22], "slope is undefined"), (DIGITS[:1], "one sample"), (DIGITS[None], "which axis")],
)
def test_input_without_slope_is_rejected(x, message):
    with pytest.raises(ls.LayerSpectraError, match=message):
        ls.power_law_slope(x)
