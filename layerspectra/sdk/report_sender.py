"""Delivery of a run's reports from a background thread, so that a slow server does not block training."""

import logging
from contextlib import ExitStack
from threading import Lock, Thread

from layerspectra.client import ApiError, Client
from layerspectra.client.reports import SUPERSEDED_STATUS
from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.report import Report
from layerspectra.sdk import outbox

FINAL_REPORT_TIMEOUT_SECONDS = 30

logger = logging.getLogger("layerspectra")


class ReportSender:
    """Sends only the latest report, which includes the earlier ones. The outbox keeps it until then."""

    def __init__(self, server: str | Client) -> None:
        self._client = Client(server) if isinstance(server, str) else server
        self._lock = Lock()  # guards the outbox file, `_latest_report` and `_thread`
        self._latest_report: Report | None = None
        self._thread: Thread | None = None
        self._is_failing, self._heartbeat = False, ExitStack()
        self._delivered_epochs = 0
        self.run_id: str | None = None

    def post_report(self, report: Report) -> None:
        """Save `report` in the outbox, and schedule its delivery."""
        if self._latest_report is None and not report.finished:
            self._heartbeat.enter_context(self._client.heartbeat(report.key))
        with self._lock:
            try:
                outbox.save_report(report)
            except OSError as error:
                logger.warning(
                    "LayerSpectra could not save its report in %s: %s", outbox.get_outbox_directory(), error
                )
            self._latest_report = report
            if self._thread is None:
                self._thread = Thread(target=self._deliver_reports, daemon=True)
                self._thread.start()

    def wait_for_delivery(self) -> None:
        """Wait for the last report, then stop the heartbeat. The server then fails an unfinished run."""
        with self._heartbeat:
            if thread := self._thread:
                thread.join(FINAL_REPORT_TIMEOUT_SECONDS)
                if thread.is_alive():
                    self._log_failure(f"No response within {FINAL_REPORT_TIMEOUT_SECONDS} s.")

    def _deliver_reports(self) -> None:
        report = None
        while True:
            with self._lock:
                if self._latest_report is None or self._latest_report is report:
                    self._thread = None
                    return
                report = self._latest_report
            try:
                self._send_report(report)
                self._is_failing = False
                with self._lock:
                    if self._latest_report is report:
                        outbox.get_report_path(report).unlink(missing_ok=True)
            except Exception as error:  # the URL may serve anything, and the next report must still be tried
                self._log_failure(str(error) if isinstance(error, LayerSpectraError) else repr(error))

    def _send_report(self, report: Report) -> None:
        """Send the new epochs, or the whole report if the server lacks the earlier ones."""
        try:
            self.run_id = self._client.send(report.after(self._delivered_epochs)).id
            self._delivered_epochs = report.last_epoch
        except ApiError as error:
            if error.status != SUPERSEDED_STATUS:
                raise
            if self._delivered_epochs:  # else `layerspectra send` has already delivered a later report
                self._delivered_epochs = 0
                self._send_report(report)

    def _log_failure(self, reason: str) -> None:
        """Log the first of consecutive failures."""
        if not self._is_failing:
            logger.warning(
                "LayerSpectra could not send its results to %s. %s They are saved in %s; run "
                "`layerspectra send` to upload them.",
                self._client.url,
                reason,
                outbox.get_outbox_directory(),
            )
        self._is_failing = True
