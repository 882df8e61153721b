"""Parsers for typed numbers and lists.

Text that is not a plain number is passed on for the API to validate.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from layerspectra.errors import LayerSpectraError
from layerspectra.spec.sweep import MAX_RUNS

NONE_TEXT = "none"
INTEGER_PATTERN = r"[0-9]{1,15}"
FLOAT_PATTERN = rf"({INTEGER_PATTERN}|[0-9]{{0,15}}\.[0-9]+)([eE][-+]?[0-9]{{1,2}})?"
# A decimal comma, thousands separators, or a leading zero that only a thousands separator explains.
AMBIGUOUS_NUMBER_PATTERN = r"\d+,\d+(e[-+]?\d+)?|\d{1,3}(,\d{3})+(\.\d+)?|.*\d,0\d.*"
MIN_RANGE_LENGTH = 4


def parse_value(text: str, kind: str) -> Any:
    """Parse `text` as the JSON Schema type `kind`, or return it unchanged if it does not match."""
    if kind == "integer" and re.fullmatch(INTEGER_PATTERN, text):
        return int(text)
    if kind == "number" and re.fullmatch(FLOAT_PATTERN, text):
        return float(text)
    return text


def parse_list(text: str, kind: str) -> list[Any]:
    """Parse values separated by commas or spaces. `none` is null, and integers accept ranges such as 0-25."""
    values: list[Any] = []
    for item in _split_items(text, kind):
        if kind == "integer" and (bounds := re.fullmatch(f"({INTEGER_PATTERN})-({INTEGER_PATTERN})", item)):
            first, last = map(int, bounds.groups())
            if last < first:
                raise LayerSpectraError(f"A range must be ascending: write {last}-{first}.")
            if (count := last - first + 1) + len(values) > MAX_RUNS:
                raise LayerSpectraError(
                    f"{item} makes {count + len(values):,} values, and a sweep may have {MAX_RUNS:,} runs."
                )
            values += range(first, last + 1)
        else:
            values.append(None if item.lower() == NONE_TEXT else parse_value(item, kind))
    return values


def _split_items(text: str, kind: str) -> Iterator[str]:
    if (text := text.strip())[:1] + text[-1:] in ("[]", "()"):  # pasted from code
        text = text[1:-1]
    for token in re.sub(r"(?<=\d)\s*[-–]\s*(?=\d)", "-", text).replace(";", " ").split():
        if kind != "string" and re.fullmatch(AMBIGUOUS_NUMBER_PATTERN, token.strip(",")):
            raise LayerSpectraError(
                f"{token.strip(',')} could be one number or several. Put a space after each comma in a list, "
                "and no comma inside a number."
            )
        yield from filter(None, token.split(","))


def format_list(values: Iterable[Any]) -> str:
    """Format `values` so that `parse_list` returns them."""
    items = []
    for _, pairs in groupby(
        enumerate(values), lambda pair: pair[1] - pair[0] if type(pair[1]) is int else object()
    ):
        consecutive = [NONE_TEXT if value is None else str(value) for _, value in pairs]
        items += (
            [f"{consecutive[0]}-{consecutive[-1]}"] if len(consecutive) >= MIN_RANGE_LENGTH else consecutive
        )
    return ", ".join(items)


def parse_widths(text: str) -> dict[str, Any]:
    """Parse integers by layer name, typed as `conv3=16, conv4=8` or pasted from a JSON spec."""
    values: dict[str, Any] = {}
    for pair in re.sub(r"\s*[=:]\s*", "=", re.sub(r"""[{}"',;]""", " ", text)).split():
        if not (match := re.fullmatch("([^=]+)=([^=]+)", pair)):
            raise LayerSpectraError(f"Cannot parse {pair}. Write a layer and its width, as in conv3=16.")
        if match[1] in values:
            raise LayerSpectraError(f"{match[1]} is given twice.")
        values[match[1]] = parse_value(match[2], "integer")
    return values
