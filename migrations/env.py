"""Alembic's entry point. The application passes a connection; the `alembic` command opens one."""

from alembic import context
from sqlalchemy import Connection

from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import Base


def run_migrations(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=Base.metadata,
        render_as_batch=True,  # SQLite alters a table by copying it
        # DBOS stores its tables in the same SQLite file, and migrates them itself.
        include_name=lambda name, kind, _: kind != "table" or name in Base.metadata.tables,
    )
    context.run_migrations()


if application_connection := context.config.attributes.get("connection"):
    run_migrations(application_connection)
else:
    with Database(Settings()).engine.begin() as new_connection:
        run_migrations(new_connection)
