"""Validation and centering of the arrays that are passed to a measure."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.device import get_measurement_device

type Samples = ArrayLike | Tensor


def as_samples(x: Samples, name: str = "x") -> Tensor:
    """Return `x` as a finite tensor, one sample per row: float32 for floats up to 32 bits, else float64."""
    try:
        tensor = (
            x.detach().to_dense()
            if isinstance(x, Tensor)
            else torch.from_numpy(np.require(x, None, ["C", "W"]))
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise LayerSpectraError(f"{name} must be a rectangular array of numbers ({error})") from error
    if tensor.ndim < 2 or tensor.numel() == 0:
        raise LayerSpectraError(f"{name} must have a row for each sample; got shape {tuple(tensor.shape)}")
    if tensor.is_complex():
        raise LayerSpectraError(f"{name} must be real; got {tensor.dtype}")
    dtype = torch.float32 if tensor.is_floating_point() and tensor.dtype != torch.float64 else torch.float64
    tensor = tensor.to(get_measurement_device(tensor.device)).to(dtype)
    require_finite(tensor, name)
    return tensor


def require_finite(values: Tensor, name: str) -> None:
    """Raise `LayerSpectraError` if `values` contains NaN or infinity. `name` starts the message."""
    if not torch.stack(values.aminmax()).isfinite().all():
        raise LayerSpectraError(f"{name} contains NaN or infinite values")


def center_rows(rows: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return a centered copy of `rows` in `dtype`, and their mean in float64.

    The first row is subtracted before the mean is taken. This is exact for a constant column, and keeps the
    summed values small however large the offset is.
    """
    origin = rows[0].to(dtype)
    shifted = rows - origin if rows.dtype == dtype else rows.to(dtype).sub_(origin)
    shifted_mean = shifted.mean(0)
    return shifted.sub_(shifted_mean), origin.double() + shifted_mean.double()
