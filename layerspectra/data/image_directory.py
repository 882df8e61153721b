"""Discovery of splits, classes and image files in a directory tree."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from layerspectra.data.file_index import FileIndex, FilesByClass, build_file_index
from layerspectra.errors import LayerSpectraError

TRAIN_NAMES = ("train", "training")
TEST_NAMES = ("test", "testing", "val", "valid", "validation")  # the first with class directories is used
SPLIT_NAMES = (TRAIN_NAMES, TEST_NAMES)
LAYOUT_HINT = "Arrange the images as train/CLASS and test/CLASS, or as CLASS directories only."
# Every other file in a class directory is treated as an image, so that unreadable ones are reported.
NON_IMAGE_SUFFIXES = (
    ".txt",
    ".csv",
    ".tsv",
    ".json",
    ".xml",
    ".md",
    ".yaml",
    ".yml",
    ".db",
    ".ini",
    ":zone.identifier",
)
NON_IMAGE_NAMES = ("readme", "license", "icon\r")  # macOS stores a directory's icon in "Icon\r"
ANNOTATION_FILE_PATTERN = re.compile(
    r"(?!readme|licen[cs]e).*\.([ct]sv|xls[xm]?|ods|parquet|jsonl?|xml|txt|mat|np[yz]|pkl)"
)


def find_wrapper_directories(root: Path) -> list[Path]:
    """Return `root` and the chain of sole subdirectories below it that have subdirectories themselves."""
    directories = [root]
    while True:
        children = list(list_subdirectories(directories[-1]).values())
        if len(children) != 1 or not list_subdirectories(children[0]):
            return directories
        directories += children


def index_class_directories(root: Path, seed: int) -> FileIndex:
    """Index `train/CLASS/*` with `test/CLASS/*` or `val/CLASS/*`, or index `CLASS/*` and split by `seed`."""
    root = find_wrapper_directories(root)[-1]  # also descends into a sole `train` directory
    subdirectories = list_subdirectories(root)
    train_directory = _find_split_directory(subdirectories, TRAIN_NAMES)
    test_directory = _find_split_directory(subdirectories, TEST_NAMES)
    if train_directory is None:
        _require_class_directories(root, subdirectories, test_directory)
        train_directory = root
    elif test_directory is None:
        _require_no_sibling_classes(subdirectories, train_directory)

    train_files = list_files_by_class(train_directory)
    if test_directory is None:
        return build_file_index(root, train_files, None, "no labeled test directory", seed=seed)
    description = f"training on {train_directory.name}/, testing on {test_directory.name}/"
    return build_file_index(
        root, train_files, list_files_by_class(test_directory, min_classes=0), description
    )


def is_unlabeled(root: Path) -> bool:
    return _find_unlabeled_splits(root) is not None


def index_unlabeled_images(root: Path, seed: int) -> FileIndex:
    """Index `train/*` with `test/*` or `val/*`, or index a flat directory and split by `seed`."""
    if (splits := _find_unlabeled_splits(root)) is None:
        raise LayerSpectraError(f"{root} no longer contains only unlabeled images. Add the dataset again.")
    train_directory, test_directory = splits
    test_files, description = None, "no test directory"
    if test_directory:
        test_files = {"": list(iterate_image_files(test_directory))}
        description = f"training on {train_directory.name}/, testing on {test_directory.name}/"
    train_files = {"": list(iterate_image_files(train_directory))}
    return replace(build_file_index(root, train_files, test_files, description, seed=seed), classes=[])


def _find_unlabeled_splits(root: Path) -> tuple[Path, Path | None] | None:
    """Return the training and test directories, or None if a directory under `root` could be a class."""
    subdirectories = _list_image_directories(root)
    if any(has_image_extension(entry.name) for entry in _list_visible_entries(root)):
        return None if subdirectories else (root, None)
    if len(subdirectories) == 1:
        return _find_unlabeled_splits(*subdirectories.values())
    train, test = (
        [path for keyword in keywords for path in _filter_by_keyword(subdirectories, keyword)]
        for keywords in SPLIT_NAMES
    )
    if len(train) != 1 or train[0] in test or {*train, *test} != {*subdirectories.values()}:
        return None
    if any(map(_list_image_directories, subdirectories.values())):
        return None
    return train[0], test[0]


def has_image_extension(name: str) -> bool:
    return f".{name.rpartition('.')[2].lower()}" in Image.registered_extensions()


def is_annotation_file(file: str) -> bool:
    """Return whether the file's name suggests that it could contain labels."""
    return bool(ANNOTATION_FILE_PATTERN.fullmatch(file.rpartition("/")[2].lower()))


