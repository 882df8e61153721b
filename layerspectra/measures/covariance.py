"""Saturation, from a streaming covariance (Richter et al., arXiv 2006.08679)."""

from collections.abc import Callable, Mapping
from typing import Self

import torch
from torch import Tensor

from layerspectra.errors import LayerSpectraError
from layerspectra.measures.linalg import compute_column_gram, compute_eigenvalues
from layerspectra.measures.validation import Samples, as_samples, center_rows, require_finite
from layerspectra.runtime.device import full_precision, get_measurement_device
from layerspectra.stats.spectra import count_components

BLOCK_VALUES = 2**22  # bounds both the size of the centered copy and the length of a float32 sum
MIN_BUFFER_VALUES = 2**18
# Below this width, a CPU product sums its terms sequentially, with a float32 error of 1e-4.
MIN_FLOAT32_WIDTH = 16


def as_rows(values: Tensor) -> Tensor:
    """Reshape (images, channels, height, width) to one row per position. A matrix is returned unchanged."""
    return values if values.ndim == 2 else values.movedim(1, -1).reshape(-1, values.shape[1])


class Covariance:
    """The running float64 mean and covariance of a channel vector, at a cost of `samples * width**2`.

    Small updates are buffered, up to `buffer_values` values, because one large product is cheaper.
    """

    def __init__(self, width: int, device: torch.device, buffer_values: int = 0) -> None:
        self._accumulated_count = 0
        self._buffer_capacity = max(max(buffer_values, MIN_BUFFER_VALUES) // width, width // 2)  # rows
        with torch.inference_mode(False):  # the caller may leave inference mode before the next update
            self._mean = torch.zeros(width, dtype=torch.float64, device=get_measurement_device(device))
            self._scatter = self._mean.new_zeros(width, width)
        self._buffer: list[Tensor] = []

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Tensor], device: torch.device) -> Self:
        """Restore an instance from the result of `state_dict`."""
        covariance = cls(len(state["mean"]), device)
        covariance._accumulated_count = int(state["samples"])
        covariance._mean.copy_(state["mean"])
        covariance._scatter.copy_(state["covariance"]).mul_(max(covariance._accumulated_count - 1, 1))
        return covariance

    @property
    def sample_count(self) -> int:
        return self._accumulated_count + sum(rows.shape[0] for rows in self._buffer)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the sample count, the mean and the sample covariance, under the keys used on disk."""
        self._flush_buffer()
        matrix = self._scatter / max(self._accumulated_count - 1, 1)
        return {"samples": torch.tensor(self._accumulated_count), "mean": self._mean, "covariance": matrix}

    def update(self, values: Tensor) -> None:
        """Add the samples of a matrix or of a batch of feature maps. `values` is not retained."""
        rows = as_rows(values).to(self._mean.device)
        if 2 * rows.shape[0] >= self._buffer_capacity:
            self._accumulate_rows(rows)
            return
        self._buffer.append(rows.clone())
        if len(self._buffer) * rows.shape[0] >= self._buffer_capacity:
            self._flush_buffer()

    def _flush_buffer(self) -> None:
        if self._buffer:
            with full_precision(self._mean.device):
                rows, self._buffer = torch.cat(self._buffer), []
            self._accumulate_rows(rows)

    def _accumulate_rows(self, rows: Tensor) -> None:
        width = len(self._mean)
        min_dtype = torch.float32 if width >= MIN_FLOAT32_WIDTH else torch.float64
        dtype = torch.promote_types(rows.dtype, min_dtype)
        with full_precision(rows.device):
            for block in rows.split(max(BLOCK_VALUES // width, 4096)):
                centered, block_mean = center_rows(block, dtype)
                shift, total_count = block_mean - self._mean, self._accumulated_count + len(block)
                self._scatter += compute_column_gram(centered)
                self._scatter.addr_(shift, shift, alpha=self._accumulated_count * len(block) / total_count)
                self._mean.add_(shift, alpha=len(block) / total_count)
                self._accumulated_count = total_count

    def all_reduce(self, sum_across_ranks: Callable[[Tensor], object]) -> None:
        """Replace the moments by those of all ranks' samples. `sum_across_ranks` sums a tensor in place."""
        self._flush_buffer()
        local_count = self._accumulated_count
        totals = torch.cat([self._mean * local_count, self._mean.new_tensor([local_count])])
        sum_across_ranks(totals)
        # Without a second pass, the mean's rounding error would appear as variance in a dead layer.
        total_count = max(int(totals[-1]), 1)
        mean = totals[:-1] / total_count
        sum_across_ranks(residual := (self._mean - mean) * local_count)
        mean += residual / total_count
        shift = self._mean - mean
        sum_across_ranks(self._scatter.addr_(shift, shift, alpha=local_count))
        self._accumulated_count, self._mean = int(totals[-1]), mean

    def compute_eigenvalues(self, name: str = "The covariance") -> list[float]:
        """Return the sample covariance's eigenvalues in descending order. `name` is used in errors."""
        require_finite(matrix := self.state_dict()["covariance"], name)
        return compute_eigenvalues(matrix).clamp_(min=0).flip(0).tolist()

    def compute_eigenvectors(self) -> Tensor:
        """Return the eigenvectors as columns, by descending eigenvalue."""
        eigenvectors: Tensor = torch.linalg.eigh(self.state_dict()["covariance"]).eigenvectors
        return eigenvectors.flip(1)


def compute_covariance_spectrum(x: Samples) -> list[float]:
    """Validate a user's array, and return the eigenvalues of its covariance in descending order."""
    values = as_samples(x)
    if values.ndim not in (2, 4):
        raise LayerSpectraError(
            f"Cannot infer which axis of shape {tuple(values.shape)} is the channel axis: "
            "reshape x to (samples, channels)"
        )
    covariance = Covariance(values.shape[1], values.device)
    covariance.update(values)
    if covariance.sample_count < 2:
        raise LayerSpectraError("x has one sample; a covariance requires at least two")
    return covariance.compute_eigenvalues()


def saturation(x: Samples, delta: float = 0.99) -> float:
    """Compute the fraction of a layer's width that is needed to explain `delta` of its variance.

    Args:
        x: Activations of shape (samples, channels), or (images, channels, height, width), in which case
            each spatial position is one sample. A tensor is measured on its own device.
        delta: The fraction of the variance to explain, above 0 and at most 1.

    Returns:
        k / channels, where k is the smallest number of principal components that explain `delta` of the
        variance. The result is 0 if `x` has no variance.

    Raises:
        LayerSpectraError: If `delta` is out of range, or if `x` has another shape, fewer than two samples
            or values that are not finite real numbers.
    """
    eigenvalues = compute_covariance_spectrum(x)
    return count_components(eigenvalues, delta) / len(eigenvalues)
