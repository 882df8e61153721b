"""Detection of tails: unproductive layers at the end of a network. The thresholds are not from the papers.

Each function takes one value per main layer, in execution order, and returns indices into that sequence.
"""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

import numpy as np

from layerspectra.schemas.results import TailKind
from layerspectra.stats.intervals import confidence_interval

MIN_TAIL_LAYERS = 3
LOW_SATURATION_RATIO = 0.5  # relative to the other layers' mean saturation
NEAR_TIE_RATIO = 1.1  # relative to the best split's squared error
PLATEAU_RATIO = 0.98  # relative to the best probe accuracy


def find_saturation_tail_starts(saturations: Sequence[float]) -> list[int]:
    """Return the best tail start, followed by any that fit almost as well. Empty if there is no tail."""
    values = np.asarray(saturations)
    errors = {}
    for start in range(1, len(values) - MIN_TAIL_LAYERS + 1):
        earlier, later = values[:start], values[start:]
        if earlier.mean() > 0 and later.mean() <= LOW_SATURATION_RATIO * earlier.mean() * (1 + 1e-12):
            errors[start] = earlier.var() * len(earlier) + later.var() * len(later)
    ranked = sorted(errors, key=errors.__getitem__)
    return [start for start in ranked if errors[start] <= NEAR_TIE_RATIO * errors[ranked[0]]]


def find_low_saturation_ranges(saturations: Sequence[float]) -> list[range]:
    """Return ranges of layers with at most half the mean saturation. Pass only the layers before the tail."""
    threshold = LOW_SATURATION_RATIO * float(np.mean(saturations))
    ranges = _find_true_ranges(value <= threshold for value in saturations)
    return [indices for indices in ranges if len(indices) >= MIN_TAIL_LAYERS]


def find_probe_tail_start(accuracies: Sequence[float]) -> int | None:
    """Return the index after the first layer on the accuracy plateau, or None if too few layers follow."""
    threshold = PLATEAU_RATIO * max(accuracies)
    start = 1 + next(index for index, accuracy in enumerate(accuracies) if accuracy >= threshold)
    return start if len(accuracies) - start >= MIN_TAIL_LAYERS else None


def _compute_drop_threshold(plateau: float, samples: int) -> float:
    """Return the accuracy below which a confidence interval no longer overlaps that of `plateau`."""
    low, high = confidence_interval(plateau, samples)
    return plateau - (high - low)


def find_probe_drops(accuracies: Sequence[float], start: int, samples: int) -> list[range]:
    """Return ranges of layers from `start` whose accuracy is significantly below `accuracies[start - 1]`."""
    threshold = _compute_drop_threshold(accuracies[start - 1], samples)
    return _find_true_ranges(
        index >= start and accuracy < threshold for index, accuracy in enumerate(accuracies)
    )


def classify_tail(
    accuracies: Sequence[float], start: int, samples: int, model_accuracy: float, sequential: bool
) -> TailKind:
    """Classify the probe tail at `start` by its accuracy drops relative to the preceding layer."""
    drops = find_probe_drops(accuracies, start, samples)
    if not drops:
        return "pass-through"
    # The model keeps its accuracy after a drop only if a second path bypasses those layers.
    if sequential or model_accuracy < _compute_drop_threshold(accuracies[start - 1], samples):
        return "unclassified"
    if max(map(len, drops)) >= MIN_TAIL_LAYERS:
        return "skipped-block"
    return "zig-zag" if len(drops) >= 2 else "unclassified"


def _find_true_ranges(flags: Iterable[bool]) -> list[range]:
    groups = (
        [index for index, _ in group] for flag, group in groupby(enumerate(flags), itemgetter(1)) if flag
    )
    return [range(indices[0], indices[-1] + 1) for indices in groups]
