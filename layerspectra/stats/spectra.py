"""Component counts, effective dimension and singular-value tracks of a spectrum in descending order."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from layerspectra.errors import LayerSpectraError
from layerspectra.record import TRACKS

type SpectrumValues = Sequence[float] | NDArray[np.float64]


def count_components(eigenvalues: SpectrumValues, delta: float) -> int:
    """Return the smallest k whose top k eigenvalues explain at least `delta` of the variance."""
    if not 0 < delta <= 1:
        raise LayerSpectraError(f"delta must be above 0 and at most 1, not {delta!r}")
    explained = np.cumsum(eigenvalues)
    if explained[-1] <= 0:
        return 0
    if delta == 1:
        return len(explained)
    # The tolerance makes a fraction that equals delta in exact arithmetic reach it after rounding.
    return int(np.searchsorted(explained, delta * explained[-1] * (1 - 1e-12))) + 1


def compute_effective_dimension(singular_values: SpectrumValues) -> float | None:
    """Return sqrt(sum(s_i^2)) / s_max, or None for a zero matrix."""
    values = np.asarray(singular_values)
    return float(np.linalg.norm(values / values[0])) if values[0] > 0 else None


def compute_tracks(singular_values: SpectrumValues) -> dict[str, float | None]:
    """Return s_i / s_max for each 1-based index i in `TRACKS`, or None if the matrix has no such value."""
    values = np.asarray(singular_values)
    return {
        index: float(values[int(index) - 1] / values[0]) if int(index) <= len(values) and values[0] else None
        for index in TRACKS
    }
