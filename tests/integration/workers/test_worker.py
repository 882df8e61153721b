"""Starting, cancelling and stopping real workers and job processes."""

import os
import signal
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Event, Thread

import pytest

from layerspectra.schemas.results import Results
from layerspectra.spec import RunSpec
from layerspectra_backend.store import measurements, runs
from layerspectra_workers.foreground_runner import open_foreground_runner
from layerspectra_workers.pool import WORKER_MODULE
from tests.support.cluster import list_job_processes
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec, wait_for_exit, wait_until

ENDLESS_SPEC = make_tiny_spec(10_000, analyses=ALL_ANALYSES_DISABLED)


def test_run_reports_progress_and_cancelling_stops_it_but_keeps_its_results(running_server):
    run, skipped_run, next_run = (
        running_server.client.submit(spec) for spec in (ENDLESS_SPEC, ENDLESS_SPEC, make_tiny_spec())
    )
    running_server.wait_for_first_epoch(run.id)
    state = wait_until(lambda: (current := running_server.client.run(run.id)).seconds_left and current)
    assert (state.status, state.phase[:15]) == ("running", "Training: epoch")
    assert 0 < state.progress < 1
    (job_process,) = list_job_processes(running_server.processes[0])
    assert running_server.client.run(next_run.id).status == "queued"

    running_server.client.cancel(skipped_run.id)
    running_server.client.cancel(run.id)
    assert wait_for_exit([job_process])
    assert running_server.wait_for_results(next_run.id).status == "succeeded"
    results = running_server.wait_for_results(run.id)
    assert (results.status, results.epochs[0].epoch) == ("cancelled", 1)
    assert running_server.client.run(skipped_run.id).started_at is None


def test_temporarily_locked_database_loses_no_records(database, monkeypatch, caplog):
    monkeypatch.setattr("layerspectra_backend.store.engines.BUSY_TIMEOUT_SECONDS", 0)
    database.engine.dispose()
    other_connection = sqlite3.connect(database.settings.home / "layerspectra.db", check_same_thread=False)

    def lock_database(progress):
        if progress.phase == "Starting":
            other_connection.execute("BEGIN IMMEDIATE")
            Thread(
                target=lambda: wait_until(lambda: "retrying" in caplog.text) and other_connection.close()
            ).start()

    with open_foreground_runner(database, "cpu") as runner:
        run = runner.submit_run(RunSpec(**make_tiny_spec(3)))
        runner.run_job(*runner.run_ids_by_job, Event(), lock_database)
    with database.begin_read() as session:
        results = measurements.load_results(session, runs.get_run(session, run.id))
    assert (results.status, len(results.epochs)) == ("succeeded", 3)
    assert "database is locked" in caplog.text


def test_server_and_worker_do_not_load_torch(running_server, finished_results):
    for process in [
        running_server.processes[0],
        *running_server.list_descendants(running_server.processes[0], WORKER_MODULE),
    ]:
        if not (maps := Path(f"/proc/{process.pid}/maps")).exists():
            pytest.skip("needs Linux's /proc")
        assert "libtorch" not in maps.read_text()


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_stopping_up_ends_every_process_and_requeues_the_run(installation, signal_number):
    command = installation.start_server("up", "--device", "cpu")
    run = installation.client.submit(make_tiny_spec(40, analyses=ALL_ANALYSES_DISABLED))
    next_run = installation.client.submit(make_tiny_spec(0, analyses=ALL_ANALYSES_DISABLED))
    installation.wait_for_first_epoch(run.id)
    processes = installation.list_descendants(command)
    assert len(processes) == 3  # the worker, its fork server and the job process
    os.killpg(command.pid, signal_number)  # as a terminal sends Ctrl-C
    assert command.wait(20) == (0 if signal_number == signal.SIGINT else -signal_number)
    assert wait_for_exit(processes)
    assert "Traceback" not in installation.output_path.read_text()

    installation.start_server("serve")
    assert installation.client.run(run.id).status == "queued"
    installation.spawn_command("worker", "--device", "cpu")
    assert [installation.wait_for_results(entry.id).status for entry in (run, next_run)] == ["succeeded"] * 2
    assert installation.client.run(run.id).finished_at <= installation.client.run(next_run.id).started_at


def test_second_worker_on_a_device_exits_with_an_error(running_server, finished_results):
    second = running_server.run_command("worker", "--device", running_server.client.devices()[0].device)
    assert (second.returncode, "already serves" in second.stderr) == (1, True)


def test_foreground_extension_runs_on_the_default_device(running_server, finished_results):
    parent = finished_results[0]
    result = running_server.run_command("extend", parent.id, "--epochs", 1, "--here", "--json")
    extension = Results.model_validate_json(result.stdout)
    assert (extension.epochs[:-1], extension.spec.training.restarts) == (parent.epochs, [len(parent.epochs)])
    running_server.client.delete_run(extension.id)


def test_failed_download_fails_the_run_without_a_traceback(installation):
    proxy = HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler)  # responds to every request with 501
    Thread(target=proxy.serve_forever, args=[0.01]).start()
    address = f"http://127.0.0.1:{proxy.server_port}"
    installation.environment |= {"http_proxy": address, "https_proxy": address, "no_proxy": ""}
    try:
        result = installation.run_command(
            "run", installation.write_spec_file(make_tiny_spec(data={"name": "cifar10"}))
        )
    finally:
        proxy.shutdown()
        proxy.server_close()
    assert result.returncode == 1
    assert "Error: CIFAR-10 could not be downloaded" in result.stderr
    assert "Traceback" not in result.stderr


def test_deleting_a_running_run_stops_it_and_frees_the_worker(running_server):
    run = running_server.client.submit(ENDLESS_SPEC)
    next_run = running_server.client.submit(make_tiny_spec(analyses=ALL_ANALYSES_DISABLED))
    running_server.client.cancel(next_run.id)
    running_server.wait_for_first_epoch(run.id)
    (job_process,) = list_job_processes(running_server.processes[0])
    assert running_server.client.workers()
    assert running_server.client.retry(next_run.id).queue_place == 1
    running_server.client.delete_run(run.id)
    assert wait_for_exit([job_process])
    assert running_server.wait_for_results(next_run.id).status == "succeeded"
    assert not (running_server.home / "runs" / run.id).exists()


def test_files_written_after_a_run_is_deleted_are_removed(database):
    def delete_run(_):
        runs.delete_run(database, run.id)
        database.settings.get_run_directory(run.id).mkdir()

    with open_foreground_runner(database, "cpu") as runner:
        run = runner.submit_run(RunSpec(**ENDLESS_SPEC))
        assert runner.run_job(*runner.run_ids_by_job, Event(), delete_run) is None
    assert not database.settings.get_run_directory(run.id).exists()
