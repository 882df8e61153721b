"""The scatter plot of drop-off against training accuracy."""

import plotly.graph_objects as go
import pytest

from layerspectra.reporting.figures.drop_off import plot_drop_off_scatter
from layerspectra.schemas.api import DropOffPoint, DropOffScatter


def test_scatter_has_a_point_per_run_a_regression_line_and_the_correlation():
    points = [
        DropOffPoint(
            run=f"{model}{accuracy}", name="<i>", model=model, train_accuracy=accuracy, drop_off=slope
        )
        for model, accuracy, slope in (("A", 0.2, -0.1), ("A", 0.4, -0.5), ("B", 0.6, -0.3))
    ]
    figure = go.Figure(plot_drop_off_scatter(DropOffScatter(points=points, n=3, r=-0.5, p=2 / 3)))
    first, second, fit = figure.data
    assert (first.x, second.y, second.text) == ((0.2, 0.4), (-0.3,), ("&lt;i&gt;",))
    assert fit.y == pytest.approx((-0.2, -0.4))
    assert "r = -0.50 (p = 0.667, n = 3)" in figure.layout.annotations[0].text
