"""Each kind of experiment, from its request to the results that the server returns."""

import csv
from base64 import b64decode
from io import BytesIO, StringIO

import httpx
import pytest
from PIL import Image
from scipy.stats import ttest_rel
from sklearn.datasets import load_digits

from layerspectra.client import ApiError
from layerspectra.spec import RunSpec
from tests.support.installation import (
    ALL_ANALYSES_DISABLED,
    make_tiny_spec,
    make_tiny_sweep,
    require_dependency,
)

SMALL_SAMPLE = {"classes": 3, "images_per_class": 4}


@pytest.fixture(scope="module")
def sweep_results(running_server):
    """Two seeds of a ResNet without skip connections, with every training-time option."""
    training = {
        "epochs": 2,
        "batch_size": 32,
        "optimizer": "nesterov",
        "learning_rate": 0.05,
        "schedule": "step",
        "compressed_layer": "layer1.0.conv1",
    }
    sweep = make_tiny_sweep(
        name="=1+1 & 100%",
        model={"name": "resnet18", "width_divisor": 8, "skips": False},
        training=training,
        analyses={
            "effective_dimension": SMALL_SAMPLE,
            "dimension_by_epoch": SMALL_SAMPLE,
            "probes": {"enabled": False},
        },
    )
    return running_server.client.group_results(
        running_server.client.wait_group(running_server.client.submit_group(sweep).id).id
    )


def test_sweep_trains_in_order_and_records_effective_dimension_by_epoch(running_server, sweep_results):
    first, second = sweep_results.runs
    assert (first.error, second.error, sweep_results.group.counts["succeeded"]) == (None, None, 2)
    assert first.finished_at <= second.started_at
    results = running_server.client.results(first.id)
    for layer in results.main_layers:
        history = layer.dimension_by_epoch
        assert history.epochs == [0, 1, 2]
        assert history.effective_dimension[-1] == pytest.approx(layer.effective_dimension, rel=1e-3)
    assert results.test_top5_accuracy > results.test_accuracy
    assert [(point.run, point.drop_off) for point in sweep_results.drop_off.points] == [
        (run.id, running_server.client.results(run.id).drop_off.slope) for run in sweep_results.runs
    ]


def test_projection_added_to_a_group_yields_paired_t_tests(running_server, sweep_results):
    client, group = running_server.client, sweep_results.group
    before = client.results(sweep_results.runs[0].id)
    analyses = {
        "projection": {"deltas": [0.3, 1], "methods": ["centered", "random"]},
        "probe_ablation": {"sizes": [1]},
    }
    client.wait_group(client.add_group_analyses(group.id, analyses).id)
    run_results = [client.results(run.id) for run in sweep_results.runs]
    assert [(results.status, results.error) for results in run_results] == [("succeeded", None)] * 2
    assert (run_results[0].epochs, run_results[0].test_accuracy) == (before.epochs, before.test_accuracy)
    assert [layer.saturation for layer in run_results[0].layers] == [
        layer.saturation for layer in before.layers
    ]
    assert {probe.downsampling for probe in run_results[0].layers[1].probe_ablation} == {"pool", "nearest"}

    centered, random = client.group_results(group.id).projection
    full_row, truncated_row = centered.rows
    assert (random.method, full_row.delta, full_row.n, full_row.mean_difference) == ("random", 1, 2, 0)
    projected_accuracies = [
        next(
            projection.test_accuracy
            for projection in results.projection
            if (projection.delta, projection.method) == (0.3, "centered")
        )
        for results in run_results
    ]
    assert (truncated_row.t, truncated_row.p) == pytest.approx(
        tuple(ttest_rel([results.test_accuracy for results in run_results], projected_accuracies))
    )
    rows = list(csv.DictReader(StringIO(client.projection_export(group.id, "csv"))))
    assert (len(rows), rows[1]["title"], float(rows[1]["t"])) == (4, "'=1+1 & 100%", truncated_row.t)
    assert r"=1+1 \& 100\%" in client.projection_export(group.id, "tex")
    download = httpx.get(f"{running_server.url}/api/groups/{group.id}/projection.csv", trust_env=False)
    assert download.headers["content-disposition"].startswith("attachment")
    with pytest.raises(ApiError, match="has this analysis already"):
        client.add_analyses(before.id, {"projection": {}})


