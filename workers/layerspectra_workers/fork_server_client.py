"""The supervisor's connection to its fork server, and through it to one job process at a time."""

import os
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from time import monotonic

from pydantic import ValidationError

from layerspectra.runtime.child_process import ChildProcess
from layerspectra_workers.protocol import (
    JOB_MESSAGE_ADAPTER,
    Command,
    JobExit,
    JobMessage,
    JobRequest,
    LeaseRenewal,
)

FORK_SERVER_MODULE = "layerspectra_workers.fork_server"
# By default glibc returns each freed activation to the kernel, and page-faults it in for the next batch.
ALLOCATOR_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**29)}
STOP_TIMEOUT_SECONDS = 2

type MessageQueue = SimpleQueue[JobMessage | ValidationError | EOFError]


class ForkServerClient:
    """Owns a fork server for `device`, and restarts it for the next job if it has died."""

    def __init__(self, device: str) -> None:
        self.device, self._lease_deadline, self._is_job_running = device, 0.0, False
        self._start_server()

    def start_job(self, request: JobRequest) -> None:
        if self._server.exit_code is not None:
            self._server.stop_gracefully(timeout=0)
            self._start_server()
        self._is_job_running = True
        self._send_command(request)

    def renew_lease(self, lease_deadline: float) -> None:
        if lease_deadline != self._lease_deadline:
            self._send_command(LeaseRenewal(lease_deadline=lease_deadline))

    def receive_message(self, timeout: float) -> JobMessage | None:
        """Return the job's next message, or None after `timeout` seconds. The last one is a `JobExit`."""
        try:
            message = self._messages.get(timeout=timeout)
        except Empty:
            return None
        if isinstance(message, ValidationError):
            raise message
        if isinstance(message, EOFError):  # the fork server has died, and its job process with it
            message = JobExit(code=self._server.stop_gracefully(STOP_TIMEOUT_SECONDS) or 1)
        self._is_job_running = not isinstance(message, JobExit)
        return message

    def stop_job(self) -> None:
        """Kill the job process if there is one, wait for its exit, and discard its unread messages."""
        deadline = monotonic() + STOP_TIMEOUT_SECONDS
        if self._is_job_running:
            self.renew_lease(0)
        while self._is_job_running and monotonic() < deadline:
            with suppress(ValidationError):
                self.receive_message(STOP_TIMEOUT_SECONDS)
        if self._is_job_running:
            self.close()

    def close(self) -> None:
        """Kill the fork server and its job process."""
        self._server.kill()
        self._server.channel.writer.close()
        self._is_job_running = False

    def _start_server(self) -> None:
        environment = ALLOCATOR_ENVIRONMENT | {**os.environ, "PYTHONIOENCODING": "utf-8"}
        self._server = ChildProcess(FORK_SERVER_MODULE, self.device, environment=environment)
        self._messages: MessageQueue = SimpleQueue()
        Thread(target=_buffer_messages, args=(self._server, self._messages), daemon=True).start()

    def _send_command(self, command: Command) -> None:
        self._lease_deadline = command.lease_deadline
        self._server.channel.send_message(command)


def _buffer_messages(server: ChildProcess, messages: MessageQueue) -> None:
    """Drain the pipe, so that the job keeps running while the supervisor waits for the database."""
    with server.channel.reader:
        while True:
            try:
                messages.put(server.channel.receive_message(JOB_MESSAGE_ADAPTER))
            except ValidationError as error:
                messages.put(error)
            except EOFError as error:
                messages.put(error)
                return
