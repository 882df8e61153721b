"""Extracts and validates an export, which is untrusted input."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import file_digest
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import select, text
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from layerspectra.data.archives import extract_archive
from layerspectra.data.progress import ProgressCallback
from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import ModelStore
from layerspectra.record import Checkpoint
from layerspectra.schemas.api import Identifier
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec import get_field_errors
from layerspectra.stats.cka import get_grams_error
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import groups, measurements, migrations, run_queries, spectra, views
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import GroupRow, RunRow, SpectrumRow, ViewRow
from layerspectra_backend.transfer import archive, row_copy

MAX_MANIFEST_BYTES = 2**16
IDENTIFIERS = TypeAdapter(list[Identifier])
# Triggers, views and virtual tables would execute the file's own SQL. None of them has a root page.
EXECUTABLE_OBJECTS_QUERY = text(
    "SELECT name FROM sqlite_master WHERE type NOT IN ('table', 'index') OR NOT rootpage"
)


@contextmanager
def open_archive(archive_path: Path, settings: Settings, on_progress: ProgressCallback) -> Iterator[Database]:
    """Yield the extracted and migrated export, after loading every run once to validate it."""
    with archive.create_temporary_home(settings) as archive_database:
        extract_archive(archive_path, archive_database.settings.home, on_progress, archive.ARCHIVE_LIMITS)
        manifest = _read_manifest(archive_path, archive_database.settings.home)
        try:
            if manifest.format > archive.FORMAT_VERSION:
                raise migrations.SchemaTooNewError
            _check_database(archive_database)
            archive.upgrade_archive_schema(archive_database)
            with archive_database.begin_read() as session:
                _check_rows(session, archive_database.settings, on_progress)
            _check_weights(archive_database.settings.model_store)
        except migrations.SchemaTooNewError as error:
            raise LayerSpectraError(
                f"{archive_path} is from a newer LayerSpectra ({manifest.version[:20]}). "
                "Upgrade to import it."
            ) from error
        except (
            SQLAlchemyError,
            ArithmeticError,
            AttributeError,
            LookupError,
            TypeError,
            ValueError,
        ) as error:
            raise LayerSpectraError(
                f"{archive_path} is damaged, so nothing was imported: {_format_error(error)}"
            ) from error
        yield archive_database


def _read_manifest(archive_path: Path, directory: Path) -> archive.Manifest:
    try:
        with (directory / archive.MANIFEST_FILENAME).open("rb") as manifest:
            return archive.Manifest.model_validate_json(manifest.read(MAX_MANIFEST_BYTES))
    except (OSError, ValidationError) as error:
        raise LayerSpectraError(
            f"{archive_path} was not made by `layerspectra export`: "
            f"it has no valid {archive.MANIFEST_FILENAME}."
        ) from error


def _check_database(archive_database: Database) -> None:
    # SQLite would replay a journal file beside the database.
    if [path.name for path in archive_database.settings.home.glob(f"{archive.DATABASE_FILENAME}*")] != [
        archive.DATABASE_FILENAME
    ]:
        raise ValueError(f"it must contain {archive.DATABASE_FILENAME}, without a journal")
    with archive_database.begin_read() as session:
        if name := session.scalar(EXECUTABLE_OBJECTS_QUERY):
            raise ValueError(f"its database contains {name!r}, which is not a plain table")
        if (message := session.scalar(text("PRAGMA integrity_check(1)"))) != "ok":
            raise ValueError(message)
        if migrations.get_current_revision(session.connection()) is None:
            raise ValueError("its database is empty")


def _check_rows(session: Session, settings: Settings, on_progress: ProgressCallback) -> None:
    run_ids, group_ids, tokens = (
        IDENTIFIERS.validate_python(session.scalars(select(key)).all())  # they are used in paths
        for key in (RunRow.id, GroupRow.id, ViewRow.token)
    )
    if table_name := row_copy.find_dangling_reference(session):
        raise ValueError(f"a row of {table_name} references a missing row")
    for index, run_id in enumerate(run_ids):
        on_progress("Checking the runs", index / len(run_ids))
        _check_run(session, session.get_one(RunRow, run_id), settings.get_run_directory(run_id))
    for group_id in group_ids:
        groups.load_group_results(session, groups.get_group(session, group_id))
    for token in tokens:
        views.get_view(session, token)


def _check_run(session: Session, run: RunRow, directory: Path) -> None:
    if run.status in ACTIVE_STATUSES or run.job_id or run.heartbeat_deadline:
        raise ValueError(f"run {run.id} has not ended")
    if directory.is_file():
        raise ValueError(f"run {run.id} has a file instead of a directory")
    name = Checkpoint.model_validate(run.checkpoint).file if run.checkpoint else None
    if name and (Path(name).name != name or name == ".."):
        raise ValueError(f"the checkpoint of run {run.id} is outside its directory")
    spectrum_ids = select(SpectrumRow.id).filter_by(run_id=run.id)
    if session.scalar(spectrum_ids.where(text(f"length(data) % {spectra.SPECTRUM_DTYPE.itemsize}"))):
        raise ValueError(f"a spectrum of run {run.id} is truncated")
    for message in filter(None, map(get_grams_error, measurements.load_grams(session, run))):
        raise ValueError(f"in the Gram matrices of run {run.id}, {message}")
    run_queries.describe_run(session, run)
    measurements.load_results(session, run)
    measurements.load_pictures(session, run)
    measurements.load_embeddings(session, run)
    measurements.load_artifacts(session, run)


def _check_weights(model_store: ModelStore) -> None:
    """Verify that each ID is the hash of its file. Otherwise the file could impersonate other weights."""
    for weights in model_store.list_weights():
        if not (path := model_store.get_weights_file(weights.id)).is_file():
            raise ValueError(f"the weights {weights.id} are missing")
        with path.open("rb") as file:
            if not file_digest(file, "sha256").hexdigest().startswith(weights.id):
                raise ValueError(f"the weights {weights.id} do not match the hash in their ID")


def _format_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        field, message = next(iter(get_field_errors(error.errors()).items()))
        return f"{field}: {message}"[:300]
    return str(getattr(error, "orig", error))[:300]
