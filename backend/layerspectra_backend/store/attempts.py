"""Fenced job attempts: a write succeeds only from the latest attempt of the run's pending job."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from layerspectra.record import Checkpoint, Progress, Record, ResumeState
from layerspectra.schemas.results import Status
from layerspectra.spec import RunSpec
from layerspectra_backend.settings import TimeoutSettings
from layerspectra_backend.store import checkpoints, measurements, runs, workers
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import JobRow, RunRow


class SupersededError(Exception):
    """The job was cancelled, or a later attempt has started."""


class JobClaimedError(SupersededError):
    """Another worker is running the job, which it dequeued as a different workflow."""


class RunDeletedError(SupersededError):
    """The run was deleted, possibly while its job process was writing files."""


def record_job_crash(job: JobRow, run: RunRow, error_message: str) -> bool:
    """Count a crash. Return False, after failing the run, if the job has reached `max_crashes`."""
    job.crashes += 1
    if job.crashes < TimeoutSettings().max_crashes:
        return True
    if job.crashes > 1:
        error_message += f" The job was started {job.crashes} times without reaching a new checkpoint."
    runs.set_status(run, "failed", error_message)
    return False


def _find_expected_fingerprint(session: Session, run: RunRow) -> str:
    """Return the run's data fingerprint, or that of the nearest run it is a variant of. Empty if unknown."""
    sources = [run]
    for source in sources:
        if source.setup:
            return str(source.setup["fingerprint"] or "")
        related_ids = filter(None, (source.variant and source.parent_id, source.sibling_of))
        sources += [
            related_run
            for run_id in related_ids
            if (related_run := session.get(RunRow, run_id)) and related_run not in sources
        ]
    return ""


@dataclass
class Attempt:
    """One numbered start of a job. Its methods raise `SupersededError` once it is no longer current.

    Attributes:
        added_analyses: The analyses to add to a trained run; empty for a training job.
        buffered_records: The records of added analyses, which are stored in one transaction on success.
    """

    database: Database
    job_id: str
    run_id: str
    number: int
    spec: RunSpec
    added_analyses: list[str]
    fingerprint: str
    resume_state: ResumeState | None
    saved_record_count: int = 0
    buffered_records: list[Record] = field(default_factory=list)

    @classmethod
    def begin_next(cls, database: Database, job_id: str, holder_id: str | None = None) -> Self:
        """Supersede earlier attempts, and delete the measurements stored after the last checkpoint.

        Raises:
            JobClaimedError: If another registered worker is running the job.
            SupersededError: If the job has ended, or `holder_id` has been marked dead.
        """
        with database.begin_write() as session:
            run = session.scalar(select(RunRow).filter_by(job_id=job_id).with_for_update())
            registered_ids = workers.get_registered_worker_ids(session)
            if run is None or (holder_id and holder_id not in registered_ids):
                raise SupersededError
            job = session.get_one(JobRow, job_id)
            if run.status == "running" and job.worker_id in registered_ids - {holder_id}:
                raise JobClaimedError
            job.attempt, job.worker_id, job.saved_record_count = job.attempt + 1, holder_id, 0
            resume_state = None if run.adding else checkpoints.roll_back_to_checkpoint(session, run)
            runs.set_status(run, "running")
            spec = RunSpec.model_validate(job.spec or run.spec)
            fingerprint = _find_expected_fingerprint(session, run)
            return cls(database, job_id, run.id, job.attempt, spec, run.adding, fingerprint, resume_state)

    @staticmethod
    def is_pending(database: Database, job_id: str) -> bool:
        """Return whether the job is queued or running."""
        with database.begin_read() as session:
            return session.scalar(select(RunRow.id).filter_by(job_id=job_id)) is not None

    def require_current(self) -> None:
        """Raise `SupersededError` unless this attempt may still write."""
        with self.database.begin_read() as session:
            self._get_current_rows(session, lock=False)

    def save_message(self, message: Record | Progress | Checkpoint) -> None:
        """Store a message. Safe to repeat after an error, even if the failed call's commit succeeded."""
        if isinstance(message, Record) and self.added_analyses:
            self.require_current()
            self.buffered_records.append(message)
            return
        with self._begin_fenced_write() as (session, run, job):
            if isinstance(message, Progress):
                run.phase, run.progress = message.phase, message.fraction
                run.seconds_left = message.seconds_left
            elif isinstance(message, Checkpoint):
                run.checkpoint, job.crashes = message.model_dump(), 0
            elif job.saved_record_count == self.saved_record_count:
                measurements.append_record(session, run, message)
                job.saved_record_count += 1
        self.saved_record_count += isinstance(message, Record)

    def record_crash(self, error_message: str) -> bool:
        """Count a crash, and return whether the job gets another attempt."""
        with self._begin_fenced_write() as (_, run, job):
            return record_job_crash(job, run, error_message)

    def set_status(self, status: Status, error: str | None = None) -> None:
        """End the attempt with `status`, storing the buffered records if it succeeded."""
        with self._begin_fenced_write() as (session, run, _):
            if self.added_analyses and status == "succeeded":
                measurements.replace_analyses(session, run, self.spec, self.buffered_records)
            runs.set_status(run, status, error)

    @contextmanager
    def _begin_fenced_write(self) -> Iterator[tuple[Session, RunRow, JobRow]]:
        with self.database.begin_write() as session:
            yield session, *self._get_current_rows(session, lock=True)

    def _get_current_rows(self, session: Session, lock: bool) -> tuple[RunRow, JobRow]:
        run, job = session.get(RunRow, self.run_id, with_for_update=lock), session.get(JobRow, self.job_id)
        if run is None or job is None:
            raise RunDeletedError
        if (run.status, run.job_id, job.attempt) != ("running", self.job_id, self.number):
            raise SupersededError
        return run, job
