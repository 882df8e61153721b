"""Confidence intervals of measured accuracies."""

from math import sqrt
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def confidence_interval(accuracy: float, samples: int) -> tuple[float, float]:
    """Return the 95% Wilson score interval of an `accuracy` measured on `samples` samples."""
    shrinkage = _Z**2 / samples
    center = (accuracy + shrinkage / 2) / (1 + shrinkage)
    half_width = _Z * sqrt(accuracy * (1 - accuracy) / samples + shrinkage / (4 * samples)) / (1 + shrinkage)
    return max(0.0, min(accuracy, center - half_width)), min(1.0, max(accuracy, center + half_width))


def is_near_chance(accuracy: float, samples: int, chance: float) -> bool:
    """Return whether the interval's lower bound is at most 5 points above `chance` (fewer near 0 or 1)."""
    margin = min(0.05, chance / 2, (1 - chance) / 2)
    return confidence_interval(accuracy, samples)[0] <= chance + margin
