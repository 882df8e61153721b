"""Exports a run's trained model in a child process, because exporting needs torch."""

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from layerspectra.models.model_store import ModelStore
from layerspectra.record import Setup
from layerspectra.runtime.subprocess_rpc import hide_server_paths, run_in_subprocess, serve_requests
from layerspectra.spec import RunSpec
lazy from layerspectra.models.torch_export import write_network

CRASH_MESSAGE = "The network could not be exported. The server may be out of memory; see its log."
IO_ERROR_MESSAGE = (
    "The server cannot read this run's weights or write its network. See its log for the cause."
)


class ExportRequest(BaseModel):
    spec: RunSpec
    setup: Setup
    run_directory: Path
    output_path: Path
    models_directory: Path
    weights_directory: Path
    lock_path: Path


async def export_model(
    spec: RunSpec,
    setup: Setup,
    run_directory: Path,
    output_path: Path,
    model_store: ModelStore,
    lock_path: Path,
) -> None:
    """Write the model in `run_directory` to `output_path`. Exports that share `lock_path` run serially."""
    request = ExportRequest(
        spec=spec,
        setup=setup,
        run_directory=run_directory,
        output_path=output_path,
        models_directory=model_store.models_directory,
        weights_directory=model_store.weights_directory,
        lock_path=lock_path,
    )
    await run_in_subprocess(__name__, request, CRASH_MESSAGE)


def _write_export(request: ExportRequest) -> None:
    model_store = ModelStore(request.models_directory, request.weights_directory)
    # The lock comes before the import of torch, so that a waiting process uses little memory.
    with hide_server_paths(IO_ERROR_MESSAGE), FileLock(request.lock_path):
        write_network(request.spec, request.setup, request.run_directory, request.output_path, model_store)


if __name__ == "__main__":
    serve_requests(ExportRequest, _write_export)
