"""Advice rules, on a VGG16 at 32 px with synthetic measurements."""

from functools import cache

import pytest

from layerspectra.findings.results_builder import build_results
from layerspectra.findings.spec_edits import compute_narrowed_widths
from layerspectra.models.inspection import describe_model
from layerspectra.record import Evaluation, Layer, Probe, Record, Saturation, Setup, SpecEdit, Structure
from layerspectra.spec import ModelSpec, RunSpec

MODEL = {"name": "vgg16", "width_divisor": 4}
NAMES = [f"conv{index}" for index in range(1, 14)]
TAIL = [0.56, 0.88, 0.84, 0.88, 0.78, 0.83, 0.83, 0.61, 0.48, 0.41, 0.23, 0.24, 0.25]
SATURATED = [0.8] * 13
PLATEAU_AT_CONV8 = [0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.75, 0.79, 0.8, 0.8, 0.8, 0.8, 0.8]
RISING = [0.2 + 0.05 * index for index in range(13)]
NARROW_EDIT = SpecEdit(
    kind="narrow",
    widths={"conv13": 64},
    dimensions={"conv13": 32},
    parameters=1,
    compute=1,
    layers_past_border=6,
)


@cache
def describe_vgg(resolution):
    results, advice_inputs = describe_model(ModelSpec(**MODEL), resolution, 10, None, include_edits=True)
    layers = [Layer(**dict(layer)) for layer in results.layers]
    return Structure(
        resolution=resolution, parameters=results.parameters, sequential=True, layers=layers
    ), advice_inputs


def build_advised_results(
    saturations=TAIL, probes=PLATEAU_AT_CONV8, accuracy=0.8, resolution=32, edits=(), images=10_000, **spec
):
    structure, advice_inputs = describe_vgg(resolution)
    counts = {"features": 1, "train_samples": images, "test_samples": images, "penalty": 0}
    cut_probes = [
        Probe(layer=name, accuracy=value, **counts) for name, value in zip(NAMES, probes, strict=False)
    ]
    record = Record(
        structure=structure,
        setup=Setup(
            classes=[], test_images=images, chance_accuracy=0.1, device="", precision="", versions={}
        ),
        evaluation=Evaluation(test_accuracy=accuracy),
        saturations=[
            Saturation(layer=name, split="train", epoch=1, frozen=True, samples=10_000, saturation=value)
            for name, value in zip(NAMES, saturations, strict=True)
        ],
        survey=advice_inputs.model_copy(
            update={"probes": cut_probes, "edits": [*advice_inputs.edits, *edits]}
        ),
    )
    return build_results(
        record, RunSpec(model=MODEL, data={"name": "digits", "resolution": resolution}, **spec)
    )


def get_changes(results):
    return {advice.id: next(iter(advice.changes.values())) for advice in results.advice}


def test_cuts_are_advised_at_probe_plateau_and_at_border():
    results = build_advised_results(edits=[NARROW_EDIT])
    assert get_changes(results) == {
        "truncate": "conv8",
        "truncate-2": "conv7",
        "remove-downsampling": False,
        "raise-resolution": 192,
        "narrow": {"conv13": 64},
    }
    plateau_cut, border_cut = results.advice[:2]
    assert (plateau_cut.basis, border_cut.basis) == ("measured", "measured")
    assert "79.0%, against 80.0% at best, so little accuracy" in plateau_cut.reason
    assert "75.0%, against 80.0% at best, so expect to trade" in border_cut.reason
    assert round(1 + border_cut.parameters_change, 2) == 0.12


def test_low_probe_accuracy_rejects_border_cut():
    results = build_advised_results(probes=[0.3] * 7 + [0.75] + [0.8] * 5)
    assert [get_changes(results)[advice_id] for advice_id in ("truncate", "truncate-2")] == ["conv9", "conv8"]
    expected = "A cut after conv7 is not advised: a probe on its average-pooled output scores 30.0%"
    assert expected in results.advice_summary


def test_productive_layers_past_border_suppress_border_advice():
    results = build_advised_results(SATURATED, RISING)
    assert results.advice == []
    assert "no advice is based on the border" in results.advice_summary
    assert "fits" not in results.advice_summary


