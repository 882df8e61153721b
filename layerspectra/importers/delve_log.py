"""Parser for the output of delve's CSV writer: one row per epoch, and columns for each layer."""

import csv
import re
from dataclasses import dataclass, field
from io import StringIO
from math import isfinite

from humanize import naturalsize

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.notes import format_name_list
from layerspectra.record import Split
from layerspectra.text import format_count

MAX_BYTES = 8 * 2**20
MAX_VALUES = 200_000  # saturation values: 500 layers for 200 epochs on both splits
type Series = dict[tuple[str, Split], list[float]]  # one value per epoch, by layer and split
STATISTIC_COLUMN = re.compile(r"(train|eval)-(saturation|intrinsic-dimensionality)_(.+)", re.IGNORECASE)
ACCURACY_COLUMN = re.compile(r"(train|training|test|eval|val|validation)[_ -](top5-)?accuracy", re.IGNORECASE)
MISSING_VALUE = re.compile(r"[+-]?(nan|inf)|none|null|#?n/?a", re.IGNORECASE)
NOT_A_LOG_MESSAGE = (
    "This is not a delve log: no column is named like train-saturation_LAYER. Choose the CSV file that "
    "SaturationTracker(save_to='csv') wrote."
)


@dataclass
class DelveLog:
    epochs: list[int] = field(default_factory=list)  # from 1
    saturations: Series = field(default_factory=dict)
    dimensions: Series = field(default_factory=dict)
    accuracies: dict[str, list[float | None]] = field(default_factory=dict)  # by `Epoch` field name
    notes: list[str] = field(default_factory=list)


def parse_log(content: bytes) -> DelveLog:
    headers, rows = _parse_table(content)
    statistics = {
        index: match for index, header in enumerate(headers) if (match := STATISTIC_COLUMN.fullmatch(header))
    }
    log, columns, skipped_epochs = DelveLog(), {}, []
    for index, match in statistics.items():
        series = log.saturations if match[2].lower() == "saturation" else log.dimensions
        key: tuple[str, Split] = match[3], "train" if match[1].lower() == "train" else "test"
        columns[index] = series[key] = []
    if max(len(log.saturations), len(log.dimensions)) * len(rows) > MAX_VALUES:
        raise LayerSpectraError(f"The log has over {MAX_VALUES:,} saturation values.")
    measured_rows, previous_epoch = {}, 0
    for row_number, (line, row) in enumerate(rows.items(), 1):
        epoch = _parse_epoch(row[0], line, previous_epoch) if _is_index(headers[0]) else row_number
        previous_epoch = epoch
        if not any(row[index] for index in columns):  # the tracker was stopped
            skipped_epochs.append(str(epoch))
            continue
        log.epochs.append(epoch)
        measured_rows[line] = row
        for index, values in columns.items():
            is_fraction = statistics[index][2].lower() == "saturation"
            values.append(
                _parse_number(row[index], headers[index], line, 1 if is_fraction else 10**7, not is_fraction)
            )
    if not measured_rows:
        raise LayerSpectraError("The log has no epoch with saturation.")
    if skipped_epochs:
        log.notes.append(f"Epochs without saturation are skipped: {format_name_list(skipped_epochs)}.")
    _add_accuracies(
        log, {index: header for index, header in enumerate(headers) if index not in columns}, measured_rows
    )
    return log


def _parse_table(content: bytes) -> tuple[list[str], dict[int, list[str]]]:
    """Return the headers, and the rows by line number. delve writes semicolons; a spreadsheet may not."""
    if len(content) > MAX_BYTES:
        raise LayerSpectraError(f"The file is over {naturalsize(MAX_BYTES, binary=True, format='%.0f')}.")
    try:
        text = content.decode("utf-8-sig")
        delimiter = next((candidate for candidate in ";\t" if candidate in text), ",")
        reader = csv.reader(StringIO(text, newline=None), delimiter=delimiter)
        numbered_rows = enumerate(([cell.strip() for cell in row] for row in reader), 1)
        rows = {line: row for line, row in numbered_rows if any(row)}
    except (UnicodeDecodeError, csv.Error) as error:
        raise LayerSpectraError(f"This is not a CSV file in UTF-8: {error}") from error
    header_line = next(
        (line for line, row in rows.items() if any(map(STATISTIC_COLUMN.fullmatch, row))), None
    )
    if header_line is None:
        raise LayerSpectraError(NOT_A_LOG_MESSAGE)
    headers, rows = rows[header_line], {line: row for line, row in rows.items() if line > header_line}
    if len(set(column_names := [header for header in headers if header])) < len(column_names):
        raise LayerSpectraError(f"Line {header_line} names a column twice.")
    for line, row in rows.items():
        if len(row) != len(headers):
            cells = format_count(len(row), "cell")
            raise LayerSpectraError(f"Line {line} has {cells}, but the header has {len(headers):,}.")
    return headers, rows


def _is_index(header: str) -> bool:
    """Return whether this is pandas' index column, which has no name, or "Unnamed: N" after a round trip."""
    return not header or header.startswith("Unnamed: ")


def _parse_epoch(cell: str, line: int, previous_epoch: int) -> int:
    epoch = int(_parse_number(cell, "row index", line, 9_999, is_integer=True)) + 1
    if epoch <= previous_epoch:
        raise LayerSpectraError(
            f"Line {line} is numbered {epoch - 1}, after {previous_epoch - 1}. Row indices must increase."
        )
    return epoch


def _parse_number(cell: str, header: str, line: int, maximum: int, is_integer: bool = False) -> float:
    try:
        value = float(cell.replace(",", "."))  # a decimal comma; fractional values are under 1,000
    except ValueError:
        value = -1
    if not (isfinite(value) and 0 <= value <= maximum) or (
        is_integer and not re.fullmatch(r"\d+([.,]0)?", cell)
    ):
        expected = "a whole number" if is_integer else "a number"
        raise LayerSpectraError(
            f"Line {line}, {header[:200]}: {cell[:40]!r} is not {expected} from 0 to {maximum:,}."
        )
    return value


def _add_accuracies(log: DelveLog, headers: dict[int, str], rows: dict[int, list[str]]) -> None:
    """Add the accuracy columns that name their split. The other columns are user-defined, and skipped."""
    skipped_columns = []
    for index, header in headers.items():
        match = ACCURACY_COLUMN.fullmatch(header)
        split = "train" if header.lower().startswith("train") else "test"
        name = f"{split}_top5_accuracy" if match and match[2] else f"{split}_accuracy"
        if not match or name in log.accuracies:
            if not _is_index(header):
                skipped_columns.append(header[:64])
            continue
        cells = {
            line: "" if MISSING_VALUE.fullmatch(row[index]) else row[index] for line, row in rows.items()
        }
        values = [_parse_number(cell, header, line, 100) if cell else None for line, cell in cells.items()]
        if invalid_epochs := [
            str(epoch)
            for epoch, line in zip(log.epochs, rows, strict=True)
            if rows[line][index] != cells[line]
        ]:
            log.notes.append(
                f"{header} is skipped in epochs without a number: {format_name_list(invalid_epochs)}."
            )
        scale = 100 if any(value and value > 1 for value in values) else 1
        log.accuracies[name] = [value and value / scale for value in values]
        log.notes.append(f"{header} is read {'as a percentage' if scale > 1 else 'as a fraction'}.")
    if skipped_columns:
        log.notes.append(f"Columns that are not imported: {format_name_list(skipped_columns)}.")
