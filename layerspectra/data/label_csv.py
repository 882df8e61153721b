"""Parsing of one user-supplied CSV file, with detection of its image, label and split columns."""

import csv
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from layerspectra.data.annotation_files import read_annotation_text
from layerspectra.data.file_index import format_truncated_list
from layerspectra.data.image_directory import has_image_extension
from layerspectra.data.path_resolver import SPLIT_ALIASES, ImagePathResolver, infer_split, tokenize_name
from layerspectra.errors import LayerSpectraError

IMAGE_KEYWORDS = {"image", "images", "img", "file", "files", "filename", "filepath", "fname", "path", "photo"}
LABEL_KEYWORDS = {"label", "labels", "class", "classname", "category", "target"}
SPLIT_HEADERS = {"split", "set", "subset", "partition"}
SPLIT_FLAG_HEADERS = {
    f"is {alias}{suffix}": split
    for alias, split in SPLIT_ALIASES.items()
    for suffix in ("", " image", " set")
}
BOOLEAN_VALUES = {
    **dict.fromkeys(("true", "1", "1.0", "yes"), True),
    **dict.fromkeys(("false", "0", "0.0", "no"), False),
}
SAMPLE_ROWS = 200  # used to detect the delimiter

type Row = tuple[int, list[str]]  # line number and cells
type Columns = dict[str, list[str]]  # cells by header


@dataclass(frozen=True)
class LabelTable:
    path: Path
    line_numbers: list[int]
    image_names: list[str]  # as written in the file
    splits: list[str | None]
    other_columns: Columns  # all but the image and split columns
    one_hot_headers: list[str]  # `other_columns` also has these merged into one label column

    def find_label_headers(self) -> list[str]:
        """Return the headers that suggest labels. Of equivalent columns, prefer names to numeric IDs."""
        if self.one_hot_headers:
            return [_join_headers(self.one_hot_headers)]
        columns = self.other_columns
        headers = [header for header in columns if LABEL_KEYWORDS & {*tokenize_name(header)}]
        if all(is_same_partition(columns[header], columns[headers[0]]) for header in headers):
            return sorted(headers, key=lambda header: all(map(str.isdigit, columns[header])))[:1]
        return headers


def is_same_partition(first: list[str], second: list[str]) -> bool:
    """Return whether two label columns are equal up to a renaming of the classes."""
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def read_label_table(path: Path, resolver: ImagePathResolver) -> LabelTable | None:
    """Parse the CSV file at `path`. Return None if no column contains image names."""
    text = unicodedata.normalize("NFC", read_annotation_text(path))
    sample = "\n".join(text.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS])
    delimiter = max(",;\t|", key=lambda candidate: _score_delimiter(sample, candidate, resolver))
    headers, rows = _split_header_row(_parse_rows(path, text, delimiter), resolver)
    columns = {
        header: [cells[index] if index < len(cells) else "" for _, cells in rows]
        for index, header in enumerate(headers)
        if header and not header.startswith("Unnamed: ")  # a pandas index column
    }
    if (image_header := _find_image_column(path, columns, resolver)) is None:
        return None
    nonempty_headers = [header for header in headers if header]
    if len(nonempty_headers) > len(set(nonempty_headers)):
        raise LayerSpectraError(f"{path} has two columns with the same header. Rename one.")
    for line_number, cells in rows:
        if any(cells[len(headers) :]):
            raise LayerSpectraError(
                f"{path}, line {line_number}: there are more cells than columns. Quote any class name that "
                f"contains {delimiter!r}."
            )
    line_numbers, image_names = [line_number for line_number, _ in rows], columns.pop(image_header)
    splits = _pop_split_columns(path, line_numbers, columns)
    if infer_split(path.name) == "test":  # a competition's test file may have an empty label column
        columns = {header: cells for header, cells in columns.items() if any(cells)}
    one_hot_headers = _merge_one_hot_columns(columns)
    return LabelTable(path, line_numbers, image_names, splits, columns, one_hot_headers)


def _merge_one_hot_columns(columns: Columns) -> list[str]:
    """If the labels are one-hot encoded, add them to `columns` as one column and return their headers."""
    binary_columns = {header: cells for header, cells in columns.items() if is_binary(cells)}
    true_headers = list_true_headers(binary_columns)
    has_label_column = any(
        header.lower() in LABEL_KEYWORDS
        if header in binary_columns
        else LABEL_KEYWORDS & {*tokenize_name(header)}
        for header in columns
    )
    if len(binary_columns) < 2 or has_label_column or any(len(headers) != 1 for headers in true_headers):
        return []
    columns[_join_headers(list(binary_columns))] = [headers[0] for headers in true_headers]
    return list(binary_columns)


def _join_headers(headers: list[str]) -> str:
    return format_truncated_list(headers).replace(", ", "/")


def is_binary(cells: list[str]) -> bool:
    return all(cell.lower() in BOOLEAN_VALUES for cell in cells)


