"""The export format: a zip file with a manifest and the layout of a home directory.

Its rows are a SQLite database, so an old export is upgraded by the same migrations as an installation.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from layerspectra.data.limits import ArchiveLimits
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import migrations
from layerspectra_backend.store.database import Database

FORMAT_VERSION = 1  # of the file layout; the database has its own revision
MANIFEST_FILENAME, DATABASE_FILENAME = "export.json", "layerspectra.db"
ARCHIVE_LIMITS = ArchiveLimits(10**6, 10**13, allow_links=False, hint="Export fewer runs at a time.")


class Manifest(BaseModel):
    format: int
    version: str  # of LayerSpectra


@contextmanager
def create_temporary_home(settings: Settings) -> Iterator[Database]:
    """Yield a database in an empty home on the installation's disk, so that files move without copying."""
    settings.uploads_directory.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=settings.uploads_directory) as directory:
        database = Database(Settings(home=Path(directory), database_url=None))
        try:
            yield database
        finally:
            database.engine.dispose()


def upgrade_archive_schema(archive_database: Database) -> None:
    """Migrate without DBOS's tables and without a write-ahead log, so that the database stays one file."""
    with archive_database.begin_write() as session:
        migrations.upgrade_schema(session.connection())
