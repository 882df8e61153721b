"""The matrix products and eigenvalues that dominate the measures' run time, each from the fastest backend.

On a CPU, torch's own come from MKL, through which torch has no symmetric product, and which runs at half
speed on AMD processors.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.grad import conv2d_weight

from layerspectra.runtime.device import uses_avx512_onednn
from layerspectra.runtime.torch_internals import call_onednn_linear

CONV_BATCH_SIZE = 32  # torch dispatches a 1 x 1 convolution to oneDNN only for batches of 16 or more


def _supports_onednn(values: Tensor) -> bool:
    return values.is_cpu and values.dtype == torch.float32 and torch.backends.mkldnn.is_available()


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T`. `right` may be a transposed view, and is not copied."""
    return call_onednn_linear(left, right) if _supports_onednn(left) else left @ right.T


def compute_row_gram(rows: Tensor) -> Tensor:
    """Return `rows @ rows.T`. On a CPU this uses NumPy, which computes only one triangle."""
    if not rows.is_cpu:
        return rows @ rows.T
    with np.errstate(all="ignore"):  # the caller checks for NaN and infinity
        return torch.from_numpy((array := rows.numpy()) @ array.T)


def compute_column_gram(rows: Tensor) -> Tensor:
    """Return `rows.T @ rows`.

    With several threads this uses torch's pool: a model runs between calls, and would starve NumPy's.
    """
    row_count, width = rows.shape
    if rows.is_cpu and torch.get_num_threads() == 1:
        return compute_row_gram(rows.T)
    # oneDNN's AVX2 weight gradient has a relative error of up to 3e-5 on long inputs, against 1e-6 for a
    # plain product, and is no faster.
    if not (_supports_onednn(rows) and uses_avx512_onednn()) or row_count < CONV_BATCH_SIZE**2:
        return rows.T @ rows
    # This equals the weight gradient of a 1 x 1 convolution whose input and output gradient are `rows`.
    batched_rows, remainder = rows.tensor_split([row_count - row_count % CONV_BATCH_SIZE])
    maps = batched_rows.reshape(CONV_BATCH_SIZE, -1, 1, width).permute(0, 3, 1, 2)
    gram: Tensor = conv2d_weight(maps, (width, width, 1, 1), maps).view(width, width)
    return gram.addmm_(remainder.T, remainder) if len(remainder) else gram


def compute_eigenvalues(symmetric: Tensor) -> Tensor:
    """Return the eigenvalues of a symmetric matrix in ascending order."""
    if symmetric.is_cpu:
        return torch.from_numpy(np.linalg.eigvalsh(symmetric.numpy()))
    eigenvalues: Tensor = torch.linalg.eigvalsh(symmetric)
    return eigenvalues
