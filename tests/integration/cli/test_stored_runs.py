"""The runs, show and send commands."""

import json

import pytest
from typer.testing import CliRunner

from layerspectra.schemas.api import RunChanges
from layerspectra.sdk import outbox
from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import external_runs, runs
from layerspectra_cli.main import app
from tests.support.installation import make_tiny_spec
from tests.support.reports import build_imported_report, build_report


@pytest.fixture
def invoke_cli(database, monkeypatch):
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(database.settings.home))
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))


def store_report(database, report):
    with database.begin_write() as session:
        return external_runs.store_report(session, report).id


def test_runs_lists_filters_and_sorts_without_a_server(database, invoke_cli):
    queued = JobQueue(database).submit_run(RunSpec(**make_tiny_spec(name="[red]:smile:"))).id
    low, high, training = (
        store_report(database, report)
        for report in (build_imported_report(0.2), build_imported_report(0.95), build_report(finished=False))
    )
    with database.begin_write() as session:
        runs.update_labels(session, low, RunChanges(tags=["old"]))

    def list_run_ids(*arguments):
        return [run["id"] for run in json.loads(invoke_cli("runs", "--json", *arguments).stdout)["runs"]]

    assert list_run_ids() == [training, high, low, queued]
    assert list_run_ids("IMPORTED", "pets", "--sort", "test_accuracy", "--ascending") == [low, high]
    assert list_run_ids("--status", "queued", "--status", "running") == [training, queued]
    assert list_run_ids("--tag", "old") == list_run_ids("--limit", 1, "--offset", 2) == [low]
    rows = {line.split()[0]: line for line in invoke_cli("runs").stdout.splitlines()}
    assert all(word in rows[queued] for word in ("[red]:smile:", "queued (#1)"))
    assert all(word in rows[low] for word in ("imported", "succeeded", "20.0%", "old"))
    assert all(word in rows[training] for word in ("tracked", "running"))
    assert "1 of 4 runs" in invoke_cli("runs", "--limit", 1).stderr


@pytest.mark.parametrize(("option", "message"), [("--status", "'succeeded'"), ("--group", "no group 'done'")])
def test_runs_refuses_a_filter_that_could_match_nothing(invoke_cli, option, message):
    result = invoke_cli("runs", option, "done")
    assert (result.exit_code, message in result.stderr) == (1, True)


def test_show_prints_any_layer_name_as_text(database, invoke_cli):
    output = invoke_cli(
        "show", store_report(database, build_report(layers=["[bold]a\x1b[2J", "x\ny"]))
    ).stdout
    assert ("[bold]a\\x1b[2J" in output, "x\\ny" in output, "\x1b" in output) == (True, True, False)


@pytest.mark.parametrize(
    ("report", "saturation"), [(build_imported_report(), "0.250"), (build_report(finished=False), "0.750")]
)
def test_show_prints_saturation_without_a_frozen_pass(database, invoke_cli, report, saturation):
    output = invoke_cli("show", store_report(database, report)).stdout
    assert (f"({report.origin} run" in output, saturation in output) == (True, True)


def test_add_analyses_rejects_external_run(database, invoke_cli, tmp_path):
    (file := tmp_path / "analyses.json").write_text('{"projection": {}}')
    result = invoke_cli("add-analyses", store_report(database, build_report()), file)
    assert (result.exit_code, "measured elsewhere" in result.stderr) == (1, True)


def test_send_empties_the_outbox(running_server, invoke_cli):
    outbox.save_report(report := build_report())
    result = invoke_cli("send", "--url", running_server.url)
    assert running_server.client.run(result.stdout.strip()).name == "Net on pets"
    assert not outbox.get_report_path(report).exists()
    assert "No results are waiting" in invoke_cli("send", "--url", running_server.url).stderr
    running_server.client.delete_run(result.stdout.strip())
