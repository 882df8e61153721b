"""The binding between a database and its home directory."""

import shutil
from threading import Event

import pytest

from layerspectra.spec import RunSpec
from layerspectra_backend.store.home_directory import HomeMismatchError
from layerspectra_backend.transfer import exporter, importer
from layerspectra_workers import worker
from layerspectra_workers.foreground_runner import open_foreground_runner
from layerspectra_workers.hardware import DetectedDevice
from tests.support.installation import make_tiny_spec, open_database, query_column


def test_file_operations_fail_with_another_home_directory(any_database, tmp_path):
    with open_database(tmp_path / "unmounted", any_database.url) as misconfigured:
        for operation in (
            lambda: worker.run_worker(misconfigured, DetectedDevice("cpu"), Event()),
            open_foreground_runner(misconfigured, "cpu").__enter__,
            lambda: exporter.export_runs(misconfigured, tmp_path / "runs.zip"),
            lambda: importer.import_runs(misconfigured, tmp_path / "runs.zip", print),
        ):
            with pytest.raises(HomeMismatchError, match=f"unmounted is not the home.* as {tmp_path}/home on"):
                operation()
    any_database.require_home_directory()


def test_job_is_rejected_when_home_marker_is_missing(database):
    with open_foreground_runner(database, "cpu") as runner:
        runner.submit_run(RunSpec(**make_tiny_spec()))
        shutil.rmtree(database.settings.home / "databases")
        with pytest.raises(HomeMismatchError):
            runner.run_job(*runner.run_ids_by_job, Event(), print)
    assert query_column(database, "SELECT attempt FROM jobs") == [0]


def test_home_directory_can_be_moved_shared_or_replaced(tmp_path):
    url = f"sqlite:///{tmp_path}/apart.db"
    with open_database(tmp_path / "home", url) as first, open_database(tmp_path / "home") as second:
        second.require_home_directory()
        with open_database(shutil.copytree(tmp_path / "home", tmp_path / "restored"), url) as restored:
            restored.require_home_directory()
        with open_database(tmp_path / "new", url) as new:
            new.migrate(adopt_home=True)
            new.require_home_directory()
        with pytest.raises(HomeMismatchError):
            first.require_home_directory()
