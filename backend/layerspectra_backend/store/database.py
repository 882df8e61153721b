"""The database of an installation, and its transactions."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from dbos import DBOS
from filelock import FileLock
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from layerspectra.data.migration import migrate_registry
from layerspectra.errors import LayerSpectraError
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import engines, home_directory, migrations


class NotFoundError(LayerSpectraError):
    """The resource does not exist (HTTP 404)."""


class ConflictError(LayerSpectraError):
    """The resource's state does not allow the operation (HTTP 409)."""


class Database:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.engine = engines.create_database_engine(engines.parse_database_url(settings.url))
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        read_options = {} if self.is_sqlite else {"isolation_level": "REPEATABLE READ"}
        self._reader = self.engine.execution_options(**read_options)
        self._writer = self.engine.execution_options(writing=True)

    @property
    def url(self) -> str:
        """The URL for DBOS's connections. It contains the password, so never put it in a message."""
        return self.engine.url.render_as_string(hide_password=False)

    @property
    def display_name(self) -> str:
        return engines.describe_url(self.engine.url)

    @contextmanager
    def begin_read(self) -> Iterator[Session]:
        """Open a read transaction. All its statements see one snapshot."""
        with Session(self._reader) as session:
            yield session

    @contextmanager
    def begin_write(self) -> Iterator[Session]:
        """Open a transaction that commits on exit. On PostgreSQL, lock rows that you read and update."""
        with Session(self._writer) as session, session.begin():
            yield session

    def require_home_directory(self) -> None:
        """Raise `HomeMismatchError` for the wrong home directory. Call it before accessing run files."""
        with self.begin_read() as session:
            home_directory.require_home_directory(session, self.settings)

    def migrate(self, adopt_home: bool = False) -> str | None:
        """Upgrade our tables, DBOS's tables and the home directory. Return the previous revision."""
        try:
            if not self.is_sqlite:
                return self._upgrade_schemas(adopt_home)
            with FileLock(self.settings.get_lock_path("migration")):
                with self.engine.connect() as connection:
                    migrations.get_current_revision(connection)  # rejects a newer schema before any write
                with closing(self.engine.raw_connection()) as raw_connection:
                    raw_connection.cursor().execute("PRAGMA journal_mode=WAL")
                return self._upgrade_schemas(adopt_home)
        except (DBAPIError, self.engine.dialect.loaded_dbapi.Error) as error:
            message = " ".join(str(getattr(error, "orig", error)).split())
            raise LayerSpectraError(
                f"The database {self.display_name} cannot be opened: {message}"
            ) from error

    def _upgrade_schemas(self, adopt_home: bool) -> str | None:
        with self.begin_write() as session:
            previous_revision = migrations.upgrade_schema(session.connection(), self.settings.home)
            home_directory.bind_home_directory(session, self.settings, adopt_home)
        DBOS.migrate(self.url)  # takes its own lock on PostgreSQL
        migrate_registry(self.settings.dataset_registry)
        return previous_revision
