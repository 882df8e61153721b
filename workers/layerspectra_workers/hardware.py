"""Describes a worker's device and its memory use, without importing torch."""

import re
import socket
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version

import psutil

from layerspectra.runtime.cpu_info import get_cpu_name
from layerspectra.subprocesses.device_detection import query_device_properties
from layerspectra_backend.store import file_locks
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.workers import DeviceKind, HardwareInfo

QUERY_TIMEOUT_SECONDS = 2


@dataclass(frozen=True)
class DetectedDevice:
    """A device that a worker can serve. Only CUDA devices have `title`, `memory_bytes` and `uuid`."""

    name: str
    title: str | None = None
    memory_bytes: int | None = None
    uuid: str | None = None  # independent of CUDA_VISIBLE_DEVICES

    @property
    def lock_name(self) -> str:
        return f"device-{self.uuid or self.name.replace(':', '-')}"

    def describe_hardware(self, database: Database) -> HardwareInfo:
        return HardwareInfo(
            host=socket.gethostname(),
            device=self.name,
            kind=get_device_kind(self.name),
            title=self.title or get_cpu_name(),
            memory_bytes=self.memory_bytes or psutil.virtual_memory().total,
            version=version("layerspectra"),
            slot=file_locks.get_lock_path(database, self.lock_name).stem,
        )

    def query_used_bytes(self) -> int | None:
        """Return the memory in use by all processes, or None if `nvidia-smi` fails."""
        if self.uuid is None:
            memory = psutil.virtual_memory()
            return int(memory.total - memory.available)
        arguments = ["--query-gpu=memory.used", "--format=csv,noheader,nounits", f"--id=GPU-{self.uuid}"]
        with suppress(OSError, ValueError, subprocess.TimeoutExpired):
            result = subprocess.run(
                ["nvidia-smi", *arguments], capture_output=True, timeout=QUERY_TIMEOUT_SECONDS
            )
            return int(result.stdout) * 2**20
        return None


def get_device_kind(device: str) -> DeviceKind:
    return "cpu" if device.startswith("cpu") else "gpu"


def detect_devices(requested_names: list[str]) -> list[DetectedDevice]:
    """Return the named devices, or the default ones. `cpu:N` names an additional worker on the same CPU."""
    cpu_names = [name for name in requested_names if re.fullmatch(r"cpu(:(0|[1-9][0-9]{0,3}))?", name)]
    other_names = [name for name in requested_names if name not in cpu_names]
    devices = []
    if other_names or not requested_names:
        devices += [DetectedDevice(**properties) for properties in query_device_properties(other_names)]
    devices += [DetectedDevice(name.removesuffix(":0")) for name in cpu_names]
    return list(dict.fromkeys(devices))
