"""Metrics and artifacts of a plug-in analysis, from the job process to the database."""

from threading import Event

import pytest

from layerspectra.record import Artifact, Checkpoint, MetricValue, Record, Setup
from layerspectra.spec import AnalysesSpec, RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store.attempts import Attempt
from layerspectra_workers.foreground_runner import open_foreground_runner
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec, query_column
from tests.support.plugins import example_plugin, install_example_plugin  # noqa: F401

NAME = "activation_norms"


def make_spec():
    return RunSpec(**make_tiny_spec(0, analyses=ALL_ANALYSES_DISABLED | {NAME: {}}))


def run_last_job(runner):
    return runner.run_job(list(runner.run_ids_by_job)[-1], Event(), lambda _: None)


def read_metric_values(database):
    return query_column(database, "SELECT value FROM layer_metrics ORDER BY id")


@pytest.mark.usefixtures("example_plugin")
def test_plugin_results_are_stored_and_replaced_by_an_added_analysis(database):
    with open_foreground_runner(database, "cpu") as runner:
        runner.submit_run(make_spec())
        run = run_last_job(runner)
        assert (run.status, run.error) == ("succeeded", None)
        l2_norms = read_metric_values(database)
        runner.add_analyses(run.id, AnalysesSpec(**{NAME: {"order": 1}}), replace=True)
        assert run_last_job(runner).error is None
    layer_names = sorted(query_column(database, "SELECT name FROM layers"))
    for table in ("layer_metrics", "artifacts"):
        assert (
            sorted(query_column(database, f"SELECT layer FROM {table} WHERE analysis = '{NAME}'"))
            == layer_names
        )
    assert all(l1 > l2 for l1, l2 in zip(read_metric_values(database), l2_norms, strict=True))


@pytest.mark.usefixtures("example_plugin")
def test_new_attempt_keeps_plugin_results_only_if_a_checkpoint_covers_them(any_database):
    JobQueue(any_database).submit_run(make_spec())
    (job_id,) = query_column(any_database, "SELECT id FROM jobs")
    record = Record(
        layer_metrics=[MetricValue(analysis=NAME, metric="mean_norm", value=2)],
        artifacts=[Artifact(analysis=NAME, name="norm_quartiles", shape=[1], values=[2])],
    )
    attempt = Attempt.begin_next(any_database, job_id)
    attempt.save_message(Record(setup=Setup(classes=[], device="CPU", precision="float32", versions={})))
    for completed_analyses, expected_values in (([], []), ([NAME], [2])):
        attempt.save_message(record)
        attempt.save_message(Checkpoint(file=None, epochs=0, trained=True, analyses=completed_analyses))
        attempt = Attempt.begin_next(any_database, job_id)
        assert read_metric_values(any_database) == expected_values
        assert len(query_column(any_database, "SELECT id FROM artifacts")) == len(expected_values)


def test_run_fails_before_training_if_the_worker_lacks_its_plugin(database, tmp_path):
    with open_foreground_runner(database, "cpu") as runner:
        with install_example_plugin(tmp_path / "plugin"):
            runner.submit_run(make_spec())
        run = run_last_job(runner)
    assert run.status == "failed"
    assert "needs the package layerspectra-example" in run.error
    assert query_column(database, "SELECT name FROM layers") == []
