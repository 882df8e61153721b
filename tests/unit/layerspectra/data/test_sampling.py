import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from layerspectra.data.sampling import compute_holdout_mask, compute_stratified_order

class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=8)


@given(class_sizes, st.integers(0, 2**32 - 1), st.floats(0, 1))
def test_every_prefix_preserves_class_proportions(sizes, seed, fraction):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    order = compute_stratified_order(labels, seed)
    assert sorted(order) == list(range(len(labels)))
    class_counts = np.bincount(
        labels[order[: max(len(sizes), round(fraction * len(labels)))]], minlength=len(sizes)
    )
    assert class_counts.min() >= 1
    assert ((class_counts - 1) / sizes).max() <= (
        class_counts / sizes
    ).min()  # no class is more than one image ahead


def test_order_depends_only_on_seed():
    labels = np.arange(100) % 4
    assert (
        list(compute_stratified_order(labels, 1))
        == list(compute_stratified_order(labels, 1))
        != list(compute_stratified_order(labels, 2))
    )


@given(class_sizes)
def test_holdout_leaves_one_training_sample_per_class(sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    mask = compute_holdout_mask(labels, 0.2)
    assert set(labels[~mask]) == set(labels)
    assert mask.sum() <= 0.2 * len(labels) + 1
