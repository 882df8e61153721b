"""Compares a database's schema with the SQLAlchemy models."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from layerspectra_backend.store.tables import Base


def diff_schema(database):
    def is_compared(item, name, kind, *_):
        if kind == "table":  # DBOS stores its tables in the same SQLite file
            return name in Base.metadata.tables or not database.is_sqlite
        return name != "ix_runs_listed" or database.is_sqlite

    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"include_object": is_compared})
        return compare_metadata(context, Base.metadata)
