"""The progress callback of long-running dataset operations."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, float], None]  # activity name, and completed fraction from 0 to 1
