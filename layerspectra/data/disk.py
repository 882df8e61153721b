"""Free-space checks and atomic directory creation for large writes."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from humanize import naturalsize

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically


def require_disk_space(
    directory: Path, required_bytes: int, activity: str, hint: str = "Free some space"
) -> None:
    """Create `directory`, and raise unless its disk has `required_bytes` free."""
    directory.mkdir(parents=True, exist_ok=True)
    if required_bytes > (free_bytes := shutil.disk_usage(directory).free):
        raise LayerSpectraError(
            f"{activity} needs {naturalsize(required_bytes)}, but the disk of {directory} has "
            f"{naturalsize(free_bytes)} free. {hint}, or set LAYERSPECTRA_HOME to a path on a larger disk."
        )


def create_directory_once(directory: Path, populate: Callable[[Path, Path], None]) -> None:
    """Atomically create `directory` with `populate(output_directory, temp_directory)`, unless it exists."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{directory}.lock"):
        for stale_directory in directory.parent.glob(
            f"{directory.name}.partial-*"
        ):  # left by a killed process
            shutil.rmtree(stale_directory)
        if not directory.exists():
            with write_atomically(directory) as output_directory:
                temp_directory = output_directory.with_name(f"{directory.name}.temp")
                temp_directory.mkdir()
                output_directory.mkdir()
                populate(output_directory, temp_directory)
