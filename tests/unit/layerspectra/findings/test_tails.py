"""Tail detection, and the confidence intervals that it uses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from layerspectra.findings import tails
from layerspectra.stats.intervals import confidence_interval, is_near_chance

VGG16 = [0.56, 0.88, 0.84, 0.88, 0.78, 0.83, 0.83, 0.61, 0.48, 0.41, 0.23, 0.24, 0.25]


@pytest.mark.parametrize(
    ("saturations", "starts"),
    [
        (VGG16, [8]),  # conv9
        ([0.8, 0.8, 0.4, 0.4, 0.4], [2]),  # exactly half
        ([0.8, 0.8, 0.41, 0.41, 0.41], []),
        ([0.8] * 9 + [0.3, 0.3], []),  # a tail needs three layers
        ([0.9, 0.9, 0.9, 0.496, 0.1, 0.1, 0.1], [3, 4]),  # a near tie
        ([0.1, 0.1, 0.1, 0.9, 0.9, 0.9], []),
        ([0, 0, 0, 0, 0], []),
        ([0.9], []),
    ],
)
def test_find_saturation_tail_starts(saturations, starts):
    assert tails.find_saturation_tail_starts(saturations) == starts


@given(st.integers(1, 20), st.integers(3, 20), st.floats(0.1, 1), st.floats(0, 0.49))
def test_tail_starts_at_step_below_half(before, after, high, ratio):
    assert tails.find_saturation_tail_starts([high] * before + [high * ratio] * after) == [before]


def test_low_range_that_recovers_is_not_a_tail():
    saturations = [0.9, 0.9, 0.2, 0.2, 0.2, 0.9, 0.9, 0.9, 0.2, 0.9, 0.9]
    assert tails.find_saturation_tail_starts(saturations) == []
    assert tails.find_low_saturation_ranges(saturations) == [range(2, 5)]


def test_find_probe_tail_start():
    assert tails.find_probe_tail_start([0.5, 0.783, 0.785, 0.8, 0.79, 0.8]) == 3
    assert tails.find_probe_tail_start([0.5, 0.6, 0.7, 0.785, 0.8, 0.8]) is None


@pytest.mark.parametrize(
    ("later", "model_accuracy", "sequential", "kind"),
    [
        ([0.8, 0.79, 0.8, 0.795], 0.8, True, "pass-through"),
        ([0.6, 0.8, 0.55, 0.8], 0.8, False, "zig-zag"),
        ([0.75, 0.7, 0.6, 0.5], 0.8, False, "skipped-block"),
        ([0.75, 0.7, 0.6, 0.5], 0.5, False, "unclassified"),
        ([0.6, 0.8, 0.55, 0.8], 0.8, True, "unclassified"),
        ([0.8, 0.6, 0.8, 0.8], 0.8, False, "unclassified"),
    ],
)
def test_classify_tail(later, model_accuracy, sequential, kind):
    assert tails.classify_tail([0.5, 0.8, *later], 2, 10_000, model_accuracy, sequential) == kind


@given(st.integers(1, 5000), st.floats(0, 1))
def test_confidence_interval_matches_scipy_wilson_interval(samples, fraction):
    correct_count = round(fraction * samples)
    expected = binomtest(correct_count, samples).proportion_ci(method="wilson")
    assert confidence_interval(correct_count / samples, samples) == pytest.approx(tuple(expected), abs=1e-9)


@pytest.mark.parametrize(
    ("accuracy", "chance", "near"),
    [(0.13, 0.1, True), (0.25, 0.1, False), (0.05, 0.001, False), (0.53, 0.5, True), (0.99, 0.95, False)],
)
def test_is_near_chance(accuracy, chance, near):
    assert is_near_chance(accuracy, 10_000, chance) == near
