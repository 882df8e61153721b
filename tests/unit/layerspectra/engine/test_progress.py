"""Estimation of progress and remaining time."""

import pytest

from layerspectra.engine import progress
from layerspectra.engine.progress import ProgressEstimator, format_time_left


def test_time_left_follows_the_measured_rates(monkeypatch):
    clock, reports = [0], []
    monkeypatch.setattr(progress, "monotonic", lambda: clock[0])
    estimator = ProgressEstimator({"first": 3, "second": 1}, reports.append)
    steps = [(100, "first", 0.25), (115, "first", 0.5), (130, "second", 0.25), (140, "second", 0.25)]
    for clock[0], phase, fraction in steps:  # the slow first step is left out of the rates
        estimator.report_progress(phase, fraction)
    assert [report.fraction for report in reports] == [0.1875, 0.5625, 0.8125, 0.875]
    assert [report.seconds_left for report in reports] == [None, 17.5, 9, 20]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0.2, "5 s"), (43, "45 s"), (200, "3 min"), (9000, "2.5 h")]
)
def test_time_left_is_rounded_to_its_unit(seconds, expected):
    assert format_time_left(seconds) == f"about {expected} left"
