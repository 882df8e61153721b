"""Lifecycle of the extracted archives under `unpacked/`, and removal of registered datasets."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from layerspectra.data.archives import extract_archive
from layerspectra.data.limits import LOCAL_LIMITS, UPLOAD_LIMITS
from layerspectra.data.progress import ProgressCallback
from layerspectra.data.published_layouts import extract_imagenet, find_imagenet_archives
from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError, require_choice


@contextmanager
def extract_if_archive(
    registry: DatasetRegistry, name: str, path: Path, uploaded: bool, report_progress: ProgressCallback
) -> Iterator[Path]:
    """Yield `path`, or its extracted copy if it is an archive. On exit, delete unregistered copies."""
    imagenet_directory, data_directory = find_imagenet_archives(path), path
    try:
        if imagenet_directory or not path.is_dir():
            _remove_unused_copies(registry, name, path)  # a killed process may have left a large one
            registry.root.joinpath("unpacked").mkdir(parents=True, exist_ok=True)
            data_directory = Path(mkdtemp(dir=registry.root / "unpacked", prefix=f"{name}.")).resolve()
            if imagenet_directory:
                extract_imagenet(imagenet_directory, data_directory, report_progress)
            else:
                limits = UPLOAD_LIMITS if uploaded else LOCAL_LIMITS
                extract_archive(path, data_directory, report_progress, limits)
        yield data_directory
    except LayerSpectraError as error:
        # The copy is about to be deleted, so report paths relative to the archive.
        raise LayerSpectraError(str(error).replace(str(data_directory), str(path))) from error
    finally:
        _remove_unused_copies(registry, name, path)


def remove_dataset(
    registry: DatasetRegistry, name: str, check_removable: Callable[[], object] = lambda: None
) -> None:
    """Delete a dataset's registration, extracted copy and cache, but never a user's own directory.

    `check_removable` is called while the dataset is locked, and may raise to cancel the removal.
    """
    registrations = registry.load_registrations()
    require_choice("added dataset", name, registrations)
    with registry.lock_dataset(name):
        check_removable()
        registry.delete_registration(name)
        shutil.rmtree(registry.get_cache_root(name), ignore_errors=True)
        _remove_unused_copies(registry, name)
        path, unpacked_root = registrations[name].path, registry.root.resolve() / "unpacked"
        if path.is_relative_to(unpacked_root):
            source_name = path.relative_to(unpacked_root).as_posix().partition(".")[0]
            if source_name != name:  # this may have been the last user of a deleted dataset's copy
                with registry.lock_dataset(source_name):
                    _remove_unused_copies(registry, source_name)


def _remove_unused_copies(registry: DatasetRegistry, name: str, *protected_paths: Path) -> None:
    """Delete the extracted copies of `name` that contain no registered or protected path."""
    registered_paths = (
        registration.path.resolve() for registration in registry.load_registrations().values()
    )
    used_paths = [*protected_paths, *registered_paths]
    for copy in registry.root.glob(f"unpacked/{name}.*"):
        if not any(path.is_relative_to(copy.resolve()) for path in used_paths):
            shutil.rmtree(copy)
