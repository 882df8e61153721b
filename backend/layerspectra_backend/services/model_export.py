"""Access to a run's trained weights and exported model."""

import asyncio
from pathlib import Path

from layerspectra.errors import LayerSpectraError
from layerspectra.record import Setup
from layerspectra.spec import RunSpec
from layerspectra.subprocesses import model_export
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import runs
from layerspectra_backend.store.database import ConflictError, Database, NotFoundError
from layerspectra_backend.store.tables import RunRow


def get_weights_path(run: RunRow, settings: Settings) -> Path:
    if not run.has_weights:
        reason = "its training has not finished" if run.origin == "server" else "it is measured elsewhere"
        raise NotFoundError(f"Run {run.id} has no weights here: {reason}.")
    if not (path := settings.get_weights_path(run.id)).exists():
        raise NotFoundError(f"The weights file of run {run.id} is missing.")
    return path


async def export_model(database: Database, run_id: str, output_path: Path) -> None:
    """Write the model to `output_path`. This takes seconds, so it holds no database connection meanwhile."""
    settings = database.settings
    spec, setup = await asyncio.to_thread(_load_spec_and_setup, database, run_id)
    try:
        await model_export.export_model(
            spec,
            setup,
            settings.get_run_directory(run_id),
            output_path,
            settings.model_store,
            settings.get_lock_path("network"),
        )
    except LayerSpectraError as error:
        raise ConflictError(str(error)) from error


def _load_spec_and_setup(database: Database, run_id: str) -> tuple[RunSpec, Setup]:
    with database.begin_read() as session:
        get_weights_path(run := runs.get_run(session, run_id), database.settings)
        return RunSpec.model_validate(run.spec), Setup.model_validate(run.setup)
