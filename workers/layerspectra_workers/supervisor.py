"""Runs one job in a job process, stores its messages, and starts a new attempt after an interruption."""

import logging
import shutil
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import Event
from time import monotonic

from sqlalchemy import exc
from tenacity import RetryCallState, Retrying, retry_if_exception, wait_fixed

from layerspectra.record import Checkpoint, Progress
from layerspectra.schemas.results import Status
from layerspectra_backend.services.heartbeat import Heartbeat
from layerspectra_backend.store.attempts import Attempt, JobClaimedError, SupersededError
from layerspectra_workers import cleanup
from layerspectra_workers.fork_server_client import ForkServerClient
from layerspectra_workers.job_process import is_disk_full
from layerspectra_workers.protocol import MEMORY_ADVICE, DiskFull, JobExit, JobFailure, JobRequest

POLL_SECONDS = 0.3
RETRY_SECONDS = 1
MIN_FREED_BYTES = 2**24  # retry after a full disk once this much space has been freed,
DISK_FULL_TIMEOUT_SECONDS = 600  # or after this long, because free space does not reflect a quota
DISK_FULL_ADVICE = "Free some space to resume the run"
MAX_ERROR_LENGTH = 1000
logger = logging.getLogger(__name__)

type ProgressCallback = Callable[[Progress], None]
type AttemptOutcome = JobFailure | DiskFull | JobExit


class StoppedError(Exception):
    """The supervisor's `stop_event` was set."""


def is_transient_error(error: BaseException) -> bool:
    """Return whether the database is locked, full or unreachable, as opposed to rejecting a statement."""
    is_disconnected = isinstance(error, exc.DBAPIError) and error.connection_invalidated
    return is_disconnected or isinstance(error, exc.OperationalError | exc.InterfaceError | exc.TimeoutError)


