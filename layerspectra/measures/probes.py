"""Linear probes, with the L2 penalty selected on a validation subset of the training split."""

from dataclasses import dataclass, field
from math import inf, sqrt
from warnings import simplefilter

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
lazy from sklearn import linear_model
lazy from sklearn.exceptions import ConvergenceWarning

from layerspectra.data.sampling import compute_holdout_mask
from layerspectra.errors import LayerSpectraError
from layerspectra.measures.logistic_regression import LogisticRegression
from layerspectra.measures.validation import Samples, as_samples, require_finite
from layerspectra.runtime.device import full_precision
from layerspectra.spec import Solver
from layerspectra.stats.intervals import confidence_interval

type ClassIndices = NDArray[np.intp]

SAGA_EPOCHS = 100
VALIDATION_FRACTION = 0.2
INITIAL_PENALTY = 0.01  # relative to the features' largest variance
PENALTY_RATIO = 4
MAX_PATH_LENGTH = 13
EARLY_STOP_RATIO = 1.005  # the path ends when the validation loss exceeds its minimum by this factor
# The refit has more samples, and accuracy peaks at a weaker penalty than the validation loss does.
REFIT_PENALTY_FACTOR = 0.5


@dataclass(frozen=True)
class ProbeScore:
    """A linear probe's result on the test split.

    Attributes:
        accuracy: The fraction of test samples that are classified correctly.
        interval: The 95% Wilson interval of `accuracy`.
        predicted: The predicted label of each test sample.
        penalty: The L2 coefficient on the mean loss, for features scaled to unit overall variance. For SAGA,
            the features are unscaled.
    """

    accuracy: float
    interval: tuple[float, float]
    predicted: NDArray[np.int64] = field(repr=False, compare=False)
    penalty: float


def score_probe(
    train: Tensor,
    labels: NDArray[np.int64],
    test: Tensor,
    test_labels: NDArray[np.int64],
    name: str = "x",
    solver: Solver = "validated",
) -> ProbeScore:
    """Fit on `train` and score on `test`. Both (samples, features) float matrices are overwritten."""
    classes, targets = np.unique(labels, return_inverse=True)
    predict_classes = _predict_with_saga if solver == "saga" else _predict_with_validated_path
    predicted, penalty = predict_classes(train, targets, test, name)
    accuracy = float(np.mean(classes[predicted] == test_labels))
    return ProbeScore(accuracy, confidence_interval(accuracy, len(test)), classes[predicted], penalty)


def _predict_with_validated_path(
    train: Tensor, targets: ClassIndices, test: Tensor, name: str
) -> tuple[ClassIndices, float]:
    with full_precision(train.device):
        if not _standardize_features(train, test, name):  # constant features: predict the majority class
            return np.full(len(test), np.bincount(targets).argmax()), 0.0
        model, penalty = _fit_penalty_path(train.float(), targets, int(targets.max()) + 1)
        return model.predict(test.float()).argmax(0).cpu().numpy(), penalty


def _predict_with_saga(
    train: Tensor, targets: ClassIndices, test: Tensor, name: str
) -> tuple[ClassIndices, float]:
    """Fit the saturation paper's probe (B.2.4): scikit-learn's SAGA on the unscaled features."""
    for features in (train, test):
        require_finite(features, name)
    simplefilter("ignore", ConvergenceWarning)  # the paper stops before convergence
    model = linear_model.LogisticRegression(solver="saga", max_iter=SAGA_EPOCHS, random_state=0)
    model.fit(train.cpu().numpy(), targets)
    return model.predict(test.cpu().numpy()), 1 / len(train)


def _standardize_features(train: Tensor, test: Tensor, name: str) -> bool:
    """Center in place and divide by one global std, which preserves relative scales. False if it is zero."""
    origin = train[0].clone()
    mean = train.sub_(origin).mean(0)
    test.sub_(origin).sub_(mean)
    row_norms = torch.linalg.vector_norm(train.sub_(mean), dim=1).double()
    require_finite(torch.cat([row_norms, test.sum(1)]), name)
    if std := float(row_norms.norm()) / sqrt(train.numel()):
        train /= std
        test /= std
    return std > 0


