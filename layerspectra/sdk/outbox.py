"""The directory in which reports are kept until a server accepts them. It does not import torch."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path

from platformdirs import user_data_path
from pydantic import ValidationError

from layerspectra.client import ApiError, Client
from layerspectra.client.reports import SUPERSEDED_STATUS
from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.schemas.api import Run
from layerspectra.schemas.report import Report

logger = logging.getLogger("layerspectra")


def get_outbox_directory() -> Path:
    home = os.environ.get("LAYERSPECTRA_HOME") or user_data_path("layerspectra", appauthor=False)
    return Path(home).expanduser() / "outbox"


def get_report_path(report: Report) -> Path:
    return get_outbox_directory() / f"{report.key}.json"


def save_report(report: Report) -> None:
    """Write `report` atomically, replacing the earlier report of the same run."""
    get_outbox_directory().mkdir(parents=True, exist_ok=True)
    with write_atomically(get_report_path(report)) as path:
        path.write_text(report.model_dump_json(), encoding="utf-8")


def send_pending_reports(client: Client, files: Iterable[Path] | None = None) -> list[Run]:
    """Send report files to a server.

    Args:
        client: The server's client.
        files: The files to send, which are not deleted. By default the outbox's files, oldest first, each of
            which is deleted once the server has it or a later report of the same run.

    Returns:
        The runs that were created or updated.

    Raises:
        LayerSpectraError: After all files have been tried, if any failed. The message names each one.
    """
    runs, error_messages = [], []
    for file in _list_pending_files() if files is None else map(Path, files):
        try:
            modified_at = file.stat().st_mtime_ns
            runs += _send_file(client, file)
            if files is None and file.stat().st_mtime_ns == modified_at:  # else a tracker has replaced it
                file.unlink()
        except ValidationError as error:
            first_error = error.errors()[0]
            description = f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}".removeprefix(": ")
            error_messages.append(f"{file} is not a report of `analyze` or `Tracker` ({description}).")
        except (ApiError, OSError, UnicodeError) as error:
            error_messages.append(f"{file}: {error}")
    if error_messages:
        raise LayerSpectraError(
            "\n".join([f"Sent {len(runs)}, but not {len(error_messages)}:", *error_messages])
        )
    return runs


def _send_file(client: Client, file: Path) -> list[Run]:
    report = Report.model_validate_json(file.read_text(encoding="utf-8-sig"))
    try:
        return [client.send_last(report)]
    except ApiError as error:
        if error.status != SUPERSEDED_STATUS or report.since:
            raise
        logger.warning("Skipping %s. %s", file, error)
        return []


def _list_pending_files() -> list[Path]:
    return sorted(get_outbox_directory().glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
