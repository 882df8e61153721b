"""CPU identification without importing torch."""

import platform
import re
from pathlib import Path

CPU_INFO_PATH = Path("/proc/cpuinfo")


def get_cpu_name() -> str:
    """Return the CPU's model name, or its architecture if the name is unavailable."""
    cpu_info = CPU_INFO_PATH.read_text() if CPU_INFO_PATH.exists() else ""
    match = re.search(r"^model name\s*: (.+)$", cpu_info, re.MULTILINE)
    return match[1] if match else platform.processor() or platform.machine()
