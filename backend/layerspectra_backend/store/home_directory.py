"""Binds a database to one home directory, so that all its processes share the same run files.

The database stores an ID, and the directory a marker file named after it, so the binding survives a move or
another mount point. One directory may hold the markers of several databases.
"""

from pathlib import Path
from secrets import token_hex
from socket import gethostname

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra_backend.settings import Settings
from layerspectra_backend.store.tables import HomeRow, RunRow


class HomeMismatchError(LayerSpectraError):
    """The configured home directory is not the one that the database is bound to."""


def bind_home_directory(session: Session, settings: Settings, adopt: bool) -> None:
    """Bind `settings.home` if `adopt` is set, it contains the SQLite file, or the database is new.

    The caller must hold the migration lock.
    """
    home = session.scalar(select(HomeRow))
    if home and _get_marker_path(settings, home).exists() and not adopt:
        return
    is_new_database = not home and session.scalar(select(RunRow.id).limit(1)) is None
    if adopt or is_new_database or _contains_database(session, settings):
        session.execute(delete(HomeRow))
        session.add(home := HomeRow(id=token_hex(8), location=f"{settings.home} on {gethostname()}"))
        (marker_path := _get_marker_path(settings, home)).parent.mkdir(exist_ok=True)
        marker_path.touch()
        session.flush()


def require_home_directory(session: Session, settings: Settings) -> None:
    home = session.scalar(select(HomeRow))
    if not (home and _get_marker_path(settings, home).exists()):
        description = f"was created as {home.location}" if home else "contains the files of its runs"
        raise HomeMismatchError(
            f"{settings.home} is not the home directory of this database, which {description}. Mount that "
            "directory and set LAYERSPECTRA_HOME to it, or run `layerspectra migrate --adopt-home` to use "
            "this one instead."
        )


def _get_marker_path(settings: Settings, home: HomeRow) -> Path:
    return settings.home / "databases" / home.id


def _contains_database(session: Session, settings: Settings) -> bool:
    url = session.connection().engine.url
    return url.get_backend_name() == "sqlite" and Path(f"{url.database}").resolve().parent == settings.home
