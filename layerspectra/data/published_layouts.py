"""Built-in datasets that are distributed as image files: their directory layouts and downloads."""

import re
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from layerspectra.data.annotation_files import (
    match_labels_by_name,
    read_coco_annotations,
    read_devkit_labels,
    read_image_list,
    read_wordnet_labels,
)
from layerspectra.data.archives import extract_archive
from layerspectra.data.download import DownloadSource
from layerspectra.data.file_index import FileIndex, FilesByClass, build_file_index
from layerspectra.data.image_directory import iterate_image_files, list_files_by_class, list_subdirectories
from layerspectra.data.progress import ProgressCallback
from layerspectra.errors import LayerSpectraError

IMAGENETTE_IDS = (
    "n01440764 n02102040 n02979186 n03000684 n03028079 n03394916 n03417042 n03425413 n03445777 n03888257"
)
IMAGEWOOF_IDS = (
    "n02086240 n02087394 n02088364 n02089973 n02093754 n02096294 n02099601 n02105641 n02111889 n02115641"
)
FOOD101_SPLIT_FILES = ("meta/train.txt", "meta/test.txt")
DEVKIT = "ILSVRC2012_devkit_t12"
# Each archive's output subdirectory.
IMAGENET_TARS = {"ILSVRC2012_img_train.tar": "train", "ILSVRC2012_img_val.tar": "val", f"{DEVKIT}.tar.gz": ""}
IMAGENET_VAL = "ILSVRC2012_val_*"
KAGGLE_IMAGES, KAGGLE_LABELS = Path("ILSVRC/Data/CLS-LOC"), "LOC_val_solution.csv"
# Split directory names of iNaturalist 2021 and of torchvision, in order of preference.
TRAIN_2021, VAL_2021 = ("train", "2021_train", "train_mini", "2021_train_mini"), ("val", "2021_valid")
SPECIES_2021 = re.compile(r"\d{5}(_[^_]*){7}")  # an ID, then the taxonomy from kingdom to species


def _require_subdirectory(root: Path, *names: str) -> Path:
    """Return the first of `names` that is a directory in `root`."""
    for name in names:
        if (root / name).is_dir():
            return root / name
    raise LayerSpectraError(f"{root} has no {names[0]} directory. Unpack any archives in it first.")


def _index_by_directory(root: Path, train_directory: Path, val_directory: Path) -> FileIndex:
    return build_file_index(
        root,
        list_files_by_class(train_directory),
        list_files_by_class(val_directory, min_classes=1),
        f"training on {train_directory.name}/, testing on {val_directory.name}/",
    )


def _index_with_val_labels(
    train_directory: Path, val_directory: Path, val_labels: dict[str, str], *annotation_files: Path
) -> FileIndex:
    test_by_class = match_labels_by_name(iterate_image_files(val_directory), val_labels, annotation_files[-1])
    description = f"training on train/, testing on val/ as labeled by {annotation_files[-1].name}"
    return build_file_index(
        train_directory.parent,
        list_files_by_class(train_directory),
        test_by_class,
        description,
        annotation_files,
    )


def _index_from_lists(
    root: Path, train_by_class: FilesByClass, test_by_class: FilesByClass, split_files: tuple[Path, Path]
) -> FileIndex:
    train_file, test_file = split_files
    if overlap := sorted(set(chain(*train_by_class.values())).intersection(chain(*test_by_class.values()))):
        raise LayerSpectraError(f"{overlap[0]} is in both {train_file} and {test_file}.")
    description = f"training on {train_file.name}, testing on {test_file.name}"
    return build_file_index(root, train_by_class, test_by_class, description, split_files)


def _is_tiny_imagenet(root: Path) -> bool:
    return (root / "val/val_annotations.txt").exists() or all(
        (root / path).exists() for path in ("wnids.txt", "train", "val/images")
    )


