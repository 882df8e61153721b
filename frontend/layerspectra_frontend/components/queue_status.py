"""The queue position of a run, and warnings about missing workers."""

from collections.abc import Sequence

import dash_mantine_components as dmc

from layerspectra.client import Client
from layerspectra.schemas.api import Device, Run
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

# For each `training.device`: the required worker, and the command that starts one.
WORKER_REQUIREMENTS = {
    "either": ("worker", "layerspectra worker"),
    "gpu": ("GPU worker", "layerspectra worker --device cuda:0"),
    "cpu": ("CPU worker", "layerspectra worker --device cpu"),
}
WORKER_ENVIRONMENT_NOTE = (
    "A worker needs the same LAYERSPECTRA_DATABASE_URL and LAYERSPECTRA_HOME as the server."
)


def _get_available_devices(devices: Sequence[Device]) -> set[str]:
    return {kind for device in devices if device.live for kind in (device.kind, "either")}


def get_unavailable_device(run: Run, devices: Sequence[Device]) -> str | None:
    """Return the device type that a queued run requires, if no live worker has one."""
    requested_device = run.spec.training.device
    return (
        requested_device
        if run.queue_place is not None and requested_device not in _get_available_devices(devices)
        else None
    )


def format_queue_position(run: Run, devices: Sequence[Device]) -> str:
    """Return the queue position of a queued run, or an empty string for any other status."""
    if run.status != "queued":
        return ""
    if run.queue_place is None:  # a foreground command executes it, without a worker
        return "Waiting for a foreground command"
    position = "Next in the queue" if run.queue_place == 1 else f"Number {run.queue_place:,} in the queue"
    return (
        f"{position}, but no {WORKER_REQUIREMENTS[missing_device][0]} is running"
        if (missing_device := get_unavailable_device(run, devices))
        else position
    )


def build_queue_notice(run: Run, devices: Sequence[Device]) -> Component:
    """Build the alert on the page of a queued run."""
    content: list[Component] = [f"{format_queue_position(run, devices)}."]
    if missing_device := get_unavailable_device(run, devices):
        content += [
            " Start one with ",
            dmc.Code(WORKER_REQUIREMENTS[missing_device][1]),
            ". ",
            _build_workers_link(),
        ]
    return dmc.Alert(content, color="yellow" if missing_device else "gray")


def build_stalled_alert(client: Client, devices: Sequence[Device], group: str | None = None) -> Component:
    """Build a warning if queued runs require a device type that no live worker has."""
    if _get_available_devices(devices) == WORKER_REQUIREMENTS.keys():
        return None
    oldest_runs = client.search_runs(
        {"status": ["queued"], "group": group, "descending": False, "limit": 50}
    ).runs
    missing_devices = {get_unavailable_device(run, devices) for run in oldest_runs}
    if not (missing_device := next((kind for kind in WORKER_REQUIREMENTS if kind in missing_devices), None)):
        return None
    worker, command = WORKER_REQUIREMENTS[missing_device]
    affected_runs = "queued runs" if missing_device == "either" else "the runs that require one"
    content = [f"No {worker} is running, so {affected_runs} cannot start. Start one: ", dmc.Code(command)]
    return dmc.Alert([*content, f". {WORKER_ENVIRONMENT_NOTE}"], color="yellow")


def _build_workers_link() -> Component:
    return common.build_link("See the workers", "/workers", inherit=True)
