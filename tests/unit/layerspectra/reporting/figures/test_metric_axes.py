"""Axes that are derived from a metric's declaration."""

from math import inf

import pytest

from layerspectra.reporting.figures.metric_axes import build_measure_axes, build_metric_axis, get_measure_axis
from layerspectra.schemas.results import Results
from layerspectra.schemas.view import ViewOptions
from layerspectra.spec.registry import Metric
from tests.support.figures import make_layer


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ({}, {}),
        ({"bounds": (0, 1)}, {"range": [0, 1.04], "dtick": 0.2}),
        ({"bounds": (-1, 1)}, {"range": [-1, 1.08]}),
        ({"bounds": (0, inf)}, {"rangemode": "tozero"}),
        ({"bounds": (-inf, 0)}, {}),
        ({"bounds": (0, 1), "number_format": ".1%"}, {"tickformat": ".1~%"}),
    ],
)
def test_axis_follows_the_bounds_and_number_format(declaration, expected):
    assert build_metric_axis(Metric("name", "Title", "", **declaration)) == {"title": "Title"} | expected


def test_ceiling_option_divides_only_saturation_and_ranks():
    values = {"saturation": 0.25, "participation_ratio": 3, "entropy_rank": 1, "power_law_slope": -2}
    layer = make_layer("a", saturation_ceiling=0.5, **values)  # at most 4 of its 8 directions
    scaled = [get_measure_axis(key, ViewOptions(ceiling=True)).get_value(layer) for key in values]
    assert scaled == [0.5, 0.75, 0.25, -2]


def test_measures_include_a_stored_metric_whose_plugin_is_not_installed():
    layer = make_layer("a", metrics={"removed": 7.0})
    assert "removed" not in build_measure_axes(ViewOptions())
    assert build_measure_axes(ViewOptions(), Results(layers=[layer]))["removed"].get_value(layer) == 7
