"""Plots of projection results against delta."""

import plotly.graph_objects as go
import pytest

from layerspectra.record import Projection
from layerspectra.reporting.figures import projection
from layerspectra.schemas.api import ProjectionTable, ProjectionTest
from layerspectra.schemas.results import Results


def make_projection(delta, method="centered", layers="main", accuracy=None):
    scores = {"test_accuracy": accuracy, "test_loss": 2 - delta}
    sizes = {"dimensions": round(100 * delta), "mean_saturation": delta / 2}
    return Projection(delta=delta, method=method, layers=layers, **scores, **sizes)


CLASSIFIER = Results(
    test_accuracy=0.8,
    projection=[
        make_projection(delta, method, accuracy=accuracy)
        for method, accuracies in (("centered", (0.8, 0.3, 0.7)), ("random", (0.8, 0.1, 0.2)))
        for delta, accuracy in zip((1, 0.9, 0.999), accuracies, strict=True)
    ],
)
AUTOENCODER = Results(
    test_loss=1, projection=[make_projection(delta, layers="encoding") for delta in (0.9, 0.99)]
)


def test_delta_axis_is_logarithmic_with_delta_1_last():
    positions = projection.get_delta_positions([1, 0.9999, 0.9, 0.99])
    assert [positions[delta] for delta in (0.9, 0.99, 0.9999)] == pytest.approx([1, 2, 4])
    assert 4 < positions[1] <= 5


def test_run_plot_has_a_line_per_method_and_the_unprojected_score():
    figure = go.Figure(projection.plot_run_projection(CLASSIFIER, "accuracy"))
    assert {line.name: line.y for line in figure.data} == {
        "Centered, main layers": (0.3, 0.7, 0.8),
        "Random directions, main layers": (0.1, 0.2, 0.8),
    }
    ticks = dict(zip(figure.layout.xaxis.tickvals, figure.layout.xaxis.ticktext, strict=True))
    assert [ticks[x] for x in figure.data[0].x] == ["0.9", "0.999", "1"]
    assert figure.layout.shapes[0].y0 == 0.8
    (dimensions,) = go.Figure(projection.plot_run_projection(CLASSIFIER, "dimensions")).data
    assert (dimensions.name, dimensions.y) == ("Main layers", (90, 100, 100))


@pytest.mark.parametrize(("quantity", "names"), [("accuracy", "aa"), ("loss", "b"), ("saturation", "ab")])
def test_autoencoder_loss_never_shares_an_axis_with_classifier_loss(quantity, names):
    figure = go.Figure(projection.plot_compared_projections({"a": CLASSIFIER, "b": AUTOENCODER}, quantity))
    assert [line.name for line in figure.data if line.legendgroup] == list(names)


@pytest.mark.parametrize(
    ("quantity", "mean", "std"), [("accuracy", 0.7, 0.01), ("saturation", 0.4, 0.02), ("dimensions", 50, 3)]
)
def test_seed_means_have_the_error_bars_of_their_quantity(quantity, mean, std):
    t_test = {"delta": 0.99, "n": 3, "mean_difference": 0.1, "deviation": 0.01, "t": 17, "p": 0.003}
    sizes = {"mean_saturation": 0.4, "saturation_deviation": 0.02, "mean_dimensions": 50}
    row = ProjectionTest(**t_test, **sizes, mean_projected=0.7, dimensions_deviation=3)
    settings = {"method": "centered", "layers": "main", "score": "accuracy"}
    tables = [
        ProjectionTable(title=title, runs=[title], mean_plain=0.8, rows=[row], **settings)
        for title in ("<a>", "b")
    ]
    lines = go.Figure(projection.plot_seed_projections(tables, quantity)).data
    assert [(line.name, line.y, line.error_y.array) for line in lines] == [
        (name, (mean,), (std,)) for name in ("&lt;a&gt;", "b")
    ]
