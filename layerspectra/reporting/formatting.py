"""Compact text for numbers, model costs and relative changes."""

from collections.abc import Callable
from typing import NamedTuple

from layerspectra.record import ReceptiveField
from layerspectra.schemas.family import Cost

MISSING = "–"
SI_PREFIXES = ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k"))


def format_number(value: float | None, number_format: str) -> str:
    return MISSING if value is None else format(value, number_format)


def format_receptive_field(field: ReceptiveField) -> str:
    if field.kind != "local":
        return field.kind
    return str(field.min) if field.min == field.max else f"{field.min}–{field.max}"


def format_count(count: float) -> str:
    """Format `count` to three significant digits with an SI prefix, as in "924 k"."""
    rounded = float(f"{count:.3g}")
    unit, prefix = next(((unit, prefix) for unit, prefix in SI_PREFIXES if rounded >= unit), (1, ""))
    return f"{rounded / unit:g}\N{NO-BREAK SPACE}{prefix}".strip()


def format_milliseconds(seconds: float) -> str:
    return f"{float(f'{seconds * 1000:.3g}'):,g}\N{NO-BREAK SPACE}ms"


def format_signed(value: float, decimals: int) -> str:
    return f"{value:+z.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def format_relative_change(change: float) -> str:
    """Format `change` as a percentage, or as a factor from +100%. It is never rounded to 0% or -100%."""
    if change >= 1:
        return f"×{1 + change:,.1f}"
    if not change:
        return "Same"
    if abs(change) < 0.0005:
        return "About the same"
    return format_signed(100 * max(change, -0.999), 0 if 0.01 <= abs(change) <= 0.99 else 1) + "%"


def truncate_middle(text: str, max_length: int) -> str:
    """Keep `max_length` characters from both ends of `text`, since run names differ in their suffix."""
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[-half:]}"


class CostFormat(NamedTuple):
    title: str
    format_value: Callable[[float], str]


COST_FORMATS: dict[Cost, CostFormat] = {
    "parameters": CostFormat("Parameters", format_count),
    "compute": CostFormat("Multiply-adds", format_count),
    "latency": CostFormat("Latency", format_milliseconds),
}