@dataclass
class Supervisor:
    """Runs jobs for a worker or a foreground command.

    Attributes:
        status_if_stopped: The status that a running job's run gets when `stop_event` is set.
    """

    heartbeat: Heartbeat
    fork_server: ForkServerClient
    stop_event: Event
    status_if_stopped: Status
    on_progress: ProgressCallback = lambda _: None

    def supervise_job(self, job_id: str) -> bool:
        """Run attempts until the job ends.

        Returns:
            True if the job has ended or another worker is running it. False if it may still need a
            worker, because this process is stopping or has been marked dead.
        """
        database = self.heartbeat.database
        try:
            while not self.stop_event.is_set():
                # Checked before every attempt, because the directory may have been unmounted.
                self._retry_database_call(database.require_home_directory)
                attempt = self._retry_database_call(Attempt.begin_next, database, job_id, self.heartbeat.id)
                try:
                    if not self._run_attempt(attempt):
                        return True
                finally:
                    self._retry_database_call(cleanup.remove_stale_files, attempt)
        except JobClaimedError:
            return True
        except StoppedError, SupersededError:
            pass
        with suppress(StoppedError):
            return not self._retry_database_call(Attempt.is_pending, database, job_id)
        return False

    def _run_attempt(self, attempt: Attempt) -> bool:
        """Run one attempt and store its outcome. Return whether the job needs another."""
        try:
            match outcome := self._run_job_process(attempt):
                case DiskFull():
                    self._wait_for_disk_space(attempt, outcome.free_bytes + MIN_FREED_BYTES)
                    return True
                case JobFailure():
                    self._retry_database_call(attempt.set_status, "failed", outcome.error_message)
                case JobExit(code=0):
                    self._retry_database_call(attempt.set_status, "succeeded")
                case JobExit(code=int(code)):
                    return self._retry_database_call(attempt.record_crash, _format_crash(code))
                case _:  # the lease expired, which does not count as a crash
                    return True
        except StoppedError:
            self._retry_database_call(attempt.set_status, self.status_if_stopped)
            raise
        except SupersededError:
            raise
        except Exception as error:
            logger.exception("Failed to supervise run %s", attempt.run_id)
            message = f"The worker could not start the run or store its results: {error}"
            self._retry_database_call(attempt.set_status, "failed", message[:MAX_ERROR_LENGTH])
        return False

    def _run_job_process(self, attempt: Attempt) -> AttemptOutcome:
        scratch_directory = cleanup.get_scratch_directory(attempt)
        try:
            scratch_directory.mkdir(parents=True)
        except OSError as error:
            if is_disk_full(error):
                return DiskFull(free_bytes=shutil.disk_usage(attempt.database.settings.home).free)
            raise
        self._retry_database_call(cleanup.remove_stale_files, attempt, scratch_directory)
        # If this check passes, any later attempt will find `scratch_directory` and remove it.
        self._retry_database_call(attempt.require_current)
        while self.heartbeat.lease_deadline < monotonic():
            self._sleep_while_current(attempt)
        self.fork_server.start_job(self._build_request(attempt))
        try:
            return self._store_messages(attempt)
        finally:
            self.fork_server.stop_job()

    def _store_messages(self, attempt: Attempt) -> AttemptOutcome:
        """Renew the lease and store the job process's messages until it exits."""
        failure: JobFailure | DiskFull | None = None
        run_directory = attempt.database.settings.get_run_directory(attempt.run_id)
        checkpoint_name = attempt.resume_state.checkpoint.file if attempt.resume_state else None
        while not self.stop_event.is_set():
            self.fork_server.renew_lease(self.heartbeat.lease_deadline)
            match message := self.fork_server.receive_message(POLL_SECONDS):
                case None:
                    self._retry_database_call(attempt.require_current)
                case JobExit():
                    return failure or message
                case JobFailure() | DiskFull():
                    failure = message
                case _:
                    self._retry_database_call(attempt.save_message, message)
            if isinstance(message, Progress):
                self.on_progress(message)
            elif isinstance(message, Checkpoint) and message.file != checkpoint_name:
                if checkpoint_name:
                    (run_directory / checkpoint_name).unlink(missing_ok=True)
                checkpoint_name = message.file
        raise StoppedError

    def _build_request(self, attempt: Attempt) -> JobRequest:
        settings = attempt.database.settings
        return JobRequest(
            spec=attempt.spec,
            datasets_directory=settings.dataset_registry.root,
            models_directory=settings.model_store.models_directory,
            weights_directory=settings.model_store.weights_directory,
            run_directory=settings.get_run_directory(attempt.run_id),
            scratch_directory=cleanup.get_scratch_directory(attempt),
            log_path=settings.get_log_path(attempt.run_id),
            device=self.fork_server.device,
            added_analyses=attempt.added_analyses,
            fingerprint=attempt.fingerprint,
            resume_state=attempt.resume_state,
            lease_deadline=self.heartbeat.lease_deadline,
        )

    def _wait_for_disk_space(self, attempt: Attempt, required_bytes: int) -> None:
        """Wait instead of failing the run, because every queued run would then fail in the same way."""
        home, deadline = attempt.database.settings.home, monotonic() + DISK_FULL_TIMEOUT_SECONDS
        progress = Progress(phase=f"The disk is full. {DISK_FULL_ADVICE}", fraction=0)
        logger.warning("Run %s is paused. %s.", attempt.run_id, progress.phase)
        self.on_progress(progress)
        self._retry_database_call(attempt.save_message, progress)
        while shutil.disk_usage(home).free < required_bytes and monotonic() < deadline:
            self._sleep_while_current(attempt)

    def _sleep_while_current(self, attempt: Attempt) -> None:
        self._sleep_unless_stopped(POLL_SECONDS)
        self._retry_database_call(attempt.require_current)

    def _sleep_unless_stopped(self, seconds: float) -> None:
        if self.stop_event.wait(seconds):
            raise StoppedError

    def _retry_database_call[*Arguments, Result](
        self, action: Callable[[*Arguments], Result], *arguments: *Arguments
    ) -> Result:
        """Call `action`, retrying transient database errors every `RETRY_SECONDS` until stopped.

        The job process keeps running until its lease expires, and its messages are buffered.
        """
        retrying = Retrying(
            retry=retry_if_exception(is_transient_error),
            wait=wait_fixed(RETRY_SECONDS),
            before_sleep=_log_database_error,
            sleep=self._sleep_unless_stopped,
        )
        return retrying(action, *arguments)


def _log_database_error(state: RetryCallState) -> None:
    error = state.outcome.exception() if state.outcome else None
    message = str(getattr(error, "orig", error)).strip()
    advice = f" {DISK_FULL_ADVICE}." if "full" in message or is_disk_full(error) else ""
    logger.warning("Database call failed; retrying in %s s: %s.%s", RETRY_SECONDS, message, advice)


def _format_crash(exit_code: int) -> str:
    if exit_code == -signal.SIGKILL:
        return f"The run's process was killed, most likely by the out-of-memory killer. {MEMORY_ADVICE}"
    reason = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
    return f"The run's process crashed ({reason}). See the run's log."