def test_summary_reports_network_without_border_or_tail():
    results = build_advised_results(SATURATED, RISING, resolution=192)
    assert results.advice == []
    assert results.advice_summary.startswith("The network fits")


def test_tail_cut_is_advised_without_border():
    assert get_changes(build_advised_results(resolution=192)) == {"truncate": "conv8"}


def test_near_chance_model_gets_only_receptive_field_advice():
    results = build_advised_results(accuracy=0.11, edits=[NARROW_EDIT])
    assert get_changes(results) == {
        "truncate": "conv7",
        "remove-downsampling": False,
        "raise-resolution": 192,
    }
    assert {advice.basis for advice in results.advice} == {"receptive fields"}
    assert "near chance" in results.advice_summary


def test_high_accuracy_suppresses_advice_that_adds_compute():
    assert {advice.kind for advice in build_advised_results(probes=[0.99] * 13, accuracy=0.99).advice} == {
        "truncate"
    }


def test_cut_keeps_compressed_layer():
    assert get_changes(build_advised_results(training={"compressed_layer": "conv10"}))["truncate"] == "conv10"


def test_zero_epoch_run_gets_no_advice():
    results = build_advised_results(training={"epochs": 0})
    assert results.advice == []
    assert "zero epochs" in results.advice_summary
    assert "from conv8, are past the border" in results.advice_summary


def test_undertrained_model_is_flagged_and_cut_keeps_two_layers():
    results = build_advised_results(probes=[0.8] * 13, accuracy=0.4)
    assert get_changes(results)["truncate"] == "conv2"
    assert "undertrained" in results.advice_summary
    assert "undertrained" not in build_advised_results().advice_summary


def test_cut_reason_warns_if_model_exceeds_every_probe():
    reason = build_advised_results(accuracy=0.86).advice[0].reason
    assert "79.0%, against the model's 86.0%, so expect to trade" in reason


def test_probes_far_below_model_accuracy_are_ignored():
    results = build_advised_results(SATURATED, [0.3] * 13, resolution=192)
    assert results.advice == []
    assert "scores 80.0% but the probes at its cut points reach only 30.0%" in results.advice_summary
    border = build_advised_results(SATURATED, [0.3] * 13).advice[0]
    assert (border.changes, border.basis) == ({"model.cut_after": "conv7"}, "receptive fields")


def test_reason_warns_of_few_test_images():
    assert "With only 150 test images" in build_advised_results(images=150).advice[0].reason


@pytest.mark.parametrize(
    ("name", "cut", "larger"),
    [
        (
            "VGG16 ÷4 on Digits, 32 px, seed 1",
            "VGG16 ÷4 (cut after conv8) on Digits, 32 px, seed 1",
            "VGG16 ÷4 on Digits, 192 px, seed 1",
        ),
        ("Mine", "Mine, cut after conv8", "Mine, at 192 px"),
        ("x" * 200, "x" * 183 + ", cut after conv8", "x" * 189 + ", at 192 px"),
    ],
    ids=["default", "custom", "longest"],
)
def test_variant_name_includes_edit(name, cut, larger):
    names = {advice.id: advice.spec.name for advice in build_advised_results(name=name).advice}
    assert (names["truncate"], names["raise-resolution"]) == (cut, larger)


def test_narrowing_uses_ceiling_and_resizes_whole_residual_stream():
    model = ModelSpec(name="resnet50", width_divisor=2)
    layers = describe_model(model, 32, 10, None, include_edits=False)[0].layers
    stream = ["layer4.0.conv3", "layer4.0.downsample.0", "layer4.1.conv3", "layer4.2.conv3"]
    # Each is 1,024 wide, and a bottleneck's expansion has a fan-in of 256.
    assert compute_narrowed_widths(model, layers, dict.fromkeys(stream, 200)) == {}
    assert compute_narrowed_widths(model, layers, dict.fromkeys(stream[1:], 50)) == {}
    assert compute_narrowed_widths(model, layers, dict.fromkeys(stream, 50)) == dict.fromkeys(stream, 200)
    assert compute_narrowed_widths(model, layers, {"layer4.1.conv2": 21}) == {"layer4.1.conv2": 48}
