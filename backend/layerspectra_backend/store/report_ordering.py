"""Decides whether a report is older than its stored run, or continues the stored epochs."""

from operator import attrgetter

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from layerspectra.record import Epoch, Saturation
from layerspectra.schemas.report import Report
from layerspectra.stats.spectral_metrics import SPECTRAL_METRICS
from layerspectra_backend.store import spectra
from layerspectra_backend.store.database import ConflictError
from layerspectra_backend.store.tables import EpochRow, LayerRow, RunRow, SaturationRow, SpectrumRow


def get_last_epoch(session: Session, run: RunRow) -> int:
    return session.scalar(select(func.max(EpochRow.epoch)).filter_by(run_id=run.id)) or 0


def count_reusable_epochs(session: Session, run: RunRow, report: Report) -> int:
    """Return how many stored epochs `report` leaves unchanged. Raise `ConflictError` if it would lose any."""
    last_epoch = get_last_epoch(session, run)
    if reason := _get_superseded_reason(run, last_epoch, report):
        raise ConflictError(f"This report is superseded: run {run.id} {reason}.")
    if last_epoch and _continues_stored_epochs(session, run, last_epoch, report):
        return last_epoch
    if report.since:
        raise ConflictError(
            f"The server lacks this run's first {report.since:,} epochs. Send the full report."
        )
    return 0


def _get_superseded_reason(run: RunRow, last_epoch: int, report: Report) -> str | None:
    if last_epoch > report.last_epoch:
        return f"has reached epoch {last_epoch:,}"
    if run.status == "succeeded" and not report.finished:
        return "has finished"
    if run.evaluated and not report.record.evaluation:
        return "has been analyzed"
    return None


def _continues_stored_epochs(session: Session, run: RunRow, last_epoch: int, report: Report) -> bool:
    if report.since and not (report.since <= last_epoch and _has_same_layers_and_delta(session, run, report)):
        return False
    stored_rows = session.scalars(select(EpochRow).filter_by(run_id=run.id))
    reported_epochs = {epoch.epoch: epoch for epoch in report.record.epochs if epoch.epoch <= last_epoch}
    if {row.epoch: Epoch.model_validate(row) for row in stored_rows} != reported_epochs:
        return False
    return _has_same_saturations(session, run, last_epoch, report)


def _has_same_layers_and_delta(session: Session, run: RunRow, report: Report) -> bool:
    """Epochs that a report omits were validated only against the stored layers and delta."""
    layers = report.record.structure.layers if report.record.structure else []
    query = select(LayerRow.name, LayerRow.width).filter_by(run_id=run.id).order_by(LayerRow.position)
    return (
        bool(layers)
        and list(map(tuple, session.execute(query))) == [(layer.name, layer.width) for layer in layers]
        and run.spec["analyses"]["saturation"]["delta"] == report.spec.analyses.saturation.delta
    )


def _has_same_saturations(session: Session, run: RunRow, last_epoch: int, report: Report) -> bool:
    fields = [name for name in Saturation.model_fields if name not in ("spectrum", *SPECTRAL_METRICS)]
    get_fields = attrgetter(*fields)
    query = (
        select(*get_fields(SaturationRow), SpectrumRow.data)
        .where(SaturationRow.run_id == run.id, SaturationRow.frozen.is_(False))
        .where(SaturationRow.epoch.between(report.since + 1, last_epoch))
        .join(SpectrumRow)
        .order_by(SaturationRow.epoch, SaturationRow.spectrum_id)
    )
    reported = (
        saturation
        for saturation in report.record.saturations
        if not saturation.frozen and saturation.epoch <= last_epoch
    )
    return list(map(tuple, session.execute(query))) == [
        (*get_fields(saturation), spectra.encode_values(saturation.spectrum))
        for saturation in sorted(reported, key=attrgetter("epoch"))
    ]
