"""The process that serves one device, by dequeuing and supervising one job at a time."""

import logging
import os
import signal
import sys
from contextlib import closing, suppress
from threading import Event, Lock
from time import monotonic
from typing import BinaryIO

from dbos import DBOS
from sqlalchemy.exc import SQLAlchemyError
from tenacity import RetryError, Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from layerspectra.runtime.child_process import call_on_parent_exit, connect_to_parent
from layerspectra_backend.services import job_queue
from layerspectra_backend.services.heartbeat import Heartbeat
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import file_locks, runs
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.home_directory import HomeMismatchError
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs
from layerspectra_backend.store.workers import DeviceKind
from layerspectra_workers.fork_server_client import ForkServerClient
from layerspectra_workers.hardware import DetectedDevice, detect_devices
from layerspectra_workers.pool import EXIT_CANNOT_SERVE
from layerspectra_workers.supervisor import Supervisor

POLL_SECONDS = 0.25
OFFER_INTERVAL_SECONDS = 0.5
DEVICE_LOCK_TIMEOUT_SECONDS = 3  # allows the device's previous worker to finish stopping
logger = logging.getLogger(__name__)


def run_worker(database: Database, device: DetectedDevice, stop_event: Event) -> None:
    """Run jobs until `stop_event` is set or this worker is marked dead. A running job is then requeued."""
    database.require_home_directory()
    hardware, job_lock, queue = device.describe_hardware(database), Lock(), JobQueue(database)
    with (
        _acquire_device_lock(database, device),
        Heartbeat(database, runs.generate_id(), hardware, device.query_used_bytes) as heartbeat,
        closing(ForkServerClient(device.name)) as fork_server,
    ):
        _register_workflow(
            Supervisor(heartbeat, fork_server, stop_event, "queued"), queue, hardware.kind, job_lock
        )
        _launch_dbos(queue, hardware.kind, heartbeat.id)
        recovered_at = monotonic()
        while not (stop_event.wait(OFFER_INTERVAL_SECONDS) or heartbeat.stopped.is_set()):
            with suppress(SQLAlchemyError):  # the next iteration retries, and the heartbeat logs the outage
                if monotonic() - recovered_at > heartbeat.timeouts.heartbeat_interval_seconds:
                    recovered_at = monotonic()
                    recover_orphaned_jobs(database)
                    DBOS.recover_workflows(queue.find_dead_executors())
                if not job_lock.locked():
                    queue.offer_oldest_job(hardware.kind)
        if heartbeat.stopped.is_set():
            logger.warning("The worker on %s missed its heartbeat timeout and was marked dead.", device.name)
        stop_event.set()
        job_lock.acquire()  # waits for the supervisor to stop its job


def _register_workflow(supervisor: Supervisor, queue: JobQueue, kind: DeviceKind, job_lock: Lock) -> None:
    @DBOS.step(name=job_queue.STEP_NAME)
    def supervise_job(job_id: str) -> None:
        # DBOS would store an exception as the step's outcome. The replacement worker reports the mismatch.
        with job_lock, suppress(HomeMismatchError):
            if supervisor.supervise_job(job_id):
                with suppress(SQLAlchemyError):
                    queue.cancel_redundant_workflow(job_id, DBOS.workflow_id or job_id)
                    queue.offer_oldest_job(kind)  # before DBOS polls again, so that jobs start in order
                return
        _abandon_workflow(supervisor.stop_event)

    # The job's row counts crashes. DBOS would also count orderly stops, and eventually give up on the job.
    @DBOS.workflow(name=job_queue.WORKFLOW_NAME, max_recovery_attempts=None)
    def run_workflow(job_id: str) -> None:
        try:
            supervise_job(job_id)
        except Exception:
            logger.exception("Stopping the worker after an unexpected error in job %s.", job_id)
            _abandon_workflow(supervisor.stop_event)


def _launch_dbos(queue: JobQueue, kind: DeviceKind, worker_id: str) -> None:
    DBOS(
        config={
            "name": job_queue.APPLICATION_NAME,
            "system_database_url": queue.database.url,
            "application_version": job_queue.APPLICATION_VERSION,
            "executor_id": worker_id,
            "enable_otlp": False,
            "run_migrations": False,
            "log_level": "WARNING",
        }
    )
    DBOS.listen_queues([job_queue.QUEUE_NAMES[kind]])
    # Launching starts the polling, so offer an interrupted job first to keep its position in the queue.
    recover_orphaned_jobs(queue.database)
    queue.offer_oldest_job(kind)
    DBOS.launch()
    DBOS.recover_workflows(queue.find_dead_executors())
    DBOS.register_queue(job_queue.QUEUE_NAMES[kind], worker_concurrency=1, polling_interval_sec=POLL_SECONDS)


def _abandon_workflow(stop_event: Event) -> None:
    """Stop the worker and block forever, because returning would make DBOS mark the workflow complete."""
    stop_event.set()
    Event().wait()


def _acquire_device_lock(database: Database, device: DetectedDevice) -> BinaryIO:
    retrying = Retrying(
        retry=retry_if_exception_type(BlockingIOError),
        wait=wait_fixed(POLL_SECONDS),
        stop=stop_after_delay(DEVICE_LOCK_TIMEOUT_SECONDS),
    )
    with suppress(RetryError):
        return retrying(file_locks.acquire_lock, database, device.lock_name)
    message = f"Another worker already serves {device.name}, so this one exits."
    if device.name.startswith("cpu"):
        message += " To add a CPU worker, pass --device cpu:1, cpu:2 and so on."
    print(message, file=sys.stderr)
    sys.exit(EXIT_CANNOT_SERVE)


def main() -> None:
    device_name, stop_event = sys.argv[1], Event()
    call_on_parent_exit(connect_to_parent(), stop_event.set)
    signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
    try:
        run_worker(Database(Settings()), detect_devices([device_name])[0], stop_event)
    except Exception as error:
        logger.error("The worker on %s stopped: %s", device_name, getattr(error, "orig", error))
        os._exit(EXIT_CANNOT_SERVE if isinstance(error, HomeMismatchError) else 1)
    os._exit(0)  # a normal exit would wait for an abandoned workflow's thread


if __name__ == "__main__":
    main()