def test_failed_added_analysis_leaves_the_results_unchanged(running_server, sweep_results):
    run = sweep_results.runs[1]
    before, weights = (
        running_server.client.results(run.id),
        running_server.home / "runs" / run.id / "weights.safetensors",
    )
    content = weights.read_bytes()
    weights.write_bytes(content[:100])
    try:
        assert running_server.client.add_analyses(
            run.id, {"saturation": {"delta": 0.5}}, replace=True
        ).adding == ["saturation"]
        after = running_server.wait_for_results(run.id)
    finally:
        weights.write_bytes(content)
    assert after.error.startswith("Adding Saturation failed: ")
    assert after.model_copy(update={"error": None}) == before


def test_autoencoder_reconstructs_unlabeled_images(running_server, tmp_path):
    for index, image in enumerate(load_digits().images[:60]):
        Image.fromarray((image * 15).astype("uint8")).save(tmp_path / f"{index}.png")
    assert "unlabel" in running_server.run_command("datasets", "add", "no-labels", tmp_path).stdout
    spec = make_tiny_spec(model={"name": "autoencoder", "width_divisor": 4}, data={"name": "no-labels"})
    with pytest.raises(ApiError, match="needs labels"):
        running_server.client.submit(spec | {"analyses": {"probes": {}}})
    run = running_server.client.submit(RunSpec(**spec | {"analyses": {"projection": {"deltas": [1]}}}))
    results = running_server.wait_for_results(run.id)
    assert (results.error, results.test_accuracy, results.epochs[0].test_accuracy) == (None, None, None)
    assert [entry.test_loss for entry in results.projection] == pytest.approx(
        [results.test_loss] * 2, rel=1e-4
    )
    pictures = running_server.client.pictures(run.id)
    assert [(entry.kind, entry.layers) for entry in pictures] == [
        ("original", None),
        ("reconstructed", None),
        ("projected", "convolutions"),
        ("projected", "encoding"),
    ]
    assert (
        running_server.run_command(
            "show", run.id, "--save", output_directory := tmp_path / "saved"
        ).returncode
        == 0
    )
    assert len(list(output_directory.glob("*.png"))) == 4
    assert (output_directory / "projected-1.0-centered-encoding.png").read_bytes() == b64decode(
        pictures[3].png
    )
    assert Image.open(BytesIO(b64decode(pictures[0].png))).format == "PNG"


def test_untrained_densenet_is_measured_on_downsampled_feature_maps(running_server):
    analyses = ALL_ANALYSES_DISABLED | {
        "saturation": {"max_side": 2},
        "probes": {"solver": "saga", "size": 1, "downsampling": "nearest", "max_images": 100},
    }
    model = {"name": "densenet18", "width_divisor": 8, "stem_downsampling": False}
    results = running_server.wait_for_results(
        running_server.client.submit(make_tiny_spec(0, model=model, analyses=analyses)).id
    )
    assert (results.status, results.error, results.epochs) == ("succeeded", None, [])
    assert results.main_layers[0].saturation_samples == 200 * 2 * 2
    assert all(layer.probe_features == layer.width for layer in results.main_layers)


def test_pretrained_model_with_a_mismatched_head_is_measured_without_accuracy(running_server):
    data = {"name": "digits", "resolution": 32, "train_images": 40, "test_images": 20}
    spec = make_tiny_spec(
        0,
        model={"name": "resnet18", "pretrained": True},
        data=data,
        analyses=ALL_ANALYSES_DISABLED | {"effective_dimension": SMALL_SAMPLE},
    )
    results = running_server.wait_for_results(running_server.client.submit(spec).id)
    require_dependency("could not be fetched" not in (results.error or ""), "timm/resnet18.a1_in1k")
    assert (results.error, results.setup.checkpoint, results.test_accuracy) == (
        None,
        "timm/resnet18.a1_in1k",
        None,
    )
    assert all(layer.effective_dimension >= 1 for layer in results.main_layers)
