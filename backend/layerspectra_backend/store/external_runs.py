"""Runs that a user's script reports. They have no job; reports and heartbeats keep them `running`."""

from datetime import timedelta
from math import prod

from sqlalchemy import select
from sqlalchemy.orm import Session

from layerspectra.record import Record
from layerspectra.schemas.api import HEARTBEAT_TIMEOUT_SECONDS, LOCAL_PRINCIPAL, Principal
from layerspectra.schemas.report import Report
from layerspectra.spec import RunSpec
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra.spec.registry import list_analyses
from layerspectra.text import format_count
from layerspectra_backend.store import measurements, runs
from layerspectra_backend.store.database import Database, NotFoundError
from layerspectra_backend.store.ownership import require_owner
from layerspectra_backend.store.report_ordering import count_reusable_epochs, get_last_epoch
from layerspectra_backend.store.tables import RunRow, utc_now


def store_report(session: Session, report: Report, sender: Principal = LOCAL_PRINCIPAL) -> RunRow:
    """Create or update the run with `report.key`. An update keeps its name, tags, note and owner."""
    run, spec = _find_run(session, report.key), _resolve_spec(report)
    if run is None:
        session.add(run := runs.create_run_row(spec, owner=sender.name))
    else:
        spec.name = run.name
    require_owner(sender, f"report is already stored as run {run.id}, which", run.owner)
    run.origin, run.report_key = report.origin, report.key
    reused_epochs = count_reusable_epochs(session, run, report)
    runs.set_spec(run, spec)
    if report.record.structure:
        run.resolution = report.record.structure.resolution
    session.flush()
    measurements.overwrite_record(session, run, fill_layer_compute(report.record), reused_epochs)
    if report.finished:
        runs.set_status(run, "succeeded")
    else:
        _set_running(session, run)
    return run


def fill_layer_compute(record: Record) -> Record:
    """Return `record` with each omitted `Layer.compute` set to the fan-in times the output size."""
    if record.structure is None:
        return record
    layers = [
        layer.model_copy(update={"compute": (layer.fan_in or 0) * prod(layer.shape)})
        if layer.compute is None
        else layer
        for layer in record.structure.layers
    ]
    return record.model_copy(update={"structure": record.structure.model_copy(update={"layers": layers})})


def record_heartbeat(session: Session, key: str) -> None:
    """Extend a running run's deadline, or resume a failed one."""
    run = _get_run(session, key)
    if run.status == "running":
        _extend_deadline(run)
    elif run.status == "failed":
        _set_running(session, run)


def fail_unfinished_run(session: Session, key: str) -> None:
    if (run := _get_run(session, key)).status != "succeeded":
        last_epoch = _format_last_epoch(session, run)
        runs.set_status(run, "failed", f"The script exited without finishing (last epoch: {last_epoch}).")


def fail_timed_out_runs(database: Database) -> None:
    """Fail every external run whose heartbeat deadline has passed."""
    overdue = select(RunRow).where(RunRow.heartbeat_deadline < utc_now())
    with database.begin_read() as session:
        if not session.scalar(overdue.limit(1)):
            return
    with database.begin_write() as session:
        for run in session.scalars(overdue.with_for_update()).all():
            error_message = (
                f"No heartbeat for {HEARTBEAT_TIMEOUT_SECONDS} s "
                f"(last epoch: {_format_last_epoch(session, run)}). The script was killed or cannot reach "
                "the server; its next heartbeat resumes the run. Run `layerspectra send` to upload pending "
                "reports."
            )
            runs.set_status(run, "failed", error_message)


def _resolve_spec(report: Report) -> RunSpec:
    """Name the spec, and disable each on-by-default analysis of which the record has no results."""
    spec = report.spec.model_copy(deep=True)
    spec.name = spec.name or f"{spec.model.title} on {spec.data.name}"[:MAX_NAME_LENGTH]
    measured_fields = {field for field, value in report.record if value}
    if report.since:  # the server already has the saturations that the record omits
        measured_fields.add("saturations")
    for analysis in list_analyses():
        if analysis.enabled_by_default and measured_fields.isdisjoint(analysis.record_fields):
            spec.analyses.get_section(analysis.name).enabled = False
    return spec


def _find_run(session: Session, key: str) -> RunRow | None:
    return session.scalar(select(RunRow).filter_by(report_key=key).with_for_update())


def _get_run(session: Session, key: str) -> RunRow:
    if (run := _find_run(session, key)) is None:
        raise NotFoundError(f"There is no run with the report key {key!r}.")
    return run


def _set_running(session: Session, run: RunRow) -> None:
    runs.set_status(run, "running")
    run.started_at = None  # a report has no start time
    last_epoch, planned_epochs = get_last_epoch(session, run), run.spec["training"]["epochs"]
    run.phase = f"Training in an external script: {format_count(last_epoch, 'epoch')} done"
    run.progress = last_epoch / planned_epochs if planned_epochs > last_epoch else 0
    _extend_deadline(run)


def _extend_deadline(run: RunRow) -> None:
    run.heartbeat_deadline = utc_now() + timedelta(seconds=HEARTBEAT_TIMEOUT_SECONDS)


def _format_last_epoch(session: Session, run: RunRow) -> str:
    return f"{last_epoch:,}" if (last_epoch := get_last_epoch(session, run)) else "none"
