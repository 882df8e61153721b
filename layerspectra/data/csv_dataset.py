"""Indexing of datasets whose labels or splits come from CSV files."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from layerspectra.data.annotation_files import read_annotation_text
from layerspectra.data.file_index import FileIndex, FilesByClass, build_file_index, format_truncated_list
from layerspectra.data.image_directory import (
    has_image_extension,
    iterate_files,
    iterate_image_files,
    normalize_name,
)
from layerspectra.data.label_csv import (
    LabelTable,
    is_binary,
    is_same_partition,
    list_true_headers,
    read_label_table,
)
from layerspectra.data.path_resolver import ImagePathResolver, infer_split
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import ImportOptions

MISSING_LABEL_VALUES = {"", "NA", "N/A", "n/a", "#N/A", "nan", "NaN", "NULL", "null"}
INTEGER_PATTERN = re.compile(r"[+-]?[0-9]+(\.0+)?")  # pandas writes 3.0 in a column that contained NaN
DECIMAL_PATTERN = re.compile(r"[+-]?[0-9]*[.,][0-9]+([eE][+-]?[0-9]+)?|[+-]?[0-9]+[eE]-[0-9]+")
MAX_DECIMAL_CLASSES = 20  # a column with more distinct decimals is continuous, unlike grades 0.5, 1.0, 1.5
LABEL_COLUMN_HINT = "Specify the label column, or ignore CSV files."


def _scan_directory(root: Path) -> tuple[Path, list[Path], ImagePathResolver]:
    """Return the common parent of all CSV files and images, the CSV files, and a resolver for the images."""
    csv_files = [file for file in iterate_files(root) if file.lower().endswith((".csv", ".tsv"))]
    image_files = list(iterate_image_files(root)) if csv_files else []
    if csv_files and not image_files:
        raise LayerSpectraError(f"{root} has a CSV file but no images. Include the images.")
    parents = [file.rpartition("/")[0] for file in (*csv_files, *image_files)]
    common_root = Path(os.path.commonpath(parents or [str(root)]))
    # A competition's sample submission looks like a label file, but contains placeholder values.
    csv_paths = [path for path in map(Path, csv_files) if "submission" not in path.name.lower()]
    return common_root, csv_paths, ImagePathResolver(common_root, image_files)


def has_labels(root: Path) -> bool:
    """Return whether a CSV file has a candidate label column. Raise if no CSV file names any image."""
    _, csv_paths, resolver = _scan_directory(root)
    return bool(csv_paths) and any(table.other_columns for table in _read_tables(csv_paths, resolver))


def require_consistent_labels(root: Path, directory_index: FileIndex) -> None:
    """Raise if a CSV file contradicts the class directories, which could be shards (`part_1`)."""
    _, csv_paths, resolver = _scan_directory(root)
    directory_labels = {
        file: str(label)
        for split, files in directory_index.files.items()
        for file, label in zip(files, directory_index.labels[split], strict=True)
    }
    conflicting_tables = []
    for path in csv_paths:
        with suppress(LayerSpectraError):  # a file that cannot be parsed as labels is unrelated data
            table = read_label_table(path, resolver)
            if table and table.other_columns and not _matches_labels(table, directory_labels, resolver):
                conflicting_tables.append(table)
    if conflicting_tables:
        table = conflicting_tables[0]
        raise LayerSpectraError(
            f"The classes could be the directories ({format_truncated_list(directory_index.classes)}) or a "
            f"column of {table.path} ({format_truncated_list(table.other_columns)}), and the two disagree. "
            f"{LABEL_COLUMN_HINT}"
        )


def _matches_labels(table: LabelTable, labels: dict[str, str], resolver: ImagePathResolver) -> bool:
    """Return whether a candidate label column partitions the images in the same way as `labels`."""
    labels_by_row = {
        row: labels[matches[0]]
        for row, matches in enumerate(map(resolver.find_matches, table.image_names))
        if len(matches) == 1 and matches[0] in labels
    }
    columns = [table.other_columns[header] for header in table.find_label_headers() or table.other_columns]
    return any(
        is_same_partition([cells[row] for row in labels_by_row], [*labels_by_row.values()])
        for cells in columns
    )


def index_csv_dataset(root: Path, options: ImportOptions) -> FileIndex:
    """Index the images under `root` with labels from its CSV files."""
    common_root, csv_paths, resolver = _scan_directory(root)
    if not csv_paths:
        raise LayerSpectraError(f"{root} has no CSV file of labels.")
    tables = _read_tables(csv_paths, resolver)
    label_headers = _select_label_headers(tables, options.label_column)
    labeled_tables = [table for table in tables if table.path in label_headers]
    unlabeled_tables = [table for table in tables if table.path not in label_headers]
    labels, explicit_splits = _collect_labels(labeled_tables, label_headers, common_root, resolver)
    _require_categorical_labels(list(labels.values()), label_headers, bool(options.label_column))
    _require_consistent_spelling(set(labels.values()))
    split_tables = [table for table in unlabeled_tables if any(table.splits)]
    _add_splits(explicit_splits, split_tables, common_root, resolver)
    _require_all_labeled(resolver, labels, unlabeled_tables)

    # Iterate in directory order, so that the dataset does not depend on the row order.
    splits = {
        file: explicit_splits.get(file) or resolver.get_split(file)
        for file in resolver.relative_paths
        if file in labels
    }
    train_files, test_files, split_description = _partition_files(splits, resolver)
    train_by_class = _group_by_class(train_files, labels)
    if len(train_by_class) < 2:
        raise LayerSpectraError(f"{next(iter(label_headers))} must give at least two classes to train on.")
    one_hot_headers = {
        header: None
        for table in labeled_tables
        if label_headers[table.path] in table.find_label_headers()
        for header in table.one_hot_headers
    }
    unused_headers = {
        header: None
        for table in labeled_tables
        for header in table.other_columns
        if header not in (label_headers[table.path], *one_hot_headers)
    }
    used_columns = format_truncated_list(
        f"{header!r} in {path.name}" for path, header in label_headers.items()
    )
    description = f"labels from column {used_columns}; {split_description}"
    if unused_headers:
        description += f"; columns not used: {format_truncated_list(unused_headers)}"
    if train_by_class.keys() <= one_hot_headers.keys():
        classes = [header for header in one_hot_headers if header in train_by_class]
    else:
        classes = _sort_classes(train_by_class)
    file_index = build_file_index(
        common_root,
        train_by_class,
        _group_by_class(test_files, labels) if test_files else None,
        description,
        (*label_headers, *(table.path for table in split_tables)),
        options.seed,
        classes,
    )
    return replace(file_index, label_settings=str([*label_headers.values(), file_index.classes]))


def _collect_labels(
    tables: list[LabelTable], label_headers: dict[Path, str], root: Path, resolver: ImagePathResolver
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the label of each listed file, and the split of each file that has an explicit one."""
    labels: dict[str, str] = {}
    splits: dict[str, str] = {}
    for table in tables:
        cells = table.other_columns[label_headers[table.path]]
        for (location, file, split), label in zip(_resolve_rows(table, root, resolver), cells, strict=True):
            # A control character in a label usually means an unclosed quote.
            if label in MISSING_LABEL_VALUES or min(label) < " ":
                raise LayerSpectraError(
                    f"{location}: {resolver.relative_paths[file]} has no class name: {label[:40]!r}."
                )
            _assign_once(labels, file, label, location, resolver)
            if split:
                _assign_once(splits, file, split, location, resolver)
    return labels, splits


