"""Detection of a directory's layout. It is detected once, and its name is stored in the registration."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from layerspectra.data.csv_dataset import (
    apply_csv_splits,
    has_labels,
    index_csv_dataset,
    require_consistent_labels,
)
from layerspectra.data.file_index import FileIndex
from layerspectra.data.image_directory import (
    find_wrapper_directories,
    index_class_directories,
    index_unlabeled_images,
    is_unlabeled,
)
from layerspectra.data.published_layouts import PUBLISHED_LAYOUTS
from layerspectra.data.registry import CLASS_DIRECTORY_LAYOUT
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import ImportOptions

UNLABELED_LAYOUT, CSV_LAYOUT = "unlabelled", "csv"
CSV_SPLIT_SUFFIX = "+csv"  # appended to a layout's name if CSV files define only the split


def detect_layout(root: Path, options: ImportOptions) -> str:
    if options.label_column:
        return CSV_LAYOUT
    for directory in find_wrapper_directories(root):
        for name, published_layout in PUBLISHED_LAYOUTS.items():
            if published_layout.matches_directory(directory):
                return name
    base_layout = UNLABELED_LAYOUT if is_unlabeled(root) else CLASS_DIRECTORY_LAYOUT
    if options.ignore_csv:
        return base_layout
    directory_index = None
    if base_layout == CLASS_DIRECTORY_LAYOUT:
        with suppress(LayerSpectraError):
            directory_index = index_class_directories(root, options.seed)
    if directory_index is not None:
        require_consistent_labels(root, directory_index)
    elif has_labels(root):
        return CSV_LAYOUT
    with suppress(LayerSpectraError):  # a CSV file with an incomplete split is later reported as unused
        file_index = directory_index or index_layout(base_layout, root, options)
        if file_index.has_seeded_split:
            apply_csv_splits(root, file_index)
            return base_layout + CSV_SPLIT_SUFFIX
    return base_layout


def index_layout(layout: str, root: Path, options: ImportOptions) -> FileIndex:
    """Index `root` according to `layout`, a result of `detect_layout`."""
    if not root.is_dir():
        raise LayerSpectraError(f"The directory {root} is missing. Restore it, or register its new path.")
    if layout.endswith(CSV_SPLIT_SUFFIX):
        return apply_csv_splits(root, index_layout(layout.removesuffix(CSV_SPLIT_SUFFIX), root, options))
    if layout == CLASS_DIRECTORY_LAYOUT:
        return index_class_directories(root, options.seed)
    if layout == UNLABELED_LAYOUT:
        return index_unlabeled_images(root, options.seed)
    if layout == CSV_LAYOUT:
        return index_csv_dataset(root, options)
    published_layout, directories = PUBLISHED_LAYOUTS[layout], find_wrapper_directories(root)
    data_directory = next(filter(published_layout.matches_directory, directories), directories[-1])
    return replace(published_layout.build_index(data_directory), is_published=True)
