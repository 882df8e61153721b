"""The `send` command, which uploads the reports in the outbox."""

from pathlib import Path
from typing import Annotated

import typer

from layerspectra.schemas.api import DEFAULT_URL
from layerspectra_cli.options import UrlOption
from layerspectra_cli.output import console
lazy from layerspectra.client import Client
lazy from layerspectra.sdk.outbox import send_pending_reports


def send_reports(
    files: Annotated[list[Path] | None, typer.Argument(help="Default: all reports in the outbox.")] = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Upload the reports that `Tracker` or `analyze` could not send, and print each run's ID."""
    with Client(url) as client:
        runs = send_pending_reports(client, files or None)
        for run in runs:
            console.print_status(f"Sent {run.name}: {client.url}/runs/{run.id}")
            console.write_stdout(run.id)
    if not runs:
        console.print_status("No results are waiting to be sent.")
