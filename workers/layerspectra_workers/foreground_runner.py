"""Runs jobs inside the command that submitted them, bypassing the queue but storing the same rows."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from threading import Event

from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import Run
from layerspectra_backend.services.heartbeat import Heartbeat
from layerspectra_backend.services.job_submission import JobSubmitter
from layerspectra_backend.store import run_queries, runs
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.orphaned_jobs import end_pending_runs
from layerspectra_backend.store.tables import JobRow, RunRow
from layerspectra_workers.fork_server_client import ForkServerClient
from layerspectra_workers.hardware import detect_devices, get_device_kind
from layerspectra_workers.supervisor import ProgressCallback, Supervisor


class ForegroundRunner(JobSubmitter):
    """A `JobSubmitter` whose caller runs each submitted job with `run_job`."""

    def __init__(self, database: Database, command_id: str, device: str = "cpu") -> None:
        super().__init__(database, command_id)
        self.heartbeat, self.device = Heartbeat(database, command_id), device
        self.run_ids_by_job: dict[str, str] = {}
        self.finished_count = 0
        self._requested_devices: dict[str, str] = {}  # `JobRow.device` by job ID
        self._fork_servers: dict[str, ForkServerClient] = {}  # by device

    def _dispatch(self, session: Session, jobs: Sequence[JobRow]) -> None:
        for job in jobs:
            if (
                job.device == "gpu"
                and self.device == "auto"
                and get_device_kind(self._detected_device) == "cpu"
            ):
                raise LayerSpectraError(
                    "The run requires a GPU (training.device), but this machine has none. Train it here "
                    "with --device cpu, or submit the run to a server that has one."
                )
            self.run_ids_by_job[job.id] = job.run_id
            self._requested_devices[job.id] = job.device

    @cached_property
    def _detected_device(self) -> str:
        return detect_devices([])[0].name if self.device == "auto" else self.device

    def run_job(self, job_id: str, stop_event: Event, on_progress: ProgressCallback) -> Run | None:
        """Run one job, cancelling it if `stop_event` is set. Return its run, or None if that was deleted."""
        # Detection takes seconds, so a single job's process resolves "auto" itself.
        device = self._detected_device if len(self.run_ids_by_job) > 1 else self.device
        device = "cpu" if self.device == "auto" and self._requested_devices[job_id] == "cpu" else device
        if device not in self._fork_servers:
            self._fork_servers[device] = ForkServerClient(device)
        supervisor = Supervisor(
            self.heartbeat, self._fork_servers[device], stop_event, "cancelled", on_progress
        )
        if supervisor.supervise_job(job_id):
            self.finished_count += 1
        with self.database.begin_read() as session:
            run = session.get(RunRow, self.run_ids_by_job[job_id])
            return run_queries.describe_run(session, run) if run else None

    def close(self) -> None:
        """Kill the fork servers, and cancel the jobs that have not finished."""
        for fork_server in self._fork_servers.values():
            fork_server.close()
        if self.finished_count < len(self.run_ids_by_job):
            end_pending_runs(self.database, self.heartbeat.id, "cancelled")


@contextmanager
def open_foreground_runner(database: Database, device: str) -> Iterator[ForegroundRunner]:
    """Yield a runner with a live heartbeat. Jobs that are unfinished on exit are cancelled."""
    database.require_home_directory()
    runner = ForegroundRunner(database, runs.generate_id(), device)
    with runner.heartbeat, closing(runner):
        yield runner