def _fit_penalty_path(
    features: Tensor, targets: ClassIndices, class_count: int
) -> tuple[LogisticRegression, float]:
    """Decrease the penalty until the validation loss rises, then refit the best model on all samples."""
    model = LogisticRegression(features, torch.from_numpy(targets).to(features.device), class_count)
    validation_mask = torch.from_numpy(compute_holdout_mask(targets, VALIDATION_FRACTION)).to(features)
    train_weights = (1 - validation_mask) / (1 - validation_mask).sum()
    penalty = INITIAL_PENALTY * max(model.top_variance, 1)
    best_loss, best_state = inf, (penalty, model.weights, model.logits)
    for _ in range(MAX_PATH_LENGTH if validation_mask.any() else 0):
        model.fit(train_weights, penalty, max_steps=15, tolerance=2e-4)
        loss = model.compute_loss(validation_mask / validation_mask.sum())
        if loss < best_loss:
            best_loss, best_state = loss, (penalty, model.weights, model.logits)
        elif loss > EARLY_STOP_RATIO * best_loss:
            break
        penalty /= PENALTY_RATIO
    penalty, model.weights, model.logits = best_state
    penalty *= REFIT_PENALTY_FACTOR
    model.fit(torch.full_like(train_weights, 1 / len(train_weights)), penalty, max_steps=30, tolerance=5e-5)
    return model, penalty


def fit_probe(x_train: Samples, y_train: Samples, x_test: Samples, y_test: Samples) -> ProbeScore:
    """Fit a multinomial logistic regression, and score it on the test split.

    The L2 penalty is selected on 20% of the training samples. The test split does not affect the fit, and no
    input is modified.

    Args:
        x_train: Features of shape (train samples, ...), flattened per sample. The fit runs on their device.
        y_train: Integer or string labels of shape (train samples,).
        x_test: Features of shape (test samples, ...), with as many values per sample as `x_train`.
        y_test: Labels of shape (test samples,).

    Returns:
        The test accuracy with its 95% interval, the predicted labels and the selected penalty.

    Raises:
        LayerSpectraError: If the shapes disagree, a feature is not finite, a label is missing or fractional,
            `y_train` has a single class, or the two splits have no label in common.
    """
    train, test = as_samples(x_train, "x_train").flatten(1), as_samples(x_test, "x_test").flatten(1)
    if train.shape[1] != test.shape[1]:
        raise LayerSpectraError(f"x_train has {train.shape[1]} features but x_test has {test.shape[1]}")
    train_labels = _validate_labels(y_train, len(train), "y_train")
    test_labels = _validate_labels(y_test, len(test), "y_test")
    if len(np.unique(train_labels)) < 2:
        raise LayerSpectraError("y_train has a single class; a probe requires at least two")
    if not set(train_labels.tolist()) & set(test_labels.tolist()):
        raise LayerSpectraError(
            "y_train and y_test have no label in common; their first labels are "
            f"{train_labels[0]!r} and {test_labels[0]!r}"
        )
    return score_probe(train.clone(), train_labels, test.to(train, copy=True), test_labels)


def _validate_labels(y: Samples, row_count: int, name: str) -> NDArray[np.int64]:
    labels = y.detach().cpu().numpy() if isinstance(y, Tensor) else np.asarray(y)
    if labels.shape != (row_count,):
        raise LayerSpectraError(
            f"{name} must have shape ({row_count},), one label per row; got {labels.shape}"
        )
    if labels.dtype.kind == "O":  # pandas stores strings as objects
        if not all(isinstance(label, str) for label in labels):
            raise LayerSpectraError(f"{name} contains missing labels or labels of mixed types")
        labels = labels.astype(str)
    if labels.dtype.kind == "f" and (labels != np.round(labels)).any():
        raise LayerSpectraError(f"{name} contains fractions or NaN; labels must be integers or strings")
    return labels
