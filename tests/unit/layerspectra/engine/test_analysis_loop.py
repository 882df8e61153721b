"""The analysis loop and its sharing of forward passes, exercised through plug-ins."""

import re
import sys
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import layerspectra as ls
from layerspectra.engine import pass_planner
from layerspectra.engine.context import RunContext
from tests.support.plugins import install_example_plugin, install_plugin
from tests.support.user_model import TEST, TRAIN, X, build_network, capture_state

BUILTINS_DISABLED = {name: {"enabled": False} for name in ("effective_dimension", "probes", "similarity")}
SCRIPTED_PLUGIN = """
import layerspectra as ls

class Runner:
    def request_activations(self, context, spec):
        return create_requests(context)

    def estimate_cost(self, context, spec):
        return 1

    def compute_results(self, context, spec):
        yield from compute(context, create_requests(context))

ANALYSIS = ls.Analysis(
    name="scripted", title="Scripted", spec_type=ls.AnalysisSpec, runner={runner!r},
    metrics=(ls.Metric("score", "Score", "A score."),), requires=frozenset([{requires}]),
)
"""


@contextmanager
def install_scripted_plugin(
    directory, compute, create_requests=lambda context: [], runner="scripted_plugin:Runner", requires=""
):
    with install_plugin(
        directory, "scripted-plugin", SCRIPTED_PLUGIN.format(runner=runner, requires=requires)
    ):
        ls.RunSpec(model={"name": "mlp12"}, data={"name": "digits"})  # loads the plug-in
        vars(sys.modules["scripted_plugin"]).update(compute=compute, create_requests=create_requests)
        yield


def analyze_with(name, model, train=TRAIN[:], test=TEST[:], **sections):
    return ls.analyze(
        model, [train], [test], analyses=BUILTINS_DISABLED | {name: {}} | sections, calibrate=False
    )


def count_samples(model):
    """Return a list that receives the batch size of each later call of `model`."""
    batch_sizes = []
    model.register_forward_pre_hook(lambda _, args: batch_sizes.append(len(args[0])))
    return batch_sizes


def test_plugin_metric_and_artifact_match_plain_torch(tmp_path):
    model = build_network().eval()
    with install_example_plugin(tmp_path):
        results = analyze_with("activation_norms", model, activation_norms={"order": 1})
        frame = results.to_frame()
    norms = model[:5](TEST.tensors[0]).detach().double().flatten(1).abs().sum(1)
    assert frame.mean_norm["4"] == pytest.approx(norms.mean().item())
    assert {(value.analysis, value.sample_count) for value in results.layer_metrics} == {
        ("activation_norms", 160)
    }
    [artifact] = [artifact for artifact in results.artifacts if artifact.layer == "4"]
    assert artifact.to_array()[1] == pytest.approx(norms.quantile(0.5).item())


def test_plugin_adds_no_forward_pass_while_the_budget_holds(tmp_path, monkeypatch):
    batch_sizes = count_samples(model := build_network())
    analyze_with("saturation", model)
    baseline_count = sum(batch_sizes)
    with install_example_plugin(tmp_path):
        shared_results = analyze_with("activation_norms", model)
        assert sum(batch_sizes) == 2 * baseline_count
        monkeypatch.setattr(pass_planner, "get_memory_budget", lambda _: 1000)
        assert analyze_with("activation_norms", model) == shared_results
        assert sum(batch_sizes) == 3 * baseline_count + len(TEST)


def sum_matrices(context, requests):
    for index, request in enumerate(requests):
        for layer, matrix in context.iter_activations(request):
            yield ls.MetricValue(metric="score", layer=layer, epoch=index, value=matrix.double().sum().item())
            matrix.zero_()  # must not affect an equal request


def request_subsets(context):
    subset, whole_test = context.select_samples("train", 50), context.select_samples("test")
    return [
        *[ls.ActivationRequest(["0"], [subset])] * 3,
        ls.ActivationRequest(["4", "7"], [subset], "activated", size=1),
        ls.ActivationRequest(["4"], [whole_test, subset, context.select_samples("train", [3, 1])]),
    ]


@pytest.mark.parametrize(
    ("budget", "expected_samples"),
    [
        (10**9, 50 + 2),
        (3 * 4 * 50 * 8 * 64, 2 * 50 + 212),
        (3 * 4 * 50 * 26, 3 * 50 + 212),
        (0, 4 * 50 + 212),
    ],
    ids=["all fit", "two copies exhaust the total", "only the smallest fits", "none fits"],
)
def test_requests_for_equal_samples_share_passes_within_the_budget(
    tmp_path, monkeypatch, budget, expected_samples
):
    batch_sizes = count_samples(model := build_network())
    analyze_with("saturation", model)
    baseline_count = sum(batch_sizes)
    with install_scripted_plugin(tmp_path, sum_matrices, request_subsets):
        monkeypatch.setattr(pass_planner, "get_memory_budget", lambda _: budget)
        values = analyze_with("scripted", model).layer_metrics
        assert sum(batch_sizes) - 2 * baseline_count == expected_samples
        monkeypatch.setattr(pass_planner, "get_memory_budget", lambda _: 0)
        assert analyze_with("scripted", model).layer_metrics == values
    assert values[0].value == values[1].value != 0


class AlwaysDropout(nn.Module):
    def forward(self, x):
        return nn.functional.dropout(x, 0.3)


