"""Converts uploaded weights in a child process, because converting needs torch and can take minutes."""

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel
from safetensors import SafetensorError

from layerspectra.models.model_store import ModelStore, WeightsInfo
from layerspectra.runtime.subprocess_rpc import hide_server_paths, run_in_subprocess, serve_requests
lazy from layerspectra.models.weight_files import store_upload

CRASH_MESSAGE = (
    "The weights could not be converted. The server may be out of memory, since converting takes about "
    "twice their size; see its log."
)
IO_ERROR_MESSAGE = (
    "The server has insufficient disk space for these weights, or cannot write them. See its log."
)


class ConversionRequest(BaseModel):
    upload_path: Path
    name: str
    owner: str | None
    models_directory: Path
    weights_directory: Path
    lock_path: Path


async def store_weights(
    upload_path: Path, name: str, model_store: ModelStore, lock_path: Path, owner: str | None = None
) -> WeightsInfo:
    """Store an upload as safetensors. Conversions that share `lock_path` run serially, to bound memory."""
    request = ConversionRequest(
        upload_path=upload_path,
        name=name,
        owner=owner,
        models_directory=model_store.models_directory,
        weights_directory=model_store.weights_directory,
        lock_path=lock_path,
    )
    return WeightsInfo.model_validate_json(await run_in_subprocess(__name__, request, CRASH_MESSAGE))


def _convert_weights(request: ConversionRequest) -> WeightsInfo:
    model_store = ModelStore(request.models_directory, request.weights_directory)
    # The lock comes before the import of torch, so that a waiting process uses little memory.
    with (
        hide_server_paths(IO_ERROR_MESSAGE, hidden_errors=(OSError, SafetensorError)),
        FileLock(request.lock_path),
    ):
        return store_upload(request.upload_path, request.name, model_store, request.owner)


if __name__ == "__main__":
    serve_requests(ConversionRequest, _convert_weights)
