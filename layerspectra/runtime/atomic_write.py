"""Atomic, durable creation and replacement of files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

MAX_PREFIX_BYTES = 200  # keeps the staging directory's name within the usual limit of 255 bytes


@contextmanager
def write_atomically(
    path: Path, *, staging_directory: Path | None = None, mode: int | None = None
) -> Iterator[Path]:
    """Yield a temporary path to create, then sync it to disk and rename it to `path`.

    After an exception, a kill or a power failure, `path` is either unchanged or complete. The temporary
    path has the same file name as `path`, inside a new private directory `NAME.partial-*` that only a
    killed process leaves behind. It may be created as a directory if `path` does not exist; the files
    inside it are then not synced.

    Args:
        path: The destination. Its parent directory must exist.
        staging_directory: Where to create the private directory, on the file system of `path`. Defaults
            to the parent of `path`. If another process removes it, the write fails, which fences the writer.
        mode: Permission bits to set before the rename. Defaults to those that the file was created with.

    Raises:
        OSError: If the file cannot be staged, synced or renamed.
    """
    prefix = path.name.encode(errors="ignore")[:MAX_PREFIX_BYTES].decode(errors="ignore")
    with TemporaryDirectory(prefix=f"{prefix}.partial-", dir=staging_directory or path.parent) as directory:
        temporary_path = Path(directory, path.name)
        yield temporary_path
        if mode is not None:
            temporary_path.chmod(mode)
        _sync_to_disk(temporary_path)
        temporary_path.replace(path)
    with suppress(OSError):  # some network file systems cannot sync a directory
        _sync_to_disk(path.parent)


def _sync_to_disk(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
