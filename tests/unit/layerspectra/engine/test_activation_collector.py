"""Results do not depend on how the activations are collected."""

import numpy as np
import pytest
import torch
from torch import nn

import layerspectra as ls
from layerspectra.engine import activation_collector, pass_planner
from layerspectra.measures import singular_values
from tests.support.experiments import DEVICES

ONLY_PROBES = {"effective_dimension": {"enabled": False}}


def create_images(count=40):
    torch.manual_seed(0)
    return torch.randn(count, 3, 32, 32), torch.arange(count) % 2


def build_wide_network():
    return nn.Sequential(nn.Conv2d(3, 14, 3), nn.ReLU(), nn.Flatten(), nn.Linear(14 * 900, 2))


@pytest.mark.parametrize("device", DEVICES)
def test_layer_over_the_budget_is_recomputed_in_passes_without_a_file(monkeypatch, device):
    (x, y), model = create_images(), build_wide_network()
    matrix = model[0](x[y == 0]).detach().flatten(1).double().numpy()
    values = np.linalg.svd(matrix, compute_uv=False)
    monkeypatch.setattr(singular_values, "BLOCK_VALUES", 1)
    monkeypatch.setattr(
        activation_collector, "get_memory_budget", lambda _: 4 * 20 * 9000
    )  # two of its four blocks
    monkeypatch.delattr(activation_collector.ActivationCollector, "_map_temporary_file")
    results = ls.analyze(model.to(device), [(x, y)], [(x, y)], analyses={"probes": {"enabled": False}})
    actual = results.layers[1].effective_dimension_by_class["0"]
    assert actual == pytest.approx(np.linalg.norm(values / values[0]), rel=1e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_probes_share_the_frozen_pass_with_identical_results(monkeypatch, device):
    (x, y), model, batch_sizes = create_images(), build_wide_network().to(device), []
    x[y == 1] += 0.05
    model[0].register_forward_hook(lambda _, __, output: batch_sizes.append(len(output)))
    splits = [(x[:24], y[:24])], [(x[24:], y[24:])]
    shared, shared_sample_count = ls.analyze(model, *splits, analyses=ONLY_PROBES), sum(batch_sizes)
    monkeypatch.setattr(pass_planner, "REQUEST_BUDGET_FRACTION", 0)
    assert ls.analyze(model, *splits, analyses=ONLY_PROBES).layers == shared.layers
    assert sum(batch_sizes) - shared_sample_count == shared_sample_count + len(x)


def test_layer_that_some_batches_skip_is_rejected():
    class Branching(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

        def forward(self, x):
            return self.last(x if len(x) == 7 else self.first(x))

    x, y = torch.randn(30, 4), torch.arange(30) % 2
    analyses = ONLY_PROBES | {"saturation": {"enabled": False}}
    with pytest.raises(ls.LayerSpectraError, match="does not run for every batch"):
        ls.analyze(Branching(), [(x, y)], [(x[:7], y[:7])], analyses=analyses)


def test_analyze_works_in_inference_mode():
    (x, y), model = create_images(), build_wide_network()
    expected = ls.analyze(model, [(x, y)], [(x, y)])
    with torch.inference_mode():
        assert ls.analyze(model, [(x, y)], [(x, y)]).layers == expected.layers
