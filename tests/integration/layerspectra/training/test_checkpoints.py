"""Resuming and extending runs from their checkpoints."""

from math import cos, pi

import pytest
import torch
from safetensors.torch import load_file

from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import ModelStore, WeightsInfo
from layerspectra.record import WEIGHTS_FILE, Checkpoint, Record, ResumeState
from layerspectra.runtime.device import select_device
from layerspectra.spec import AnalysesSpec, RunSpec, TrainingSpec
from layerspectra.training.loop import compute_learning_rate
from layerspectra.training.pipeline import run_experiment
from tests.support.experiments import DEVICES, merge_records
from tests.support.installation import ALL_ANALYSES_DISABLED

SMALL_SAMPLE = {"classes": 2, "images_per_class": 5}
STOCHASTIC_MODEL_SOURCE = """
from torch import nn

class Net(nn.Sequential):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.3))

def build(classes):
    return Net(nn.Conv2d(3, 4, 5, 4), nn.ReLU(), nn.Conv2d(4, 4, 7), nn.Flatten(), nn.Linear(4, classes))
"""


def build_spec(**training):
    return RunSpec(
        model={"name": "vgg11", "width_divisor": 16, "head": "two-layer"},  # it has dropout
        data={"name": "digits", "train_images": 60, "test_images": 20, "augmentation": ["crop", "rotation"]},
        training={"epochs": 3, "batch_size": 20} | training,
        analyses={
            "effective_dimension": SMALL_SAMPLE,
            "dimension_by_epoch": SMALL_SAMPLE,
            "projection": {"deltas": [0.9]},
        }
        | {"advice": {"enabled": False}},
    )


def run_pipeline(run_directory, spec, earlier=(), device="cpu", model_store=None):
    """Return all messages of a run that resumes from the checkpoint at the end of `earlier`."""
    messages = list(earlier)
    resume_state = (
        ResumeState(checkpoint=earlier[-1], setup=merge_records(earlier).setup) if earlier else None
    )
    run_experiment(
        spec,
        DatasetRegistry(run_directory / "data"),
        run_directory,
        select_device(device),
        messages.append,
        model_store,
        resume_state,
    )
    return [message for message in messages if isinstance(message, Record | Checkpoint)]


def collect_outcome(run_directory, messages):
    record = merge_records(messages).model_dump(
        exclude={"epochs": {"__all__": {"seconds"}}, "survey": {"latency"}}
    )
    return record, {name: tensor.tolist() for name, tensor in load_file(run_directory / WEIGHTS_FILE).items()}


def split_at_checkpoints(messages):
    return [
        messages[: index + 1] for index, message in enumerate(messages) if isinstance(message, Checkpoint)
    ]


@pytest.mark.parametrize("device", DEVICES)
def test_run_resumed_from_any_checkpoint_is_bit_identical(tmp_path, device):
    spec = build_spec(schedule="cosine")
    messages = run_pipeline(tmp_path, spec, device=device)
    expected, prefixes = collect_outcome(tmp_path, messages), split_at_checkpoints(messages)
    assert [(prefix[-1].epochs, len(prefix[-1].analyses)) for prefix in prefixes] == [
        *[(epoch, 0) for epoch in (1, 2, 3, 3)],
        *[(3, analyses) for analyses in range(1, 6)],
    ]
    for earlier in prefixes:
        torch.manual_seed(len(earlier))
        assert collect_outcome(tmp_path, run_pipeline(tmp_path, spec, earlier, device)) == expected


@pytest.mark.parametrize("training", [{"schedule": "cosine"}, {"optimizer": "nesterov"}])
def test_extended_run_equals_a_fresh_run_of_its_spec(tmp_path, training):
    short_spec = build_spec(epochs=1, **training)
    earlier = split_at_checkpoints(run_pipeline(tmp_path, short_spec))[0]
    extended = collect_outcome(tmp_path, run_pipeline(tmp_path, short_spec.with_extra_epochs(2), earlier))
    assert extended == collect_outcome(tmp_path, run_pipeline(tmp_path, short_spec.with_extra_epochs(2)))
    assert [epoch["epoch"] for epoch in extended[0]["epochs"]] == [1, 2, 3]


