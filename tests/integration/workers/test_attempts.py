"""Rolling an attempt back to its checkpoint, and fencing superseded attempts."""

import pytest
import torch
from sqlalchemy import event
from sqlalchemy.orm import Session

from layerspectra.data.registry import DatasetRegistry
from layerspectra.record import WEIGHTS_FILE, Checkpoint, Progress, Record
from layerspectra.spec import RunSpec
from layerspectra.training.pipeline import run_experiment
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import measurements, runs
from layerspectra_backend.store.attempts import Attempt
from layerspectra_backend.store.database import ConflictError
from layerspectra_backend.store.tables import Base
from layerspectra_workers import cleanup
from layerspectra_workers.fork_server_client import ForkServerClient
from layerspectra_workers.protocol import JobExit
from tests.support.installation import make_tiny_spec, query_column

SMALL_SAMPLE = {"classes": 2, "images_per_class": 5}
SPEC = RunSpec(
    **make_tiny_spec(
        2,
        analyses={
            "effective_dimension": SMALL_SAMPLE,
            "dimension_by_epoch": SMALL_SAMPLE,
            "projection": {"deltas": [0.9]},
        },
    )
)


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    """The records and checkpoints of a two-epoch run."""
    run_directory, emitted = tmp_path_factory.mktemp("run"), []
    run_experiment(
        SPEC, DatasetRegistry(run_directory / "data"), run_directory, torch.device("cpu"), emitted.append
    )
    return [message for message in emitted if not isinstance(message, Progress)]


def begin_attempt(database, spec=SPEC):
    run_id = JobQueue(database).submit_run(spec).id
    return Attempt.begin_next(
        database, *query_column(database, f"SELECT job_id FROM runs WHERE id = '{run_id}'")
    )


def read_stored_state(database, run_id):
    tables = [name for name, table in Base.metadata.tables.items() if "run_id" in table.columns]
    counts = [
        query_column(database, f"SELECT count(*) FROM {name} WHERE run_id = '{run_id}'") for name in tables
    ]
    with database.begin_read() as session:
        run = runs.get_run(session, run_id)
        return counts, measurements.load_results(session, run).model_dump(), run.test_accuracy, run.peak_layer


def test_new_attempt_rolls_rows_back_to_the_last_checkpoint(any_database, messages):
    attempt, uncovered_records = begin_attempt(any_database), []
    expected = read_stored_state(any_database, attempt.run_id)
    for message in messages:
        if isinstance(message, Checkpoint):
            attempt = Attempt.begin_next(any_database, attempt.job_id)
            assert read_stored_state(any_database, attempt.run_id) == expected
            for repeated_message in (*uncovered_records, message):
                attempt.save_message(repeated_message)
            expected, uncovered_records = read_stored_state(any_database, attempt.run_id), []
        else:
            attempt.save_message(message)
            uncovered_records.append(message)
    assert Attempt.begin_next(any_database, attempt.job_id).resume_state.checkpoint == messages[-1]


def test_record_repeated_after_an_unacknowledged_commit_is_stored_once(any_database, messages):
    def drop_connection(_):
        raise ConnectionError

    attempt = begin_attempt(any_database)
    projection_record = next(
        message for message in messages if isinstance(message, Record) and message.projections
    )
    event.listen(Session, "after_commit", drop_connection)
    try:
        with pytest.raises(ConnectionError):
            attempt.save_message(projection_record)
    finally:
        event.remove(Session, "after_commit", drop_connection)
    attempt.save_message(projection_record)
    assert len(query_column(any_database, "SELECT id FROM projections")) == len(projection_record.projections)


def test_checkpoint_resets_the_crash_count(any_database):
    attempt = begin_attempt(any_database)
    assert [attempt.record_crash("Crashed.") for _ in range(2)] == [True, True]
    attempt.save_message(Checkpoint(file=None, epochs=1))
    assert [attempt.record_crash("Crashed.") for _ in range(3)] == [True, True, False]


def test_superseded_attempt_cannot_replace_or_remove_its_successors_files(database):
    old_attempt = begin_attempt(database, RunSpec(**make_tiny_spec(0)))
    cleanup.get_scratch_directory(old_attempt).mkdir(parents=True)
    new_attempt, run_directory = (
        Attempt.begin_next(database, old_attempt.job_id),
        database.settings.get_run_directory(old_attempt.run_id),
    )
    cleanup.get_scratch_directory(new_attempt).mkdir()
    cleanup.remove_stale_files(new_attempt, preserved_path=cleanup.get_scratch_directory(new_attempt))
    for name in (WEIGHTS_FILE, "covariances.safetensors", "checkpoint-1-unreported.pt"):
        (run_directory / name).write_text("the successor's")
    expected_paths = set(run_directory.iterdir())
    arguments = database.settings.dataset_registry, run_directory, torch.device("cpu"), lambda _: None
    with pytest.raises(Exception, match="No such file"):
        run_experiment(
            old_attempt.spec, *arguments, staging_directory=cleanup.get_scratch_directory(old_attempt)
        )
    cleanup.remove_stale_files(old_attempt)
    assert (set(run_directory.iterdir()), (run_directory / WEIGHTS_FILE).read_text()) == (
        expected_paths,
        "the successor's",
    )


def test_extending_an_active_run_or_one_without_a_checkpoint_is_rejected(database):
    attempt = begin_attempt(database)
    with pytest.raises(ConflictError, match="Wait for it to end"):
        JobQueue(database).extend_run(attempt.run_id, 1)
    attempt.set_status("succeeded")
    with pytest.raises(ConflictError, match="it has no checkpoint"):
        JobQueue(database).extend_run(attempt.run_id, 1)


def test_fork_server_death_is_reported_as_a_job_crash():
    fork_server = ForkServerClient("auto")
    fork_server.close()
    assert fork_server.receive_message(30) == JobExit(code=-9)
