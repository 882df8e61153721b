"""A layout-independent index of a dataset's image files and labels."""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from layerspectra.data.sampling import compute_holdout_mask
from layerspectra.errors import LayerSpectraError
from layerspectra.record import Split

TEST_FRACTION = 0.2  # held out from a dataset that has no test split

type FilesByClass = Mapping[str, list[str]]  # image paths by class name


@dataclass(frozen=True)
class FileIndex:
    classes: list[str]  # empty for unlabeled images, whose labels are all 0
    files: dict[Split, list[str]]
    labels: dict[Split, NDArray[np.int64]]
    description: str  # the source of the labels and the split, for display
    annotation_files: tuple[Path, ...] = ()  # the files that define labels or splits
    is_published: bool = False  # a benchmark, decoded in the same way as in torchvision
    label_settings: str = ""  # inputs other than the files that affect the labels; part of the cache key
    has_seeded_split: bool = False  # the files define no split, so it was sampled

    def __len__(self) -> int:
        return sum(map(len, self.files.values()))


def format_truncated_list(names: Iterable[str], max_items: int = 10) -> str:
    """Join up to `max_items` names and count the rest: "a, b and 3 more"."""
    items = list(names)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + suffix


def build_file_index(
    root: Path,
    train_by_class: FilesByClass,
    test_by_class: FilesByClass | None,
    description: str,
    annotation_files: tuple[Path, ...] = (),
    seed: int = 0,
    classes: list[str] | None = None,
) -> FileIndex:
    """Build an index. `classes` defaults to sorted order; without `test_by_class`, `seed` picks a split."""
    classes = classes or sorted(train_by_class)
    files, labels = _flatten_classes(train_by_class, classes)
    if test_by_class is None:
        is_test = compute_holdout_mask(labels, TEST_FRACTION, seed)
        test_files, test_labels = [files[i] for i in np.flatnonzero(is_test)], labels[is_test]
        files, labels = [files[i] for i in np.flatnonzero(~is_test)], labels[~is_test]
        description = f"{description}, so {TEST_FRACTION:.0%} is held out by seed {seed}"
    else:
        test_files, test_labels = _flatten_classes(test_by_class, classes)
    if not test_files:
        raise LayerSpectraError(f"{root} has too few images for a test split.")
    return FileIndex(
        classes,
        {"train": files, "test": test_files},
        {"train": labels, "test": test_labels},
        description,
        annotation_files,
        has_seeded_split=test_by_class is None,
    )


def _flatten_classes(files_by_class: FilesByClass, classes: list[str]) -> tuple[list[str], NDArray[np.int64]]:
    """Return all files, and each one's index in `classes`."""
    class_indices = {name: index for index, name in enumerate(classes)}
    if unknown_classes := sorted(files_by_class.keys() - class_indices.keys()):
        raise LayerSpectraError(
            f"These test classes have no training images: {format_truncated_list(unknown_classes)}."
        )
    files = [file for name in files_by_class for file in files_by_class[name]]
    labels = [class_indices[name] for name in files_by_class for _ in files_by_class[name]]
    return files, np.array(labels, dtype=np.int64)


def compute_cache_key(file_index: FileIndex, normalize_path: Callable[[str], str]) -> str:
    """Hash each file's normalized path, size and timestamps, so that any change gives a new key."""
    digest = hashlib.sha256(file_index.label_settings.encode())
    for path in chain(*file_index.files.values(), map(str, file_index.annotation_files)):
        try:
            stat = os.stat(path)  # noqa: PTH116  (constructing a million Path objects is slow)
        except FileNotFoundError as error:
            raise LayerSpectraError(f"{path} is a link to a missing file.") from error
        metadata = f"{normalize_path(path)}\0{stat.st_size}\0{stat.st_ctime_ns}\0{stat.st_mtime_ns}"
        digest.update(os.fsencode(metadata))
    # The same files decode differently in a published layout.
    return digest.hexdigest()[:16] + ("-published" if file_index.is_published else "")
