"""In-process runs of the worker's pipeline, and reference forward passes in plain torch."""

from functools import reduce

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.findings.results_builder import build_results
from layerspectra.models.factory import build_model
from layerspectra.record import WEIGHTS_FILE, Record
from layerspectra.runtime.device import list_default_devices, select_device
from layerspectra.spec import AnalysesSpec, ModelSpec, RunSpec
from layerspectra.training.pipeline import add_analyses, run_experiment

GPU = list_default_devices()[0]
DEVICES = [
    "cpu",
    pytest.param(GPU, id="gpu", marks=pytest.mark.skipif(GPU == "cpu", reason="no CUDA or MPS device")),
]


def merge_records(messages):
    return reduce(Record.merge, (message for message in messages if isinstance(message, Record)), Record())


def run_spec(run_directory, spec, device="cpu", messages=None, model_store=None):
    """Return the results and weights of a run. Advice is slow, so it is off unless the spec names it."""
    spec = spec | {"analyses": {"advice": {"enabled": False}} | spec.get("analyses", {})}
    messages, registry = [] if messages is None else messages, DatasetRegistry(run_directory / "datasets")
    resolved_spec = RunSpec(**spec).resolve_defaults(registry.list_datasets())
    run_experiment(
        resolved_spec, registry, run_directory, select_device(device), messages.append, model_store
    )
    results = build_results(merge_records(messages), resolved_spec)
    results.spec = resolved_spec
    return results, load_file(run_directory / WEIGHTS_FILE)


def run_added_analyses(run_directory, results, device="cpu", model_store=None, **analyses):
    """Add analyses to a finished run, and return their record."""
    registry, messages = DatasetRegistry(run_directory / "datasets"), []
    spec = results.spec.with_analyses(AnalysesSpec(**analyses), True, registry.list_datasets())
    add_analyses(
        spec,
        analyses,
        results.setup.fingerprint,
        registry,
        run_directory,
        select_device(device),
        messages.append,
        model_store,
    )
    return merge_records(messages)


def load_digits_split(run_directory, split, normalized=True):
    """Return all images of a split at 32 px in float64, and their labels."""
    data = open_dataset(DatasetRegistry(run_directory / "datasets"), "digits", 32, print)
    mean, std = (data.images["train"].mean(), data.images["train"].std()) if normalized else (0, 255)
    x = torch.from_numpy((data.images[split][..., 0] - mean) / std)
    return F.interpolate(x[:, None].repeat(1, 3, 1, 1), 32, mode="bilinear"), data.labels[split]


def compute_module_outputs(run_directory, model_spec, weights, split, transform=lambda name, x: x):
    """Return the labels, and the output of each child of a sequential model after `transform`."""
    spec = ModelSpec(**model_spec)
    model = build_model(spec, 10, 32).double().eval().requires_grad_(False)
    model.load_state_dict(weights)
    x, labels = load_digits_split(run_directory, split, spec.is_classifier)
    values = {"input": x}
    for name, module in model.named_children():
        x = values[name] = transform(name, module(x.clone()))
    return labels, values | {"softmax": x.softmax(1)}
