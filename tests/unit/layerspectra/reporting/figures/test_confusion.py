"""The confusion matrix, against scikit-learn's."""

import numpy as np
import plotly.graph_objects as go
import pytest
from sklearn.metrics import confusion_matrix

from layerspectra.reporting.figures import confusion


@pytest.mark.parametrize("class_count", [3, 100, 1000])
def test_cells_are_fractions_of_the_true_class(class_count):
    generator = np.random.default_rng(0)
    true = np.repeat(np.arange(class_count), 4)
    predicted = np.where(
        generator.random(len(true)) < 0.6, true, generator.integers(class_count, size=len(true))
    )
    counts, fractions = confusion_matrix(true, predicted), confusion_matrix(true, predicted, normalize="true")
    cells = [(int(row), int(column), int(counts[row, column])) for row, column in np.argwhere(counts)]
    classes = [f"<{index}>" for index in range(class_count)]
    (trace,) = go.Figure(confusion.plot_confusion_matrix(classes, cells)).data
    if trace.type == "heatmap":
        np.testing.assert_allclose(trace.z, fractions)
    else:
        np.testing.assert_allclose(trace.marker.color, fractions[trace.y, trace.x])
    assert confusion.find_top_confusions(classes, cells)[0][2] == (counts - np.diag(np.diag(counts))).max()
