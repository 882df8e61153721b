"""Recovery of jobs whose worker or foreground command has died."""

from sqlalchemy import func, select

from layerspectra.schemas.results import Status
from layerspectra_backend.store import external_runs, runs, workers
from layerspectra_backend.store.attempts import record_job_crash
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import PENDING_JOB_JOIN, JobRow, RunRow, WorkerRow

WORKER_LOST_MESSAGE = (
    "The run's worker was killed or stopped sending heartbeats. Its machine may have run out of memory."
)


def end_pending_runs(database: Database, command_id: str, status: Status, error: str | None = None) -> None:
    """Set `status` on every queued or running run of the foreground command."""
    query = select(RunRow).join(JobRow, PENDING_JOB_JOIN).where(JobRow.command_id == command_id)
    with database.begin_write() as session:
        for run in session.scalars(query.with_for_update(of=RunRow)).all():
            runs.set_status(run, status, error)


def recover_orphaned_jobs(database: Database) -> None:
    """Requeue the jobs of dead workers. Fail those of dead commands and scripts, which nothing resumes."""
    external_runs.fail_timed_out_runs(database)
    workers.expire_stale_workers(database)
    holder_id = func.coalesce(JobRow.command_id, JobRow.worker_id)
    has_holder = JobRow.command_id.is_not(None) | (
        JobRow.worker_id.is_not(None) & (RunRow.status == "running")
    )
    query = select(RunRow, JobRow).join(JobRow, PENDING_JOB_JOIN).where(RunRow.job_id > "", has_holder)
    query = query.where(holder_id.not_in(select(WorkerRow.id).filter_by(is_dead=False)))
    with database.begin_read() as session:
        if session.execute(query.limit(1)).first() is None:
            return
    with database.begin_write() as session:
        # A frozen worker may still lock a run's row; a later call handles that run.
        for run, job in session.execute(query.with_for_update(skip_locked=True)).all():
            if job.command_id:
                runs.set_status(run, "failed", "The foreground command for this run was killed.")
            elif record_job_crash(job, run, WORKER_LOST_MESSAGE):
                runs.set_status(run, "queued")
