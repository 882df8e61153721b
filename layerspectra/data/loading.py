"""Opening and registering datasets by name."""

import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from layerspectra.data.archive_cache import extract_if_archive
from layerspectra.data.archives import extract_archive
from layerspectra.data.builtin import NORMALIZATION, TORCHVISION_DATASETS, decode_builtin_dataset
from layerspectra.data.decoded_cache import (
    ImageDataset,
    get_or_create_cache,
    is_cached,
    open_cache,
    save_duplicate_count,
)
from layerspectra.data.decoding import (
    decode_images,
    estimate_median_side,
    has_color,
    report_all_unreadable_images,
    require_cache_space,
    require_upload_limits,
)
from layerspectra.data.disk import create_directory_once
from layerspectra.data.download import download_file
from layerspectra.data.duplicates import count_duplicates
from layerspectra.data.file_index import FileIndex, format_truncated_list
from layerspectra.data.image_directory import (
    has_image_extension,
    is_annotation_file,
    iterate_files,
    iterate_image_files,
    normalize_name,
)
from layerspectra.data.layouts import detect_layout, index_layout
from layerspectra.data.progress import ProgressCallback
from layerspectra.data.published_layouts import PUBLISHED_LAYOUTS
from layerspectra.data.registry import DatasetRegistry, Registration
from layerspectra.data.thumbnails import count_class_images
from layerspectra.data.wordnet import find_imagenet_rows, have_wordnet_ids
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.spec.dataset_catalog import (
    DATASET_NAME_PATTERN,
    DATASET_NAME_RULE,
    DATASETS,
    DatasetInfo,
    ImportOptions,
    format_duplicate_warning,
)

DEFAULT_OPTIONS = ImportOptions()
MIN_DECODED_SIDE = 64  # decoding never downscales below this size
MAX_EAGER_IMAGES = 200_000  # a larger dataset is decoded only on demand, at each run's resolution


def open_dataset(
    registry: DatasetRegistry, name: str, resolution: int, report_progress: ProgressCallback
) -> ImageDataset:
    """Open a dataset, downloading and decoding it first if its cache is missing or stale."""
    if (info := registry.list_datasets().get(name)) is None:
        raise LayerSpectraError(format_unknown_name("dataset", name, registry.list_datasets()))
    side = min(info.side, max(resolution, MIN_DECODED_SIDE))
    if registration := registry.load_registrations().get(name):
        root, layout, options = registration.path, registration.layout, registration.import_options
    elif name in PUBLISHED_LAYOUTS:
        root, layout, options = (
            _ensure_downloaded(registry, info, side, report_progress),
            name,
            DEFAULT_OPTIONS,
        )
    else:
        return _open_array_dataset(registry, name, report_progress)
    report_progress("Finding images", 0)
    file_index = index_layout(layout, root, options)
    cache_directory = registry.get_cache_directory(name, file_index)
    _remove_stale_caches(cache_directory)
    return _ensure_decoded(cache_directory, file_index, side, report_progress)


def _open_array_dataset(
    registry: DatasetRegistry, name: str, report_progress: ProgressCallback, source_path: Path | None = None
) -> ImageDataset:
    dataset = get_or_create_cache(
        registry.get_cache_root(name),
        lambda temp_directory: decode_builtin_dataset(name, temp_directory, report_progress, source_path),
    )
    if name in NORMALIZATION:
        dataset.summary.mean, dataset.summary.deviation = NORMALIZATION[name]
    return dataset


def _ensure_downloaded(
    registry: DatasetRegistry, info: DatasetInfo, side: int, report_progress: ProgressCallback
) -> Path:
    """Return the directory of the extracted download, which is retained for decoding at other sizes."""
    if (source := PUBLISHED_LAYOUTS[info.name].download) is None:
        raise LayerSpectraError(
            f"{info.title} requires a local copy. Run `layerspectra datasets add {info.name} PATH` first."
        )

    def download_and_extract(output_directory: Path, temp_directory: Path) -> None:
        require_cache_space(temp_directory, info.train_images + info.test_images, side)
        archive = download_file(source, temp_directory, info, report_progress)
        extract_archive(archive, output_directory, report_progress)

    download_directory = registry.get_download_directory(info.name)
    create_directory_once(download_directory, download_and_extract)
    return download_directory


