"""Checking and assigning the owners of runs, groups and views."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import select
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import Principal
from layerspectra_backend.store.tables import GroupRow, RunRow, ViewRow


class ForbiddenError(LayerSpectraError):
    """The caller lacks permission (HTTP 403)."""


def require_owner(principal: Principal, resource: str, owner: str | None) -> None:
    """Raise `ForbiddenError` unless `principal` is `owner` or an admin. `resource` is for the message."""
    if not principal.can_modify(owner):
        raise ForbiddenError(
            f"This {resource} belongs to {owner}. Only its owner or an admin can modify it."
            if owner
            else f"This {resource} has no owner, so only an admin can modify it."
        )


def assign_unowned_runs(session: Session, run_ids: Collection[str], owner: str) -> int:
    """Assign the unowned runs to `owner`, and return their count.

    Unowned groups and views are assigned too, if they contain only those runs.
    """
    assigned_ids = set()
    for run in (session.get_one(RunRow, run_id) for run_id in set(run_ids)):
        if run.owner is None:
            run.owner = owner
            assigned_ids.add(run.id)
    for group in session.scalars(select(GroupRow).filter_by(owner=None)).all():
        member_ids = set(session.scalars(select(RunRow.id).filter_by(group_id=group.id)))
        if member_ids and member_ids <= assigned_ids:
            group.owner = owner
    for view in session.scalars(select(ViewRow).filter_by(owner=None)).all():
        if view.state["runs"] and assigned_ids.issuperset(view.state["runs"]):
            view.owner = owner
    return len(assigned_ids)


def count_runs_by_owner(session: Session, run_ids: Collection[str]) -> Counter[str | None]:
    selected_ids, rows = set(run_ids), session.execute(select(RunRow.id, RunRow.owner))
    return Counter(owner for run_id, owner in rows if run_id in selected_ids)
