"""Registration and liveness of the processes that hold jobs: workers and foreground commands."""

import re
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Double, delete, func, select, update
from sqlalchemy.orm import Session

from layerspectra.schemas.api import Device
from layerspectra_backend.settings import TimeoutSettings
from layerspectra_backend.store import file_locks
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import PENDING_JOB_JOIN, JobRow, RunRow, WorkerRow

type DeviceKind = Literal["cpu", "gpu"]
DEVICE_KINDS: tuple[DeviceKind, ...] = ("cpu", "gpu")
DEAD_WORKER_RETENTION_SECONDS = 7 * 86_400
UNIX_EPOCH_JULIAN_DAY = 2440587.5


class HardwareInfo(BaseModel):
    """A worker's device, as stored in `workers.hardware`."""

    host: str
    device: str
    kind: DeviceKind
    title: str
    memory_bytes: int | None
    version: str
    slot: str  # the name of the device's lock, which survives a change of the container's host name


def register_worker(
    database: Database, holder_id: str, hardware: HardwareInfo | None, used_bytes: int | None
) -> None:
    """Insert the process's row, and delete dead rows that are no longer listed."""
    is_expired = WorkerRow.hardware.is_(None) | (
        WorkerRow.last_heartbeat_at < _get_database_time(database) - DEAD_WORKER_RETENTION_SECONDS
    )
    with database.begin_write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.is_dead, is_expired))
        hardware_json = hardware and hardware.model_dump()
        session.add(
            WorkerRow(
                id=holder_id,
                hardware=hardware_json,
                used_bytes=used_bytes,
                last_heartbeat_at=_get_database_time(database),
            )
        )


def record_heartbeat(database: Database, holder_id: str, used_bytes: int | None) -> bool:
    """Renew the process's row. Return False if it has been marked dead."""
    query = update(WorkerRow).filter_by(id=holder_id, is_dead=False).returning(WorkerRow.id)
    with database.begin_write() as session:
        renewal = query.values(
            last_heartbeat_at=_get_database_time(database), missed_at=None, used_bytes=used_bytes
        )
        return session.scalar(renewal) is not None


def mark_worker_dead(database: Database, holder_id: str) -> None:
    with database.begin_write() as session:
        session.execute(update(WorkerRow).filter_by(id=holder_id).values(is_dead=True))
    file_locks.get_lock_path(database, holder_id).unlink(missing_ok=True)


def get_registered_worker_ids(session: Session) -> set[str]:
    """Return the IDs of the workers and commands that have not been marked dead."""
    return set(session.scalars(select(WorkerRow.id).filter_by(is_dead=False)))


def expire_stale_workers(database: Database) -> None:
    """Mark as dead the local processes whose lock is free, and any process whose heartbeat has timed out.

    The timeout has two halves: a missed heartbeat is first recorded in `missed_at`, and counts only if none
    arrives in the second half. After a database outage or system sleep every heartbeat is old, so live
    processes need that time to send one.
    """
    half_timeout, database_time = TimeoutSettings().silence_seconds / 2, _get_database_time(database)
    with database.begin_read() as session:
        rows = session.execute(select(WorkerRow, database_time).filter_by(is_dead=False)).all()
    for row, now in rows:
        is_locked = file_locks.is_locked(database, row.id)
        if is_locked is False:
            mark_worker_dead(database, row.id)
        elif is_locked and row.hardware is None:
            continue  # a command suspended by Ctrl-Z; no other process would take its jobs
        elif now - (row.missed_at or row.last_heartbeat_at) > half_timeout:
            values = {"is_dead": True} if row.missed_at else {"missed_at": database_time}
            update_if_unchanged = update(WorkerRow).filter_by(
                id=row.id, last_heartbeat_at=row.last_heartbeat_at, missed_at=row.missed_at
            )
            with database.begin_write() as session:
                session.execute(update_if_unchanged.values(values))


def list_devices(database: Database, session: Session, include_dead: bool = False) -> list[Device]:
    """Return the live workers by host and device; with `include_dead`, also dead ones not yet replaced."""
    pending_jobs = (
        select(JobRow.worker_id, RunRow.id).join(RunRow, PENDING_JOB_JOIN).where(RunRow.job_id > "")
    )
    run_ids_by_worker = dict(session.execute(pending_jobs.where(RunRow.status == "running")).all())
    query = select(WorkerRow, _get_database_time(database)).where(WorkerRow.hardware.is_not(None))
    query = query.order_by(WorkerRow.last_heartbeat_at.desc())
    if not include_dead:
        query = query.where(~WorkerRow.is_dead)
    timeout, devices, seen_keys = TimeoutSettings().silence_seconds, [], set[str]()
    for row, now in session.execute(query):
        hardware = HardwareInfo.model_validate(row.hardware)
        silent_seconds = max(now - row.last_heartbeat_at, 0)
        is_live = (
            not row.is_dead
            and silent_seconds < timeout
            and file_locks.is_locked(database, row.id) is not False
        )
        device_keys = {hardware.slot, f"{hardware.host} {hardware.device}"}
        if is_live or (include_dead and not device_keys & seen_keys):
            devices.append(
                Device(
                    **hardware.model_dump(exclude={"slot"}),
                    id=row.id,
                    used_bytes=row.used_bytes,
                    run_id=run_ids_by_worker.get(row.id),
                    live=is_live,
                    last_contact=datetime.fromtimestamp(row.last_heartbeat_at, UTC),
                    silent_seconds=silent_seconds,
                )
            )
        seen_keys |= device_keys
    return sorted(devices, key=lambda entry: (entry.host, len(entry.device), entry.device, entry.id))


def format_worker_name(device: Device) -> str:
    return re.sub(r"\W", "_", f"{device.host}_{device.device}")


def _get_database_time(database: Database) -> ColumnElement[float]:
    """Return SQL for the database's Unix time, because the machines' clocks may disagree."""
    if database.is_sqlite:
        return (func.julianday("now", type_=Double) - UNIX_EPOCH_JULIAN_DAY) * 86_400
    return func.date_part("epoch", func.clock_timestamp(), type_=Double)
