"""Parsers for the label and split files of published datasets."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
lazy from scipy.io import loadmat
lazy from scipy.io.matlab import MatReadError

from layerspectra.data.file_index import FilesByClass
from layerspectra.data.wordnet import WORDNET_ID
from layerspectra.errors import LayerSpectraError


def read_annotation_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError as error:
        raise LayerSpectraError(f"The label file {path} is missing.") from error
    except UnicodeDecodeError as error:
        raise LayerSpectraError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def _read_rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return (line number, fields) per line. Fields contain no spaces, so any delimiter is accepted."""
    lines = enumerate(read_annotation_text(path).splitlines(), 1)
    return [
        (line_number, fields) for line_number, line in lines if (fields := re.findall(r'[^\s,;|"]+', line))
    ]


def read_wordnet_labels(path: Path) -> dict[str, str]:
    """Return the WordNet ID of each image stem, from rows of an image name, an ID and bounding boxes."""
    labels: dict[str, str] = {}
    for line_number, fields in _read_rows(path):
        names = (field for field in fields if field[0].isalpha() and not WORDNET_ID.fullmatch(field))
        name = next(names, "").partition(".")[0]
        for label in filter(WORDNET_ID.fullmatch, fields):  # a header row has no ID
            if not name:
                raise LayerSpectraError(f"{path}, line {line_number}: {label} has no image name.")
            if labels.setdefault(name, label) != label:
                raise LayerSpectraError(
                    f"{path}, line {line_number}: {name} is both {labels[name]} and {label}."
                )
    return labels


def read_devkit_labels(devkit_directory: Path) -> tuple[dict[str, str], tuple[Path, Path]]:
    """Return the WordNet ID of each validation image in ImageNet's development kit, and the files read."""
    meta_file = devkit_directory / "data/meta.mat"  # maps the kit's class numbers to WordNet IDs
    labels_file = devkit_directory / "data/ILSVRC2012_validation_ground_truth.txt"
    try:
        wordnet_ids = {
            str(row[0]): str(row[1]) for row in loadmat(str(meta_file), squeeze_me=True)["synsets"]
        }
    except (OSError, ValueError, KeyError, MatReadError) as error:
        raise LayerSpectraError(f"{meta_file} cannot be read as ImageNet's class list: {error}") from error
    labels: dict[str, str] = {}
    for line_number, (label, *_) in _read_rows(labels_file):
        if label not in wordnet_ids:
            raise LayerSpectraError(
                f"{labels_file}, line {line_number}: {label[:40]!r} is not a class in {meta_file.name}."
            )
        labels[f"ILSVRC2012_val_{len(labels) + 1:08d}"] = wordnet_ids[label]
    return labels, (meta_file, labels_file)


def match_labels_by_name(files: Iterable[str], labels: dict[str, str], labels_file: Path) -> FilesByClass:
    """Match `files` to `labels` by stem, one to one: a score on part of a benchmark is not comparable."""
    files_by_stem: dict[str, str] = {}
    for file in files:
        if files_by_stem.setdefault(stem := Path(file).stem, file) != file:
            raise LayerSpectraError(
                f"{files_by_stem[stem]} and {file} match the same row of {labels_file}. Remove one."
            )
    if unlabeled := sorted(files_by_stem.keys() - labels.keys()):
        raise LayerSpectraError(
            f"{labels_file} gives no class for {len(unlabeled):,} of the images, such as "
            f"{files_by_stem[unlabeled[0]]}. Use the original file."
        )
    _require_no_missing_images(labels_file, sorted(labels.keys() - files_by_stem.keys()))
    return _group_by_class((labels[stem], file) for stem, file in files_by_stem.items())


def read_image_list(path: Path, image_directory: Path) -> FilesByClass:
    """Parse a Food-101 split file, whose lines are `CLASS/NUMBER`."""
    names = [fields[0].replace("\\", "/").removesuffix(".jpg") for _, fields in _read_rows(path)]
    samples = [(name.partition("/")[0], f"{image_directory}/{name}.jpg") for name in names]
    return _validate_and_group(path, samples)


@dataclass(slots=True)
class _CocoImage:
    id: int
    file_name: str


@dataclass(slots=True)
class _CocoCategory:
    id: int
    name: str | int  # an integer if a competition anonymized the species


@dataclass(slots=True)
class _CocoAnnotation:
    image_id: int
    category_id: int


@dataclass
class _CocoFile:
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation]


def read_coco_annotations(paths: Iterable[Path]) -> list[FilesByClass]:
    """Parse one iNaturalist JSON file per split. The first defines the class names, which sort by ID."""
    class_names: dict[int, str] = {}
    splits = []
    for path in paths:
        try:
            coco = TypeAdapter(_CocoFile).validate_json(read_annotation_text(path))
        except ValidationError as error:
            first_error = error.errors(include_input=False)[0]
            reason = ": ".join(filter(None, [".".join(map(str, first_error["loc"])), first_error["msg"]]))
            raise LayerSpectraError(f"{path} is not an iNaturalist annotation file ({reason}).") from error
        class_names = class_names or {
            category.id: " ".join(f"{category.id:05d} {category.name}".split())
            for category in coco.categories
        }
        category_ids = {annotation.image_id: annotation.category_id for annotation in coco.annotations}
        if len(category_ids) < len(coco.annotations):
            raise LayerSpectraError(f"{path} annotates an image more than once.")
        samples = []
        for image in coco.images:
            if (class_name := class_names.get(category_ids.get(image.id, -1))) is None:
                raise LayerSpectraError(f"{path} gives no known category for {image.file_name}.")
            samples.append((class_name, f"{path.parent}/{image.file_name}"))
        splits.append(_validate_and_group(path, samples))
    return splits


def _validate_and_group(path: Path, samples: list[tuple[str, str]]) -> FilesByClass:
    """Group the (class, file) `samples` listed in `path`, checking that each file exists in the dataset."""
    if not samples:
        raise LayerSpectraError(f"{path} lists no images.")
    if outside_files := [file for _, file in samples if "/../" in file]:
        raise LayerSpectraError(f"{path} lists {outside_files[0][:300]!r}, which is outside its directory.")
    _require_no_missing_images(path, [file for _, file in samples if not os.path.isfile(file)])  # noqa: PTH113
    return _group_by_class(samples)


def _require_no_missing_images(path: Path, missing_images: list[str]) -> None:
    if missing_images:
        raise LayerSpectraError(
            f"The copy lacks {len(missing_images):,} of the images that {path} lists, such as "
            f"{missing_images[0][:300]!r}. Unpack it again, or correct the list."
        )


def _group_by_class(samples: Iterable[tuple[str, str]]) -> FilesByClass:
    """Group and sort (class, file) pairs, so that the dataset does not depend on the row order."""
    files_by_class = defaultdict(list)
    for class_name, file in sorted(set(samples)):
        files_by_class[class_name].append(file)
    return files_by_class
