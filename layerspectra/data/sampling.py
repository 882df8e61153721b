"""Seeded, stratified sampling of indices."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Labels = NDArray[np.integer[Any]]


def compute_stratified_order(labels: Labels, seed: int = 0) -> NDArray[np.intp]:
    """Return a permutation of the indices in which every prefix preserves the class proportions.

    Prefixes are therefore nested subsets: a larger one contains all samples of a smaller one.
    """
    # RandomState's stream is stable across NumPy versions, so a seed always selects the same samples.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    by_class = np.argsort(labels[shuffled], kind="stable")
    _, starts, sizes = np.unique(labels[shuffled][by_class], return_index=True, return_counts=True)
    relative_ranks = np.empty(len(labels))  # each sample's rank within its class, scaled to [0, 1)
    relative_ranks[by_class] = (np.arange(len(labels)) - starts.repeat(sizes)) / sizes.repeat(sizes)
    return shuffled[np.argsort(relative_ranks, kind="stable")]


def compute_holdout_mask(labels: Labels, fraction: float, seed: int = 0) -> NDArray[np.bool_]:
    """Select a stratified `fraction` of the samples, leaving at least one of each class unselected."""
    train_count = max(round(len(labels) * (1 - fraction) - 0.25), len(np.unique(labels)))
    mask = np.zeros(len(labels), dtype=bool)
    mask[compute_stratified_order(labels, seed)[train_count:]] = True
    return mask