def _ensure_decoded(
    cache_directory: Path, file_index: FileIndex, side: int, report_progress: ProgressCallback
) -> ImageDataset:
    size_directory = cache_directory / f"{side}px"
    dataset = get_or_create_cache(
        size_directory,
        lambda temp_directory: decode_images(file_index, side, temp_directory, report_progress),
    )
    if dataset.duplicate_count is not None or file_index.is_published:  # a benchmark's split is not checked
        return dataset
    report_progress("Looking for test images among the training images", 0)
    save_duplicate_count(size_directory, count_duplicates(file_index))
    return open_cache(size_directory)


def _remove_stale_caches(cache_directory: Path) -> None:
    for sibling in cache_directory.parent.glob("*/"):
        if sibling != cache_directory:
            shutil.rmtree(sibling, ignore_errors=True)


def add_dataset(
    registry: DatasetRegistry,
    name: str,
    path: Path,
    report_progress: ProgressCallback,
    options: ImportOptions = DEFAULT_OPTIONS,
    replace: bool = False,
    uploaded: bool = False,
    owner: str | None = None,
) -> tuple[DatasetInfo, str]:
    """Register a directory or archive of images, or supply the files of a built-in dataset.

    Up to `MAX_EAGER_IMAGES` images are decoded before registering, so a registered dataset is known to be
    readable. An existing dataset of the same name is unchanged until then.

    Returns:
        The dataset's metadata, and a description of how it was imported, including warnings.
    """
    path = path.expanduser().resolve()
    if not re.fullmatch(DATASET_NAME_PATTERN, name):
        raise LayerSpectraError(f"{name!r} is not a valid name: use {DATASET_NAME_RULE}.")
    if not path.exists():
        raise LayerSpectraError(f"{path} does not exist.")
    builtin_info = registry.get_builtin_info(name)
    if builtin_info and options != DEFAULT_OPTIONS:
        raise LayerSpectraError(f"{builtin_info.title} has its own labels and split. Choose another name.")
    if builtin_info and name in TORCHVISION_DATASETS:
        if is_cached(registry.get_cache_root(name)):
            raise LayerSpectraError(
                f"{builtin_info.title} is already installed. For other images, use a new name."
            )
        _open_array_dataset(registry, name, report_progress, path)
        return builtin_info, "the original files, so nothing will be downloaded"
    if builtin_info and name not in PUBLISHED_LAYOUTS:
        raise LayerSpectraError(f"{name!r} is a built-in dataset. Choose another name.")
    with registry.lock_dataset(name):
        existing = registry.load_registrations().get(name)
        if existing and (existing.uploaded or uploaded) and not replace:
            raise LayerSpectraError(
                f"{name!r} exists, and its images would be deleted. Use another name, or ask to replace it."
            )
        # The caller checked ownership before the lock was acquired, so check it again.
        if uploaded and existing and not (existing.uploaded and existing.owner == owner):
            raise LayerSpectraError(
                f"Another user has just added a dataset named {name!r}. Use another name."
            )
        with extract_if_archive(registry, name, path, uploaded, report_progress) as root:
            report_progress("Finding images", 0)
            if builtin_info:
                layout, file_index = name, _index_builtin_copy(builtin_info, root)
            else:
                layout = detect_layout(root, options)
                file_index = index_layout(layout, root, options)
            if uploaded:
                require_upload_limits(file_index, path.stat().st_size)
            info, dataset = _inspect_images(registry, name, file_index, report_progress)
            info, description = _describe_import(info, builtin_info, layout, file_index, root)
            registry.save_registration(
                Registration(
                    info=info,
                    path=root,
                    layout=layout,
                    import_options=options,
                    description=description,
                    uploaded=uploaded,
                    owner=owner,
                )
            )
            _remove_stale_caches(registry.get_cache_directory(name, file_index))
    notes = _iterate_warnings(dataset) if dataset else ["the first run at each resolution decodes the images"]
    return info, "; ".join([_format_classes(file_index.classes), description, *notes])


