"""Selection of batches and rows in a sampled pass."""

import pytest
import torch
from torch import nn

import layerspectra as ls
from layerspectra.engine.subsampling import Subsampler
from layerspectra.graph.layouts import Layout
from tests.support.experiments import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("side", [8, 32, 57])
def test_rows_are_uniform_over_positions_and_the_global_generator_is_unchanged(side, device):
    steps = torch.arange(side, device=device) / side
    coordinates = torch.stack(torch.meshgrid(steps, steps, indexing="ij")).expand(64, -1, -1, -1)
    subsampler, before = Subsampler(Layout((2, side, side)), None, 400, 64), torch.get_rng_state()
    batch_indices = [batch for batch in range(400) if subsampler.includes_batch(batch)]
    rows = torch.cat([subsampler.select_rows(coordinates) for _ in batch_indices])
    assert (len(batch_indices), batch_indices[0], batch_indices[-1]) == (24, 8, 391)
    assert 8192 <= len(rows) < 9000
    for axis in rows.T:
        assert abs(axis.mean() - steps.mean()) < 0.01
        assert abs(axis.std() - steps.std(correction=0)) < 0.01
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("shape", "batches"), [((4, 32, 32), None), ((250,), 78)])
def test_all_rows_are_selected_without_sampling_or_for_a_wide_layer(shape, batches):
    subsampler, values = Subsampler(Layout(shape), None, batches, 128), torch.randn(128, *shape)
    assert all(map(subsampler.includes_batch, range(78)))
    assert subsampler.select_rows(values).numel() == values.numel()


def test_tracker_subsamples_each_epoch_by_its_own_resolution():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    with ls.Tracker(model, batches=4) as tracker:
        for side in (32, 8):
            for _ in range(4):
                model(torch.randn(16, 3, side, side)).sum().backward()
            tracker.end_epoch()
    assert tracker.results.main_layers[0].saturation_by_epoch["train"].samples == [8192, 4 * 16 * 8**2]
