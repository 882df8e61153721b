"""Losses and metrics of the tasks, compared with scikit-learn."""

import pytest
import torch
from sklearn import metrics

from layerspectra.engine.tasks import ClassificationTask, FeatureTask, ReconstructionTask
from layerspectra.errors import LayerSpectraError


def evaluate_in_batches(task, inputs, labels, outputs):
    evaluator = task.create_evaluator()
    for rows in torch.arange(len(inputs)).split(7):  # the last batch is short
        batch = task.prepare_batch((inputs[rows], labels[rows]))
        evaluator.update(outputs[rows], batch, task.compute_loss(outputs[rows], batch))
    return evaluator.compute_split_metrics("test")


@pytest.fixture
def samples():
    generator = torch.Generator().manual_seed(0)
    inputs, outputs = torch.randn(2, 40, 8, generator=generator)
    return inputs, torch.arange(40) % 8, outputs


def test_classification_reports_loss_and_accuracies(samples):
    _, labels, logits = samples
    assert evaluate_in_batches(ClassificationTask(), *samples) == pytest.approx(
        {
            "test_loss": metrics.log_loss(labels, logits.double().softmax(1)),
            "test_accuracy": metrics.accuracy_score(labels, logits.argmax(1)),
            "test_top5_accuracy": metrics.top_k_accuracy_score(labels, logits, k=5),
        }
    )


def test_top5_accuracy_needs_more_than_five_classes(samples):
    inputs, labels, logits = samples
    assert "test_top5_accuracy" not in evaluate_in_batches(
        ClassificationTask(), inputs, labels % 5, logits[:, :5]
    )


def test_reconstruction_reports_the_mean_squared_error_of_the_input(samples):
    inputs, _, outputs = samples
    expected = {"test_loss": metrics.mean_squared_error(inputs, outputs)}
    assert evaluate_in_batches(ReconstructionTask(), *samples) == pytest.approx(expected)


def test_feature_task_reports_no_metric(samples):
    assert evaluate_in_batches(FeatureTask(), *samples) == {}


def test_non_finite_loss_raises(samples):
    inputs, labels, outputs = samples
    with pytest.raises(LayerSpectraError, match="test loss is NaN or infinite"):
        evaluate_in_batches(ReconstructionTask(), inputs, labels, outputs / 0)