def test_stochastic_model_resumes_and_extends_bit_identically(tmp_path):
    (tmp_path / "random_net.py").write_text(STOCHASTIC_MODEL_SOURCE)
    model_store = ModelStore(tmp_path, tmp_path)
    short_spec = RunSpec(
        model={"name": "custom:random_net"},
        data={"name": "digits", "train_images": 60, "test_images": 20},
        training={"epochs": 1},
        analyses={"effective_dimension": SMALL_SAMPLE, "dimension_by_epoch": SMALL_SAMPLE | {"every": 2}},
    )
    first = split_at_checkpoints(run_pipeline(tmp_path, short_spec, model_store=model_store))[0]
    messages = run_pipeline(tmp_path, spec := short_spec.with_extra_epochs(1), model_store=model_store)
    expected = collect_outcome(tmp_path, messages)
    for earlier in split_at_checkpoints(messages):
        assert (
            collect_outcome(tmp_path, run_pipeline(tmp_path, spec, earlier, model_store=model_store))
            == expected
        )
    assert (
        collect_outcome(tmp_path, run_pipeline(tmp_path, spec, first, model_store=model_store))[1]
        == expected[1]
    )


def test_run_resumes_after_its_initial_weights_are_deleted(tmp_path):
    model_store, spec = ModelStore(tmp_path, tmp_path / "weights"), build_spec(epochs=1)
    spec.analyses = AnalysesSpec(**ALL_ANALYSES_DISABLED)
    source_spec = spec.model_copy(deep=True)
    source_spec.model.mean, source_spec.model.deviation = [0.1] * 3, [0.9] * 3  # saved with the weights
    run_pipeline(tmp_path, source_spec)
    spec.model.weights = model_store.add_weights(
        tmp_path / WEIGHTS_FILE, WeightsInfo(id="a" * 16, name="", bytes=1, tensors=1)
    ).id
    messages = run_pipeline(tmp_path, spec := spec.with_extra_epochs(1), model_store=model_store)
    expected = collect_outcome(tmp_path, messages)
    model_store.delete_weights(spec.model.weights)
    assert (
        collect_outcome(
            tmp_path, run_pipeline(tmp_path, spec, split_at_checkpoints(messages)[0], model_store=model_store)
        )
        == expected
    )

    messages[0].setup.device, messages[0].setup.precision = "A GPU", "bfloat16"
    setup = merge_records(
        run_pipeline(tmp_path, spec, split_at_checkpoints(messages)[2], model_store=model_store)
    ).setup
    assert (setup.device, setup.precision) == (f"A GPU, then {expected[0]['setup']['device']}", "bfloat16")


def test_cosine_schedule_resets_at_each_restart():
    spec = TrainingSpec(epochs=6, schedule="cosine", restarts=[2], learning_rate=1)
    assert [compute_learning_rate(spec, epoch) for epoch in (0, 1, 2, 3)] == pytest.approx(
        [1, 0.5, 1, cos(pi / 8) ** 2]
    )


def test_damaged_checkpoint_or_changed_images_raise_with_the_cause(tmp_path):
    spec = build_spec(epochs=1)
    earlier = split_at_checkpoints(run_pipeline(tmp_path, spec))[0]
    content = (file := tmp_path / earlier[-1].file).read_bytes()
    middle = len(content) // 2
    for damaged in (content[:1000], content[:middle] + bytes(4096) + content[middle + 4096 :]):
        file.write_bytes(damaged)
        with pytest.raises(LayerSpectraError, match="missing or damaged"):
            run_pipeline(tmp_path, spec, earlier)
    earlier[0].setup.fingerprint = "other"
    with pytest.raises(LayerSpectraError, match="images of digits have changed"):
        run_pipeline(tmp_path, spec, earlier)
