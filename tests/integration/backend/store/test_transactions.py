"""Transactions, attempt fencing and query plans."""

from typing import get_args

import pytest
from sqlalchemy import event
from sqlalchemy.orm import Session

from layerspectra.record import Epoch, Record
from layerspectra.schemas.api import RunQuery, SortColumn
from layerspectra.spec import RunSpec, Sweep
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import measurements, run_queries, runs
from layerspectra_backend.store.attempts import Attempt, SupersededError
from layerspectra_backend.store.database import ConflictError
from tests.support.installation import make_tiny_spec, make_tiny_sweep, query_column


def build_epoch_record(number):
    scores = {"train_loss": 1, "train_accuracy": 0.5, "test_loss": 1, "test_accuracy": 0.5, "seconds": 1}
    return Record(epochs=[Epoch(epoch=number, **scores)])


def list_stored_epochs(database, run_id):
    with database.begin_read() as session:
        return [
            epoch.epoch for epoch in measurements.load_results(session, runs.get_run(session, run_id)).epochs
        ]


def list_queued_jobs(database):
    table = "workflow_status" if database.is_sqlite else "dbos.workflow_status"
    return query_column(database, f"SELECT workflow_uuid FROM {table} WHERE status = 'ENQUEUED'")


@pytest.fixture
def database(any_database):
    return any_database


@pytest.fixture
def job(database):
    JobQueue(database).submit_run(RunSpec(**make_tiny_spec()))
    return query_column(database, "SELECT id FROM jobs")[0]


@pytest.mark.parametrize(
    "submit",
    [
        lambda queue: queue.submit_run(RunSpec(**make_tiny_spec())),
        lambda queue: queue.submit_group(Sweep(**make_tiny_sweep())),
    ],
)
def test_runs_and_jobs_are_stored_atomically(database, job, submit):
    def fail_commit(_):
        raise OSError("the disk is full")

    event.listen(Session, "before_commit", fail_commit)
    try:
        with pytest.raises(OSError, match="full"):
            submit(JobQueue(database))
    finally:
        event.remove(Session, "before_commit", fail_commit)
    assert list_queued_jobs(database) == [job]
    assert len(query_column(database, "SELECT id FROM runs")) == 1
    assert query_column(database, "SELECT id FROM groups") == []


def test_cancelling_group_removes_its_jobs_from_the_queue(database, job):
    queue = JobQueue(database)
    queue.cancel_group(queue.submit_group(Sweep(**make_tiny_sweep(3))).id)
    assert list_queued_jobs(database) == [job]


def test_only_the_latest_attempt_writes(database, job):
    first = Attempt.begin_next(database, job)
    first.save_message(build_epoch_record(1))
    first.save_message(build_epoch_record(2))
    Attempt.begin_next(database, job).save_message(build_epoch_record(1))
    for write in (
        lambda: first.save_message(build_epoch_record(3)),
        lambda: first.set_status("succeeded"),
        first.require_current,
    ):
        with pytest.raises(SupersededError):
            write()
    assert list_stored_epochs(database, first.run_id) == [1]


def test_cancelled_run_keeps_results_and_rejects_writes(database, job):
    attempt = Attempt.begin_next(database, job)
    attempt.save_message(build_epoch_record(1))
    with database.begin_write() as session:
        runs.cancel_run(session, attempt.run_id)
    for write in (
        lambda: attempt.save_message(build_epoch_record(2)),
        lambda: attempt.set_status("succeeded"),
        lambda: Attempt.begin_next(database, job),
    ):
        with pytest.raises(SupersededError):
            write()
    assert list_stored_epochs(database, attempt.run_id) == [1]


def test_retry_clears_results_and_fences_previous_attempt(database, job):
    first = Attempt.begin_next(database, job)
    first.save_message(build_epoch_record(1))
    with database.begin_write() as session:
        runs.cancel_run(session, first.run_id)
    assert JobQueue(database).retry_run(first.run_id).finished_at is None
    second = Attempt.begin_next(database, *query_column(database, "SELECT job_id FROM runs"))
    assert (second.number, list_stored_epochs(database, first.run_id)) == (first.number, [])
    for write in (
        lambda: first.save_message(build_epoch_record(2)),
        lambda: first.set_status("failed"),
        lambda: Attempt.begin_next(database, job),
    ):
        with pytest.raises(SupersededError):
            write()
    second.save_message(build_epoch_record(1))
    second.set_status("succeeded")
    with pytest.raises(ConflictError, match="has succeeded"):
        JobQueue(database).retry_run(first.run_id)
    assert list_stored_epochs(database, first.run_id) == [1]


@pytest.mark.parametrize("database_url", [None], ids=["sqlite"])
def test_run_list_uses_covering_index(database, job):
    queries = [{}, {"search": "vgg digits"}, {"status": "queued", "model": "vgg11", "dataset": "digits"}]
    queries += [{"sort": name, "descending": False} for name in get_args(SortColumn)]
    plans = []

    def record_plan(connection, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            plans.extend(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters))

    event.listen(database.engine, "before_cursor_execute", record_plan)
    with database.begin_read() as session:
        assert {run_queries.search_runs(session, RunQuery(**query, limit=1)).total for query in queries} == {
            1
        }
    scans = [step for step in plans if step.startswith("SCAN") and step != "SCAN workers"]
    assert scans
    assert [step for step in scans if "COVERING INDEX" not in step] == []
