"""Previews and validates models for a process that must not import torch.

One child process serves all requests. It starts at the first request and keeps running, because importing
torch takes far longer than inspecting a model.
"""

import atexit
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Literal

from pydantic import BaseModel

from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.findings.advice import add_preview_advice
from layerspectra.models.model_store import ModelStore
from layerspectra.record import AdviceInputs
from layerspectra.runtime.child_process import ChildProcess
from layerspectra.runtime.subprocess_rpc import call_child, serve_requests
from layerspectra.schemas.api import PreviewRequest
from layerspectra.schemas.results import Results
from layerspectra.spec import ModelSpec, RunSpec, raise_validation_error
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra.spec.model_catalog import MODELS
lazy from layerspectra.models.factory import ResolutionError
lazy from layerspectra.models.initial_weights import NormalizationError, WeightsError
lazy from layerspectra.models.inspection import choose_default_resolution, describe_model
lazy from layerspectra.models.third_party import list_library_models
lazy from layerspectra.models.truncation import CutError

TIMEOUT_SECONDS = 50  # includes waiting for earlier requests; shorter than the HTTP client's timeout
LAYER_NAME_RESOLUTION = 32  # every built-in model accepts it, and layer names do not depend on it or on width
CHILD_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
TIMEOUT_MESSAGE = "The model could not be inspected in time. Try again."

type Operation = Literal["default_resolution", "layer_names", "preview"]


class InspectorError(LayerSpectraError):
    """The inspector process timed out or exited without a response."""


class ModelQuery(BaseModel):
    operation: Operation
    model: ModelSpec
    resolution: int
    class_count: int
    store_directories: tuple[Path, Path] | None  # the arguments of `ModelStore`


class InspectionRequest(BaseModel):
    query: ModelQuery | None = None  # None requests the names of the third-party libraries' models


class InspectionResponse(BaseModel):
    """The fields that the operation sets, or else `validation_errors` (messages by field path)."""

    names: list[str] = []
    resolution: int | None = None
    preview: tuple[Results, AdviceInputs] | None = None
    validation_errors: dict[str, str] = {}


class Inspector:
    """A thread-safe client of the inspector process, which it restarts when needed."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._process: ChildProcess | None = None

    def send_request(self, request: InspectionRequest, timeout: float = TIMEOUT_SECONDS) -> str:
        """Return the JSON of an `InspectionResponse`, or raise `InspectorError` after `timeout` seconds."""
        deadline = monotonic() + timeout
        if not self._lock.acquire(timeout=timeout):
            raise InspectorError(TIMEOUT_MESSAGE)
        try:
            if self._process:
                with suppress(EOFError):  # the process may have died while it was idle
                    return call_child(self._process, request, deadline - monotonic())
                self.close()
            self._process = ChildProcess(__name__, environment=CHILD_ENVIRONMENT)
            return call_child(self._process, request, deadline - monotonic())
        except BaseException as error:
            self.close()  # or a late response would be taken for the next request's
            if isinstance(error, TimeoutError | EOFError):
                raise InspectorError(TIMEOUT_MESSAGE) from error
            raise
        finally:
            self._lock.release()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()


_inspector = Inspector()
atexit.register(_inspector.close)


def preview_model(request: PreviewRequest, model_store: ModelStore | None = None) -> Results:
    """Return the results that need no data: the model's layers, costs and advice."""
    model, resolution = request.model, request.resolution
    if request.adapt and _may_have_default_resolution(model):
        response = _inspect_model("default_resolution", model, resolution, request.classes, model_store)
        resolution = response.resolution or resolution
    response = _inspect_model("preview", model, resolution, request.classes, model_store)
    assert response.preview
    results, advice_inputs = response.preview
    # Advice is derived in this process, so that changing other form fields reuses the cached response.
    add_preview_advice(results, advice_inputs, model, request.base)
    return results


def list_model_names(model_store: ModelStore) -> list[str]:
    """Return the names of the built-in, custom and third-party models."""
    return [*MODELS, *model_store.list_custom_names(), *_get_response(InspectionRequest()).names]


def validate_models(
    specs: Sequence[RunSpec], model_store: ModelStore | None, datasets: Mapping[str, DatasetInfo]
) -> list[RunSpec]:
    """Return `specs` with model-dependent defaults filled in. Raise `ValidationError` if any cannot run."""
    return [_validate_model(spec, model_store, datasets[spec.data.name].classes) for spec in specs]


