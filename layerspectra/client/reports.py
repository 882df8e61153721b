"""Client methods for runs that are measured outside the server."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Thread

from layerspectra.client.connection import Connection
from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import HEARTBEAT_INTERVAL_SECONDS, Run
from layerspectra.schemas.report import Report

HEARTBEAT_JOIN_TIMEOUT_SECONDS = 3
SUPERSEDED_STATUS = 409


class ReportCalls(Connection):
    def send(self, report: Report) -> Run:
        """Store an external run, or update the run that has the report's key.

        Args:
            report: The run's measurements. Send an unfinished report inside a `heartbeat` block.

        Returns:
            The stored run.

        Raises:
            ApiError: 409 if the stored run is ahead of the report, or 422 if the report is inconsistent.
        """
        headers = {"Content-Type": "application/json"}
        response = self._send_request("POST", "reports", content=report.model_dump_json(), headers=headers)
        return Run.model_validate_json(response.content)

    def send_last(self, report: Report) -> Run:
        """Like `send`, for the last report of a stopped script: an unfinished run fails immediately."""
        run = self.send(report)
        if report.finished:
            return run
        self._send_request("DELETE", "reports", report.key, "heartbeat")
        return Run.model_validate_json(self._send_request("GET", "runs", run.id).content)

    @contextmanager
    def heartbeat(self, key: str) -> Iterator[None]:
        """Keep an unfinished run `running` during a `with` block, by sending heartbeats from a thread.

        Exiting the block marks the run as failed unless a finished report was sent. Heartbeat errors are
        ignored, and an unreachable server delays the exit by at most 3 seconds.

        Args:
            key: The `key` of the run's reports.
        """
        stopped = Event()

        def send_heartbeat_request(method: str) -> None:
            with suppress(LayerSpectraError):
                self._send_request(method, "reports", key, "heartbeat")

        def run_heartbeat_loop() -> None:
            with suppress(RuntimeError):  # the client was closed first
                while not stopped.wait(HEARTBEAT_INTERVAL_SECONDS):
                    send_heartbeat_request("PUT")
                send_heartbeat_request("DELETE")

        thread = Thread(target=run_heartbeat_loop, name="layerspectra-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join(HEARTBEAT_JOIN_TIMEOUT_SECONDS)
