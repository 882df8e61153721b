import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group
from sklearn.datasets import load_digits

import layerspectra as ls

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(2, 40)


def compute_reference_values(x):
    values = np.linalg.svd(np.asarray(x, np.float64), compute_uv=False)
    return values / values[0]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_digit_zero_class_matches_known_values(dtype):
    x, y = load_digits(return_X_y=True)
    zeros = x[y == 0].astype(dtype)
    assert ls.effective_dimension(zeros) == pytest.approx(1.0528886, abs=1e-7)
    assert ls.effective_dimension(zeros, centered=True) == pytest.approx(2.1473433, abs=1e-7)
    assert ls.singular_values(zeros)[[1, 2, 9]] == pytest.approx([0.1519774, 0.1455016, 0.0528600], abs=1e-7)


@pytest.mark.parametrize("n", [1, 2, 9, 300])
def test_dimension_is_one_for_identical_rows_and_sqrt_n_for_identity(n):
    assert ls.effective_dimension(np.tile([0.1, 2, 3], (n, 1))) == pytest.approx(1, abs=1e-12)
    assert ls.effective_dimension(np.eye(n)) == pytest.approx(n**0.5)


@given(seeds, sizes, st.integers(1, 120), st.sampled_from([np.float32, np.float64]))
def test_values_match_float64_svd(seed, samples, features, dtype):
    x = (np.random.default_rng(seed).standard_normal((samples, features)) + 1).astype(dtype)
    exact = x.astype(np.float64)
    np.testing.assert_allclose(ls.singular_values(x), compute_reference_values(x), atol=1e-6)
    assert ls.effective_dimension(x) == pytest.approx(np.linalg.norm(compute_reference_values(x)), rel=1e-6)
    assert ls.effective_dimension(x, True) == pytest.approx(
        np.linalg.norm(compute_reference_values(exact - exact.mean(0))), rel=1e-6
    )


@given(seeds, sizes, sizes, st.floats(1e-8, 1e8))
def test_dimension_is_invariant_to_scale_rotation_order_and_repetition(seed, samples, features, scale):
    rng = np.random.default_rng(seed)
    x = rng.random((samples, features))
    transformed = scale * rng.permutation(np.tile(x, (2, 1))) @ ortho_group.rvs(features, random_state=rng)
    assert ls.effective_dimension(transformed) == pytest.approx(ls.effective_dimension(x))
    assert ls.effective_dimension(transformed + scale, True) == pytest.approx(ls.effective_dimension(x, True))
    assert 1 <= ls.effective_dimension(x) <= min(samples, features) ** 0.5


def test_wide_float32_matrix_in_blocks_matches_svd():
    x = torch.randn(400, 3, 64, 64, generator=torch.Generator().manual_seed(0)).relu()
    exact = x.flatten(1).double().numpy()
    np.testing.assert_allclose(ls.singular_values(x), compute_reference_values(exact), rtol=1e-5)
    assert ls.effective_dimension(x, True) == pytest.approx(
        np.linalg.norm(compute_reference_values(exact - exact.mean(0))), rel=1e-6
    )


def test_small_values_are_accurate_under_large_mean():
    x = (np.random.default_rng(0).standard_normal((120, 2000)) + 3000).astype(np.float32)
    np.testing.assert_allclose(ls.singular_values(x), compute_reference_values(x), rtol=1e-4)


def test_values_below_float32_precision_are_accurate():
    rng = np.random.default_rng(0)
    x = (rng.standard_normal((120, 8)) @ rng.standard_normal((8, 2000))).astype(np.float32)
    np.testing.assert_allclose(ls.singular_values(x), compute_reference_values(x), atol=1e-7)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_float32_overflow_and_underflow_fall_back_to_float64(scale):
    x = (np.random.default_rng(0).random((5, 50)) * scale).astype(np.float32)
    np.testing.assert_allclose(ls.singular_values(x), compute_reference_values(x), atol=1e-6)


def test_input_is_not_modified():
    x = np.random.default_rng(0).random((5, 50))
    original = x.copy()
    ls.effective_dimension(x, centered=True)
    np.testing.assert_array_equal(x, original)


def test_degenerate_input_is_rejected():
    with pytest.raises(ls.LayerSpectraError, match="all zeros"):
        ls.singular_values(np.zeros((3, 4)))
    with pytest.raises(ls.LayerSpectraError, match="identical"):
        ls.effective_dimension(np.full((3, 4), 0.1), centered=True)
