"""Whole runs of the worker's pipeline."""

import pytest
import torch

from layerspectra.engine import activation_collector, pass_planner
from layerspectra.errors import LayerSpectraError
from layerspectra.record import WEIGHTS_FILE, Progress
from layerspectra.spec import AnalysesSpec
from tests.support.experiments import DEVICES, run_added_analyses, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("model", "precision"), [("vgg11", "auto"), ("resnet18", "float32"), ("mlp12", "auto")]
)
def test_measuring_does_not_change_the_weights(tmp_path, device, model, precision):
    spec = make_tiny_spec(
        model={"name": model, "width_divisor": 8}, training={"epochs": 2, "precision": precision}
    )
    spec["data"]["augmentation"] = ["crop", "flip"]
    spec["model"] |= {"head": "two-layer"} if model == "vgg11" else {}  # its dropout draws random numbers
    analyses = {"dimension_by_epoch": {"images_per_class": 5}}
    measured, weights = run_spec(tmp_path / "with", spec | {"analyses": analyses}, device)
    unmeasured, unmeasured_weights = run_spec(
        tmp_path / "without", spec | {"analyses": ALL_ANALYSES_DISABLED}, device
    )
    torch.testing.assert_close(weights, unmeasured_weights, rtol=0, atol=0)
    for field in ("saturation", "effective_dimension", "probe_accuracy"):
        assert getattr(measured.layers[1], field) is not None
        assert getattr(unmeasured.layers[1], field) is None


def test_short_run_is_evaluated_with_recomputed_batch_norm_statistics(tmp_path):
    spec = {
        "model": {"name": "vgg16", "width_divisor": 4},
        "data": {"name": "digits"},
        "analyses": ALL_ANALYSES_DISABLED,
    }
    results, _ = run_spec(tmp_path, spec | {"training": {"epochs": 2}})  # 24 steps
    assert results.test_accuracy > 0.9
    assert results.epochs[0].test_accuracy > 0.5


def test_seed_changes_the_weights_but_not_the_images(tmp_path):
    (first, weights), (second, second_weights) = (
        run_spec(tmp_path / str(seed), make_tiny_spec(training={"epochs": 1, "seed": seed}))
        for seed in (0, 1)
    )
    assert not torch.equal(weights["conv1.weight"], second_weights["conv1.weight"])
    assert first.layers[0] == second.layers[0]


def test_sampled_batches_give_the_k_of_all_batches(tmp_path):
    def run_with_batches(batches):
        analyses = ALL_ANALYSES_DISABLED | {"saturation": {"batches": batches}}
        spec = make_tiny_spec(
            data={"name": "digits"}, training={"epochs": 3, "batch_size": 32}, analyses=analyses
        )
        layers = run_spec(tmp_path / batches, spec)[0].main_layers
        return [(layer.saturation_by_epoch["train"], layer.width) for layer in layers]

    with pytest.MonkeyPatch.context() as patch:
        # With the default minimum, a sampled pass would read all of digits.
        patch.setattr("layerspectra.engine.subsampling.MIN_IMAGES", 384)
        sampled, complete = run_with_batches("sampled"), run_with_batches("all")
    assert sampled[0][0].samples[-1] < complete[0][0].samples[-1] / 2
    for (sampled_history, width), (complete_history, _) in zip(sampled, complete, strict=True):
        assert abs(sampled_history.saturation[-1] - complete_history.saturation[-1]) * width <= 1


def test_small_memory_budget_does_not_change_results(tmp_path, monkeypatch):
    expected, _ = run_spec(tmp_path / "default", make_tiny_spec())
    for module in (activation_collector, pass_planner):  # some layers then share a pass, and some spill
        monkeypatch.setattr(module, "get_memory_budget", lambda _: 150_000)
    assert run_spec(tmp_path / "small", make_tiny_spec())[0].layers == expected.layers
    filenames = {path.name for path in (tmp_path / "small").iterdir() if path.suffix != ".pt"}
    assert filenames == {"datasets", WEIGHTS_FILE, "covariances.safetensors"}


def test_progress_increases_through_the_phases(tmp_path):
    run_spec(tmp_path, make_tiny_spec(), messages=(messages := []))
    reports = [message for message in messages if isinstance(message, Progress)]
    phases = list(dict.fromkeys(report.phase.partition(":")[0] for report in reports))
    assert phases == ["Loading the dataset", "Training", "Frozen pass", "Class spectra", "Probes"]
    fractions = [report.fraction for report in reports]
    assert fractions == sorted(fractions)
    assert 0 < fractions[-1] <= 1


def test_nan_loss_stops_the_run_and_suggests_a_lower_learning_rate(tmp_path):
    spec = make_tiny_spec(model={"name": "mlp12", "width_divisor": 16}, training={"learning_rate": 1e6})
    with pytest.raises(LayerSpectraError, match=r"loss turned NaN.*epoch 1.*learning rate below 1e\+06"):
        run_spec(tmp_path, spec)


def test_split_smaller_than_a_batch_keeps_the_minimum_sample_count(tmp_path):
    spec = {
        "model": {"name": "vgg11", "width_divisor": 16},
        "data": {"name": "digits", "train_images": 32, "test_images": 16},
        "training": {"epochs": 1, "batch_size": 1024},
        "analyses": {name: {"enabled": name == "saturation"} for name in AnalysesSpec().enabled},
    }
    first, second = (
        [history.samples[0] for history in layer.saturation_by_epoch.values()]
        for layer in run_spec(tmp_path, spec)[0].main_layers[:2]
    )
    assert (first, second) == ([8192, 8192], [32 * 16**2, 16 * 16**2])


def test_similarity_failure_is_a_caveat_of_a_new_run_and_an_error_when_added(tmp_path, monkeypatch):
    def raise_error(*_):
        raise LayerSpectraError("Cause.")

    monkeypatch.setattr("layerspectra.analyses.similarity.compute_batch_entries", raise_error)
    results, _ = run_spec(tmp_path, make_tiny_spec(0, analyses=ALL_ANALYSES_DISABLED | {"similarity": {}}))
    message = "Layer similarity could not be measured. Cause."
    assert (results.similarity, results.setup.caveats[-1]) == (None, message)
    assert results.test_accuracy is not None
    with pytest.raises(LayerSpectraError, match=message):
        run_added_analyses(tmp_path, results, similarity={})
