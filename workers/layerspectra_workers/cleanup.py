"""Removes the files in a run's directory that no attempt will use again."""

import shutil
from contextlib import suppress
from pathlib import Path

from layerspectra.record import CHECKPOINT_PREFIX
from layerspectra_backend.store.attempts import Attempt
from layerspectra_backend.store.tables import JobRow, RunRow

SCRATCH_PREFIX = "attempt-"


def get_scratch_directory(attempt: Attempt) -> Path:
    """Return where the attempt stages every file that it writes. Removing it fences the job process."""
    run_directory = attempt.database.settings.get_run_directory(attempt.run_id)
    return run_directory / f"{SCRATCH_PREFIX}{attempt.job_id}-{attempt.number}"


def remove_stale_files(attempt: Attempt, preserved_path: Path | None = None) -> None:
    """Remove scratch directories other than `preserved_path`, and checkpoints other than the run's own.

    If another attempt is running, remove only this attempt's scratch directory. If the run is deleted,
    remove its whole directory. Names are never reused, and the directory is listed before the database is
    read, so even a process that was frozen here never removes a later attempt's files.
    """
    run_directory = attempt.database.settings.get_run_directory(attempt.run_id)
    prefixes = SCRATCH_PREFIX, CHECKPOINT_PREFIX
    stale_paths = {path for prefix in prefixes for path in run_directory.glob(f"{prefix}*")}
    with attempt.database.begin_read() as session:
        run, job = session.get(RunRow, attempt.run_id), session.get(JobRow, attempt.job_id)
    if run is None or job is None:
        shutil.rmtree(run_directory, ignore_errors=True)
        return
    if run.status == "running" and (run.job_id, job.attempt) != (job.id, attempt.number):
        stale_paths &= {get_scratch_directory(attempt)}
    for path in stale_paths - {preserved_path}:
        if path.name.startswith(SCRATCH_PREFIX):
            shutil.rmtree(path, ignore_errors=True)
        elif path.name != (run.checkpoint or {}).get("file"):
            with suppress(OSError):
                path.unlink()
