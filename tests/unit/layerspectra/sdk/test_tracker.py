"""`ls.Tracker` in users' training loops."""

from contextlib import nullcontext
from copy import deepcopy
from io import BytesIO

import pytest
import torch
from torch import nn

import layerspectra as ls
from tests.support.user_model import (
    X,
    Y,
    build_network,
    capture_state,
    compute_reference_saturation,
    create_loaders,
    get_history,
    train_model,
)

pytestmark = pytest.mark.usefixtures("isolated_home")


@pytest.mark.parametrize("autocast", [False, True])
def test_training_is_bit_identical_and_hooks_are_removed(autocast):
    untracked_state = capture_state(train_model(build_network(), autocast=autocast))
    with ls.Tracker(model := build_network()) as tracker:
        train_model(model, after_epoch=tracker.end_epoch, autocast=autocast)
    assert capture_state(model) == untracked_state
    assert list(get_history(tracker.results, "0").samples) == [
        320 * 64,
        320 * 32,
    ]  # all rows, then a subsample
    assert list(get_history(tracker.results, "7", "test").samples) == [160] * 2
    assert tracker.results.setup.precision == ("bfloat16" if autocast else "float32")


def test_saturation_matches_the_activations_of_the_training_passes():
    model, outputs = build_network(dropout=0), []
    model[4].register_forward_hook(
        lambda _, __, out: outputs.append(out.clone()) if out.requires_grad else None
    )
    with ls.Tracker(model, analyses={"saturation": {"delta": 0.9}}) as tracker:
        train_model(model, 1)
    assert get_history(tracker.results, "4").saturation.item() == compute_reference_saturation(
        torch.cat(outputs), 0.9
    )


@pytest.mark.parametrize(("trains_in_evaluation_mode", "test_gradients"), [(True, False), (False, True)])
def test_splits_are_inferred_without_mode_switches_or_no_grad(trains_in_evaluation_mode, test_gradients):
    with ls.Tracker(model := build_network()) as tracker:
        model.train(not trains_in_evaluation_mode)(X[:50])
        with torch.set_grad_enabled(test_gradients):
            model.eval()(X[:20])
    assert [get_history(tracker.results, "7", split).samples.item() for split in ("train", "test")] == [
        50,
        20,
    ]


