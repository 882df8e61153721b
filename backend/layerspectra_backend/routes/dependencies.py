"""FastAPI dependencies and parameter types that the routes share."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import MAX_PAGE_SIZE, Identifier, Principal
from layerspectra.spec import Tap, parse_json
from layerspectra_backend.auth.share_links import ShareLink
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import groups, runs
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import GroupRow, RunRow

LimitQuery = Annotated[int, Query(ge=1, le=MAX_PAGE_SIZE)]
OffsetQuery = Annotated[int, Query(ge=0, lt=2**31)]
TapQuery = Annotated[Tap | None, Query(description="Default: the tap in the run's spec.")]
ReplaceQuery = Annotated[bool, Query(description="Recompute analyses that the run already has.")]


async def _get_database(request: Request) -> Database:
    database: Database = request.app.state.database
    return database


async def _get_queue(request: Request) -> JobQueue:
    queue: JobQueue = request.app.state.queue
    return queue


async def _get_principal(request: Request) -> Principal:
    principal: Principal = request.scope["user"]
    return principal


async def _get_share_link(request: Request) -> ShareLink | None:
    return request.scope.get("link")


ShareLinkDependency = Annotated[
    ShareLink | None, Depends(_get_share_link)
]  # None unless the caller is a guest
PrincipalDependency = Annotated[Principal, Depends(_get_principal)]
DatabaseDependency = Annotated[Database, Depends(_get_database)]
QueueDependency = Annotated[JobQueue, Depends(_get_queue)]


async def _acquire_read_slot(request: Request) -> AsyncIterator[None]:
    """Limit concurrent readers. A waiter holds no thread or connection, so the pools cannot deadlock."""
    async with request.app.state.read_semaphore:
        yield


def _open_read_session(
    database: DatabaseDependency, _: Annotated[None, Depends(_acquire_read_slot, scope="function")]
) -> Iterator[Session]:
    with database.begin_read() as session:
        yield session


ReadSession = Annotated[
    Session, Depends(_open_read_session, scope="function")
]  # closed before the response is sent


def _get_run(run_id: Identifier, session: ReadSession) -> RunRow:
    return runs.get_run(session, run_id)


RunDependency = Annotated[RunRow, Depends(_get_run)]


def _get_group(group_id: Identifier, session: ReadSession) -> GroupRow:
    return groups.get_group(session, group_id)


GroupDependency = Annotated[GroupRow, Depends(_get_group)]


@contextmanager
def translate_validation_errors() -> Iterator[None]:
    """Convert a `ValidationError` raised after parsing, as by a dataset check, to a 422 for the body."""
    try:
        yield
    except ValidationError as error:
        raise RequestValidationError(
            [{**item, "loc": ("body", *item["loc"])} for item in error.errors()]
        ) from error


async def require_strict_json(request: Request) -> None:
    """Reject a body with duplicate keys or without a JSON content type."""
    try:
        if "json" not in request.headers.get("content-type", ""):
            raise LayerSpectraError("Send JSON, with the header Content-Type: application/json.")
        parse_json(await request.body())
    except LayerSpectraError as error:
        raise RequestValidationError(
            [{"loc": ["body"], "msg": str(error), "type": "json_invalid"}]
        ) from error