def _assign_once(
    values: dict[str, str], file: str, value: str, location: str, resolver: ImagePathResolver
) -> None:
    """Set `values[file]`, and raise if it already has a different value."""
    if values.setdefault(file, value) != value:
        raise LayerSpectraError(
            f"{location}: {resolver.relative_paths[file]} is both {values[file]!r} and {value!r}. Remove one."
        )


def apply_csv_splits(root: Path, base_index: FileIndex) -> FileIndex:
    """Return `base_index` with its split replaced by that of the CSV files, which must cover every image."""
    common_root, csv_paths, resolver = _scan_directory(root)
    if not csv_paths:
        raise LayerSpectraError(f"The CSV file with the split of {root} is missing. Add the dataset again.")
    tables = [
        table
        for table in _read_tables(csv_paths, resolver)
        if any(table.splits) or infer_split(table.path.name)
    ]
    explicit_splits: dict[str, str] = {}
    _add_splits(explicit_splits, tables, common_root, resolver)
    labels = {
        file: base_index.classes[label] if base_index.classes else ""
        for split, files in base_index.files.items()
        for file, label in zip(files, base_index.labels[split], strict=True)
    }
    if unassigned := [resolver.relative_paths[file] for file in labels if file not in explicit_splits]:
        raise LayerSpectraError(f"No row gives a split for {format_truncated_list(unassigned)}. Add rows.")
    train_files, test_files, split_description = _partition_files(
        {file: explicit_splits[file] for file in resolver.relative_paths if file in labels}, resolver
    )
    if not test_files:
        raise LayerSpectraError(f"{tables[0].path} lists no test images.")
    file_index = build_file_index(
        common_root,
        _group_by_class(train_files, labels),
        _group_by_class(test_files, labels),
        f"split by {format_truncated_list(table.path.name for table in tables)}; {split_description}",
        tuple(table.path for table in tables),
    )
    return file_index if base_index.classes else replace(file_index, classes=[])


