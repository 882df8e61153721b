"""The registry of an installation's named datasets."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from layerspectra.data.file_index import FileIndex, compute_cache_key
from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.spec.dataset_catalog import DATASETS, DatasetInfo, ImportOptions

CLASS_DIRECTORY_LAYOUT = "folders"


class Registration(BaseModel, validate_by_name=True, serialize_by_alias=True):
    """The content of `NAME.json`. The aliases are the stored keys."""

    info: DatasetInfo
    path: Path
    layout: str = CLASS_DIRECTORY_LAYOUT
    import_options: ImportOptions = Field(
        default=ImportOptions(), validation_alias="reading", serialization_alias="reading"
    )
    # The source of the labels and the split, for display.
    description: str | None = Field(default=None, validation_alias="words", serialization_alias="words")
    uploaded: bool = False  # if true, `path` may contain the only copy of the images
    owner: str | None = None  # the uploader


class DatasetRegistry:
    """Stores a `NAME.json` per added dataset in `root`, next to `cache/`, `downloads/` and `unpacked/`.

    Paths inside the home directory (the parent of `root`) are stored relative to it, so that it can be
    moved or mounted elsewhere.
    """

    def __init__(self, root: Path) -> None:
        self.root, self._home = root, root.parent.resolve()
        # `root` has its own prefix, because it may be a symbolic link to another disk.
        self._relative_prefixes = {f"{root.resolve()}/": f"{root.name}/", f"{self._home}/": ""}

    def load_registrations(self) -> dict[str, Registration]:
        """Return the registrations by name, with absolute paths."""
        registrations = {}
        for file in sorted(self.root.glob("*.json")):
            registrations[file.stem] = registration = Registration.model_validate_json(file.read_bytes())
            if not registration.path.is_absolute():
                registration.path = (self._home / registration.path).resolve()
        return registrations

    def list_datasets(self) -> dict[str, DatasetInfo]:
        return DATASETS | {
            name: registration.info for name, registration in self.load_registrations().items()
        }

    def get_builtin_info(self, name: str) -> DatasetInfo | None:
        """Return None unless `name` is built in and not shadowed by a user's dataset (titled by its name)."""
        return DATASETS[name] if name in DATASETS and self.list_datasets()[name].title != name else None

    def save_registration(self, registration: Registration) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        stored = registration.model_copy(update={"path": Path(self.to_portable_path(str(registration.path)))})
        with write_atomically(self.root / f"{registration.info.name}.json") as file:
            file.write_text(stored.model_dump_json(indent=2), encoding="utf-8")

    def delete_registration(self, name: str) -> None:
        (self.root / f"{name}.json").unlink(missing_ok=True)

    @contextmanager
    def lock_dataset(self, name: str) -> Iterator[None]:
        """Lock `name` or raise. Changes must not overlap, because each deletes the unregistered copies."""
        self.root.mkdir(parents=True, exist_ok=True)
        lock_file = self.root / f"{name}.lock"
        try:
            lock = FileLock(lock_file).acquire(blocking=False)
        except Timeout as error:
            raise LayerSpectraError(f"{name!r} is already being added or removed. Retry later.") from error
        with lock:
            try:
                yield
            finally:
                lock_file.unlink(missing_ok=True)

    def get_download_directory(self, name: str) -> Path:
        return self.root.resolve() / "downloads" / name

    def get_cache_root(self, name: str) -> Path:
        return self.root / "cache" / name

    def get_cache_directory(self, name: str, file_index: FileIndex) -> Path:
        """Return the cache for the files' current state. Its name is independent of the home's location."""
        return self.get_cache_root(name) / compute_cache_key(file_index, self.to_portable_path)

    def to_portable_path(self, path: str) -> str:
        """Make an absolute `path` relative to the home directory, if it is inside it."""
        for absolute_prefix, relative_prefix in self._relative_prefixes.items():
            if path.startswith(absolute_prefix):
                return relative_prefix + path.removeprefix(absolute_prefix)
        return path
