"""Per-layer plots of hand-built results."""

import plotly.graph_objects as go
import pytest

from layerspectra.record import Epoch
from layerspectra.reporting.figures import layers
from layerspectra.schemas.results import EpochSaturation, Results, Tail
from tests.support.figures import make_layer


def test_summary_caption_omits_elements_that_are_not_drawn():
    caption = layers.format_summary_caption(Results(layers=[make_layer("a", saturation=0.5)]))
    assert "saturation" in caption
    assert not [term for term in ("probe", "border", "tail") if term in caption]
    assert layers.format_summary_caption(Results(layers=[make_layer("a")])) == ""


def test_epoch_heatmap_marks_and_explains_a_ceiling():
    history = {"train": EpochSaturation(saturation=[0.2] * 4)}
    uncapped, capped = (
        make_layer(name, saturation_by_epoch=history, saturation_ceiling=ceiling)
        for name, ceiling in (("a", 1), ("b", 0.25))
    )
    results = Results(layers=[uncapped, capped], epochs=[Epoch(epoch=epoch) for epoch in range(1, 5)])
    _, markers = go.Figure(layers.plot_saturation_by_epoch(results, "train")).data
    assert (markers.x, markers.name) == (("b",), "Has a ceiling (0.25)")
    assert "0.25" in layers.format_by_epoch_caption(results)
    assert "ceiling" not in layers.format_by_epoch_caption(Results(layers=[uncapped]))


def test_marker_positions_never_equal_a_numeric_layer_name():
    """Plotly would move a shape at x = 1 to the layer named "1", as in a nested `nn.Sequential`."""
    names = ["0.5", "2.5", "1"]
    tail = Tail(first_layer="2.5", last_layer="1", source="saturation")
    results = Results(
        layers=[make_layer(name, saturation=0.5) for name in names], border_layer="2.5", tail=tail
    )
    tail_shape, border_shape = layers.plot_summary(results)["layout"]["shapes"]
    positions = [tail_shape["x0"], tail_shape["x1"], border_shape["x0"]]
    assert positions == pytest.approx([0.5, 2.5, 1], abs=1e-5)
    assert not set(positions) & set(map(float, names))


def test_metric_plot_has_a_gap_at_an_unmeasured_layer_and_hollow_side_layers():
    roles_and_values = {"a": ("main", 2.0), "b": ("main", None), "side": ("side", 5.0), "c": ("main", 3.0)}
    results = Results(
        layers=[
            make_layer(name, role, metrics={"norm": value})
            for name, (role, value) in roles_and_values.items()
        ]
    )
    line, side_markers, _ = go.Figure(layers.plot_metric(results, "norm")).data
    assert (line.x, line.y) == (("a", "b", "c"), (2, None, 3))
    assert (side_markers.x, side_markers.y, side_markers.marker.symbol) == (("side",), (5,), "circle-open")
