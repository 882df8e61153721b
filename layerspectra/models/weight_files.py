"""Reading, validation and writing of weight files: users' uploads and runs' final weights."""

import re
from argparse import Namespace
from collections.abc import Mapping
from hashlib import file_digest
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import numpy as np
import torch
from humanize import naturalsize
from pydantic import Field, ValidationError
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from layerspectra.data.file_index import format_truncated_list
from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import ModelStore, WeightsInfo
from layerspectra.record import Schema
from layerspectra.runtime.torch_internals import strip_compiled_prefixes
from layerspectra.schemas.api import MAX_WEIGHTS_BYTES
from layerspectra.spec import MAX_RESOLUTION, ModelSpec

type Shapes = dict[str, tuple[int, ...]]

PROVENANCE_KEY = "layerspectra"  # in a safetensors file's metadata
# Keys under which checkpoints usually store the state dict, in order of preference.
STATE_DICT_KEYS = (
    *("state_dict", "model_state_dict", "model_state", "model", "module", "net", "network", "weights"),
    *("state_dict_ema", "model_ema", "ema"),
)
# Types that `torch.load` may unpickle. Training scripts often save their arguments and a NumPy score.
SAFE_GLOBALS: list[Any] = [Namespace, type(Path()), np.dtype, np.float64().__reduce__()[0]]
SAFE_GLOBALS += [type(np.dtype(name)) for name in ("float32", "float64", "int64")]


class Provenance(Schema):
    """Metadata stored with a run's weights, which is needed to reproduce its results."""

    model: ModelSpec
    resolution: int = Field(ge=1, le=MAX_RESOLUTION)
    mean: list[float] = Field(min_length=3, max_length=3)
    deviation: list[Annotated[float, Field(gt=0)]] = Field(min_length=3, max_length=3)
    classes: list[str] | None  # one per row of the head; empty if it is untrained, None if unknown
    code: str | None = None  # the digest of a custom model's source files


def write_weights(file: Path, tensors: Mapping[str, Tensor], provenance: Provenance | None) -> None:
    # Copy each tensor, because safetensors rejects tied weights that share memory.
    copies = {
        key: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in tensors.items()
    }
    save_file(copies, file, {PROVENANCE_KEY: provenance.model_dump_json()} if provenance else None)


def read_header(file: Path) -> tuple[Shapes, Provenance | None]:
    """Return the tensor shapes and provenance of a safetensors file, without loading the tensors."""
    with safe_open(file, "pt") as reader:
        shapes = {key: tuple(reader.get_slice(key).get_shape()) for key in reader.keys()}  # noqa: SIM118
        provenance_json = (reader.metadata() or {}).get(PROVENANCE_KEY)
    return shapes, Provenance.model_validate_json(provenance_json) if provenance_json else None


def _find_state_dicts(checkpoint: Any, max_depth: int = 3) -> dict[tuple[str, ...], Mapping[str, Tensor]]:
    """Return the state dicts nested in `checkpoint` by key path, excluding optimizer state."""
    if not (isinstance(checkpoint, Mapping) and checkpoint and max_depth) or "param_groups" in checkpoint:
        return {}
    if all(isinstance(key, str) and isinstance(value, Tensor) for key, value in checkpoint.items()):
        return {(): checkpoint}
    return {
        (key, *path): state_dict
        for key, value in checkpoint.items()
        if isinstance(key, str)
        for path, state_dict in _find_state_dicts(value, max_depth - 1).items()
    }


