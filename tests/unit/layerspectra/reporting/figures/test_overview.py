"""The figure of `Results.plot`."""

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.results import EpochSaturation, Results, Tail
from tests.support.figures import make_layer
from tests.support.plugins import example_plugin  # noqa: F401


def get_panel_titles(figure):
    return [axis.title.text for axis in figure.select_yaxes()]


@pytest.mark.usefixtures("example_plugin")
def test_each_measured_metric_has_a_panel_without_side_layers():
    values = {"saturation": 0.5, "probe_accuracy": 0.9, "metrics": {"mean_norm": 3.0}}
    layers = [make_layer("a", **values), make_layer("shortcut", "side", **values), make_layer("b", **values)]
    tail = Tail(first_layer="b", last_layer="b", source="saturation")
    figure = Results(layers=layers, test_accuracy=0.8, tail=tail).plot()
    assert get_panel_titles(figure) == ["Saturation", "Probe accuracy", "Mean norm"]
    assert [(trace.yaxis, trace.x, trace.y) for trace in figure.data] == [
        (axis, ("a", "b"), (value, value)) for axis, value in (("y", 0.5), ("y2", 0.9), ("y3", 3))
    ]
    tail_shape, accuracy_line = figure.layout.shapes
    assert (tail_shape.yref, tail_shape.x0, tail_shape.x1) == ("paper", 0.5, 1.5)
    assert (accuracy_line.yref, accuracy_line.y0) == ("y2", 0.8)


def test_epoch_panel_skips_unmeasured_epochs_and_has_a_gap_at_an_unmeasured_layer():
    history = {"train": EpochSaturation(saturation=[0.1, 0.3], epochs=[1, 3])}
    layers = [
        make_layer("a", saturation_by_epoch=history),
        make_layer("b"),
        make_layer("c", saturation_by_epoch=history),
    ]
    figure = Results(layers=layers).plot()
    assert get_panel_titles(figure) == ["Saturation in training"]
    assert {trace.name: trace.y for trace in figure.data} == {
        "Epoch 1": (0.1, None, 0.1),
        "Epoch 3": (0.3, None, 0.3),
    }


def test_unknown_reading_and_unmeasured_results_are_rejected():
    with pytest.raises(LayerSpectraError, match="entropy_rank"):
        Results(layers=[make_layer("a", saturation=0.5)]).plot("entropy")
    for results in (Results(), Results(layers=[make_layer("a")])):
        with pytest.raises(LayerSpectraError, match="nothing to plot"):
            results.plot()
