"""Run families: the runs that differ only in their seed, and all their variants.

Each run references only the run that it was created from. Adding variants therefore modifies no existing row,
and a family that is exported in parts is reconnected on import.
"""

from collections.abc import Iterable, Sequence

from sqlalchemy import or_, select
from sqlalchemy.orm import Session, selectinload

from layerspectra.findings.verdict import build_family
from layerspectra.schemas.api import Run
from layerspectra.schemas.family import Family
from layerspectra.spec import RunSpec
from layerspectra_backend.store import measurements
from layerspectra_backend.store.tables import RunRow


def list_family_runs(session: Session, run: RunRow) -> list[RunRow]:
    """Return the family of `run`, oldest first. An extension has another spec, so it starts a new family."""
    members: dict[str, RunRow] = {}
    searched_keys: set[tuple[str, str]] = set()
    frontier = {run.id: run}
    while frontier:
        members |= frontier
        related = list(_list_linked_runs(session, frontier.values()))
        for member in frontier.values():
            if (
                member.group_id
                and (sibling_key := (member.group_id, get_model_identity(member)[0])) not in searched_keys
            ):
                searched_keys.add(sibling_key)
                related += _list_group_siblings(session, member)
        frontier = {member.id: member for member in related if member.id not in members}
    # A new row is still timezone-aware, while rows loaded from SQLite are naive.
    return sorted(members.values(), key=lambda member: (member.created_at.replace(tzinfo=None), member.id))


def evaluate_family(session: Session, members: Iterable[Run]) -> Family:
    return build_family(
        [(run, measurements.load_summary(session, session.get_one(RunRow, run.id))) for run in members]
    )


def get_model_identity(run: RunRow) -> tuple[str, int]:
    return RunSpec.model_validate(run.spec).get_training_identity()


def _list_linked_runs(session: Session, runs: Iterable[RunRow]) -> Sequence[RunRow]:
    """Return the runs linked to `runs` in either direction. A deleted run's ID still links the others."""
    ids = {link for run in runs for link in (run.id, run.sibling_of, run.variant and run.parent_id) if link}
    is_variant = RunRow.parent_id.in_(ids) & RunRow.variant.is_not(None)
    query = select(RunRow).where(or_(RunRow.id.in_(ids), RunRow.sibling_of.in_(ids), is_variant))
    return session.scalars(query.options(selectinload(RunRow.tag_rows))).all()


def _list_group_siblings(session: Session, run: RunRow) -> list[RunRow]:
    filters = {key: getattr(run, key) for key in ("group_id", "model", "dataset", "resolution")}
    training_key, _ = get_model_identity(run)
    candidates = session.scalars(select(RunRow).filter_by(**filters))
    return [candidate for candidate in candidates if get_model_identity(candidate)[0] == training_key]