def _validate_model(spec: RunSpec, model_store: ModelStore | None, class_count: int) -> RunSpec:
    def inspect_model(operation: Operation, model: ModelSpec, resolution: int | None) -> InspectionResponse:
        assert resolution, "the spec's defaults must be resolved"
        try:
            return _inspect_model(operation, model, resolution, class_count, model_store, "data.resolution")
        except InspectorError as error:
            raise_validation_error({"model.name": str(error)})

    model, layer_name = spec.model, spec.training.compressed_layer
    if _may_have_default_resolution(model) and "resolution" not in spec.data.model_fields_set:
        resolution = inspect_model("default_resolution", model, spec.data.resolution).resolution
        spec = spec.with_resolution(resolution) if resolution else spec
    if _may_have_default_resolution(model) or model.cut_after:
        layer_names = inspect_model("layer_names", model, spec.data.resolution).names
    elif layer_name:
        full_width_model = model.model_copy(update={"width_divisor": 1, "widths": {}})
        layer_names = inspect_model("layer_names", full_width_model, LAYER_NAME_RESOLUTION).names
    else:
        return spec
    if layer_name and layer_name not in layer_names:
        message = format_unknown_name(f"{model.title} layer", layer_name, layer_names)
        raise_validation_error({"training.compressed_layer": message})
    return spec


def _may_have_default_resolution(model: ModelSpec) -> bool:
    return bool(model.weights or not model.family)


def _inspect_model(
    operation: Operation,
    model: ModelSpec,
    resolution: int,
    class_count: int,
    model_store: ModelStore | None,
    resolution_path: str = "resolution",
) -> InspectionResponse:
    """Run one query, raising its validation errors. Those about the resolution use `resolution_path`."""
    query = ModelQuery(
        operation=operation,
        model=model,
        resolution=resolution,
        class_count=class_count,
        store_directories=None,
    )
    file_versions: tuple[str, ...] = ()
    if model_store:
        query.store_directories = (
            model_store.models_directory.absolute(),
            model_store.weights_directory.absolute(),
        )
        file_versions = _get_file_versions(model, model_store)
    response = _get_response(InspectionRequest(query=query), file_versions)
    if errors := response.validation_errors:
        raise_validation_error(
            {resolution_path if path == "resolution" else path: message for path, message in errors.items()}
        )
    return response


def _get_file_versions(model: ModelSpec, model_store: ModelStore) -> tuple[str, ...]:
    """Identify the current state of the files that `model` depends on."""
    versions = []
    if model.name.startswith("custom:"):
        paths = (path for path in model_store.models_directory.rglob("*.py") if path.is_file())
        versions += [f"{path} {path.stat().st_mtime_ns} {path.stat().st_size}" for path in paths]
    if model.weights:
        versions += [weights.name for weights in model_store.list_weights() if weights.id == model.weights]
    return tuple(versions)


def _get_response(request: InspectionRequest, file_versions: tuple[str, ...] = ()) -> InspectionResponse:
    # The cache holds JSON, because callers modify the response.
    return InspectionResponse.model_validate_json(
        _send_cached_request(request.model_dump_json(), file_versions)
    )


@lru_cache(maxsize=256)
def _send_cached_request(request_json: str, file_versions: tuple[str, ...]) -> str:
    """Send a request. `file_versions` only extends the cache key, so that an edited file is read again."""
    return _inspector.send_request(InspectionRequest.model_validate_json(request_json))


def _handle_request(request: InspectionRequest) -> InspectionResponse:
    if (query := request.query) is None:
        return InspectionResponse(names=list_library_models())
    try:
        return _run_query(query)
    except Exception as error:  # a custom model can raise anything
        message = str(error) if isinstance(error, LayerSpectraError) else f"{type(error).__name__}: {error}"
        field_paths: dict[type, str] = {
            ResolutionError: "resolution",
            CutError: "model.cut_after",
            WeightsError: "model.weights" if query.model.weights else "model.pretrained",
            NormalizationError: "model.mean",
        }
        return InspectionResponse(validation_errors={field_paths.get(type(error), "model.name"): message})


def _run_query(query: ModelQuery) -> InspectionResponse:
    model_store = ModelStore(*query.store_directories) if query.store_directories else None
    arguments = query.model, query.resolution, query.class_count, model_store
    if query.operation == "default_resolution":
        return InspectionResponse(resolution=choose_default_resolution(*arguments))
    results, advice_inputs = describe_model(*arguments, include_edits=query.operation == "preview")
    if query.operation == "layer_names":
        return InspectionResponse(names=[layer.name for layer in results.layers if layer.fan_in])
    return InspectionResponse(preview=(results, advice_inputs))


if __name__ == "__main__":
    serve_requests(InspectionRequest, _handle_request)
