"""The order of queued jobs, and each run's `queue_place`."""

from collections import Counter

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from layerspectra_backend.store.tables import PENDING_JOB_JOIN, JobRow, RunRow, WorkerRow
from layerspectra_backend.store.workers import DEVICE_KINDS


def select_queued_jobs() -> Select[str, str, str]:
    """Select the ID, run ID and device of queued jobs, oldest first, except those of foreground commands."""
    query = select(JobRow.id, JobRow.run_id, JobRow.device).join(RunRow, PENDING_JOB_JOIN)
    # Unlike IS NOT NULL, a range on `job_id` uses that column's index to skip finished runs.
    query = query.where(RunRow.job_id > "", RunRow.status == "queued", JobRow.command_id.is_(None))
    return query.order_by(JobRow.created_at, RunRow.group_position)


def get_queue_positions(session: Session) -> dict[str, int]:
    """Map each queued run to its 1-based position among the jobs for its device kind.

    A job for either device gets the lower position of the kinds that have a worker.
    """
    hardware_rows = session.scalars(select(WorkerRow.hardware).filter_by(is_dead=False))
    served_kinds = {hardware["kind"] for hardware in hardware_rows if hardware}
    job_counts, positions = Counter[str](), {}
    for _, run_id, device in session.execute(select_queued_jobs()):
        kinds = set(DEVICE_KINDS) if device == "either" else {device}
        job_counts.update(kinds)
        positions[run_id] = min(job_counts[kind] for kind in kinds & served_kinds or kinds)
    return positions