def _select_state_dict(checkpoint: Any, name: str) -> tuple[Mapping[str, Tensor], list[str]]:
    """Return the state dict under the best of `STATE_DICT_KEYS`, or the only one, and the ignored keys."""
    state_dicts = _find_state_dicts(checkpoint)
    standard_paths = [path for path in state_dicts if {*path} <= {*STATE_DICT_KEYS}]
    paths = sorted(standard_paths, key=lambda path: [*map(STATE_DICT_KEYS.index, path)])[:1] or list(
        state_dicts
    )
    if not paths:
        message = f"{name} contains no state dict."
        if isinstance(checkpoint, Mapping) and checkpoint:
            message += f" Its keys are {format_truncated_list(repr(key)[:40] for key in checkpoint)}."
        raise LayerSpectraError(message)
    if len(paths) > 1:
        keys = format_truncated_list(repr(".".join(path))[:60] for path in paths)
        raise LayerSpectraError(
            f"{name} contains several state dicts, under {keys}. "
            "Save only the model's, or store it under the key 'state_dict'."
        )
    ignored_keys: list[str] = []
    for selected_key in paths[0]:
        ignored_keys += [ascii(key)[:40].strip("'") for key in checkpoint if key != selected_key]
        checkpoint = checkpoint[selected_key]
    return checkpoint, ignored_keys


def _load_checkpoint(file: Path, name: str) -> tuple[Any, Provenance | None]:
    """Load a safetensors or PyTorch file without executing code. `name` is used in error messages."""
    with file.open("rb") as stream:
        is_safetensors = stream.read(9)[8:] == b"{"  # an 8-byte length, then a JSON header
    try:
        if is_safetensors:
            return load_file(file), read_header(file)[1]
        with torch.serialization.safe_globals(SAFE_GLOBALS), file.open("rb") as stream:
            return torch.load(stream, "cpu", weights_only=True), None
    except ValidationError as error:
        raise LayerSpectraError(f"{name} has invalid LayerSpectra metadata.") from error
    except Exception as error:  # a damaged file raises many exception types
        unsafe_global = isinstance(error, UnpicklingError) and re.search(r"GLOBAL (\S+)", str(error))
        if unsafe_global or "TorchScript" in str(error):
            content = unsafe_global[1][:100] if unsafe_global else "a TorchScript program"
            raise LayerSpectraError(
                f"{name} contains {content}, and loading that could run code. Save only the weights: "
                "torch.save(model.state_dict(), FILE)."
            ) from error
        raise LayerSpectraError(
            f"{name} is not a safetensors file or a PyTorch checkpoint, or is truncated."
        ) from error


def _validate_tensors(state_dict: Mapping[str, Tensor], name: str) -> None:
    for key, tensor in state_dict.items():
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_complex():
            raise LayerSpectraError(
                f"{key[:100]!r} in {name} is a sparse, quantized, complex or meta tensor."
            )
    # Expanded tensors can be much larger than their file.
    if sum(tensor.nbytes for tensor in state_dict.values()) > MAX_WEIGHTS_BYTES:
        limit = naturalsize(MAX_WEIGHTS_BYTES, binary=True, format="%g")
        raise LayerSpectraError(f"The tensors of {name} exceed the limit of {limit}.")
    if nan_key := next((key for key, tensor in state_dict.items() if tensor.isnan().any()), None):
        raise LayerSpectraError(f"{nan_key[:100]!r} in {name} contains NaN: its training diverged.")


def store_upload(file: Path, name: str, model_store: ModelStore, owner: str | None = None) -> WeightsInfo:
    """Validate an uploaded checkpoint, convert it to safetensors and add it to `model_store`.

    Temporary files are created next to `file`, so they are removed with its directory even if this process
    is killed.
    """
    checkpoint, provenance = _load_checkpoint(file, name)
    state_dict, ignored_keys = _select_state_dict(checkpoint, name)
    _validate_tensors(state_dict, name)
    with TemporaryDirectory(dir=file.parent) as temp_directory:
        converted_file = Path(temp_directory) / "weights.safetensors"
        tensors = {strip_compiled_prefixes(key): tensor for key, tensor in state_dict.items()}
        write_weights(converted_file, tensors, provenance)
        with converted_file.open("rb") as stream:
            digest = file_digest(stream, "sha256").hexdigest()
        info = WeightsInfo(
            id=digest[:16],
            name=name,
            bytes=converted_file.stat().st_size,
            tensors=len(state_dict),
            model=provenance.model.model_copy(update={"weights": None}).title if provenance else None,
            owner=owner,
        )
        stored_info = model_store.add_weights(converted_file, info)
    return stored_info.model_copy(update={"left_out": format_truncated_list(ignored_keys) or None})
