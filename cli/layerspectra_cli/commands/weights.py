"""Commands that upload, list, delete and download weights on a running server."""

from pathlib import Path
from typing import Annotated

import typer
from humanize import naturalsize

from layerspectra.schemas.api import DEFAULT_URL
from layerspectra_cli.options import OverwriteOption, RunIdArgument, UrlOption, check_output_path
from layerspectra_cli.output import console
lazy from layerspectra.client import Client


def add_weights(
    file: Annotated[Path, typer.Argument(help="Safetensors, or a PyTorch checkpoint.")],
    name: Annotated[str | None, typer.Option(help="The display name. Default: the file's name.")] = None,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Upload weights, and print the id for a spec's model.weights."""
    with Client(url) as client:
        stored = client.upload_weights(file, name)
    console.print_status(f"Stored {stored.name}: {stored.tensors:,} tensors, {naturalsize(stored.bytes)}.")
    if stored.left_out:
        console.print_status(f"Left out of the file: {stored.left_out}.")
    console.write_stdout(stored.id)


def list_weights(url: UrlOption = DEFAULT_URL) -> None:
    """List the uploaded weights."""
    with Client(url) as client:
        stored = client.weights()
    if not stored:
        console.print_status("No weights have been uploaded. `layerspectra weights add FILE` adds some.")
    rows = [[info.id, info.name, f"{info.tensors:,}", naturalsize(info.bytes)] for info in stored]
    console.print_table(["Id", "Name", "Tensors", "Size"], rows)


def delete_weights(
    weights_id: Annotated[str, typer.Argument(metavar="ID", help="From `weights list`.")],
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Remove uploaded weights. Finished runs keep their own."""
    with Client(url) as client:
        client.delete_weights(weights_id)
    console.print_status(f"Deleted {weights_id}.")


def download_weights(
    run_id: RunIdArgument,
    file: Annotated[Path | None, typer.Argument(help="Default: run-RUN.safetensors.")] = None,
    replace: OverwriteOption = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Save a run's trained weights as safetensors."""
    file = check_output_path(file or Path(f"run-{run_id}.safetensors"), replace)
    with Client(url) as client:
        console.print_status(f"Saved {client.download_weights(run_id, file)}.")
