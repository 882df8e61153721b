"""Access to this installation's database without a server."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import Database, NotFoundError
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs
from layerspectra_backend.store.tables import GroupRow, RunRow
from layerspectra_cli.output import console
lazy from layerspectra.client import Client
lazy from layerspectra_backend.app import create_local_app
lazy from layerspectra_cli.transport import InProcessTransport


def open_database() -> Database:
    """Open and migrate the configured database, and fail the jobs of commands that were killed."""
    database = Database(Settings())
    database.migrate()
    recover_orphaned_jobs(database)
    return database


def open_database_with_notice() -> Database:
    """Like `open_database`, and print a notice if LAYERSPECTRA_URL is set, which the command ignores."""
    database = open_database()
    if os.environ.get("LAYERSPECTRA_URL"):
        console.print_status(
            f"This command uses the database {database.display_name}, not the server at LAYERSPECTRA_URL."
        )
    return database


@contextmanager
def create_local_client(database: Database) -> Iterator[Client]:
    """Yield a `Client` that calls the API in this process. Access to `database` replaces a token."""
    with asyncio.Runner() as runner:
        transport = InProcessTransport(create_local_app(database), runner.run)
        with Client("http://localhost", transport, token="") as client:
            yield client


def is_group_id(database: Database, run_or_group_id: str) -> bool:
    """Return True for a group's ID and False for a run's. Raise `NotFoundError` for any other."""
    with database.begin_read() as session:
        row = session.get(RunRow, run_or_group_id) or session.get(GroupRow, run_or_group_id)
    if row is None:
        raise NotFoundError(f"There is no run or group {run_or_group_id!r}.")
    return isinstance(row, GroupRow)