def _inspect_images(
    registry: DatasetRegistry, name: str, file_index: FileIndex, report_progress: ProgressCallback
) -> tuple[DatasetInfo, ImageDataset | None]:
    """Compute the dataset's metadata, and decode it unless it has more than `MAX_EAGER_IMAGES` images."""
    cache_directory = registry.get_cache_directory(name, file_index)
    if len(file_index) > MAX_EAGER_IMAGES:
        return _build_dataset_info(name, file_index), None
    try:
        with report_all_unreadable_images(file_index, report_progress):
            info = _build_dataset_info(name, file_index)
            side = min(info.side, info.default_resolution)
            return info, _ensure_decoded(cache_directory, file_index, side, report_progress)
    except BaseException:
        if not any(map(is_cached, cache_directory.glob("*px"))):
            shutil.rmtree(cache_directory, ignore_errors=True)
            with suppress(OSError):  # the parents are not empty if they contain other caches
                cache_directory.parent.rmdir()
                cache_directory.parents[1].rmdir()
        raise


def _build_dataset_info(name: str, file_index: FileIndex) -> DatasetInfo:
    train_files = file_index.files["train"]
    return DatasetInfo(
        name=name,
        title=name,
        side=estimate_median_side(train_files),
        classes=len(file_index.classes),
        train_images=len(train_files),
        test_images=len(file_index.files["test"]),
        # Color suggests photographs. Grayscale suggests characters or scans, which must not be flipped.
        augmentation=("crop", "flip") if has_color(train_files) else (),
        wordnet_ids=find_imagenet_rows(file_index.classes) is not None,
    )


def _describe_import(
    info: DatasetInfo, builtin_info: DatasetInfo | None, layout: str, file_index: FileIndex, root: Path
) -> tuple[DatasetInfo, str]:
    """Return `info`, with a built-in dataset's title and augmentation, and a description of the layout."""
    notes = [file_index.description]
    if builtin_info:
        title = builtin_info.title
        if _format_counts(info) != _format_counts(builtin_info):
            title += " (local copy)"
            notes.append(f"this copy has {_format_counts(info)}, not {_format_counts(builtin_info)}")
        info = info.model_copy(update={"title": title, "augmentation": builtin_info.augmentation})
    elif layout in PUBLISHED_LAYOUTS:
        notes.insert(0, f"read in the layout of {DATASETS[layout].title}")
    else:
        notes += _describe_unused_files(file_index, root)
    return info, normalize_name("; ".join(notes))


def _describe_unused_files(file_index: FileIndex, root: Path) -> Iterator[str]:
    def format_paths(files: Iterable[str], max_items: int) -> str:
        return format_truncated_list((file.removeprefix(f"{root}/") for file in sorted(files)), max_items)

    image_files = set(filter(has_image_extension, iterate_image_files(root)))
    if unused_images := image_files.difference(*file_index.files.values()):
        yield f"left out: {format_paths(unused_images, 1)}"
    annotation_files = set(filter(is_annotation_file, iterate_files(root)))
    if unused_annotations := annotation_files.difference(map(str, file_index.annotation_files)):
        are_all_csv = all(file.lower().endswith((".csv", ".tsv")) for file in unused_annotations)
        hint = "" if are_all_csv else " (only CSV files give labels or a split)"
        yield f"not used: {format_paths(unused_annotations, 3)}{hint}"


def _iterate_warnings(dataset: ImageDataset) -> Iterator[str]:
    if dataset.duplicate_count:
        yield format_duplicate_warning(dataset.duplicate_count, len(dataset.labels["test"]))
    class_counts = count_class_images(dataset)
    if small_classes := [f"{count.name} ({count.too_small})" for count in class_counts if count.too_small]:
        yield f"too small to measure: {format_truncated_list(small_classes)}"


def _index_builtin_copy(builtin_info: DatasetInfo, root: Path) -> FileIndex:
    try:
        file_index = index_layout(builtin_info.name, root, DEFAULT_OPTIONS)
        if builtin_info.wordnet_ids and not have_wordnet_ids(file_index.classes):
            raise LayerSpectraError(
                f"The class directories in {root} must be named by WordNet ID, such as n01443537."
            )
    except LayerSpectraError as error:
        raise LayerSpectraError(
            f"{error} To register images other than {builtin_info.title}'s, use a different name."
        ) from error
    return file_index


def _format_classes(classes: list[str]) -> str:
    if not classes:
        return "no class directories, so the images are unlabeled and can only train an autoencoder"
    return f"classes {format_truncated_list(classes)}"


def _format_counts(info: DatasetInfo) -> str:
    return (
        f"{info.classes:,} classes with {info.train_images:,} training and {info.test_images:,} test images"
    )
