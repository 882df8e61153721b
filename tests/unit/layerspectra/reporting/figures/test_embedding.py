"""The grid of t-SNE tiles."""

import plotly.graph_objects as go
import pytest

from layerspectra.record import Embedding
from layerspectra.reporting.figures.embedding import plot_embeddings


def test_each_embedding_keeps_its_aspect_ratio_inside_its_tile():
    points = {"<b>": [(-50, 0), (150, 0)], "dog": [(50, 100)]}
    collapsed = {"<b>": [(3, 3), (3, 3)], "dog": [(3, 3)]}
    embeddings = [Embedding(layer=name, points=collapsed if name == "b" else points) for name in "abc"]
    figure = go.Figure(plot_embeddings(embeddings, columns=2))
    escaped, dog = figure.data
    assert escaped.name == "&lt;b&gt;"
    assert (escaped.x[1] - escaped.x[0]) / (dog.y[0] - escaped.y[0]) == pytest.approx(2)
    for frame, x, y in zip(figure.layout.shapes, dog.x, dog.y, strict=True):
        assert frame.x0 < x < frame.x1
        assert frame.y0 < y < frame.y1
