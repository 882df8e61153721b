"""Runs the Alembic migrations."""

from functools import cache
from importlib.resources import files
from pathlib import Path
from zlib import crc32

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select, text

from layerspectra.errors import LayerSpectraError
from layerspectra_backend.store.engines import APPLICATION_NAME

ADVISORY_LOCK_KEY = crc32(b"layerspectra migration")  # must be the same in every release
OTHER_VERSIONS_QUERY = text(
    "SELECT DISTINCT application_name FROM pg_stat_activity WHERE datname = current_database() "
    f"AND application_name LIKE '{APPLICATION_NAME} %' "
    "AND application_name <> current_setting('application_name')"
)


class SchemaTooNewError(LayerSpectraError):
    """The database was migrated by a later release."""


@cache
def list_revisions() -> list[str]:
    """Return the revisions that this release has, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_create_config()).walk_revisions()]


def get_current_revision(connection: Connection) -> str | None:
    """Return the database's revision, or None if it is empty. Raise `SchemaTooNewError` if it is unknown."""
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in list_revisions():
        raise SchemaTooNewError(
            f"The database is from a newer LayerSpectra: its schema is {revision!a}, and this version knows "
            f"up to {list_revisions()[0]!a}. Nothing was changed. Upgrade LayerSpectra on this machine."
        )
    return revision


def upgrade_schema(connection: Connection, home: Path | None = None) -> str | None:
    """Upgrade atomically in the caller's transaction, and return the previous revision.

    `home` is the installation's home directory, for migrations that involve it. An export has none.
    """
    is_postgresql = connection.dialect.name == "postgresql"
    if is_postgresql:
        connection.execute(select(func.pg_advisory_xact_lock(ADVISORY_LOCK_KEY)))
    if (revision := get_current_revision(connection)) != list_revisions()[0]:
        if is_postgresql and (other_versions := connection.scalars(OTHER_VERSIONS_QUERY).all()):
            raise LayerSpectraError(
                f"The database needs an upgrade, but {' and '.join(other_versions)} is still using it. "
                "Stop the server and the workers on every machine first."
            )
        config = _create_config()
        config.attributes.update(connection=connection, home=home)
        command.upgrade(config, "head")
    return revision


def _create_config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(files("layerspectra_migrations")).replace("%", "%%"))
    return config
