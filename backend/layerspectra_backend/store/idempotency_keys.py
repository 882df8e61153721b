"""Stores responses by idempotency key, so that a repeated request queues nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from pydantic import BaseModel
from sqlalchemy import delete
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from layerspectra_backend.store.database import ConflictError, Database
from layerspectra_backend.store.tables import IdempotencyKeyRow, utc_now

RETENTION_PERIOD = timedelta(days=7)


@dataclass(frozen=True)
class RequestContext:
    owner: str | None = None  # the caller's name; None without sign-in
    key: str | None = None  # the idempotency key
    digest: str = ""  # hash of the route, its parameters and the body

    def execute_once[T: BaseModel](
        self, database: Database, response_type: type[T], action: Callable[[], T]
    ) -> T:
        """Return the stored response if any. Otherwise call `action`, which must call `store_response`."""
        if stored_response := self._load_response(database, response_type):
            return stored_response
        try:
            return action()
        except IntegrityError, ConflictError:  # a concurrent duplicate may have committed first
            if stored_response := self._load_response(database, response_type):
                return stored_response
            raise

    def store_response[T: BaseModel](self, session: Session, response: T) -> T:
        """Store and return `response`. Call it in the transaction that queues the jobs."""
        if self.key:
            is_expired = IdempotencyKeyRow.created_at < utc_now() - RETENTION_PERIOD
            session.execute(
                delete(IdempotencyKeyRow).where(is_expired).execution_options(synchronize_session=False)
            )
            body = response.model_dump(mode="json")
            session.add(
                IdempotencyKeyRow(owner=self.owner or "", key=self.key, digest=self.digest, response=body)
            )
        return response

    def _load_response[T: BaseModel](self, database: Database, response_type: type[T]) -> T | None:
        if not self.key:
            return None
        with database.begin_read() as session:
            row = session.get(IdempotencyKeyRow, (self.owner or "", self.key))
        if row and row.digest != self.digest:
            raise ConflictError(
                f"The idempotency key {self.key!r} was used for a different request. Use a new key."
            )
        return response_type.model_validate(row.response) if row else None


ANONYMOUS_CONTEXT = RequestContext()
