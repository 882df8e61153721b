"""Advice for real models. The stated sizes must equal those of the models that its specs build."""

from itertools import count

import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch.utils.flop_counter import FlopCounterMode

from layerspectra.analyses import latency, probes
from layerspectra.analyses.cut_probes import fit_cut_probes
from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.engine.context_factory import create_run_context
from layerspectra.findings.results_builder import build_results
from layerspectra.models.factory import build_model
from layerspectra.models.inspection import describe_model, inspect_model
from layerspectra.record import Record
from layerspectra.runtime.device import CPU
from layerspectra.spec import ModelSpec, RunSpec
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support.experiments import load_digits_split, merge_records, run_added_analyses, run_spec

DISABLED = {"enabled": False}
VGG = {"name": "vgg11", "width_divisor": 8, "widths": {"conv8": 512}}
SPEC = {
    "model": VGG,
    "data": {"name": "digits"},
    "training": {"epochs": 2, "batch_size": 32, "precision": "float32", "seed": 3},
    "analyses": {"effective_dimension": DISABLED, "probes": DISABLED, "similarity": DISABLED, "advice": {}},
}


def assert_stated_sizes_match(advice):
    spec = RunSpec.model_validate_json(advice.spec.model_dump_json()).resolve_defaults(DATASETS)
    resolution = spec.data.resolution
    model = build_model(spec.model, 10, resolution).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        model(torch.zeros(1, 3, resolution, resolution))
    assert sum(parameter.numel() for parameter in model.parameters()) == advice.parameters
    assert counter.get_total_flops() == 2 * advice.compute
    if advice.kind == "raise-resolution":
        assert describe_model(spec.model, resolution, 10, None, include_edits=False)[0].border_layer is None


@pytest.mark.parametrize(
    ("model", "cut", "advice_count"),
    [
        ({"name": "vgg16", "width_divisor": 16, "head": "two-layer"}, "conv7", 3),
        ({"name": "vgg16", "width_divisor": 16, "cut_after": "conv10"}, "conv7", 3),
        ({"name": "resnet18", "width_divisor": 8}, "layer3.1.conv2", 3),
        ({"name": "densenet18", "width_divisor": 8}, "transition3.conv", 3),
        ({"name": "torchvision:mobilenet_v3_small"}, "features.4.block.1.0", 2),
    ],
    ids=["vgg", "cut vgg", "resnet", "densenet", "torchvision"],
)
def test_preview_advice_states_the_sizes_of_its_specs(model, cut, advice_count):
    advice = inspect_model(ModelSpec(**model), 32, 10).advice
    assert (advice[0].changes, len(advice)) == ({"model.cut_after": cut}, advice_count)
    for item in advice:
        assert_stated_sizes_match(item)


def test_preview_advice_edits_the_base_spec():
    base = RunSpec(model={"name": "mlp12"}, data={"name": "cifar10"}, training={"epochs": 7})
    spec = inspect_model(ModelSpec(**VGG), 40, 10, base=base).advice[0].spec
    assert (spec.model.name, spec.data.name, spec.data.resolution) == ("vgg11", "cifar10", 40)
    assert spec.training == base.training


@pytest.mark.parametrize(
    ("model", "resolution", "expected_text"),
    [
        (VGG, 224, "fits 224 px"),
        (VGG | {"cut_after": "conv5"}, 32, "fits 32 px"),
        ({"name": "mlp12"}, 32, "no border"),
        ({"name": "autoencoder"}, 32, "An autoencoder gets no advice"),
    ],
)
def test_preview_without_advice_states_the_reason(model, resolution, expected_text):
    results = inspect_model(ModelSpec(**model), resolution, 10)
    assert results.advice == []
    assert expected_text in results.advice_summary


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    run_directory, messages = tmp_path_factory.mktemp("advised"), []
    return run_directory, *run_spec(run_directory, SPEC, messages=messages), merge_records(messages)


def test_run_advice_states_the_sizes_of_its_specs(trained):
    results = trained[1]
    assert {"truncate", "narrow"} <= {advice.kind for advice in results.advice if advice.basis == "measured"}
    for advice in results.advice:
        assert (advice.spec.training, advice.spec.analyses) == (results.spec.training, results.spec.analyses)
        assert_stated_sizes_match(advice)
    low, high = results.latency.quartiles
    assert 0 < results.latency.seconds <= low <= high
    assert (results.latency.batch_size, results.latency.threads) == (16, torch.get_num_threads())


