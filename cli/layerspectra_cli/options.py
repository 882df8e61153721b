"""Arguments and options that several commands share."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Annotated, Any

import typer

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import parse_json
lazy from layerspectra.client import Client
lazy from layerspectra_cli.local_client import create_local_client, open_database

MAX_FILE_BYTES = 2**20
RunIdArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run ID.")]
RunOrGroupIdArgument = Annotated[str, typer.Argument(metavar="ID", help="A run ID or a group ID.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on standard output.")]
UrlOption = Annotated[
    str,
    typer.Option(
        envvar="LAYERSPECTRA_URL", help="The server's URL. If it requires a token, set LAYERSPECTRA_TOKEN."
    ),
]
OptionalUrlOption = Annotated[
    str | None,
    typer.Option(envvar="LAYERSPECTRA_URL", help="A server's URL. Default: read the local database."),
]
OverwriteOption = Annotated[bool, typer.Option("--replace", help="Overwrite an existing file.")]
WaitOption = Annotated[bool, typer.Option("--wait", help="Wait for completion, then print the results.")]
ForegroundOption = Annotated[bool, typer.Option("--here", help="Train in the foreground, without a server.")]
ForegroundDeviceOption = Annotated[str | None, typer.Option(help="cpu, mps or cuda:N. Implies --here.")]
IdempotencyKeyOption = Annotated[
    str | None,
    typer.Option("--idempotency-key", help="Repeating a request with the same key queues nothing more."),
]


def open_client(url: str | None) -> AbstractContextManager[Client]:
    """Return a client of the server at `url`, or of the local database if `url` is empty."""
    return Client(url) if url else create_local_client(open_database())


def is_foreground_requested(foreground: bool, device: str | None, idempotency_key: str | None) -> bool:
    if idempotency_key and (foreground or device):
        raise LayerSpectraError(
            "An idempotency key applies to server requests only: omit --idempotency-key with --here."
        )
    return bool(foreground or device)


def check_output_path(path: Path, overwrite: bool) -> Path:
    """Return `path`, unless it is an existing file and `overwrite` is False."""
    if path.is_file() and not overwrite:
        raise LayerSpectraError(f"{path} exists. Name another file, or add --replace.")
    return path


def read_json(file: typer.FileBinaryRead) -> Any:
    if len(content := file.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
        raise LayerSpectraError(f"{file.name} exceeds the request size limit of {MAX_FILE_BYTES >> 20} MiB.")
    return parse_json(content)
