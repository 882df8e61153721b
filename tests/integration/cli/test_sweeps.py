"""Sweeps, presets, added analyses and stored results, from the command line."""

import csv
import json
import signal
from io import StringIO

import pytest
from PIL import Image
from sklearn.datasets import load_digits
from typer.testing import CliRunner

from layerspectra.presets import get_presets
from layerspectra_cli.main import app
from tests.support.installation import (
    ALL_ANALYSES_DISABLED,
    make_tiny_spec,
    make_tiny_sweep,
    wait_for_exit,
    wait_until,
)

CLASSES = ["=SUM(A1)", "plain"]


@pytest.fixture(scope="module")
def sweep_result(running_server, tmp_path_factory):
    """The completed process of a foreground sweep whose first run diverges."""
    data_directory, digits = tmp_path_factory.mktemp("two"), load_digits(n_class=2)
    for index, (image, label) in enumerate(zip(digits.images[:80], digits.target, strict=False)):
        (data_directory / CLASSES[label]).mkdir(exist_ok=True)
        Image.fromarray((image * 15).astype("uint8")).save(data_directory / CLASSES[label] / f"{index}.png")
    assert running_server.run_command("datasets", "add", "two", data_directory).returncode == 0
    training = {"epochs": 2, "batch_size": 8, "optimizer": "sgd", "weight_decay": 1}
    spec = make_tiny_spec(data={"name": "two"}, training=training, analyses=ALL_ANALYSES_DISABLED)
    return running_server.run_command(
        "run",
        "-",
        "--json",
        input=json.dumps({"spec": spec, "vary": {"training.learning_rate": [1e9, 0.01]}}),
    )


def test_foreground_sweep_continues_after_a_failed_run(running_server, sweep_result):
    document = json.loads(sweep_result.stdout)
    assert (sweep_result.returncode, [run["status"] for run in document["runs"]]) == (
        1,
        ["failed", "succeeded"],
    )
    assert sweep_result.stderr.startswith("This sweep makes 2 runs.\n")
    assert "1 of 2 runs did not succeed" in sweep_result.stderr
    assert document == running_server.client.group_results(document["group"]["id"]).model_dump(mode="json")


def test_show_exports_analyses_added_to_a_group(running_server, sweep_result, tmp_path):
    document = json.loads(sweep_result.stdout)
    group, run = document["group"]["id"], document["runs"][1]["id"]
    assert "no projection to export" in running_server.run_command("show", group, "--csv").stderr
    analyses = {
        "projection": {"deltas": [0.75]},
        "embedding": {"images_per_class": 3},
        "probe_ablation": {"sizes": [1]},
    }
    added = running_server.run_command("add-analyses", group, "-", input=json.dumps(analyses))
    assert (added.returncode, "Mean difference" in added.stdout) == (0, True)
    results = running_server.client.results(run)
    assert results.spec.analyses.enabled == ["projection", "probe_ablation", "embedding"]

    output = running_server.run_command("show", run, "--save", tmp_path).stdout
    for text in (f"{results.projection[0].test_loss:.5f}", f"{results.train_loss:.4f}", "Nearest 1"):
        assert text in output
    with (tmp_path / "tsne.csv").open(encoding="utf-8", newline="") as file:
        points = list(csv.DictReader(file))
    embeddings = running_server.client.embeddings(run)
    assert [embedding.layer for embedding in embeddings] == [layer.name for layer in results.layers]
    assert (len(points), {point["class"] for point in points}) == (
        6 * len(embeddings),
        {"'=SUM(A1)", "plain"},
    )
    assert (float(points[0]["x"]), float(points[0]["y"])) == embeddings[0].points[CLASSES[0]][0]
    (row,) = csv.DictReader(StringIO(running_server.run_command("show", run, "--csv").stdout))
    assert (row["delta"], float(row["mean_projected"])) == ("0.75", results.projection[0].test_accuracy)
    assert running_server.run_command(
        "show", group, "--latex"
    ).stdout == running_server.client.projection_export(group, "tex")


@pytest.mark.parametrize(
    ("signal_number", "status"), [(signal.SIGINT, "cancelled"), (signal.SIGKILL, "failed")]
)
def test_signal_ends_every_run_of_a_foreground_sweep(running_server, signal_number, status):
    command = running_server.spawn_command(
        "run", running_server.write_spec_file(make_tiny_sweep(3, epochs=10_000, name=f"sweep {status}"))
    )
    children = wait_until(
        lambda: running_server.list_descendants(command, "layerspectra_workers.fork_server")
    )
    command.send_signal(signal_number)
    assert command.wait(20) != 0
    assert wait_for_exit(children)
    group = running_server.client.runs(search=f"sweep {status}")[0].group_id
    assert (
        json.loads(running_server.run_command("show", group, "--json").stdout)["group"]["counts"][status] == 3
    )


def test_submit_queues_a_sweep_and_reports_how_it_ended(running_server):
    sweep = make_tiny_sweep(epochs=10_000) | {"name": "submitted"}
    command = running_server.spawn_command(
        "submit", running_server.write_spec_file(sweep), "--url", running_server.url, "--wait"
    )
    (group,) = wait_until(
        lambda: [group for group in running_server.client.groups() if group.name == "submitted"]
    )
    running_server.client.cancel_group(group.id)
    assert command.wait(20) == 1
    assert running_server.output_path.read_text().startswith("This sweep makes 2 runs.\n")
    assert "2 of 2 runs did not succeed" in running_server.output_path.read_text()


def show_preset(*arguments):
    output = CliRunner().invoke(app, ["presets", "show", *arguments])
    assert output.exit_code == 0, output.output
    return json.loads(output.stdout)


def test_presets_are_listed_and_printed(installation):
    listed = installation.run_command("presets", "list").stdout
    assert [line.split()[0] for line in listed.splitlines()[2:]] == list(get_presets())
    assert show_preset("tail-kinds") == get_presets()["tail-kinds"].full.model_dump(mode="json")
    assert show_preset("tail-kinds", "--reduced") == get_presets()["tail-kinds"].reduced.model_dump(
        mode="json"
    )


@pytest.mark.parametrize(
    ("assignment", "part", "value"),
    [
        ("data.name=my-set", "spec", "my-set"),
        ("data.name=2024", "spec", "2024"),
        ("data.train_images=null", "spec", None),
        ("training.seed=[0,1]", "vary", [0, 1]),
        ("model.name=vgg16", "spec", "vgg16"),
        ('model.name=["vgg11","vgg16"]', "vary", ["vgg11", "vgg16"]),
        ("model.head=linear", "spec", "linear"),
        ('model.head=["linear"]', "vary", ["linear"]),
        ('data.augmentation=["flip"]', "spec", ["flip"]),
        ('data.augmentation=[[],["flip"]]', "vary", [[], ["flip"]]),
    ],
)
def test_a_presets_setting_can_be_replaced_or_varied(assignment, part, value):
    path = assignment.partition("=")[0]
    section, key = path.split(".")
    sweep = show_preset("tail-kinds", "--set", assignment)
    assert (sweep["vary"][path] if part == "vary" else sweep["spec"][section][key]) == value
    assert (path in sweep["vary"]) == (part == "vary")
    assert not any(path in settings for settings in sweep["per_model"].values())
