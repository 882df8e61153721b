"""t-SNE of an activation matrix, from the exact distances between its rows.

The schedule is scikit-learn's (van der Maaten and Hinton 2008; the learning rate of Belkina et al. 2019).
"""

from math import log

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from scipy.linalg import eigh
lazy from sklearn.manifold import TSNE

from layerspectra.measures.singular_values import ColumnBlockMatrix, compute_centered_gram
from layerspectra.runtime.device import full_precision

MAX_EXACT_POINTS = 2500  # above this, Barnes-Hut is faster on a CPU than summing over all pairs
EARLY_EXAGGERATION = 12
STAGES = ((250, EARLY_EXAGGERATION, 0.5), (750, 1, 0.8))  # step count, exaggeration, momentum
BISECTION_STEPS = 30


def compute_tsne(
    matrix: ColumnBlockMatrix, device: torch.device, perplexity: float, name: str = "x"
) -> NDArray[np.float64]:
    """Return a 2-D point for each row, initialized from the first two principal components."""
    gram, point_count = compute_centered_gram(matrix, device, name), matrix.shape[0]
    if not gram.trace() > 0:
        return np.zeros((point_count, 2))
    gram /= gram.trace() / point_count  # the bandwidth search fails at extreme scales
    squared_distances = (gram.diagonal()[:, None] + gram.diagonal() - 2 * gram).clamp_(min=0)
    initial_points = _compute_pca_embedding(gram)
    perplexity = min(perplexity, max((point_count - 1) / 3, 1))
    if gram.is_cpu and point_count > MAX_EXACT_POINTS:
        solver = TSNE(perplexity=perplexity, metric="precomputed", init=initial_points, random_state=0)
        return np.asarray(solver.fit_transform(squared_distances.sqrt_().numpy()), np.float64)
    with full_precision(device):
        affinities = _compute_affinities(squared_distances.float(), perplexity)
        points = _minimize_divergence(affinities, torch.from_numpy(initial_points).to(device))
    return points.cpu().numpy()


def _compute_pca_embedding(gram: Tensor) -> NDArray[np.float64]:
    """Return the first two principal components, scaled so that the first has a std of 1e-4."""
    if gram.is_cpu:
        eigenvalues, eigenvectors = eigh(gram.numpy(), subset_by_index=(len(gram) - 2, len(gram) - 1))
    else:
        eigenvalues, eigenvectors = (factor[..., -2:].cpu().numpy() for factor in torch.linalg.eigh(gram))
    components = (eigenvectors * np.sqrt(eigenvalues.clip(min=0)))[:, ::-1]
    components *= np.where((components**3).sum(0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    embedding: NDArray[np.float64] = 1e-4 * components / components[:, 0].std()
    return embedding


def _compute_affinities(squared_distances: Tensor, perplexity: float) -> Tensor:
    """Return the joint probabilities, bisecting each point's bandwidth to reach `perplexity`."""
    squared_distances -= squared_distances.fill_diagonal_(torch.inf).amin(1, keepdim=True)
    log_precisions = squared_distances.new_zeros(len(squared_distances), 1)
    for step in range(BISECTION_STEPS):
        # The clamp avoids denormal numbers, which are many times slower on a CPU.
        log_probabilities = (squared_distances * -log_precisions.exp()).clamp_(min=-50).log_softmax(1)
        probabilities = log_probabilities.exp()
        entropies = -(probabilities * log_probabilities).sum(1, keepdim=True)
        log_precisions += torch.where(entropies > log(perplexity), 16, -16) / 2**step
    return ((probabilities + probabilities.T) / (2 * len(probabilities))).fill_diagonal_(0)


def _minimize_divergence(affinities: Tensor, points: Tensor) -> Tensor:
    """Run gradient descent on the KL divergence, with momentum and an adaptive gain for each coordinate."""
    learning_rate, ones = max(len(points) / EARLY_EXAGGERATION / 4, 50), points.new_ones(len(points), 1)
    kernel, forces = torch.empty_like(affinities), torch.empty_like(affinities)
    for step_count, exaggeration, momentum in STAGES:
        attraction = exaggeration * affinities
        velocity, gains = torch.zeros_like(points), torch.ones_like(points)
        for _ in range(step_count):
            squared_norms = points.square().sum(1, keepdim=True)
            left = torch.cat([-2 * points, squared_norms, ones], 1).float()
            right = torch.cat([points, ones, squared_norms + 1], 1).float().T
            # left @ right is 1 + distance**2, which rounding could take below 1.
            torch.mm(left, right, out=kernel).clamp_(min=1).reciprocal_().fill_diagonal_(0)
            torch.addcdiv(attraction, kernel, -kernel.sum(), out=forces).mul_(kernel)
            weighted_sums = (right[:3] @ forces).T
            gradient = 4 * (points * weighted_sums[:, 2:] - weighted_sums[:, :2])
            gains = torch.where(velocity * gradient < 0, gains + 0.2, gains * 0.8).clamp_(min=0.01)
            velocity = momentum * velocity - learning_rate * gains * gradient
            points = points + velocity
    return points
