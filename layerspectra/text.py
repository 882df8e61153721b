"""Formatting of counts and losses in user-facing text."""

LOSS_FORMAT = ".5f"  # an autoencoder's loss is near 0.01


def pluralize(count: float, singular: str, plural: str | None = None) -> str:
    """Return `singular` if `count` is 1, else `plural` (default: `singular` with "s" appended)."""
    return singular if count == 1 else plural or f"{singular}s"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` with thousands separators, followed by its noun: "1 run", "1,200 runs"."""
    return f"{count:,} {pluralize(count, singular, plural)}"
