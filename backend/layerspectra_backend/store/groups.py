"""Groups: the runs of one sweep, and their combined results."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from layerspectra.findings.drop_off import build_drop_off_scatter
from layerspectra.findings.seed_tests import build_projection_tables
from layerspectra.record import Projection
from layerspectra.schemas.api import Group, GroupResults
from layerspectra.schemas.results import ACTIVE_STATUSES, Status
from layerspectra_backend.store import run_queries, runs
from layerspectra_backend.store.database import NotFoundError
from layerspectra_backend.store.tables import GroupRow, ProjectionRow, RunRow


def get_group(session: Session, group_id: str) -> GroupRow:
    if (group := session.get(GroupRow, group_id)) is None:
        raise NotFoundError(f"There is no group {group_id!r}.")
    return group


def list_groups(session: Session, limit: int, offset: int) -> Sequence[GroupRow]:
    query = select(GroupRow).order_by(GroupRow.created_at.desc(), GroupRow.id)
    return session.scalars(query.limit(limit).offset(offset)).all()


def list_group_runs(session: Session, group: GroupRow, lock: bool = False) -> Sequence[RunRow]:
    """Return the group's runs in sweep order."""
    query = select(RunRow).filter_by(group_id=group.id).order_by(RunRow.group_position)
    query = query.options(selectinload(RunRow.tag_rows))
    return session.scalars(query.with_for_update() if lock else query).all()


def describe_group(session: Session, group: GroupRow) -> Group:
    query = select(RunRow.status, func.count(), func.sum(RunRow.revision)).filter_by(group_id=group.id)
    status_rows = session.execute(query.group_by(RunRow.status)).all()
    return Group.model_validate(
        {key: getattr(group, key) for key in ("id", "name", "sweep", "created_at", "owner")}
        | {
            "counts": dict.fromkeys(get_args(Status), 0)
            | {status: count for status, count, _ in status_rows},
            "revision": group.revision + sum(revisions for _, _, revisions in status_rows),
        }
    )


def cancel_group_runs(session: Session, group: GroupRow) -> list[str]:
    """Cancel the group's active runs, and return the IDs of the jobs that had not started."""
    active_runs = [run for run in list_group_runs(session, group, lock=True) if run.status in ACTIVE_STATUSES]
    queued_job_ids = [run.job_id for run in active_runs if run.job_id and run.status == "queued"]
    for run in active_runs:
        runs.set_status(run, "cancelled")
    return queued_job_ids


def load_group_results(session: Session, group: GroupRow) -> GroupResults:
    group_runs = run_queries.describe_runs(session, list_group_runs(session, group))
    projections: dict[str, list[Projection]] = {run.id: [] for run in group_runs}
    query = select(*ProjectionRow.__table__.columns).join(RunRow).filter_by(group_id=group.id)
    for row in session.execute(query.order_by(ProjectionRow.id)):
        projections[row.run_id].append(Projection.model_validate(row))
    return GroupResults(
        group=describe_group(session, group),
        runs=group_runs,
        projection=build_projection_tables(group_runs, projections),
        drop_off=build_drop_off_scatter(group_runs),
    )
