"""Creating, updating and deleting runs."""

import shutil
from collections.abc import Sequence
from secrets import token_hex

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from layerspectra.schemas.api import RunChanges
from layerspectra.schemas.results import ACTIVE_STATUSES, Status
from layerspectra.spec import RunSpec
from layerspectra.spec.registry import get_analysis_title
from layerspectra_backend.store.database import ConflictError, Database, NotFoundError
from layerspectra_backend.store.tables import GroupRow, RunRow, TagRow, utc_now


def generate_id() -> str:
    return token_hex(6)


def create_run_row(
    spec: RunSpec, group_id: str | None = None, group_position: int | None = None, owner: str | None = None
) -> RunRow:
    """Return an unsaved row for a spec whose defaults are resolved."""
    run = RunRow(id=generate_id(), group_id=group_id, group_position=group_position, note="", origin="server")
    run.owner = owner
    set_spec(run, spec)
    return run


def set_spec(run: RunRow, spec: RunSpec) -> None:
    run.spec, run.name = spec.model_dump(mode="json"), spec.name or ""
    run.model, run.dataset, run.resolution = spec.model.name, spec.data.name, spec.data.resolution
    _update_search_text(run)


def get_run(session: Session, run_id: str, lock: bool = False) -> RunRow:
    if (run := session.get(RunRow, run_id, with_for_update=lock)) is None:
        raise NotFoundError(f"There is no run {run_id!r}.")
    return run


def lock_server_run(session: Session, run_id: str, consequence: str) -> RunRow:
    """Lock and return a run that this server trains. `consequence` ends the error for an external run."""
    if (run := get_run(session, run_id, lock=True)).origin != "server":
        raise ConflictError(f"Run {run.id} is measured elsewhere ({run.origin}), so {consequence}")
    return run


def get_untrained_reason(run: RunRow) -> str | None:
    """Return why the run has no trained model, or None. A run that is adding analyses has one."""
    if run.status == "succeeded" or run.adding:
        return None
    hint = "Wait for it to end." if run.status in ACTIVE_STATUSES else "Retry it first."
    return f"it has not succeeded, but is {run.status}. {hint}"


def list_pending_runs(session: Session) -> Sequence[RunRow]:
    """Return the runs with a queued or running job."""
    # Unlike IS NOT NULL, this comparison uses the index on `job_id`.
    return session.scalars(select(RunRow).where(RunRow.job_id > "")).all()


def update_labels(session: Session, run_id: str, changes: RunChanges) -> RunRow:
    run = get_run(session, run_id, lock=True)
    if changes.name is not None:
        run.name, run.spec = changes.name, run.spec | {"name": changes.name}
    if changes.note is not None:
        run.note = changes.note
    if changes.tags is not None:
        existing_rows = {row.tag: row for row in run.tag_rows}
        run.tag_rows = [existing_rows.get(tag) or TagRow(tag=tag) for tag in changes.tags]
    _update_search_text(run)
    run.revision += 1
    return run


def _update_search_text(run: RunRow) -> None:
    origin = [] if run.origin == "server" else [run.origin]
    fields = [run.id, run.name, run.model, run.dataset, *origin, *run.tags, run.note]
    run.search_text = " ".join(fields).casefold()


def set_status(run: RunRow, status: Status, error: str | None = None) -> None:
    """Apply a job's status to its run. A job that adds analyses keeps the training's status and times."""
    if not run.adding:
        if status in ACTIVE_STATUSES:
            started_at = run.started_at if run.checkpoint else None  # a resumed run keeps its start time
            run.started_at, run.finished_at = started_at or (utc_now() if status == "running" else None), None
        else:
            run.finished_at = utc_now()
    elif status in ("failed", "cancelled"):
        outcome = f"failed: {error}" if status == "failed" else "was cancelled."
        titles = ", ".join(map(get_analysis_title, run.adding))
        status, error = "succeeded", f"Adding {titles} {outcome} Earlier results are unchanged."
    if status in ACTIVE_STATUSES:
        run.progress = 0
    else:
        run.progress, run.job_id, run.adding = 1 if status == "succeeded" else run.progress, None, []
    run.status, run.error = status, error
    run.phase = run.seconds_left = run.heartbeat_deadline = None
    run.revision += 1


def cancel_run(session: Session, run_id: str) -> RunRow:
    """Cancel the run's job and keep its stored results. The supervisor then kills the job process."""
    run = lock_server_run(
        session, run_id, "it cannot be cancelled here. To end its training, stop its script."
    )
    if run.status in ACTIVE_STATUSES:
        set_status(run, "cancelled")
    elif run.status != "cancelled":
        raise ConflictError(f"Run {run_id} has already {run.status}.")
    return run


def delete_run(database: Database, run_id: str) -> None:
    """Delete the run's rows and files. The supervisor notices and kills any job process."""
    with database.begin_write() as session:
        run = get_run(session, run_id, lock=True)
        # A group's revision is the sum of its runs' revisions, and must still increase.
        new_revision = GroupRow.revision + run.revision + 1
        session.execute(update(GroupRow).filter_by(id=run.group_id).values(revision=new_revision))
        session.delete(run)
    delete_run_files(database, run_id)


def delete_run_files(database: Database, run_id: str) -> None:
    # The directory may not exist. If a job process is still writing, its supervisor removes the rest.
    shutil.rmtree(database.settings.get_run_directory(run_id), ignore_errors=True)
