"""The advice, try, verdict, similarity and network commands, on a run that release 0.3.0 trained."""

import json

import pytest
import torch
from sqlalchemy import text
from typer.testing import CliRunner

from layerspectra_backend.store import runs
from layerspectra_cli.main import app
from tests.support.advised_runs import RAISE_RESOLUTION, create_advised_run, finish_run, submit_variants
from tests.support.installation import OPTIONAL_ANALYSES_DISABLED, open_database
from tests.support.released_results import FIXTURES
from tests.support.stored_runs import import_archive

EXPORT_PATH = FIXTURES / "export_1.zip"


def invoke_cli(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


@pytest.fixture
def imported_run(running_server):
    """Yield the imported run's ID and the database. Afterwards, delete every run that the test added."""
    before = {run.id for run in running_server.client.runs(limit=1000)}
    with open_database(running_server.home) as database:
        yield *import_archive(database, EXPORT_PATH).runs, database
    for run_id in {run.id for run in running_server.client.runs(limit=1000)} - before:
        running_server.client.delete_run(run_id)


def test_release_0_3_checkpoint_resumes_and_extends_without_newer_analyses(running_server, imported_run):
    run_id, database = imported_run
    before = running_server.client.results(run_id)
    partial_checkpoint = {"file": "checkpoint-1-e77b6254.pt", "epochs": 1, "trained": False, "analyses": []}
    with database.begin_write() as session:
        statement = text("UPDATE runs SET status = 'failed', checkpoint = :reached WHERE id = :id")
        session.execute(statement, {"reached": json.dumps(partial_checkpoint), "id": run_id})
    resumed = running_server.wait_for_results(running_server.client.retry(run_id).id)
    assert (resumed.status, resumed.epochs) == ("succeeded", before.epochs)
    assert resumed.test_loss == pytest.approx(before.test_loss, rel=1e-3)
    extended = running_server.wait_for_results(running_server.client.extend(run_id, 1).id)
    assert (extended.status, len(extended.epochs)) == ("succeeded", 2)
    assert all(extended.layers[3].saturation_by_epoch["train"].entropy_rank)
    for results in (resumed, extended):
        assert (set(results.spec.analyses.enabled) & OPTIONAL_ANALYSES_DISABLED.keys(), results.latency) == (
            set(),
            None,
        )
    assert [run.id for run in running_server.client.family(run_id).runs] == [run_id]


def test_advice_is_added_tried_and_exported_for_release_0_3_run(running_server, imported_run, tmp_path):
    run_id, url = imported_run[0], ["--url", running_server.url]
    assert "no advice to try" in invoke_cli("try", run_id, "truncate", *url, exit_code=1).stderr
    assert (
        running_server.wait_for_results(
            running_server.client.add_analyses(run_id, {name: {} for name in OPTIONAL_ANALYSES_DISABLED}).id
        ).error
        is None
    )
    advice_list = json.loads(invoke_cli("advice", run_id, "--json", *url).stdout)["advice"]
    cut = next(advice for advice in advice_list if advice["id"] == "truncate")
    family = json.loads(invoke_cli("try", run_id, "truncate", "--wait", "--json", *url).stdout)
    (verdict,) = family["verdicts"]
    assert (verdict["outcome"], verdict["parameters"]["variant"]) == ("untested", cut["parameters"])
    (variant,) = verdict["variants"]
    similarity = json.loads(invoke_cli("similarity", variant, run_id, "--json", *url).stdout)
    assert (similarity["rows"][0], similarity["values"][0][0]) == ("input", pytest.approx(1))
    invoke_cli("network", variant, file := tmp_path / "cut.pt2", *url)
    assert torch.export.load(file).module()(torch.zeros(5, 3, 32, 32)).shape == (5, 10)
    assert "--replace" in invoke_cli("network", variant, file, *url, exit_code=1).stderr

    with imported_run[1].begin_write() as session:
        parent = runs.get_run(session, run_id)
        parent.setup = parent.setup | {"fingerprint": "of other images"}
    running_server.client.delete_run(variant)
    error_output = invoke_cli("try", run_id, "truncate", "--wait", *url, exit_code=1).stderr
    assert "The images of digits have changed since the advised run was trained" in error_output


def test_advice_verdict_and_similarity_commands_need_no_server(database, monkeypatch):
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(database.settings.home))
    run_id = create_advised_run(database, name="[red]Mine")
    assert all(
        f"layerspectra try {run_id} " in invoke_cli(command, run_id).stdout for command in ("advice", "show")
    )
    planned = invoke_cli("try", run_id, RAISE_RESOLUTION, "--seeds", 3, "--dry-run", "--here").stderr
    assert "Seeds 0, 1, 2: 3 variants and 2 parents would be trained." in planned
    assert "No advice has been tried" in invoke_cli("verdict", run_id).stderr
    finish_run(database, *submit_variants(database, run_id).variants, 0.75)
    assert all(
        phrase in invoke_cli("verdict", run_id).stdout
        for phrase in ("against [red]Mine", "-5.00", "one seed")
    )
    assert "1.00" in invoke_cli("similarity", run_id).stdout
    assert (
        "Cannot save to /proc/net.pt2: " in invoke_cli("network", run_id, "/proc/net.pt2", exit_code=1).stderr
    )


def test_inspect_gives_advice_for_a_dataset_and_accepts_its_edits():
    def inspect_vgg(*options):
        return json.loads(invoke_cli("inspect", "vgg16", "--width-divisor", 4, "--json", *options).stdout)

    cut = inspect_vgg("--data", "cifar100")["advice"][0]
    assert (cut["spec"]["data"]["name"], cut["changes"]) == ("cifar100", {"model.cut_after": "conv7"})
    assert inspect_vgg("--classes", 100, "--cut-after", "conv7")["parameters"] == cut["parameters"]
    assert inspect_vgg("--width", "conv1=5")["layers"][1]["width"] == 5
    assert "LAYER=N" in invoke_cli("inspect", "vgg16", "--width", "conv1", exit_code=1).stderr


def test_submit_rejects_invalid_cut_point(running_server):
    spec = {"model": {"name": "resnet18", "cut_after": "layer2.0.conv1"}, "data": {"name": "digits"}}
    error_output = invoke_cli(
        "submit", running_server.write_spec_file(spec), "--url", running_server.url, exit_code=1
    ).stderr
    assert ("model.cut_after: " in error_output, "layer2.0.conv2" in error_output) == (True, True)
