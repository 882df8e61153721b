"""Adds an export's new runs to an installation, all or none."""

import filecmp
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_urlsafe

from filelock import FileLock
from sqlalchemy import Table, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from layerspectra.data.progress import ProgressCallback
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import ConflictError, Database
from layerspectra_backend.store.tables import RunRow
from layerspectra_backend.store.views import TOKEN_BYTES, was_issued
from layerspectra_backend.transfer import row_copy, validation


@dataclass(frozen=True)
class ImportSummary:
    runs: list[str]
    groups: int
    views: int
    present: list[str]  # already in the installation, and unchanged


def import_runs(database: Database, archive_path: Path, on_progress: ProgressCallback) -> ImportSummary:
    database.require_home_directory()
    settings = database.settings
    with (
        validation.open_archive(archive_path, settings, on_progress) as archive_database,
        FileLock(settings.get_lock_path("import")),
        ExitStack() as rollback,
    ):
        try:
            with archive_database.begin_read() as source, database.begin_write() as target:
                summary = _copy_rows(source, target, on_progress)
                # Move the files before the commit, so that a run is never visible without them.
                _move_files(source, summary.runs, archive_database.settings, settings, rollback.callback)
        except DBAPIError as error:
            if error.connection_invalidated:  # the commit may have succeeded
                rollback.pop_all()
            raise
        rollback.pop_all()
    return summary


def _copy_rows(source: Session, target: Session, on_progress: ProgressCallback) -> ImportSummary:
    new_group_ids, _ = _partition_ids(source, target, row_copy.GROUPS)
    new_ids, existing_ids = _partition_ids(source, target, row_copy.RUNS)
    for group_id in new_group_ids:
        row_copy.copy_row(source, target, row_copy.GROUPS, group_id)
    for index, run_id in enumerate(new_ids):
        on_progress("Storing the runs", index / len(new_ids))
        key = source.scalar(select(RunRow.report_key).filter_by(id=run_id))
        # A script may have reported to both installations. The existing run keeps the report key.
        key_is_used = key and target.scalar(select(RunRow.id).filter_by(report_key=key))
        row_copy.copy_run(source, target, run_id, report_key=None if key_is_used else key)
    view_count = 0
    for token, state in row_copy.find_contained_views(source, new_ids + existing_ids).items():
        # Import a view only with a new run, so that a repeated import does not duplicate it.
        if (view_run_ids := set(state["runs"])).difference(existing_ids) and not was_issued(target, token):
            # The export's author knows the token, which must not give access to existing runs.
            new_token = token if view_run_ids.isdisjoint(existing_ids) else token_urlsafe(TOKEN_BYTES)
            row_copy.copy_row(source, target, row_copy.VIEWS, token, token=new_token, state=state)
            view_count += 1
    return ImportSummary(new_ids, len(new_group_ids), view_count, existing_ids)


def _partition_ids(source: Session, target: Session, table: Table) -> tuple[list[str], list[str]]:
    """Return the new IDs and those that `target` has. A row's identity is its ID and creation time."""
    query = select(table.c.id, table.c.created_at).order_by(table.c.created_at)
    source_times, target_times = (
        {row_id: created_at.replace(tzinfo=None) for row_id, created_at in session.execute(query)}
        for session in (source, target)
    )
    existing_ids = [row_id for row_id in source_times if row_id in target_times]
    for conflicting_id in (row_id for row_id in existing_ids if source_times[row_id] != target_times[row_id]):
        raise ConflictError(
            f"Another row in the table {table.name} has the ID {conflicting_id}, so nothing was imported. "
            "Export the others without it."
        )
    return [row_id for row_id in source_times if row_id not in target_times], existing_ids


def _move_files(
    source: Session,
    run_ids: list[str],
    archive_settings: Settings,
    settings: Settings,
    on_failure: Callable[..., object],
) -> None:
    for run_id in run_ids:
        for path in filter(Path.is_file, sorted(archive_settings.get_run_directory(run_id).glob("*"))):
            _move_file(path, settings.get_run_directory(run_id) / path.name, on_failure)
    missing_ids = row_copy.find_initial_weights(source, run_ids) - {
        weights.id for weights in settings.model_store.list_weights()
    }
    for weights in archive_settings.model_store.list_weights():
        if weights.id in missing_ids:
            settings.model_store.weights_directory.mkdir(exist_ok=True)
            settings.model_store.add_weights(
                archive_settings.model_store.get_weights_file(weights.id), weights
            )
            on_failure(settings.model_store.delete_weights, weights.id)


def _move_file(source_path: Path, target_path: Path, on_failure: Callable[..., object]) -> None:
    """Move a file, unless a killed import or another database with this home left an identical one."""
    if target_path.exists():
        if not filecmp.cmp(source_path, target_path, shallow=False):
            raise ConflictError(
                f"{target_path} already exists and differs from the export's, so nothing was imported. "
                "Export the run again, or move its directory away."
            )
        return
    if not target_path.parent.exists():
        target_path.parent.mkdir(parents=True)
        on_failure(_remove_if_empty, target_path.parent)
    on_failure(target_path.unlink, missing_ok=True)
    with write_atomically(target_path) as temporary_path:
        shutil.move(source_path, temporary_path)  # copies if the run directories are on another disk


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
