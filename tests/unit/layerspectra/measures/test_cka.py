"""Linear CKA of arrays."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import layerspectra as ls
from layerspectra.measures.cka import sample_batches
from tests.support import reference_formulas

X, LABELS = load_digits(return_X_y=True)
Y = np.tanh(X @ np.random.default_rng(0).normal(size=(64, 6)) / 50)


@pytest.mark.parametrize("sample_count", [4, 5, 200])
def test_cka_matches_reference_formula(sample_count):
    x, y = X[:sample_count], Y[:sample_count]
    assert ls.cka(x.reshape(-1, 8, 8), torch.tensor(y)) == pytest.approx(
        reference_formulas.compute_cka(x, y, [range(sample_count)])
    )


def test_minibatch_cka_matches_reference_formula():
    assert ls.cka(X, Y, batch_size=50) == pytest.approx(
        reference_formulas.compute_cka(X, Y, sample_batches(len(X), 50))
    )


def test_minibatch_cka_is_unbiased_on_samples_sorted_by_class():
    order = np.argsort(LABELS[:800])
    x, y = X[order], np.eye(10)[LABELS[order]]
    assert ls.cka(x, y, batch_size=32) == pytest.approx(
        reference_formulas.compute_cka(x, y, [range(800)]), abs=0.02
    )


@pytest.mark.parametrize("transformed", [X.astype(np.float32) + 1e7, X * 1e-200, X * 1e200, X[:, ::-1]])
def test_cka_is_invariant_to_shift_scale_and_rotation(transformed):
    assert ls.cka(transformed[:100], Y[:100]) == pytest.approx(
        reference_formulas.compute_cka(X, Y, [range(100)])
    )


def test_cka_of_wide_independent_layers_is_near_zero():
    x, y = np.random.default_rng(0).normal(size=(2, 64, 5000))
    assert abs(ls.cka(x, y)) < 0.06


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[:9], {}, "same number of samples; got 9 and 10"),
        (X[:10], {"batch_size": 3}, "integer of at least 4; got 3"),
        (np.full((10, 3), 0.1), {}, "undefined"),
        (np.eye(10) / 3, {}, "undefined"),
        (np.r_[X[:1], np.ones((9, 64))] / 7, {}, "undefined"),
        (np.full((10, 3), np.nan), {}, "NaN"),
    ],
)
def test_invalid_input_is_rejected(x, options, message):
    with pytest.raises(ls.LayerSpectraError, match=message):
        ls.cka(x, Y[:10], **options)


@pytest.mark.parametrize(
    ("sample_count", "max_batch_size", "shape"), [(1024, 64, (16, 64)), (65, 64, (2, 32)), (7, 4, (1, 4))]
)
def test_batches_have_equal_size_of_at_least_four(sample_count, max_batch_size, shape):
    batches = sample_batches(sample_count, max_batch_size)
    assert batches.shape == shape
    assert len(np.unique(batches)) == batches.size
