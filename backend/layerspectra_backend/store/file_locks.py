"""Per-machine file locks. A network file system may not propagate locks, so each machine has its own."""

import fcntl
import socket
from hashlib import sha256
from pathlib import Path
from typing import BinaryIO

from layerspectra_backend.store.database import Database

# Containers on one host share the boot ID, just as they share the kernel's locks.
BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


def get_lock_path(database: Database, name: str) -> Path:
    if database.is_sqlite:  # SQLite installations have one machine
        return database.settings.get_lock_path(f"local-{name}")
    machine_id = BOOT_ID_PATH.read_text() if BOOT_ID_PATH.exists() else socket.gethostname()
    return database.settings.get_lock_path(f"{sha256(machine_id.encode()).hexdigest()[:12]}-{name}")


def acquire_lock(database: Database, name: str) -> BinaryIO:
    """Lock `name` until the returned file is closed or the process dies. Raise `BlockingIOError` if taken."""
    (path := get_lock_path(database, name)).parent.mkdir(exist_ok=True)
    lock_file = path.open("ab")
    try:
        fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        lock_file.close()
        raise
    return lock_file


def is_locked(database: Database, name: str) -> bool | None:
    """Return whether a process holds the lock, or None if its file does not exist for this machine."""
    try:
        with get_lock_path(database, name).open("rb") as lock_file:
            fcntl.flock(
                lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB
            )  # shared, so concurrent checks do not conflict
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
