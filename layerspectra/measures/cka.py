"""Linear CKA with the unbiased minibatch estimator (Nguyen, Raghu and Kornblith, arXiv 2010.15327)."""

from math import ceil

import numpy as np
import torch
from numpy.typing import NDArray

from layerspectra.errors import LayerSpectraError
from layerspectra.measures.singular_values import ColumnBlockMatrix, compute_centered_gram
from layerspectra.measures.validation import Samples, as_samples
from layerspectra.stats.cka import MIN_BATCH_SIZE, GramEntries, compute_cosines

NOISE_FACTOR = 32  # entries within this many epsilons of the largest product are rounding error


def sample_batches(sample_count: int, max_batch_size: int, seed: int = 0) -> NDArray[np.intp]:
    """Return random indices of shape (batches, batch size). Equal batch sizes may omit a few samples.

    The estimator requires random batches: sorted or stratified ones have too many or too few same-class
    pairs.
    """
    batch_count = min(ceil(sample_count / max_batch_size), sample_count // MIN_BATCH_SIZE)
    batch_size = min(sample_count // batch_count, max_batch_size)
    # RandomState's stream is frozen across NumPy versions, so a seed always gives the same batches.
    indices = np.random.RandomState(seed).permutation(sample_count)
    return indices[: batch_count * batch_size].reshape(batch_count, batch_size)


def u_center_gram(gram: NDArray[np.floating], epsilon: float) -> GramEntries:
    """Return the upper triangle of the U-centered `gram` (Székely and Rizzo, 2014), overwriting `gram`."""
    size = len(gram)
    np.fill_diagonal(gram, 0)
    noise_floor = NOISE_FACTOR * epsilon * np.abs(gram).max()
    column_means = gram.sum(0, np.float64) / (size - 2)
    gram -= column_means
    gram -= column_means[:, None] - column_means.sum() / (size - 1)
    entries: GramEntries = gram[~np.tri(size, dtype=bool)].astype(np.float64, copy=False)
    return entries if np.abs(entries).max() > noise_floor else np.zeros_like(entries)


def compute_batch_entries(batch: ColumnBlockMatrix, device: torch.device, name: str = "x") -> GramEntries:
    """Return the U-centered Gram entries of a (samples, features) matrix.

    HSIC is invariant to the mean, so the mean is subtracted before any product.
    """
    gram = compute_centered_gram(batch, device, name).cpu().numpy()
    return u_center_gram(gram, torch.finfo(batch.dtype).eps)


def cka(x: Samples, y: Samples, batch_size: int | None = None) -> float:
    """Compute linear CKA with the unbiased HSIC estimator, between two layers' activations.

    Args:
        x: Activations of shape (samples, ...), flattened per sample.
        y: Activations of the same samples in the same order, with any number of features.
        batch_size: The maximum size of the random minibatches, at least 4. By default all samples are one
            batch. Memory grows as `samples * batch_size`.

    Returns:
        1 if `x` and `y` are equal up to a rotation, a scale and a shift. Unrelated layers give about 0, and
        may give a slightly negative value.

    Raises:
        LayerSpectraError: If the sample counts differ or are below 4, `batch_size` is invalid, a value is not
            finite, or the HSIC of an input with itself is 0.
    """
    matrices = {"x": as_samples(x, "x").flatten(1), "y": as_samples(y, "y").flatten(1)}
    x_count, y_count = map(len, matrices.values())
    if x_count != y_count:
        raise LayerSpectraError(f"x and y must have the same number of samples; got {x_count} and {y_count}")
    if x_count < MIN_BATCH_SIZE:
        raise LayerSpectraError(f"Unbiased HSIC requires at least {MIN_BATCH_SIZE} samples; got {x_count}")
    if batch_size is not None and (
        not isinstance(batch_size, int | np.integer) or batch_size < MIN_BATCH_SIZE
    ):
        raise LayerSpectraError(
            f"batch_size must be None or an integer of at least {MIN_BATCH_SIZE}; got {batch_size!r}"
        )
    batches, vectors = torch.from_numpy(sample_batches(x_count, batch_size or x_count)), []
    for name, matrix in matrices.items():
        # Scaling by a power of two is exact, and keeps the fourth powers in HSIC within range.
        scale = 2.0 ** -max(int(torch.frexp(matrix.abs().max()).exponent), -1000)
        entries = [
            compute_batch_entries(matrix[indices].double().mul_(scale), matrix.device, name)
            for indices in batches
        ]
        vectors.append(np.concatenate(entries)[None])
        if not vectors[-1].any():
            raise LayerSpectraError(
                f"CKA is undefined because the HSIC of {name} with itself is 0: its rows are all equal, all "
                "equal except one, or equidistant"
            )
    return float(compute_cosines(*vectors)[0, 0])