def _list_image_directories(directory: Path) -> dict[str, Path]:
    return {
        name: path
        for name, path in list_subdirectories(directory).items()
        if any(map(has_image_extension, iterate_image_files(path)))
    }


def _filter_by_keyword(directories: dict[str, Path], keyword: str) -> list[Path]:
    """Return the directories whose name contains `keyword` as a word: `Train`, `seg_train`, `train set`."""
    return [path for name, path in directories.items() if keyword in re.findall("[a-z]+", name.lower())]


def _find_split_directory(directories: dict[str, Path], keywords: tuple[str, ...]) -> Path | None:
    """Find a split by name. It must have subdirectories; otherwise it is a class (`train`, `car`)."""
    for keyword in keywords:
        matches = [path for path in _filter_by_keyword(directories, keyword) if list_subdirectories(path)]
        if len(matches) > 1:
            raise LayerSpectraError(
                f"Both {matches[0]} and {matches[1]} could be the {keyword} split. Remove or rename one."
            )
        if matches:
            nested_directory = matches[0] / matches[0].name
            return nested_directory if nested_directory.is_dir() else matches[0]
    return None


def _require_class_directories(root: Path, directories: dict[str, Path], test_directory: Path | None) -> None:
    """Reject a layout whose top-level directories would be mistaken for classes."""
    if test_directory:
        raise LayerSpectraError(
            f"{root} has a {test_directory.name} directory but no train directory. {LAYOUT_HINT}"
        )
    if all(any(_filter_by_keyword(directories, keyword) for keyword in keywords) for keywords in SPLIT_NAMES):
        raise LayerSpectraError(f"The splits in {root} have no class directories. {LAYOUT_HINT}")
    child_name_counts = Counter(frozenset(list_subdirectories(path)) for path in directories.values())
    for child_names, count in child_name_counts.items():
        if count > 1 and len(child_names) > 1:
            raise LayerSpectraError(
                f"Several directories in {root} each contain {', '.join(sorted(child_names)[:4])}, so it is "
                f"ambiguous which level names the classes. {LAYOUT_HINT}"
            )


def _require_no_sibling_classes(directories: dict[str, Path], train_directory: Path) -> None:
    """Reject images beside `train_directory`: it could be a class with subdirectories (`train station`)."""
    test_directories = [path for keyword in TEST_NAMES for path in _filter_by_keyword(directories, keyword)]
    for path in directories.values():
        is_split = train_directory.is_relative_to(path) or path in test_directories
        if not is_split and any(iterate_image_files(path)):
            raise LayerSpectraError(
                f"{train_directory} could be the training split or a class beside {path.name}. {LAYOUT_HINT}"
            )


def _list_visible_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        visible = [entry for entry in entries if not entry.name.startswith(".") and entry.name != "__MACOSX"]
    return sorted(visible, key=lambda entry: normalize_name(entry.name))


def normalize_name(name: str) -> str:
    """Convert a file name to NFC, because macOS and Linux encode accents with different code points."""
    if name.isascii():
        return name
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def list_subdirectories(directory: Path) -> dict[str, Path]:
    entries = _list_visible_entries(directory)
    return {normalize_name(entry.name): Path(entry) for entry in entries if entry.is_dir()}


def iterate_files(directory: str | Path) -> Iterator[str]:
    """Yield all visible files below `directory`, in sorted order."""
    for entry in _list_visible_entries(directory):
        if entry.is_dir():
            yield from iterate_files(entry.path)
        else:
            yield entry.path


def iterate_image_files(directory: str | Path) -> Iterator[str]:
    for file in iterate_files(directory):
        name = file.rpartition("/")[2].lower()
        if not name.endswith(NON_IMAGE_SUFFIXES) and name not in NON_IMAGE_NAMES:
            yield file


def list_files_by_class(split_directory: Path, min_classes: int = 2) -> FilesByClass:
    files_by_class = {
        name: files
        for name, class_directory in list_subdirectories(split_directory).items()
        if (files := list(iterate_image_files(class_directory)))
    }
    if len(files_by_class) < min_classes:
        requirement = "each of at least two classes" if min_classes > 1 else "each class"
        raise LayerSpectraError(
            f"{split_directory} needs a directory of images for {requirement}; found {len(files_by_class)}."
        )
    return files_by_class
