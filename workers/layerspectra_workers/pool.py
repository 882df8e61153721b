"""Keeps one worker process running per device."""

import logging
from collections.abc import Sequence
from threading import Event

from layerspectra.runtime.child_process import ChildProcess
from layerspectra_workers import hardware

WORKER_MODULE = "layerspectra_workers.worker"
EXIT_CANNOT_SERVE = 3  # a worker's exit code if its device is taken or its home directory is the wrong one
POLL_SECONDS = 1
STOP_TIMEOUT_SECONDS = 10
logger = logging.getLogger(__name__)


def detect_device_names(requested_names: Sequence[str] = ()) -> list[str]:
    """Return the canonical names of the requested devices, or of the default devices if none is requested."""
    return [device.name for device in hardware.detect_devices(list(requested_names))]


def run_worker_pool(devices: Sequence[str], stop_event: Event) -> None:
    """Run and restart the workers until `stop_event` is set or all have exited with `EXIT_CANNOT_SERVE`.

    No worker is running when this returns.
    """
    workers = {device: ChildProcess(WORKER_MODULE, device) for device in devices}
    try:
        while workers and not stop_event.wait(POLL_SECONDS):
            for device, worker in list(workers.items()):
                if (exit_code := worker.exit_code) is None:
                    continue
                workers.pop(device).close()
                if exit_code != EXIT_CANNOT_SERVE:
                    logger.warning("The worker on %s exited with code %d; restarting it.", device, exit_code)
                    workers[device] = ChildProcess(WORKER_MODULE, device)
    finally:
        for worker in workers.values():
            with worker:
                worker.stop_gracefully(STOP_TIMEOUT_SECONDS)
