"""Restoring a run's rows to a checkpoint: its own, or that of the run it extends."""

import os
import shutil
from pathlib import Path

from sqlalchemy import ColumnElement, delete, insert, literal, select
from sqlalchemy.orm import Session, joinedload

from layerspectra.record import Checkpoint, ResumeState, Setup
from layerspectra.spec import RunSpec
from layerspectra_backend.store import measurements
from layerspectra_backend.store.tables import (
    Base,
    EpochDimensionRow,
    EpochRow,
    LayerRow,
    RunRow,
    SaturationRow,
    SpectrumRow,
)


def roll_back_to_checkpoint(session: Session, run: RunRow) -> ResumeState | None:
    """Delete the measurements stored after the run's checkpoint, and return the state to resume from."""
    if run.checkpoint is None:
        measurements.delete_measurements(session, run)
        return None
    checkpoint = Checkpoint.model_validate(run.checkpoint)
    for table in (EpochRow, EpochDimensionRow, SaturationRow):
        session.execute(delete(table).filter_by(run_id=run.id).where(table.epoch > checkpoint.epochs))
    measurements.delete_incomplete_analyses(session, run, checkpoint.analyses)
    if "saturation" not in checkpoint.analyses:
        measurements.set_evaluation(run, None)
    measurements.update_summary_columns(session, run)
    return ResumeState(checkpoint=checkpoint, setup=Setup.model_validate(run.setup))


def copy_parent_rows(session: Session, run: RunRow, parent: RunRow, checkpoint: Checkpoint) -> None:
    """Store `run` with the rows that it would have at the end of its parent's last epoch."""
    run.parent_id, run.setup = parent.id, parent.setup
    run.parameters, run.sequential = parent.parameters, parent.sequential
    run.checkpoint = Checkpoint(file=checkpoint.file, epochs=checkpoint.epochs).model_dump()
    session.add(run)
    session.flush()
    # The final epoch is always measured, but the parent's final epoch is not final in the new run.
    epoch_interval = RunSpec.model_validate(run.spec).analyses.dimension_by_epoch.every
    _copy_rows(session, EpochDimensionRow, parent, run, EpochDimensionRow.epoch % epoch_interval == 0)
    _copy_rows(session, EpochRow, parent, run)
    _copy_rows(session, LayerRow, parent, run)
    query = select(SaturationRow).filter_by(run_id=parent.id, frozen=False)
    query = query.options(joinedload(SaturationRow.eigenvalues)).order_by(SaturationRow.spectrum_id)
    copied_keys = set(SaturationRow.__table__.columns.keys()) - {"run_id", "spectrum_id"}
    for row in session.scalars(query).all():
        spectrum = SpectrumRow(run_id=run.id, data=row.eigenvalues.data)
        session.add(
            SaturationRow(
                run_id=run.id, eigenvalues=spectrum, **{key: getattr(row, key) for key in copied_keys}
            )
        )
    measurements.update_summary_columns(session, run)


def link_checkpoint_file(checkpoint_path: Path, run_directory: Path) -> None:
    """Hard-link or copy a checkpoint into a new run directory. Sharing is safe because it is immutable."""
    run_directory.mkdir(parents=True)
    try:
        os.link(checkpoint_path, run_directory / checkpoint_path.name)
    except OSError:  # for example, the file system has no hard links
        shutil.copyfile(checkpoint_path, run_directory / checkpoint_path.name)


def _copy_rows(
    session: Session, table: type[Base], parent: RunRow, run: RunRow, *conditions: ColumnElement[bool]
) -> None:
    columns = table.__table__.columns
    values = [literal(run.id) if column.name == "run_id" else column for column in columns]
    rows = select(*values).where(columns["run_id"] == parent.id, *conditions)
    session.execute(insert(table).from_select(columns.keys(), rows))