def run_tracked_loop(before=False, midway=False, modes="both", test_gradients=False, accumulated=1):
    """Run two epochs of four batches. The first layer is frozen, so its expected saturation is known."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, 40), nn.Linear(40, 10)).train(modes != "eval")
    optimizer = torch.optim.SGD(model[2].parameters(), 0.1, fused=True)

    def run_test_pass(rows):
        with torch.set_grad_enabled(test_gradients):
            for batch in X[rows].chunk(2):
                model.eval()(batch)

    with ls.Tracker(model) as tracker:
        for epoch in range(2):
            if before and (epoch or modes != "eval"):
                run_test_pass(slice(900, 990))
            for step in range(4):
                model.train(modes == "both" or (modes == "once" and not epoch))
                rows = slice(25 * step, 25 * (step + 1))
                nn.functional.cross_entropy(model(X[rows]), Y[rows]).backward()
                if (step + 1) % accumulated == 0:
                    optimizer.step()
                    optimizer.zero_grad()
                if midway and step == 1:
                    run_test_pass(slice(900, 990))
            run_test_pass(slice(100, 130))
            tracker.end_epoch()
    assert not any(weight._post_accumulate_grad_hooks for weight in model.parameters())
    return model, tracker.results


@pytest.mark.parametrize("modes", ["both", "once", "eval"])
@pytest.mark.parametrize("test_gradients", [False, True])
@pytest.mark.parametrize("loop", [{}, {"before": True}, {"midway": True}, {"accumulated": 2}], ids=str)
def test_epoch_contains_its_training_batches_and_its_last_test_pass(modes, test_gradients, loop, caplog):
    model, results = run_tracked_loop(modes=modes, test_gradients=test_gradients, **loop)
    for split, x in (("train", X[:100]), ("test", X[100:130])):
        rows = get_history(results, "1", split)[["saturation", "samples"]].values.tolist()
        assert rows == [[compute_reference_saturation(model[:2](x)), len(x)]] * 2
    assert ["model.train() missing" in message for message in caplog.messages] == [True] * (modes == "once")


def test_ambiguous_and_stale_batches_are_dropped_with_a_warning(caplog):
    with ls.Tracker(model := build_network()) as tracker:
        model(X[:50])
        model.eval()(X[:20]).sum().backward()  # as for a saliency map
        tracker.end_epoch()
        with torch.no_grad():
            model(X[:20])
        model.train()(X[:50])
    assert (
        tracker.results.to_frame("epoch").query("layer == '7'")[["split", "samples"]].values.tolist()
        == [["train", 50]] * 2
    )
    assert "no optimizer step" in caplog.text
    assert "came before training" in caplog.text


def test_sequence_length_may_vary_between_batches():
    model, batches = nn.Sequential(nn.Linear(8, 12), nn.Linear(12, 3)), [X[:20, 0], X[20:50, 0, :5]]
    with ls.Tracker(model) as tracker:
        for batch in batches:
            model(batch)
    tokens = model[0](torch.cat([batch.flatten(0, 1) for batch in batches]))
    assert get_history(tracker.results, "0")[["saturation", "samples"]].values.tolist() == [
        [compute_reference_saturation(tokens), 310]
    ]


def test_sampled_batches_are_evenly_spaced_once_the_epoch_length_is_known():
    for batches, first in ((None, list(range(64))), (64, list(range(2, 64, 4)))):
        model, read_steps = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)), []
        with ls.Tracker(model, batches=batches) as tracker:
            model.register_forward_pre_hook(
                lambda _, args, read_steps=read_steps: read_steps.extend(
                    [int(args[0][0, 0])] * (not torch.is_grad_enabled())
                )
            )
            for _ in range(2):
                for step in range(64):
                    model(torch.full((128, 2), float(step)))
                tracker.end_epoch()
        assert read_steps[1:] == [*first, *range(2, 64, 4)]  # after the pass that finds the layers


def test_sampling_covers_every_class_of_a_sorted_test_pass():
    model = nn.Sequential(nn.Linear(40, 40), nn.Linear(40, 2))
    nn.init.eye_(model[0].weight)
    with ls.Tracker(model) as tracker:
        for _ in range(2):
            model.train()(torch.eye(40))
            with torch.no_grad():
                for corner in torch.eye(40):
                    model.eval()(corner.expand(1024, -1))
            tracker.end_epoch()
    assert list(get_history(tracker.results, "0", "test").saturation) == [39 / 40] * 2


def test_diverged_epoch_is_omitted_and_later_epochs_keep_their_numbers(caplog):
    with ls.Tracker(model := build_network()) as tracker:
        for epoch, scale in enumerate([1, torch.inf, 1], start=1):
            model.train()(X[:64] * scale)
            if epoch == 3:
                model[1].reset_running_stats()
                model.eval()(X[:64])
            tracker.end_epoch(train_loss=torch.tensor(scale / 2), test_accuracy=0.25)
        with pytest.raises(ls.LayerSpectraError, match="fraction from 0 to 1; got 93"):
            tracker.end_epoch(test_accuracy=93)
    results = tracker.results
    assert [list(get_history(results, "4", split).epoch) for split in ("train", "test")] == [[1, 3], [3]]
    assert [epoch.train_loss for epoch in results.epochs] == [0.5, None, 0.5]
    assert "In epoch 2, 3 layers from 0 on gave NaN" in caplog.text
    assert [trace.name for trace in results.plot().data][:2] == ["Epoch 1", "Epoch 3"]


def test_copies_are_not_tracked_and_lazy_initialization_is_unchanged():
    def run_training(tracked):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.LazyLinear(10))
        with ls.Tracker(model) if tracked else nullcontext() as tracker:
            deepcopy(train_model(model, 1))(X[:64])
            torch.save(model, BytesIO())
        return capture_state(model), tracker

    (untracked_state, _), (tracked, tracker) = run_training(False), run_training(True)
    assert tracked == untracked_state
    assert get_history(tracker.results, "1", "test").samples.item() == 160


def test_trackers_and_analyze_on_one_model_do_not_interfere():
    expected = ls.analyze(model := build_network(), *create_loaders())
    with ls.Tracker(model) as first, ls.Tracker(model) as second:
        assert ls.analyze(model, *create_loaders()) == expected
        assert ls.receptive_fields(model, 8, channels=1)["4"].max == 5
        train_model(model, 1)
    for tracker in (first, second):
        assert get_history(tracker.results, "7", "test").samples.item() == 160


def test_misuse_raises_with_its_cause_and_removes_the_hooks():
    before = capture_state(model := build_network())
    with pytest.raises(ls.LayerSpectraError, match="saw no batch"), ls.Tracker(model) as tracker:
        tracker.end_epoch()
    with pytest.raises(ls.LayerSpectraError, match=r"not with \(Tensor, int\)"), ls.Tracker(model):
        model(X, 1)
    with pytest.raises(ls.LayerSpectraError, match="tracker is closed"):
        tracker.end_epoch()
    assert capture_state(model) == before
