"""Queries on the runs that use a dataset."""

from sqlalchemy import func, select

from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra_backend.store.database import ConflictError, Database
from layerspectra_backend.store.tables import RunRow


def require_no_active_runs(database: Database, name: str) -> None:
    """Raise `ConflictError` if a queued or running job uses the dataset, whose images must not change."""
    count_query = select(func.count()).where(
        RunRow.dataset == name, RunRow.status.in_(ACTIVE_STATUSES), RunRow.job_id.is_not(None)
    )
    with database.begin_read() as session:
        if active_count := session.scalar(count_query):
            raise ConflictError(
                f"Queued or running runs use {name!r} ({active_count:,}). Wait for them, or cancel them."
            )