def _index_tiny_imagenet(root: Path) -> FileIndex:
    """Test on `val`, because `test` has no labels. In many copies, `val` has class directories."""
    train_directory, val_directory = _require_subdirectory(root, "train"), _require_subdirectory(root, "val")
    if not _is_tiny_imagenet(root):
        return _index_by_directory(root, train_directory, val_directory)
    labels_file = val_directory / "val_annotations.txt"
    return _index_with_val_labels(
        train_directory, val_directory, read_wordnet_labels(labels_file), labels_file
    )


def _find_food101_root(root: Path) -> Path:
    """Accept the path of `images`, which has the class directories. The split files are in its parent."""
    return root.parent if root.name == "images" and not (root / "meta").is_dir() else root


def _is_food101(root: Path) -> bool:
    root = _find_food101_root(root)
    return (root / "images").is_dir() and any((root / file).exists() for file in FOOD101_SPLIT_FILES)


def _index_food101(root: Path) -> FileIndex:
    root = _find_food101_root(root)
    image_directory = _require_subdirectory(root, "images")
    split_files = (root / FOOD101_SPLIT_FILES[0], root / FOOD101_SPLIT_FILES[1])
    train_by_class, test_by_class = (read_image_list(file, image_directory) for file in split_files)
    return _index_from_lists(root, train_by_class, test_by_class, split_files)


def _find_imagenet_root(root: Path) -> Path:
    """Return the parent of the splits. For Kaggle's copy, `root` may be its top level or `ILSVRC`."""
    kaggle_directory = (root.parent if root.name == "ILSVRC" else root) / KAGGLE_IMAGES
    return kaggle_directory if kaggle_directory.is_dir() else root


def _is_imagenet(root: Path) -> bool:
    return _find_imagenet_root(root) != root or any(root.glob(f"val/{IMAGENET_VAL}"))


def _index_imagenet(root: Path) -> FileIndex:
    root = _find_imagenet_root(root)
    train_directory = _require_subdirectory(root, "train")
    val_directory = _require_subdirectory(root, "val", "validation")
    if list_subdirectories(val_directory) and not any(val_directory.glob(IMAGENET_VAL)):
        return _index_by_directory(root, train_directory, val_directory)
    for directory in [root, *root.parents][: len(KAGGLE_IMAGES.parts) + 1]:
        if (labels_file := directory / KAGGLE_LABELS).exists():
            labels = read_wordnet_labels(labels_file)
            return _index_with_val_labels(train_directory, val_directory, labels, labels_file)
        if (directory / DEVKIT).is_dir():
            labels, annotation_files = read_devkit_labels(directory / DEVKIT)
            return _index_with_val_labels(train_directory, val_directory, labels, *annotation_files)
    raise LayerSpectraError(
        f"{val_directory} has no class directories, so its labels must come from {KAGGLE_LABELS} or an "
        f"unpacked {DEVKIT}. Put either in {root}."
    )


def find_imagenet_archives(path: Path) -> Path | None:
    """Return the directory of ImageNet's unextracted archives, if `path` is that directory or one of them."""
    directory = path.parent if path.name in IMAGENET_TARS else path
    has_archive = any((directory / name).is_file() for name in IMAGENET_TARS)
    is_extracted = (directory / "train").is_dir() or (directory / KAGGLE_IMAGES).is_dir()
    return directory if has_archive and not is_extracted else None


def extract_imagenet(
    archive_directory: Path, output_directory: Path, report_progress: ProgressCallback
) -> None:
    """Extract the three archives, and the per-class archives that the training archive contains."""
    if missing := [name for name in IMAGENET_TARS if not (archive_directory / name).is_file()]:
        raise LayerSpectraError(
            f"{archive_directory} lacks {' and '.join(missing)}. ImageNet needs all three archives."
        )
    for name, subdirectory in reversed(IMAGENET_TARS.items()):  # smallest first, to fail early
        extract_archive(archive_directory / name, output_directory / subdirectory, report_progress)
    class_archives = sorted(output_directory.glob("train/*.tar"))
    for extracted_count, archive in enumerate(class_archives, 1):
        extract_archive(archive, archive.with_suffix(""), lambda *_: None)
        archive.unlink()
        report_progress("Unpacking the classes", extracted_count / len(class_archives))


