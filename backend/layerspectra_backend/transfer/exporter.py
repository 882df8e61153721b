"""Writes runs to an export."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from sqlalchemy import Row, select
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import ConflictError, Database, NotFoundError
from layerspectra_backend.store.tables import GroupRow, JobRow, RunRow
from layerspectra_backend.transfer import archive, row_copy


@dataclass(frozen=True)
class ExportSummary:
    runs: list[str]
    groups: int
    views: int
    active: list[str]  # skipped because they are queued or running


def export_runs(
    database: Database, output_path: Path, ids: Sequence[str] = (), skip_active: bool = False
) -> ExportSummary:
    """Atomically write the runs and groups with these IDs to `output_path`; all of them if `ids` is empty."""
    database.require_home_directory()
    with archive.create_temporary_home(database.settings) as archive_database:
        archive.upgrade_archive_schema(archive_database)
        with database.begin_read() as source, archive_database.begin_write() as target:
            summary = _copy_rows(source, target, ids, skip_active)
        with archive_database.begin_read() as session:
            weights_ids = row_copy.find_initial_weights(session, summary.runs)
        files = {archive.DATABASE_FILENAME: archive_database.settings.home / archive.DATABASE_FILENAME}
        files |= _list_archive_files(database.settings, summary.runs, weights_ids)
        with ExitStack() as stack:
            try:
                temporary_path = stack.enter_context(write_atomically(output_path, mode=0o600))
            except OSError as error:
                raise LayerSpectraError(f"{output_path} cannot be written: {error.strerror}.") from error
            _write_archive(temporary_path, files)
            _require_unchanged(database, archive_database)
    return summary


def _copy_rows(source: Session, target: Session, ids: Sequence[str], skip_active: bool) -> ExportSummary:
    selected_runs, group_ids = _select_runs_and_groups(source, set(ids))
    ended_runs = [run for run in selected_runs if run.status not in ACTIVE_STATUSES]
    active_ids = [run.id for run in selected_runs if run.status in ACTIVE_STATUSES]
    if active_ids and not skip_active:
        raise ConflictError(
            f"Queued or running runs cannot be exported ({len(active_ids):,}, such as {active_ids[0]}). "
            "Wait for them, cancel them, or leave them out with --skip-active."
        )
    if not ended_runs:
        raise NotFoundError("There is no ended run to export.")
    group_ids |= {run.group_id for run in ended_runs if run.group_id}
    for group_id in group_ids:
        row_copy.copy_row(source, target, row_copy.GROUPS, group_id)
    for run in ended_runs:
        row_copy.copy_run(source, target, run.id)
    views = row_copy.find_contained_views(source, run_ids := [run.id for run in ended_runs])
    for token, state in views.items():
        row_copy.copy_row(source, target, row_copy.VIEWS, token, state=state)
    return ExportSummary(run_ids, len(group_ids), len(views), active_ids)


def _select_runs_and_groups(
    session: Session, ids: set[str]
) -> tuple[list[Row[str, str | None, str]], set[str]]:
    """Return the runs that `ids` name directly or through a group, and the groups that they name."""
    runs = session.execute(
        select(RunRow.id, RunRow.group_id, RunRow.status).order_by(RunRow.created_at)
    ).all()
    group_ids = set(session.scalars(select(GroupRow.id)))
    if unknown_ids := sorted(ids - group_ids - {run.id for run in runs}):
        raise NotFoundError(f"There is no run or group {unknown_ids[0]!r}.")
    if not ids:
        return list(runs), group_ids
    return [run for run in runs if run.id in ids or run.group_id in ids], group_ids & ids


def _list_archive_files(settings: Settings, run_ids: list[str], weights_ids: set[str]) -> dict[str, Path]:
    """Return the files to export, keyed by their names in the archive."""
    # Subdirectories of a run are left by killed attempts, and are skipped.
    paths = [path for run_id in run_ids for path in sorted(settings.get_run_directory(run_id).glob("*"))]
    for weights_id in weights_ids:
        with suppress(LayerSpectraError):  # uploads may be deleted after their run ends
            weights = settings.model_store.get_weights_file(weights_id)
            paths += [weights, weights.with_suffix(".json")]
    return {path.relative_to(settings.home).as_posix(): path for path in paths if path.is_file()}


def _write_archive(output_path: Path, files: dict[str, Path]) -> None:
    manifest = archive.Manifest(format=archive.FORMAT_VERSION, version=version("layerspectra"))
    with ZipFile(output_path, "w", strict_timestamps=False) as zip_file:
        zip_file.writestr(archive.MANIFEST_FILENAME, manifest.model_dump_json())
        for name, path in files.items():
            zip_file.write(path, name, ZIP_DEFLATED if name == archive.DATABASE_FILENAME else ZIP_STORED)


def _require_unchanged(database: Database, archive_database: Database) -> None:
    """Raise `ConflictError` if a run got a job or was deleted: its files may not match the row snapshot."""
    jobs = select(JobRow.run_id, JobRow.id)
    with archive_database.begin_read() as snapshot, database.begin_read() as current:
        exported_ids = set(snapshot.scalars(select(RunRow.id)))
        changed_jobs = set(snapshot.execute(jobs)) ^ {
            job for job in current.execute(jobs) if job.run_id in exported_ids
        }
    if changed_jobs:
        raise ConflictError(
            f"Run {changed_jobs.pop().run_id} changed while it was being exported. Try again."
        )
