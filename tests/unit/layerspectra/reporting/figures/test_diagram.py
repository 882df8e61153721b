"""The architecture diagram."""

import plotly.graph_objects as go
import pytest

from layerspectra.reporting.figures.diagram import SkipConnection, find_skip_connections, plot_architecture
from layerspectra.schemas.results import Results
from tests.support.figures import make_layer


def test_inputs_shared_in_a_dense_block_merge_into_one_connection():
    inputs = {"in": [], "a": ["in"], "b": ["in", "a"], "c": ["in", "a", "b"], "d": ["c"], "e": ["a", "d"]}
    assert find_skip_connections([make_layer(name, inputs=names) for name, names in inputs.items()]) == [
        SkipConnection("a", "b", from_input=True),
        SkipConnection("b", "c", from_input=True),
        SkipConnection("a", "e", from_input=False),
    ]


@pytest.mark.parametrize("vertical", [False, True])
def test_measured_layers_are_colored_and_others_are_blank(vertical):
    results = Results(layers=[make_layer("<a>"), make_layer("b"), make_layer("c")], sequential=False)
    figure = go.Figure(plot_architecture(results, {"<a>": 0.25, "c": 0.5}, "Saturation", vertical=vertical))
    colored, blank = figure.data
    assert (colored.customdata, colored.marker.color) == ((["<a>"], ["c"]), (0.25, 0.5))
    assert (colored.y if vertical else colored.x) == ("&lt;a&gt;", "c")
    assert blank.customdata == (["b"],)
    assert "not known" in figure.layout.annotations[0].text
