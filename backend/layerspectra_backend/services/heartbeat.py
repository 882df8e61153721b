"""The heartbeat of a process that may hold jobs: a worker or a foreground command."""

import logging
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Thread
from time import monotonic
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from layerspectra_backend.settings import TimeoutSettings
from layerspectra_backend.store import file_locks, workers
from layerspectra_backend.store.database import Database

logger = logging.getLogger(__name__)


class Heartbeat:
    """A context manager that registers this process and renews its row from a background thread.

    An ID is never reused. A process that is marked dead stays dead, and must take no more jobs.

    Attributes:
        lease_deadline: The monotonic time until which no other process can take this one's job.
        stopped: Set when the context exits, or another process has marked this one dead.
    """

    def __init__(
        self,
        database: Database,
        holder_id: str,
        hardware: workers.HardwareInfo | None = None,
        query_used_bytes: Callable[[], int | None] = lambda: None,
    ) -> None:
        self.database, self.id, self.timeouts = database, holder_id, TimeoutSettings()
        self._hardware, self._query_used_bytes = hardware, query_used_bytes
        self.lease_deadline = 0.0
        self.stopped = Event()

    def __enter__(self) -> Self:
        self._lock_file = file_locks.acquire_lock(self.database, self.id)
        used_bytes, sent_at = self._query_used_bytes(), monotonic()
        workers.register_worker(self.database, self.id, self._hardware, used_bytes)
        self.lease_deadline = sent_at + self.timeouts.lease_seconds
        Thread(target=self._send_heartbeats, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stopped.set()
        # If this write fails, other processes notice the released lock or the heartbeat timeout.
        with self._lock_file, suppress(SQLAlchemyError):
            workers.mark_worker_dead(self.database, self.id)

    def _send_heartbeats(self) -> None:
        while not self.stopped.wait(self.timeouts.heartbeat_interval_seconds):
            used_bytes, sent_at = self._query_used_bytes(), monotonic()
            try:
                if workers.record_heartbeat(self.database, self.id, used_bytes):
                    self.lease_deadline = sent_at + self.timeouts.lease_seconds
                else:
                    self.stopped.set()
            except SQLAlchemyError as error:
                logger.warning("Failed to store a heartbeat: %s", getattr(error, "orig", error))