def _add_splits(
    splits: dict[str, str], tables: list[LabelTable], root: Path, resolver: ImagePathResolver
) -> None:
    for table in tables:
        for location, file, split in _resolve_rows(table, root, resolver):
            if split:
                _assign_once(splits, file, split, location, resolver)


def _require_categorical_labels(labels: list[str], label_headers: dict[Path, str], is_explicit: bool) -> None:
    """Reject a column of unique values, or of continuous ones unless the user selected it explicitly."""
    (path, header), distinct_labels = next(iter(label_headers.items())), set(labels)
    non_integers = [label for label in distinct_labels if not INTEGER_PATTERN.fullmatch(label)]
    is_decimal = bool(non_integers) and all(map(DECIMAL_PATTERN.fullmatch, non_integers))
    if is_decimal and len(distinct_labels) > min(MAX_DECIMAL_CLASSES, len(labels) / 2) and not is_explicit:
        reason = (
            f"has {len(distinct_labels):,} distinct numbers, such as {min(non_integers)}, so it is continuous"
        )
    elif len(distinct_labels) == len(labels) > 2:
        reason = "has a different value for every image"
    else:
        return
    raise LayerSpectraError(
        f"The column {header!r} of {path} {reason}. Labels must be classes: bin the values, or specify the "
        "label column."
    )


def _sort_classes(classes: Collection[str]) -> list[str]:
    """Sort integer labels numerically, because they are the row indices of a head trained on them."""
    return sorted(sorted(classes), key=Decimal if all(map(INTEGER_PATTERN.fullmatch, classes)) else str)


def _read_tables(csv_paths: list[Path], resolver: ImagePathResolver) -> list[LabelTable]:
    """Parse the files that have an image column. Raise if none has one."""
    if tables := [table for path in csv_paths if (table := read_label_table(path, resolver))]:
        return tables
    if all(len(read_annotation_text(path).strip(" \t\r\n,;|").splitlines()) < 2 for path in csv_paths):
        reason = "has no rows below its header" if read_annotation_text(csv_paths[0]).strip() else "is empty"
        raise LayerSpectraError(f"{csv_paths[0]} {reason}. Add a row for each image, or ignore CSV files.")
    raise LayerSpectraError(
        f"No column of {format_truncated_list(map(str, csv_paths))} contains image names, such as "
        f"{next(iter(resolver.relative_paths.values()))}. Correct it, or ignore CSV files."
    )


def _select_label_headers(tables: list[LabelTable], requested_header: str | None) -> dict[Path, str]:
    """Return the label column of each table that has one. A competition's test table has none."""
    all_headers = list(dict.fromkeys(header for table in tables for header in table.other_columns))
    is_fallback = False
    if requested_header:
        candidates = [
            [header for header in table.other_columns if header.casefold() == requested_header.casefold()]
            for table in tables
        ]
    elif not any(candidates := [table.find_label_headers() for table in tables]):
        candidates, is_fallback = [list(table.other_columns) for table in tables], True
    label_headers = {
        table.path: headers[0] for table, headers in zip(tables, candidates, strict=True) if headers
    }
    if requested_header and not label_headers:
        raise LayerSpectraError(
            f"There is no label column {requested_header!r}. Choose from: "
            f"{format_truncated_list(all_headers)}."
        )
    if not label_headers:
        raise LayerSpectraError(f"{tables[0].path} has no label column.")
    if any(len(headers) > 1 for headers in candidates) or (is_fallback and len(all_headers) > 1):
        _require_one_hot_rows(next(table for table in tables if table.path in label_headers))
        raise LayerSpectraError(
            f"It is unclear which column of {next(iter(label_headers))} gives the class: "
            f"{format_truncated_list(all_headers)}. {LABEL_COLUMN_HINT}"
        )
    return label_headers


