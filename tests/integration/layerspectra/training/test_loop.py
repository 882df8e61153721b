"""The training loop, compared with a plain torch loop."""

import numpy as np
import pytest
import torch
from torch import optim
from torch.nn import functional as F

from layerspectra.models.factory import build_model
from layerspectra.spec import ModelSpec
from tests.support.experiments import DEVICES, load_digits_split, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec

MLP = {"name": "mlp12", "width_divisor": 16}
STEP = {"schedule": "step", "step_epochs": 2, "step_factor": 0.5}


def compute_reference_dimension(rows):
    values = torch.linalg.svdvals(rows.flatten(1))
    return values.norm() / values[0]


@pytest.mark.parametrize(
    ("settings", "optimizer"),
    [
        ({}, lambda p: optim.Adam(p, 0.001)),
        (
            {"optimizer": "adamw", "weight_decay": 2, "schedule": "cosine"},
            lambda p: optim.AdamW(p, weight_decay=2),
        ),
        (
            {"optimizer": "sgd", "weight_decay": 0.5} | STEP,
            lambda p: optim.SGD(p, 0.001, 0.9, weight_decay=0.5),
        ),
        ({"optimizer": "nesterov", "momentum": 0.5}, lambda p: optim.SGD(p, 0.001, 0.5, nesterov=True)),
        (
            {"optimizer": "sgd", "compressed_layer": "hidden3", "compression_weight": 5},
            lambda p: optim.SGD(p, 0.001, 0.9),
        ),
    ],
    ids=["adam", "adamw-cosine", "sgd-step", "nesterov", "compressed"],
)
def test_training_matches_a_plain_torch_loop(tmp_path, settings, optimizer):
    """With the whole split in one batch, the order of the images does not matter."""
    training = {"epochs": 5, "batch_size": 2000, "precision": "float32"} | settings
    _, weights = run_spec(
        tmp_path,
        {"model": MLP, "data": {"name": "digits"}, "training": training, "analyses": ALL_ANALYSES_DISABLED},
    )

    torch.manual_seed(0)
    model = build_model(ModelSpec(**MLP), 10, 32).double()
    initial = torch.cat([tensor.flatten() for tensor in model.state_dict().values()])
    (images, labels), reference_optimizer = (
        load_digits_split(tmp_path, "train"),
        optimizer(model.parameters()),
    )
    schedule = {
        None: lambda: optim.lr_scheduler.ConstantLR(reference_optimizer, 1),
        "cosine": lambda: optim.lr_scheduler.CosineAnnealingLR(reference_optimizer, 5),
        "step": lambda: optim.lr_scheduler.StepLR(reference_optimizer, 2, 0.5),
    }[settings.get("schedule")]()
    for _ in range(5):
        loss = F.cross_entropy(model(images), torch.tensor(labels))
        if "compressed_layer" in settings:
            hidden = torch.nn.Sequential(*list(model)[:6])(images)
            loss = (
                loss
                + 5 * sum(compute_reference_dimension(hidden[labels == digit]) for digit in range(10)) / 10
            )
        reference_optimizer.zero_grad()
        loss.backward()
        reference_optimizer.step()
        schedule.step()
    actual, expected = (
        torch.cat([state_dict[key].flatten() for key in model.state_dict()])
        for state_dict in (weights, model.state_dict())
    )
    assert (actual - expected).norm() < 0.01 * (expected - initial).norm()


@pytest.mark.parametrize("device", DEVICES)
def test_compression_term_lowers_the_effective_dimension_of_its_layer(tmp_path, device):
    def compute_excess_dimension(weight):
        training = {"epochs": 4, "batch_size": 32, "learning_rate": 0.01}
        training |= {"compressed_layer": "conv4", "compression_weight": weight}
        spec = make_tiny_spec(training=training, analyses=ALL_ANALYSES_DISABLED | {"effective_dimension": {}})
        return run_spec(tmp_path / str(weight), spec, device)[0].layers[4].effective_dimension - 1

    assert compute_excess_dimension(10) < 0.6 * compute_excess_dimension(0)


def test_dimension_by_epoch_equals_that_of_runs_with_fewer_epochs(tmp_path):
    sample = {"images_per_class": 8}
    tracked, _ = run_spec(
        tmp_path / "whole",
        make_tiny_spec(3, analyses=ALL_ANALYSES_DISABLED | {"dimension_by_epoch": sample | {"every": 2}}),
    )
    for index, epochs in enumerate((0, 2, 3)):
        stopped, _ = run_spec(
            tmp_path / str(epochs),
            make_tiny_spec(epochs, analyses=ALL_ANALYSES_DISABLED | {"effective_dimension": sample}),
        )
        for layer, frozen in zip(tracked.layers, stopped.layers, strict=True):
            history = layer.dimension_by_epoch
            assert (history.epochs, history.samples) == ([0, 2, 3], [80] * 3)
            assert history.effective_dimension[index] == frozen.effective_dimension
            assert history.singular_values[index] == frozen.singular_values


def test_untrained_model_is_calibrated_and_has_no_false_tail(tmp_path):
    model = {"name": "vgg16", "width_divisor": 8}
    spec = {"model": model, "data": {"name": "digits"}, "training": {"epochs": 0, "batch_size": 2000}}
    results, weights = run_spec(tmp_path, spec | {"analyses": ALL_ANALYSES_DISABLED | {"saturation": {}}})
    torch.manual_seed(0)
    fresh = build_model(ModelSpec(**model), 10, 32).requires_grad_(False)
    assert torch.equal(weights["conv9.weight"], fresh.conv9.weight)
    first = fresh.conv1(load_digits_split(tmp_path, "train")[0].float())
    np.testing.assert_allclose(weights["bn1.running_var"], first.var((0, 2, 3)), rtol=0.01)
    assert (results.epochs, results.tail) == ([], None)
    assert min(layer.saturation for layer in results.main_layers[1:]) > 0.4
