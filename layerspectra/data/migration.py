"""One-time migration of a dataset registry from absolute to home-relative paths.

Releases up to 0.2.0 used absolute paths in registrations and in cache keys.
"""

import logging
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from layerspectra.data.file_index import compute_cache_key
from layerspectra.data.layouts import index_layout
from layerspectra.data.published_layouts import PUBLISHED_LAYOUTS
from layerspectra.data.registry import DatasetRegistry, Registration
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import ImportOptions

MARKER_FILE = ".migrated"
LOCK_FILE = ".migration.lock"

logger = logging.getLogger("layerspectra")


def migrate_registry(registry: DatasetRegistry) -> None:
    """Rewrite absolute paths and rename their caches. Safe to repeat, interrupt or call concurrently."""
    marker_file = registry.root / MARKER_FILE
    if marker_file.exists() or not registry.root.is_dir():
        return
    with FileLock(registry.root / LOCK_FILE):
        if marker_file.exists():
            return
        registration_files = sorted(registry.root.glob("*.json"))
        for file in registration_files:
            _migrate_registration(registry, file)
        for name in PUBLISHED_LAYOUTS.keys() - {file.stem for file in registration_files}:
            _rename_cache(registry, name, registry.get_download_directory(name), name, ImportOptions())
        marker_file.touch()


def _migrate_registration(registry: DatasetRegistry, file: Path) -> None:
    try:
        registration = Registration.model_validate_json(file.read_bytes())
    except (FileNotFoundError, ValidationError) as error:  # must not block the commands that use no dataset
        logger.warning("Skipping the dataset registration %s (%s).", file, type(error).__name__)
        return
    # A running server may be replacing a current registration, so rewriting one could restore a deleted path.
    if not registration.path.is_absolute():
        return
    registration.path = _relocate_extracted_copy(registry, registration.path)
    if _is_inside_home(registry, registration.path):
        _rename_cache(
            registry, file.stem, registration.path, registration.layout, registration.import_options
        )
        registry.save_registration(registration)


def _is_inside_home(registry: DatasetRegistry, path: Path) -> bool:
    return registry.to_portable_path(f"{path}/") != f"{path}/"


def _relocate_extracted_copy(registry: DatasetRegistry, path: Path) -> Path:
    """Map a path under the `unpacked/` of a home directory that has since moved to its current location."""
    _, separator, relative_path = str(path).partition(f"/{registry.root.name}/unpacked/")
    current_path = registry.root.resolve() / "unpacked" / relative_path
    return current_path if separator and current_path.exists() else path


def _rename_cache(
    registry: DatasetRegistry, name: str, root: Path, layout: str, options: ImportOptions
) -> None:
    """Move a cache from its absolute-path key to its portable key, because decoding can take hours."""
    cache_root = registry.get_cache_root(name)
    if not cache_root.exists():
        return
    # If the files are missing or have changed, the cache is stale anyway, and the next run handles it.
    with suppress(LayerSpectraError, OSError):
        file_index = index_layout(layout, root, options)
        cache_directory = registry.get_cache_directory(name, file_index)
        if not cache_directory.exists():
            (cache_root / compute_cache_key(file_index, str)).rename(cache_directory)
