"""SQLAlchemy engines for SQLite and PostgreSQL, configured to behave alike."""

from importlib.metadata import version
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, make_url
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError

from layerspectra.errors import LayerSpectraError

BUSY_TIMEOUT_SECONDS = 30
IDLE_TIMEOUT_SECONDS, IDLE_WRITER_TIMEOUT_SECONDS = 60, 30  # PostgreSQL ends a transaction idle for this long
# A request holds its connection while it waits for a thread. With as many readers as connections, requests
# that hold a connection and requests that hold a thread could deadlock.
MAX_CONCURRENT_READERS, POOL_SIZE, MAX_CONNECTIONS = 16, 20, 30
APPLICATION_NAME = "layerspectra"
POSTGRESQL_DRIVER = "postgresql+psycopg"
# libpq's defaults wait minutes for an unreachable server, and hours on a dead connection.
LIBPQ_DEFAULTS = {
    "application_name": f"{APPLICATION_NAME} {version('layerspectra')}",
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",  # ms
}
# SQLSTATE prefixes: data exception, and index entry too long.
INVALID_VALUE_SQLSTATES = ("22", "54000")


def parse_database_url(text: str) -> URL:
    """Validate the URL and add driver defaults. Errors never quote it, because it may contain a password."""
    error_message = (
        "LAYERSPECTRA_DATABASE_URL must name a SQLite file or a PostgreSQL database, as in sqlite:////PATH "
        "or postgresql://USER:PASSWORD@HOST/NAME. In a password, write @ as %40 and % as %25, or set it in "
        "PGPASSWORD."
    )
    try:
        url = make_url(text)
    except ArgumentError, ValueError:
        raise LayerSpectraError(error_message) from None
    if url.drivername in ("sqlite", "sqlite+pysqlite") and url.database not in (None, "", ":memory:"):
        return url
    # With a second @, part of the password would be parsed as the host name.
    if url.drivername not in ("postgres", "postgresql", POSTGRESQL_DRIVER) or text.count("@") > 1:
        raise LayerSpectraError(error_message)
    return url.set(drivername=POSTGRESQL_DRIVER, query=LIBPQ_DEFAULTS | dict(url.query))


def describe_url(url: URL) -> str:
    """Return the database's name and host, without credentials."""
    port = f":{url.port}" if url.port else ""
    return f"{url.database} on {url.host}{port}" if url.host else str(url.database)


def create_database_engine(url: URL) -> Engine:
    is_sqlite = url.drivername != POSTGRESQL_DRIVER
    try:
        engine = create_engine(
            url,
            pool_pre_ping=True,
            pool_size=POOL_SIZE,
            max_overflow=-1 if is_sqlite else MAX_CONNECTIONS - POOL_SIZE,
            pool_timeout=BUSY_TIMEOUT_SECONDS,
            hide_parameters=True,  # errors would otherwise log share tokens
        )
    except (ArgumentError, ValueError) as error:
        raise LayerSpectraError(f"LAYERSPECTRA_DATABASE_URL is not valid: {describe_url(url)}") from error
    event.listen(engine, "connect", _configure_sqlite if is_sqlite else _configure_postgresql)
    event.listen(engine, "handle_error", _translate_data_error)
    event.listen(engine, "begin", _begin_sqlite if is_sqlite else _begin_postgresql)
    return engine


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = None  # transactions begin in `_begin_sqlite`, not in the driver
    for pragma in (f"busy_timeout={BUSY_TIMEOUT_SECONDS * 1000}", "foreign_keys=ON", "trusted_schema=OFF"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A deferred transaction that reads and then writes fails immediately if another one wrote in between.
    connection.exec_driver_sql(
        "BEGIN IMMEDIATE" if connection.get_execution_options().get("writing") else "BEGIN"
    )


def _configure_postgresql(connection: Any, _: Any) -> None:
    # The last two settings release the locks of a client that hangs or loses power.
    connection.execute(
        f"SET timezone = 'UTC'; SET idle_in_transaction_session_timeout = '{IDLE_TIMEOUT_SECONDS}s'; "
        f"SET tcp_keepalives_idle = {IDLE_TIMEOUT_SECONDS}"
    )
    connection.commit()


def _begin_postgresql(connection: Connection) -> None:
    if connection.get_execution_options().get("writing"):
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_WRITER_TIMEOUT_SECONDS}s'"
        )


def _translate_data_error(context: ExceptionContext) -> None:
    """Report an out-of-range value as invalid input, so that it is not retried like an outage."""
    error: Any = context.original_exception
    is_data_error = isinstance(error, context.dialect.loaded_dbapi.DataError | OverflowError)
    if is_data_error or str(getattr(error, "sqlstate", "")).startswith(INVALID_VALUE_SQLSTATES):
        raise LayerSpectraError(f"The database cannot store a value: {str(error).splitlines()[0]}")
