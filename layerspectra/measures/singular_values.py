"""Singular values and effective dimension of an activation matrix, from its smaller Gram matrix."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh
from torch import Tensor

from layerspectra.errors import LayerSpectraError
from layerspectra.measures.linalg import compute_eigenvalues, compute_row_gram
from layerspectra.measures.validation import Samples, as_samples, center_rows, require_finite
from layerspectra.runtime.device import full_precision
from layerspectra.stats.spectra import compute_effective_dimension

BLOCK_VALUES = 2**21
# Rounding in a float32 product shifts eigenvalues by at most about 1e-7 of the centered trace. A spectrum
# with an eigenvalue below this fraction of the trace is recomputed in float64.
FLOAT32_NOISE_FLOOR = 3e-7
MIN_FLOAT32_ASPECT_RATIO = 6  # features per sample; below this, a float32 attempt saves too little time
MAX_DENSE_SOLVER_SIZE = 256  # above this, ARPACK computes the top eigenvalue


class ColumnBlockMatrix(Protocol):
    """A (samples, features) matrix that is read in column blocks, and need not fit in memory."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> torch.dtype: ...
    def split(self, width: int, /, dim: int) -> Iterable[Tensor]: ...


@dataclass(frozen=True)
class SingularSpectrum:
    values: NDArray[np.float64]  # descending, not normalized
    centered_effective_dimension: float | None  # None if all rows are identical


def compute_singular_spectrum(
    matrix: ColumnBlockMatrix, device: torch.device, name: str = "x"
) -> SingularSpectrum:
    """Compute the spectrum of a (samples, features) matrix, copying it to `device` in blocks.

    The cost is `max(shape) * min(shape)**2`. Products use centered values and the mean is restored in
    float64, so a large mean does not mask the small singular values.
    """
    sample_count, feature_count = matrix.shape
    with full_precision(device):
        if feature_count < sample_count:
            (dense_matrix,) = matrix.split(feature_count, dim=1)
            gram, centered_gram = _compute_feature_grams(dense_matrix.to(device))
        else:
            dtype = matrix.dtype if feature_count > MIN_FLOAT32_ASPECT_RATIO * sample_count else torch.float64
            gram, centered_gram = _compute_sample_grams(matrix, device, dtype)
            if dtype != torch.float64 and not _is_above_noise_floor(gram, centered_gram):
                gram, centered_gram = _compute_sample_grams(matrix, device, torch.float64)
    require_finite(gram, name)
    eigenvalues, variance = compute_eigenvalues(gram).flip(0).cpu().numpy(), float(centered_gram.trace())
    # Eigenvalues within the solver's rounding error are zero.
    eigenvalues[eigenvalues < 8 * np.finfo(np.float64).eps * eigenvalues[0]] = 0
    dimension = sqrt(max(1, variance / _compute_top_eigenvalue(centered_gram))) if variance > 0 else None
    return SingularSpectrum(np.sqrt(eigenvalues), dimension)


def compute_centered_gram(matrix: ColumnBlockMatrix, device: torch.device, name: str = "x") -> Tensor:
    """Return the Gram matrix of the mean-centered rows, accumulated over blocks in float64."""
    with full_precision(device):
        _, centered_gram = _compute_sample_grams(matrix, device, matrix.dtype)
    require_finite(centered_gram, name)
    return centered_gram


def _is_above_noise_floor(gram: Tensor, centered_gram: Tensor) -> bool:
    """Return whether all eigenvalues exceed the floor, that is, `gram - floor * I` is positive definite."""
    floor = FLOAT32_NOISE_FLOOR * float(centered_gram.trace())
    shifted = gram.clone()
    shifted.diagonal().sub_(floor)
    is_in_range = 1e-30 < floor < 1e30  # otherwise the float32 squares have underflowed or overflowed
    return is_in_range and not torch.linalg.cholesky_ex(shifted).info


def _compute_feature_grams(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the uncentered and centered (features, features) Gram matrices."""
    centered, mean = center_rows(matrix, torch.float64)
    centered_gram = compute_row_gram(centered.T)
    return centered_gram.addr(mean, mean, alpha=len(matrix)), centered_gram


def _compute_sample_grams(
    matrix: ColumnBlockMatrix, device: torch.device, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Return the uncentered and centered (samples, samples) Gram matrices, with products in `dtype`."""
    sample_count = matrix.shape[0]
    centered_gram = torch.zeros(sample_count, sample_count, dtype=torch.float64, device=device)
    mean_terms = centered_gram.new_zeros(sample_count)  # (centered row + mean / 2) . mean, for each row
    for block in matrix.split(max(BLOCK_VALUES // sample_count, 4096), dim=1):
        centered, mean = center_rows(block.to(device), dtype)
        centered_gram += compute_row_gram(centered)
        mean_terms += (centered @ mean.to(dtype)).double() + mean @ mean / 2
    return (centered_gram + mean_terms).add_(mean_terms[:, None]), centered_gram


def _compute_top_eigenvalue(gram: Tensor) -> float:
    if len(gram) <= MAX_DENSE_SOLVER_SIZE:
        return float(compute_eigenvalues(gram)[-1])

    def multiply_vector(vector: NDArray[np.float64]) -> NDArray[np.float64]:
        return (gram @ torch.from_numpy(vector).to(gram.device)).cpu().numpy()

    operator = gram.numpy() if gram.is_cpu else LinearOperator(gram.shape, multiply_vector, dtype=np.float64)
    initial = np.random.default_rng(0).standard_normal(len(gram))
    return float(eigsh(operator, k=1, which="LA", v0=initial, ncv=10, tol=1e-7, return_eigenvectors=False)[0])


def _compute_validated_spectrum(x: Samples) -> SingularSpectrum:
    matrix = as_samples(x).flatten(1)
    spectrum = compute_singular_spectrum(matrix, matrix.device)
    if spectrum.values[0] == 0:
        raise LayerSpectraError("x is all zeros, so its singular values cannot be normalized")
    return spectrum


def singular_values(x: Samples) -> NDArray[np.float64]:
    """Compute the singular values of `x`, divided by the largest.

    Args:
        x: Activations of shape (samples, ...), flattened per sample and not centered.

    Returns:
        An array of `min(samples, features)` values in descending order, starting with 1.

    Raises:
        LayerSpectraError: If `x` is all zeros, has fewer than two axes or has non-finite values.
    """
    values = _compute_validated_spectrum(x).values
    normalized: NDArray[np.float64] = values / values[0]
    return normalized


def effective_dimension(x: Samples, centered: bool = False) -> float:
    """Compute `sqrt(sum(s_i**2)) / s_max` over the singular values `s_i` of `x`.

    Args:
        x: Activations of shape (samples, ...), flattened per sample.
        centered: Whether to subtract the mean sample first.

    Returns:
        A value from 1 to the square root of the matrix's rank.

    Raises:
        LayerSpectraError: If `x` is all zeros, has fewer than two axes or has non-finite values, or if
            `centered` is set and all samples are identical.
    """
    spectrum = _compute_validated_spectrum(x)
    value = (
        spectrum.centered_effective_dimension if centered else compute_effective_dimension(spectrum.values)
    )
    if value is None:
        raise LayerSpectraError("The centered effective dimension is undefined: all rows of x are identical")
    return value