def _find_yearly_annotations(root: Path) -> list[Path]:
    return sorted(root.glob("train201[789].json"))


def _find_2021_train_directory(root: Path) -> Path | None:
    """Find the training directory. `root` may be that directory, to select `train_mini` over `train`."""
    for directory in [root] if root.name in TRAIN_2021 else [root / name for name in TRAIN_2021]:
        if directory.is_dir() and any(map(SPECIES_2021.fullmatch, list_subdirectories(directory))):
            return directory
    return None


def _is_inaturalist(root: Path) -> bool:
    if train_directory := _find_2021_train_directory(root):
        return any((train_directory.parent / name).is_dir() for name in VAL_2021)
    return bool(_find_yearly_annotations(root))


def _index_inaturalist(root: Path) -> FileIndex:
    if train_directory := _find_2021_train_directory(root):
        val_directory = _require_subdirectory(train_directory.parent, *VAL_2021)
        return _index_by_directory(root, train_directory, val_directory)
    if not (train_files := _find_yearly_annotations(root)):
        raise LayerSpectraError(
            f"{root} contains neither iNaturalist 2021's train or train_mini directory nor train2017.json, "
            "train2018.json or train2019.json. Unpack any archives in it first."
        )
    if len(train_files) > 1:
        raise LayerSpectraError(
            f"{root} has both {train_files[0].name} and {train_files[1].name}. Use one directory per year."
        )
    split_files = train_files[0], root / train_files[0].name.replace("train", "val")
    train_by_class, test_by_class = read_coco_annotations(split_files)
    return _index_from_lists(root, train_by_class, test_by_class, split_files)


def _index_imagenet_subset(wordnet_ids: str, root: Path) -> FileIndex:
    train_directory, val_directory = _require_subdirectory(root, "train"), _require_subdirectory(root, "val")
    file_index = _index_by_directory(root, train_directory, val_directory)
    if unexpected := [name for name in file_index.classes if name not in wordnet_ids.split()]:
        raise LayerSpectraError(
            f"{root} has classes that are not in this dataset, such as {unexpected[0]!r}."
        )
    return file_index


class PublishedLayout(NamedTuple):
    build_index: Callable[[Path], FileIndex]
    download: DownloadSource | None = None
    # Detects the layout under any dataset name, if it would otherwise be misread as class directories.
    matches_directory: Callable[[Path], bool] = lambda _: False


_FAST_AI_URL = "https://s3.amazonaws.com/fast-ai-imageclas"
PUBLISHED_LAYOUTS = {
    "tiny-imagenet": PublishedLayout(
        _index_tiny_imagenet,
        DownloadSource(
            "http://cs231n.stanford.edu/tiny-imagenet-200.zip", "90528d7ca1a48142e341f4ef8d21d0de"
        ),
        _is_tiny_imagenet,
    ),
    "imagenette": PublishedLayout(
        partial(_index_imagenet_subset, IMAGENETTE_IDS),
        DownloadSource(f"{_FAST_AI_URL}/imagenette2-320.tgz", "3df6f0d01a2c9592104656642f5e78a3"),
    ),
    "imagewoof": PublishedLayout(
        partial(_index_imagenet_subset, IMAGEWOOF_IDS),
        DownloadSource(f"{_FAST_AI_URL}/imagewoof2-320.tgz", "0f46d997ec2264e97609196c95897a44"),
    ),
    "food101": PublishedLayout(
        _index_food101,
        DownloadSource(
            "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz", "85eeb15f3717b99a5da872d97d918f87"
        ),
        _is_food101,
    ),
    "imagenet": PublishedLayout(_index_imagenet, None, _is_imagenet),
    "inaturalist": PublishedLayout(_index_inaturalist, None, _is_inaturalist),
}
