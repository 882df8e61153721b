"""Queries torch's devices in a child process."""

from typing import Any

from pydantic import BaseModel, RootModel

from layerspectra.runtime.child_process import ChildProcess
from layerspectra.runtime.subprocess_rpc import call_once, serve_requests
lazy from layerspectra.runtime.device import get_device_properties, list_default_devices, resolve_device_name

CRASH_MESSAGE = "Device detection failed. Its error output has the cause."


class DetectionRequest(BaseModel):
    names: list[str]


class DetectionResponse(RootModel[list[dict[str, Any]]]):
    pass


def query_device_properties(names: list[str]) -> list[dict[str, Any]]:
    """Return `get_device_properties` of each named device, or of the default devices if `names` is empty."""
    response_json = call_once(ChildProcess(__name__), DetectionRequest(names=names), CRASH_MESSAGE)
    return DetectionResponse.model_validate_json(response_json).root


def _detect_devices(request: DetectionRequest) -> DetectionResponse:
    names = [resolve_device_name(name) for name in request.names] or list_default_devices()
    return DetectionResponse([get_device_properties(name) for name in names])


if __name__ == "__main__":
    serve_requests(DetectionRequest, _detect_devices)
