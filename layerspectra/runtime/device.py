"""Device selection, and every difference between CUDA, MPS and the CPU."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import psutil
import torch

from layerspectra.errors import LayerSpectraError

CPU = torch.device("cpu")
MAX_HOST_BUDGET_BYTES = 3 * 2**30
DRIVER_QUERY_TIMEOUT_SECONDS = 10


def list_default_devices() -> list[str]:
    """Return the name of every CUDA device, else MPS, else the CPU."""
    if torch.cuda.is_available():
        return [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    return ["mps"] if torch.backends.mps.is_available() else ["cpu"]


def resolve_device_name(name: str) -> str:
    """Expand the aliases `auto` and `cuda`. Raise `LayerSpectraError` if the device does not exist."""
    available_names = list(dict.fromkeys([*list_default_devices(), "cpu"]))
    name = {"auto": available_names[0], "cuda": "cuda:0"}.get(name, name)
    if name not in available_names:
        raise LayerSpectraError(
            f"This machine has no device {name!r}. Available devices: {', '.join(available_names)}."
        )
    return name


def select_device(name: str = "auto") -> torch.device:
    """Return the named device. A CUDA device is made current, with deterministic cuDNN kernels."""
    device = torch.device(resolve_device_name(name))
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
    return device


def describe_device(device: torch.device) -> str:
    """Return a CUDA device's model name, else "MPS" or "CPU"."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def get_device_properties(name: str) -> dict[str, Any]:
    """Return `name` and, for a CUDA device, its `title`, `memory_bytes` and `uuid`."""
    if not name.startswith("cuda"):
        return {"name": name}
    properties = torch.cuda.get_device_properties(name)
    return {
        "name": name,
        "title": properties.name,
        "memory_bytes": properties.total_memory,
        "uuid": str(properties.uuid),
    }


def get_driver_version() -> str | None:
    """Return the NVIDIA driver's version, or None if `nvidia-smi` is missing or fails."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        output = subprocess.run(
            command, capture_output=True, text=True, check=True, timeout=DRIVER_QUERY_TIMEOUT_SECONDS
        ).stdout
    except OSError, subprocess.SubprocessError:
        return None
    return output.partition("\n")[0].strip() or None


def has_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and any(capabilities.get(key) for key in ("avx512_bf16", "amx_bf16"))


@cache
def uses_avx512_onednn() -> bool:
    """Return whether oneDNN dispatches to AVX-512 kernels: the CPU has them, and no variable caps the ISA."""
    max_isa = (os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or "ALL").upper()
    is_allowed = max_isa.startswith(("ALL", "DEFAULT", "AVX512", "AVX10"))
    return is_allowed and torch.backends.cpu.get_cpu_capability() == "AVX512"


def get_measurement_device(device: torch.device) -> torch.device:
    """Return the device that measures activations from `device`: the CPU for MPS, which has no float64."""
    return CPU if device.type == "mps" else device


def get_memory_budget(device: torch.device) -> int:
    """Return the maximum size in bytes of one buffer of images or activations on `device`."""
    if device.type == "cuda":
        cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return (torch.cuda.mem_get_info(device)[0] + cached_bytes) // 3
    return min(MAX_HOST_BUDGET_BYTES, int(psutil.virtual_memory().available) // 3)


def get_evaluation_batch_size(device: torch.device, values_per_image: int) -> int:
    """Return a batch size whose largest activation fits a CPU's cache, or is large enough to fill a GPU."""
    values_per_batch = 2**21 if device.type == "cpu" else 2**26
    return min(max(values_per_batch // values_per_image, 4), 1024)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Enforce IEEE float32: no autocast, and no TF32 or bfloat16 inside matrix products and convolutions.

    Do not train under autocast inside this context: only the outermost autocast clears the weight cache.
    """
    backends: Any = torch.backends
    settings = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv]
    previous_precisions = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for setting, precision in zip(settings, previous_precisions, strict=True):
            setting.fp32_precision = precision
