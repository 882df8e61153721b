"""Multinomial logistic regression by preconditioned L-BFGS, with warm starts along a path of L2 penalties."""

from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from layerspectra.measures.linalg import matmul_transposed

PRECONDITIONER_RANK = 256
SKETCH_ROWS = 4096
HISTORY_SIZE = 10  # L-BFGS correction pairs
MAX_BACKTRACKING_STEPS = 12


class _CorrectionPair(NamedTuple):
    step: Tensor
    gradient_change: Tensor
    inner_product: Tensor  # of the two


class LogisticRegression:
    """A classifier of centered features. It caches its logits, so a step reads the features only twice.

    `weights` has shape (classes, features + 1); the last column is an unpenalized bias. `logits` has shape
    (classes, samples), which is the faster layout for both products when there are few classes.
    """

    def __init__(self, features: Tensor, labels: Tensor, class_count: int) -> None:
        self._features, self._labels = features, labels[None]
        self._variances, self._directions = _sketch_principal_components(features)
        self.weights = features.new_zeros(class_count, features.shape[1] + 1)
        self.logits = features.new_zeros(class_count, len(features))

    @property
    def top_variance(self) -> float:
        return float(self._variances[-1])

    def predict(self, features: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return logits of shape (classes, samples)."""
        weights = self.weights if weights is None else weights
        return matmul_transposed(features, weights[:, :-1].contiguous()).T.contiguous().add_(weights[:, -1:])

    def compute_loss(self, sample_weights: Tensor, logits: Tensor | None = None) -> float:
        """Return the cross-entropy, weighted by `sample_weights`."""
        logits = self.logits if logits is None else logits
        return -float(logits.log_softmax(0).gather(0, self._labels)[0] @ sample_weights)

    def fit(self, sample_weights: Tensor, penalty: float, max_steps: int, tolerance: float) -> None:
        """Minimize `loss + penalty / 2 * |weights|^2` until a step's relative gain is below `tolerance`."""
        history: deque[_CorrectionPair] = deque(maxlen=HISTORY_SIZE)
        objective = self.compute_loss(sample_weights) + penalty / 2 * _compute_squared_norm(self.weights)
        previous: tuple[Tensor, Tensor] | None = None  # the last step and the gradient before it
        for _ in range(max_steps):
            probabilities = self.logits.softmax(0)
            gradient = self._compute_gradient(probabilities, sample_weights, penalty)
            if previous is None:
                curvature = max(float((probabilities * (1 - probabilities)).mean(0) @ sample_weights), 1e-6)
            elif (inner_product := (previous[0] * (change := gradient - previous[1])).sum()) > 0:
                history.append(_CorrectionPair(previous[0], change, inner_product))
            direction = -self._apply_inverse_hessian(gradient, history, curvature, penalty)

            # Logits are linear in the weights, so the line search never reads the features.
            logit_direction = self.predict(self._features, direction)
            centered_direction = logit_direction - (probabilities * logit_direction).sum(0)
            loss_curvature = (probabilities * centered_direction.square()).sum(0) @ sample_weights
            line_curvature = float(loss_curvature) + penalty * _compute_squared_norm(direction)
            step_size = -float((gradient * direction).sum()) / max(line_curvature, 1e-30)  # Newton's step
            for _ in range(MAX_BACKTRACKING_STEPS):
                weights = self.weights + step_size * direction
                logits = self.logits + step_size * logit_direction
                loss = self.compute_loss(sample_weights, logits)
                new_objective = loss + penalty / 2 * _compute_squared_norm(weights)
                if new_objective < objective:
                    break
                step_size /= 2
            else:
                return
            self.weights, self.logits, previous = weights, logits, (step_size * direction, gradient)
            if objective - new_objective < tolerance * new_objective:
                return
            objective = new_objective

    def _compute_gradient(self, probabilities: Tensor, sample_weights: Tensor, penalty: float) -> Tensor:
        residuals = (probabilities * sample_weights).scatter_add_(0, self._labels, -sample_weights[None])
        # Confident predictions produce denormal numbers, which make a CPU product many times slower.
        residuals = torch.hardshrink(residuals, 1e-20)
        gradient = matmul_transposed(residuals, self._features.T).add_(self.weights[:, :-1], alpha=penalty)
        return torch.cat([gradient, residuals.sum(1, keepdim=True)], 1)

    def _apply_inverse_hessian(
        self, gradient: Tensor, history: deque[_CorrectionPair], curvature: float, penalty: float
    ) -> Tensor:
        """Run the two-loop recursion, with the inverse of `curvature * covariance + penalty` as its base."""
        scales = 1 / (curvature * self._variances + penalty)

        def apply_preconditioner(vector: Tensor) -> Tensor:
            coefficients = vector[:, :-1]  # directions outside the sketch use its weakest direction's scale
            correction = (coefficients @ self._directions * (scales - scales[0])) @ self._directions.T
            return torch.cat([coefficients * scales[0] + correction, vector[:, -1:] / curvature], 1)

        vector, alphas = gradient, []
        for step, change, inner_product in reversed(history):
            alphas.append((step * vector).sum() / inner_product)
            vector = vector - alphas[-1] * change
        vector = apply_preconditioner(vector)
        if history:
            _, change, inner_product = history[-1]
            vector = vector * (inner_product / (change * apply_preconditioner(change)).sum())
        for (step, change, inner_product), alpha in zip(history, reversed(alphas), strict=True):
            vector = vector + (alpha - (change * vector).sum() / inner_product) * step
        return vector


def _compute_squared_norm(weights: Tensor) -> float:
    """Return the squared L2 norm without the bias column."""
    return float(weights[:, :-1].square().sum())


def _sketch_principal_components(features: Tensor) -> tuple[Tensor, Tensor]:
    """Estimate the covariance's top eigenvalues (ascending) and eigenvectors, in time linear in the width."""
    generator = torch.Generator().manual_seed(0)
    indices = torch.randperm(len(features), generator=generator)[:SKETCH_ROWS]
    rows = features[indices.to(features.device)]
    sketch = torch.randn(min(PRECONDITIONER_RANK, *rows.shape), len(rows), generator=generator).to(rows)
    basis = torch.linalg.qr(matmul_transposed(sketch, rows.T).T).Q
    basis = torch.linalg.qr(matmul_transposed(matmul_transposed(basis.T, rows), rows.T).T).Q
    projected = matmul_transposed(rows, basis.T).double()
    variances, rotation = torch.linalg.eigh(projected.T @ projected / len(rows))
    min_variance = 1e-6 * variances[-1]  # prevents float32 cancellation in the strongest directions' scales
    return variances.clamp(min=min_variance).to(rows), basis @ rotation.to(rows)