def test_cut_point_is_probed_on_the_input_of_a_new_head(trained):
    run_directory, _, weights, record = trained
    model = build_model(ModelSpec(**VGG), 10, 32).eval().requires_grad_(False)
    model.load_state_dict(weights)
    body = model[: list(model._modules).index("relu4") + 1]
    (train, labels), (test, test_labels) = (
        load_digits_split(run_directory, split) for split in ("train", "test")
    )
    train, test = (body(images.float()).mean((2, 3)).numpy() for images in (train, test))
    scaler = StandardScaler().fit(train)
    expected = LogisticRegression(max_iter=500).fit(scaler.transform(train), labels)
    [probe] = [probe for probe in record.survey.probes if probe.layer == "conv4"]
    assert probe.features == train.shape[1]
    assert probe.accuracy == pytest.approx(expected.score(scaler.transform(test), test_labels), abs=0.03)


def test_cut_probes_from_the_frozen_pass_equal_those_added_later(trained):
    run_directory, results, _, record = trained
    assert run_added_analyses(run_directory, results, advice={}).survey.probes == record.survey.probes


def create_context(run_directory, **model):
    data = {"name": "digits", "resolution": 32, "train_images": 20, "test_images": 20}
    spec = RunSpec(model=model, data=data).resolve_defaults(DATASETS)
    return create_run_context(
        spec, open_dataset(DatasetRegistry(run_directory), "digits", 32, print), run_directory, CPU, False
    )


def test_cut_probe_averages_the_class_token_with_the_patches(tmp_path, monkeypatch):
    def record_inputs(train, labels, test, test_labels, name, solver):
        probe_inputs[name] = test.clone()
        return original_score_probe(train, labels, test, test_labels, name, solver)

    probe_inputs, original_score_probe, context = (
        {},
        probes.score_probe,
        create_context(tmp_path, name="timm:test_vit"),
    )
    monkeypatch.setattr(probes, "score_probe", record_inputs)
    fit_cut_probes(context, 100)
    images = next(context.test.iterate_batches(20)).images
    [tokens] = context.model.eval().get_intermediate_layers(images, [1], return_prefix_tokens=True)
    torch.testing.assert_close(probe_inputs["Layer blocks.1.mlp.fc2"], torch.cat(tokens, 1).mean(1))


@pytest.mark.parametrize(("seconds", "passes", "calls"), [(2**-10, 50, 52), (2**-3, 5, 7), (60, 2, 3)])
def test_slow_or_large_model_is_timed_with_fewer_passes_and_samples(
    tmp_path, monkeypatch, seconds, passes, calls
):
    context, batch_sizes = create_context(tmp_path, name="vgg11", width_divisor=16), []
    context.model.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    monkeypatch.setattr(latency, "perf_counter", count(0, seconds).__next__)
    monkeypatch.setattr(
        latency, "MAX_ACTIVATION_VALUES", 3 * 4 * 32 * 32
    )  # three images of conv1's four channels
    timing = latency.measure_latency(context, 16)
    assert (timing.seconds, timing.passes, timing.batch_size, batch_sizes) == (
        seconds,
        passes,
        3,
        [3] * calls,
    )


def test_advice_failure_is_reported_and_changes_no_other_result(trained, tmp_path, monkeypatch):
    def raise_error(*_, **__):
        raise RuntimeError("out of\nmemory")

    for name in ("compute_structure", "measure_latency", "fit_cut_probes"):
        monkeypatch.setattr(f"layerspectra.analyses.advice.{name}", raise_error)
    results, weights = run_spec(tmp_path, SPEC)
    assert [advice.changes for advice in results.advice] == [{"model.cut_after": "conv5"}]
    assert "The resolution cannot be raised: RuntimeError: out of memory." in results.advice_summary
    assert (results.layers, results.test_loss) == (trained[1].layers, trained[1].test_loss)
    torch.testing.assert_close(weights, trained[2], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        ({}, "no advice yet"),
        ({"analyses": {"advice": DISABLED}}, "Add it to the finished run"),
        (
            {"model": {"name": "external:Net"}},
            "measured elsewhere, so it has no spec that advice could edit. 3 of",
        ),
    ],
)
def test_run_without_advice_inputs_states_the_reason(trained, change, expected_text):
    results = build_results(Record(structure=trained[3].structure), RunSpec(**SPEC | change))
    assert results.advice == []
    assert expected_text in results.advice_summary
