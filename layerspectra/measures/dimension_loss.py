"""Effective dimension as a differentiable loss term."""

import torch
from torch import Tensor

from layerspectra.runtime.device import full_precision, get_measurement_device


def compute_dimension_loss(values: Tensor, labels: Tensor) -> Tensor:
    """Return the mean effective dimension over the classes that have at least two samples in the batch.

    Without such a class the result is 1, the minimum. The cost is `len(values)**2 * features`.
    """
    rows = values.movedim(1, -1).flatten(1)
    with full_precision(rows.device):
        gram = (rows @ rows.T).to(get_measurement_device(rows.device)).double()
    classes, class_sizes = labels.unique(return_counts=True)
    if not (class_sizes > 1).any() or not gram.isfinite().all():  # the task's loss reports divergence
        return rows.new_ones(())
    # Each class's Gram matrix is zero-padded to the largest class size, which adds only zero eigenvalues.
    membership = (labels == classes[class_sizes > 1, None]).to(gram)
    mask, indices = membership.topk(int(class_sizes.max()))
    class_grams = gram[indices[:, :, None], indices[:, None, :]] * mask[:, :, None] * mask[:, None, :]
    epsilon = torch.finfo(torch.float32).tiny  # gives an all-zero class the dimension 1
    traces = class_grams.diagonal(dim1=1, dim2=2).sum(1)
    top_eigenvalues = torch.linalg.eigvalsh(class_grams)[:, -1]
    mean_dimension: Tensor = ((traces + epsilon) / (top_eigenvalues + epsilon)).sqrt().mean()
    return mean_dimension.to(rows.dtype).to(rows.device)
