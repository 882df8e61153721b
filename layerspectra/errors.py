"""Errors with user-facing messages."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class LayerSpectraError(ValueError):
    """An expected failure, such as invalid input. Interfaces display its message without a traceback."""


def format_unknown_name(kind: str, name: str, valid_names: Iterable[str]) -> str:
    """Return an error message for an unknown `name` that suggests the closest of `valid_names`."""
    choices = list(valid_names)
    matches = get_close_matches(name[:64].lower(), choices, n=1, cutoff=0.5)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    return f"Unknown {kind} {name[:64]!r}.{suggestion} Choose from: {', '.join(choices)}."


def require_choice(kind: str, value: str, choices: Collection[str]) -> None:
    """Raise `LayerSpectraError`, with the nearest valid name, unless `value` is in `choices`."""
    if value not in choices:
        raise LayerSpectraError(format_unknown_name(kind, value, choices))