def _require_one_hot_rows(table: LabelTable) -> None:
    """If all candidate columns are binary, raise at the first row that does not have exactly one 1."""
    columns = table.other_columns
    if len(columns) > 1 and all(map(is_binary, columns.values())):
        for line_number, true_headers in zip(table.line_numbers, list_true_headers(columns), strict=True):
            if len(true_headers) != 1:
                raise LayerSpectraError(
                    f"{table.path}, line {line_number}: {len(true_headers)} of "
                    f"{format_truncated_list(columns)} are 1, but an image must have exactly one class. "
                    f"{LABEL_COLUMN_HINT}"
                )


def _resolve_rows(
    table: LabelTable, root: Path, resolver: ImagePathResolver
) -> list[tuple[str, str, str | None]]:
    """Return (location for messages, image file, split) per row. The split defaults to the file name's."""
    directory, separator, name = normalize_name(str(table.path.relative_to(root))).rpartition("/")
    rows, missing_images = [], []
    for line_number, image_name, split in zip(
        table.line_numbers, table.image_names, table.splits, strict=True
    ):
        location, split = f"{table.path}, line {line_number}", split or infer_split(name)
        match resolver.find_best_matches(image_name, directory + separator, split):
            case []:
                missing_images.append(f"{image_name[:200]!r} (line {line_number})")
            case [file]:
                rows.append((location, file, split))
            case [first, second, *_]:
                raise LayerSpectraError(
                    f"{location}: {image_name!r} could be {resolver.relative_paths[first]} or "
                    f"{resolver.relative_paths[second]}. Include its directory and extension."
                )
    if missing_images:
        raise LayerSpectraError(
            f"{table.path} lists images that are missing: {format_truncated_list(missing_images)}. Add them, "
            "or remove their rows."
        )
    return rows


def _require_consistent_spelling(classes: set[str]) -> None:
    """Reject names that differ only in case or spacing, except single characters such as `a` and `A`."""
    names_by_key: dict[str, str] = {}
    for name in sorted(classes):
        key = " ".join(name.casefold().removesuffix(".0").split()) if len(name) > 1 else name
        if names_by_key.setdefault(key, name) != name:
            raise LayerSpectraError(
                f"The labels {names_by_key[key]!r} and {name!r} look like one class. Use one spelling."
            )


def _require_all_labeled(
    resolver: ImagePathResolver, labels: dict[str, str], unlabeled_tables: list[LabelTable]
) -> None:
    """Reject unlabeled images, except a competition's test images and a top-level cover image."""
    listed_files = {
        file
        for table in unlabeled_tables
        for name in table.image_names
        for file in resolver.find_matches(name)
    }
    labeled_splits = set(map(resolver.get_split, labels))
    is_flat = any("/" not in resolver.relative_paths[file] for file in labels)
    if unlabeled_paths := [
        path
        for file, path in resolver.relative_paths.items()
        if file not in labels
        and file not in listed_files
        and has_image_extension(path)
        and (is_flat or "/" in path)
        and (resolver.get_split(file) != "test" or "test" in labeled_splits)
    ]:
        raise LayerSpectraError(
            f"No row gives a class for {format_truncated_list(unlabeled_paths)}. Add rows, or remove the "
            "images."
        )


def _partition_files(
    splits: dict[str, str | None], resolver: ImagePathResolver
) -> tuple[list[str], list[str], str]:
    """Return the training files, the test files and a description of the split."""
    files_by_split = defaultdict(list)
    for file, split in splits.items():
        files_by_split[split].append(file)
    test_split = "test" if "test" in files_by_split else "val"
    if test_split not in files_by_split:
        return list(splits), [], "no labeled test images"
    if "train" in files_by_split and None in files_by_split:
        unassigned = format_truncated_list(resolver.relative_paths[file] for file in files_by_split[None])
        raise LayerSpectraError(f"Some images have a split, but these have none: {unassigned}.")
    if not (train_files := files_by_split["train"] or files_by_split[None]):
        raise LayerSpectraError("Only test or validation images have labels, so there are none to train on.")
    return train_files, files_by_split[test_split], f"testing on the {test_split} split"


def _group_by_class(files: list[str], labels: dict[str, str]) -> FilesByClass:
    files_by_class = defaultdict(list)
    for file in files:
        files_by_class[labels[file]].append(file)
    return dict(sorted(files_by_class.items()))