def list_true_headers(binary_columns: Columns) -> list[list[str]]:
    """Return, for each row, the headers of the columns in which it is true."""
    return [
        [header for header, cell in zip(binary_columns, row, strict=True) if BOOLEAN_VALUES[cell.lower()]]
        for row in zip(*binary_columns.values(), strict=True)
    ]


def _score_delimiter(sample: str, delimiter: str, resolver: ImagePathResolver) -> int:
    """Count the lines of `sample` in which splitting at `delimiter` yields an image name."""
    rows = (line.split(delimiter) for line in sample.splitlines() if delimiter in line)
    return sum(any(resolver.find_matches(cell.strip().strip('"')) for cell in cells) for cells in rows)


def _parse_rows(path: Path, text: str, delimiter: str) -> list[Row]:
    reader = csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise LayerSpectraError(f"{path}, line {reader.line_num}: {error}.") from error
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def _split_header_row(rows: list[Row], resolver: ImagePathResolver) -> tuple[list[str], list[Row]]:
    """Return the headers and the data rows, skipping title rows. Missing headers are numbered from 1."""
    for data_start, (_, cells) in enumerate(rows):
        if any(resolver.find_matches(cell) or ("." in cell and has_image_extension(cell)) for cell in cells):
            min_width = min(sum(map(bool, cells)), 2)
            candidates = [i for i in range(data_start) if sum(map(bool, rows[i][1])) >= min_width]
            if not candidates:
                return [str(number) for number in range(1, len(cells) + 1)], rows[data_start:]
            keywords = IMAGE_KEYWORDS | LABEL_KEYWORDS
            keyword_rows = [i for i in candidates if keywords & {*tokenize_name(" ".join(rows[i][1]))}]
            header_index = keyword_rows[-1] if keyword_rows else candidates[0]
            headers = rows[header_index][1]
            # Concatenated files repeat the header row.
            return headers, [row for row in rows[header_index + 1 :] if row[1] != headers]
    return [], []


def _find_image_column(path: Path, columns: Columns, resolver: ImagePathResolver) -> str | None:
    """Rank the columns that match files. With numeric file names, row numbers and class IDs match too."""
    scores = {}
    for header, cells in columns.items():
        matching_cells = [cell for cell in set(cells) if resolver.find_matches(cell)]
        has_extension = any("." in cell for cell in matching_cells)
        if has_extension or 2 * len(matching_cells) > len(set(cells)):
            is_mostly_unique = 2 * len(set(cells)) > len(cells)
            is_non_numeric = not all(map(str.isdigit, matching_cells))
            has_keyword = bool(IMAGE_KEYWORDS & {*tokenize_name(header)})
            scores[header] = (is_mostly_unique, is_non_numeric, has_keyword, len(matching_cells))
    best_headers = [header for header in scores if scores[header] == max(scores.values())]
    if len(best_headers) > 1 and not all(
        resolver.find_matches(first) == resolver.find_matches(second)
        for first, second in zip(columns[best_headers[0]], columns[best_headers[1]], strict=True)
    ):
        raise LayerSpectraError(
            f"In {path}, both {best_headers[0]!r} and {best_headers[1]!r} could be the image column. Use "
            "the header 'image' for exactly one."
        )
    return best_headers[0] if best_headers else None


def _pop_split_columns(path: Path, line_numbers: list[int], columns: Columns) -> list[str | None]:
    """Remove the split column, or else flag columns such as `is_train`, and return each row's split."""

    def pop_column(header: str, allowed_values: Collection[str]) -> list[str]:
        values = [cell.lower() for cell in columns.pop(header)]
        for line_number, value in zip(line_numbers, values, strict=True):
            if value not in allowed_values:
                raise LayerSpectraError(
                    f"{path}, line {line_number}: {header} is {value[:40]!r}. Use one of "
                    f"{', '.join(allowed_values)}."
                )
        return values

    normalized_headers = {header: " ".join(tokenize_name(header)) for header in columns}
    for header, name in normalized_headers.items():
        if name in SPLIT_HEADERS or SPLIT_ALIASES.keys() >= {cell.lower() for cell in columns[header]}:
            return [SPLIT_ALIASES[value] for value in pop_column(header, SPLIT_ALIASES)]
    flag_splits = {
        header: SPLIT_FLAG_HEADERS[name]
        for header, name in normalized_headers.items()
        if name in SPLIT_FLAG_HEADERS
    }
    if not flag_splits:
        return [None] * len(line_numbers)
    default_split = next(
        (split for split in ("train", "test", "val") if split not in flag_splits.values()), None
    )
    flag_columns = {header: pop_column(header, BOOLEAN_VALUES) for header in flag_splits}
    splits: list[str | None] = []
    for line_number, true_headers in zip(line_numbers, list_true_headers(flag_columns), strict=True):
        if len(true_headers) > 1 or not (true_headers or default_split):
            raise LayerSpectraError(
                f"{path}, line {line_number}: exactly one of {', '.join(flag_splits)} must be true."
            )
        splits.append(flag_splits[true_headers[0]] if true_headers else default_split)
    return splits
