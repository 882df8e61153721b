"""Imports an uploaded archive in a child process, because decoding is slow and may import torch."""

from pathlib import Path

from pydantic import BaseModel

from layerspectra.data.loading import add_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.runtime.subprocess_rpc import hide_server_paths, run_in_subprocess, serve_requests
from layerspectra.spec.dataset_catalog import ImportOptions

CRASH_MESSAGE = "The archive could not be read. See the server's log for the cause."
IO_ERROR_MESSAGE = (
    "The server has insufficient disk space for these images, or cannot write them. See its log."
)


class DatasetImportRequest(BaseModel):
    root: Path  # of the dataset registry
    name: str
    archive: Path
    options: ImportOptions
    replace: bool
    owner: str | None = None


async def import_uploaded_dataset(request: DatasetImportRequest) -> None:
    """Register the archive as a dataset. Errors name files relative to the archive, never by server path."""
    await run_in_subprocess(__name__, request, CRASH_MESSAGE)


def _import_dataset(request: DatasetImportRequest) -> None:
    with hide_server_paths(
        IO_ERROR_MESSAGE,
        hidden_errors=(),
        hidden_directories=[request.root],
        path_labels={request.archive.resolve(): "the archive"},
    ):
        add_dataset(
            DatasetRegistry(request.root),
            request.name,
            request.archive,
            lambda *_: None,
            request.options,
            request.replace,
            uploaded=True,
            owner=request.owner,
        )


if __name__ == "__main__":
    serve_requests(DatasetImportRequest, _import_dataset)
