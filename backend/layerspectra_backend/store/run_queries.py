"""Filtering, sorting and paging of runs."""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import InstrumentedAttribute, Session, selectinload

from layerspectra.schemas.api import Run, RunPage, RunQuery
from layerspectra_backend.store import queue_positions
from layerspectra_backend.store.tables import RunRow, TagRow

CREATION_ORDER = (RunRow.created_at, RunRow.group_position, RunRow.id)


def describe_run(session: Session, run: RunRow) -> Run:
    return describe_runs(session, [run])[0]


def describe_runs(session: Session, rows: Iterable[RunRow]) -> list[Run]:
    session.flush()
    runs = [Run.model_validate(row) for row in rows]
    if any(run.status == "queued" for run in runs):
        positions = queue_positions.get_queue_positions(session)
        for run in runs:
            run.queue_place = positions.get(run.id)
    return runs


def list_runs(session: Session, query: RunQuery, ids: Sequence[str] = ()) -> list[Run]:
    order = [column.desc() if query.descending else column.asc() for column in CREATION_ORDER]
    if query.sort != "created_at":
        column = func.lower(RunRow.name) if query.sort == "name" else getattr(RunRow, query.sort)
        order.insert(0, (column.desc() if query.descending else column.asc()).nulls_last())
    # The IDs come from the covering index, so only the rows of this page are read.
    page = select(RunRow.id).where(*_build_filters(query)).order_by(*order)
    if ids:
        page = page.where(RunRow.id.in_(ids))
    page = page.limit(query.limit).offset(query.offset)
    rows = select(RunRow).where(RunRow.id.in_(page)).order_by(*order).options(selectinload(RunRow.tag_rows))
    return describe_runs(session, session.scalars(rows))


def search_runs(session: Session, query: RunQuery) -> RunPage:
    runs = list_runs(session, query)
    if len(runs) < query.limit and (runs or not query.offset):  # the last page implies the total
        return RunPage(total=query.offset + len(runs), runs=runs)
    count_query = select(func.count()).select_from(RunRow).where(*_build_filters(query))
    return RunPage(total=session.execute(count_query).scalar_one(), runs=runs)


def list_tags(session: Session) -> Sequence[str]:
    return session.scalars(select(TagRow.tag).distinct().order_by(TagRow.tag)).all()


def _build_filters(query: RunQuery) -> list[ColumnElement[bool]]:
    choices: dict[InstrumentedAttribute[str], Sequence[str]] = {
        RunRow.status: query.status,
        RunRow.model: query.model,
        RunRow.dataset: query.dataset,
    }
    return [
        *(column.in_(values) for column, values in choices.items() if values),
        *([RunRow.group_id == query.group] if query.group else []),
        *(RunRow.id.in_(select(TagRow.run_id).filter_by(tag=tag)) for tag in query.tags),
        *(RunRow.search_text.contains(term, autoescape=True) for term in query.search.casefold().split()),
    ]
