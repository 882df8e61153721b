import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard
from scipy.stats import ortho_group
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

import layerspectra as ls
from layerspectra.measures.covariance import Covariance
from layerspectra.runtime.device import CPU

seeds = st.integers(0, 2**32 - 1)
deltas = st.floats(0.3, 0.999)


def make_decaying_samples(seed, samples=300, width=24):
    rng = np.random.default_rng(seed)
    return (
        rng.standard_normal((samples, width))
        * 0.8 ** np.arange(width)
        @ ortho_group.rvs(width, random_state=rng)
    )


@pytest.mark.parametrize(("delta", "k"), [(0.9, 21), (0.95, 29), (0.99, 41), (1, 64)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_digits_match_known_component_counts(delta, k, dtype):
    assert ls.saturation(load_digits().data.astype(dtype), delta) == k / 64


@given(seeds, deltas)
def test_saturation_matches_sklearn_pca(seed, delta):
    x = make_decaying_samples(seed)
    assert ls.saturation(x, delta) == PCA(delta, svd_solver="full").fit(x).n_components_ / 24


@given(seeds, deltas, st.floats(1e-6, 1e6), st.floats(-1e7, 1e7))
def test_saturation_is_invariant_to_rotation_scale_offset_and_order(seed, delta, scale, offset):
    x = make_decaying_samples(seed)
    transformed = (
        np.random.default_rng(seed).permutation(x) @ ortho_group.rvs(24, random_state=1) + offset
    ) * scale
    assert ls.saturation(transformed, delta) == ls.saturation(x, delta)


@given(seeds, deltas, deltas)
def test_saturation_is_monotonic_in_delta(seed, first_delta, second_delta):
    assert ls.saturation(make_decaying_samples(seed), min(first_delta, second_delta)) <= ls.saturation(
        make_decaying_samples(seed), max(first_delta, second_delta)
    )


def test_large_float32_offset_does_not_change_k():
    assert ls.saturation(load_digits().data.astype(np.float32) + 1e7) == 41 / 64


@given(seeds, st.lists(st.integers(1, 299), max_size=8, unique=True))
def test_streamed_covariance_matches_numpy_for_any_batching(seed, split_indices):
    x = make_decaying_samples(seed) + np.linspace(0, 5, 300)[:, None]  # batches with different means
    covariance = Covariance(24, CPU)
    for batch in np.split(x, sorted(split_indices)):
        covariance.update(torch.from_numpy(batch))
    assert covariance.sample_count == 300
    np.testing.assert_allclose(
        covariance.compute_eigenvalues(), np.linalg.eigvalsh(np.cov(x.T))[::-1], atol=1e-11
    )


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_feature_map_positions_are_samples(layout):
    rows = make_decaying_samples(0, 5 * 6 * 10)
    maps = torch.from_numpy(rows).view(5, 6, 10, 24).permute(0, 3, 1, 2).contiguous(memory_format=layout)
    assert ls.saturation(maps) == PCA(0.99).fit(rows).n_components_ / 24


def test_k_is_the_smallest_count_that_reaches_delta():
    four_equal = hadamard(8)[:, 1:5] * 0.1
    assert [ls.saturation(four_equal, delta) for delta in (0.25, 0.75, 0.76, 0.99)] == [0.25, 0.75, 1, 1]
    assert ls.saturation(np.outer(np.arange(9), np.ones(5))) == 1 / 5


@pytest.mark.parametrize("delta", [0.99, 1])
def test_constant_layer_has_zero_saturation(delta):
    assert ls.saturation(torch.full((1001, 7), 0.1), delta) == 0


def test_products_stay_float32_under_autocast_and_fast_matmul():
    x = torch.from_numpy(make_decaying_samples(0, 4000, 64)).float()
    covariance = Covariance(64, CPU)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            covariance.update(x)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    exact = np.linalg.eigvalsh(np.cov(x.double().numpy().T))[::-1]
    np.testing.assert_allclose(covariance.compute_eigenvalues(), exact, atol=1e-6)


@pytest.mark.parametrize(
    ("x", "delta", "message"),
    [
        (np.eye(3), 99, "delta.* above 0 and at most 1.* 99"),
        (np.ones(3), 0.99, "a row for each sample"),
        (np.ones((0, 3)), 0.99, "a row for each sample"),
        (np.ones((1, 3)), 0.99, "one sample"),
        (np.ones((2, 3, 4)), 0.99, "which axis"),
        ([[1, np.nan], [0, 1]], 0.99, "NaN"),
        ([["a", "b"]], 0.99, "numbers"),
    ],
)
def test_invalid_input_is_rejected(x, delta, message):
    with pytest.raises(ls.LayerSpectraError, match=message):
        ls.saturation(x, delta)


@pytest.mark.parametrize("width", [3, 8, 15, 16, 17, 24, 64])
def test_long_narrow_batch_is_accurate_enough_for_delta_0_9999(width):
    generator = torch.Generator().manual_seed(0)
    x = (
        torch.rand(2**22 // width, 2, generator=generator) @ torch.randn(2, width, generator=generator)
    ).relu()
    (covariance := Covariance(width, x.device)).update(x)
    exact = np.linalg.eigvalsh(np.cov(x.double().numpy().T))[::-1]
    np.testing.assert_allclose(covariance.compute_eigenvalues(), exact, rtol=0, atol=3e-6 * exact.sum())


def test_covariance_created_in_inference_mode_is_usable_outside_it():
    x = make_decaying_samples(0)
    with torch.inference_mode():
        covariance = Covariance(x.shape[1], torch.device("cpu"))
        covariance.update(torch.as_tensor(x))
    np.testing.assert_allclose(covariance.state_dict()["covariance"], np.cov(x.T), atol=1e-12)