def test_stochastic_model_gives_each_analysis_the_same_draws_whatever_else_runs(tmp_path):
    state = capture_state(model := nn.Sequential(AlwaysDropout(), build_network()))
    with install_example_plugin(tmp_path):
        alone = analyze_with("activation_norms", model)
        with_others = analyze_with("activation_norms", model, probes={}, similarity={})
    assert alone.layer_metrics == with_others.layer_metrics
    assert analyze_with("similarity", model).similarity == with_others.similarity
    assert capture_state(model) == state


def test_stochastic_model_gives_the_same_draws_at_any_budget(tmp_path, monkeypatch):
    def request_each_layer(context):
        return [ls.ActivationRequest([name], [context.select_samples("train", 50)]) for name in ("1", "3")]

    monkeypatch.setattr(RunContext, "evaluation_batch_size", 16)
    model = nn.Sequential(AlwaysDropout(), nn.Conv2d(X.shape[1], 4, 3), AlwaysDropout(), nn.Conv2d(4, 4, 3))
    with install_scripted_plugin(tmp_path, sum_matrices, request_each_layer):
        shared_values = analyze_with("scripted", model).layer_metrics
        monkeypatch.setattr(pass_planner, "get_memory_budget", lambda _: 0)
        assert analyze_with("scripted", model).layer_metrics == shared_values


def test_modified_copy_of_the_model_does_not_read_prefetched_activations(tmp_path):
    def request_first_layer(context):
        return [ls.ActivationRequest(["0"], [context.select_samples("test")])]

    def sum_zeroed_copy(context, requests):
        model_copy = deepcopy(context.model)
        for parameter in model_copy.parameters():
            parameter.zero_()
        return sum_matrices(replace(context, model=model_copy), requests)

    with install_scripted_plugin(tmp_path, sum_zeroed_copy, request_first_layer):
        assert analyze_with("scripted", build_network()).layer_metrics[0].value == 0


def test_runner_sees_the_model_in_evaluation_mode_without_gradients(tmp_path):
    def report_modes(context, requests):
        yield ls.MetricValue(metric="score", value=context.model.training or torch.is_grad_enabled())

    with install_scripted_plugin(tmp_path, report_modes):
        assert analyze_with("scripted", build_network().train()).layer_metrics[0].value == 0


SCORE = ls.MetricValue(metric="score", layer="0", value=1)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([SCORE, SCORE], "more than one result"),
        ([ls.MetricValue(metric="other", value=1)], "not among its declared"),
        ([ls.MetricValue(metric="score", layer="missing", value=1)], "not a layer"),
        ([ls.Artifact.from_array("table", torch.ones(2), "missing")], "not a layer"),
        ([0.5], "yielded a float"),
    ],
)
def test_invalid_result_raises_with_its_cause(tmp_path, results, message):
    with (
        install_scripted_plugin(tmp_path, lambda *_: results),
        pytest.raises(ls.LayerSpectraError, match=message),
    ):
        analyze_with("scripted", build_network())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runner": "scripted_plugin:Missing"}, "'scripted_plugin:Missing' .* cannot be imported"),
        ({"requires": "ls.Capability.CLASS_LABELS"}, "scripted needs class labels"),
        ({"requires": "ls.Capability.FEATURE_MAPS"}, "scripted needs feature maps"),
        ({"requires": "ls.Capability.LOSS"}, "Scripted compares accuracies or losses"),
        ({"create_requests": lambda context: [ls.ActivationRequest(["fc"], [])]}, "Unknown layer 'fc'"),
        ({"create_requests": lambda context: [ls.ActivationRequest(["0"], [])]}, "at least one sample"),
        ({"create_requests": lambda context: context.select_samples("val")}, "Unknown split 'val'"),
        ({"create_requests": lambda context: context.select_samples("test", -5)}, "at least 1; got -5"),
        ({"create_requests": lambda _: ls.ActivationRequest(["0"], [], "relu")}, "Unknown tap 'relu'"),
        ({"create_requests": lambda _: ls.ActivationRequest(["0"], [], size=0)}, "`size` must be at least 1"),
        (
            {"create_requests": lambda _: ls.ActivationRequest(["0"], [], downsampling="max")},
            "downsampling 'max'",
        ),
    ],
)
def test_analysis_that_cannot_run_raises_with_its_cause(tmp_path, options, message):
    model, vectors = nn.Sequential(nn.Linear(64, 3)), X[:20].flatten(1)
    with (
        install_scripted_plugin(tmp_path, sum_matrices, **options),
        pytest.raises(ls.LayerSpectraError, match=message),
    ):
        analyze_with("scripted", model, vectors, vectors)


def test_nan_value_raises_with_the_analysis_name(tmp_path):
    with (
        install_scripted_plugin(tmp_path, lambda *_: [ls.MetricValue(metric="score", value=float("nan"))]),
        pytest.raises(
            ls.LayerSpectraError, match=r"scripted created an invalid MetricValue\. value: .*finite"
        ),
    ):
        analyze_with("scripted", build_network())


def test_documented_plugin_runs_through_its_entry_point(tmp_path):
    page = (Path(__file__).parents[4] / "docs/adding-an-analysis.md").read_text(encoding="utf-8")
    [module_source] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    model = build_network().eval()
    with install_plugin(tmp_path, "layerspectra-sparsity", module_source):
        results = analyze_with("sparsity", model)
        assert results.to_frame().sparsity["0"] == pytest.approx(
            (model[:3](TEST.tensors[0]) == 0).double().mean()
        )
    assert 'sparsity = "layerspectra_sparsity:ANALYSIS"' in page
