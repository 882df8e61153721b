"""Downsampling of feature maps before they are measured."""

from collections.abc import Sequence
from math import prod

from torch import Tensor
from torch.nn import functional as F

from layerspectra.spec import Downsampling


def _limit_sizes(sizes: Sequence[int], max_side: int | None) -> list[int]:
    """Clamp spatial sizes to `max_side`. A sequence keeps `max_side**2` positions, as many as a 2-D map."""
    max_size = max_side and (max_side**2 if len(sizes) == 1 else max_side)
    return [min(size, max_size or size) for size in sizes]


def downsample_maps(values: Tensor, max_side: int | None, method: Downsampling) -> Tensor:
    """Reduce feature maps to at most `max_side` per axis. Vectors, or a `max_side` of None, are a no-op."""
    if (sizes := _limit_sizes(values.shape[2:], max_side)) == list(values.shape[2:]):
        return values
    return F.interpolate(values, sizes, mode="area" if method == "pool" else "nearest")


def count_positions(sizes: Sequence[int], max_side: int | None) -> int:
    """Return the number of positions that `downsample_maps` leaves of maps with these spatial sizes."""
    return prod(_limit_sizes(sizes, max_side))
