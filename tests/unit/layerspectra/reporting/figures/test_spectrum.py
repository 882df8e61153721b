"""The eigenvalue plots, against scikit-learn's PCA."""

import plotly.graph_objects as go
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from layerspectra.reporting.figures import spectrum


def test_cutoff_and_variance_fractions_match_scikit_learn():
    full, truncated = PCA().fit(load_digits().data), PCA(0.95).fit(load_digits().data)
    for plot, expected in (
        (spectrum.plot_spectrum, truncated.explained_variance_ratio_),
        (spectrum.plot_cumulative_variance, truncated.explained_variance_ratio_.cumsum()),
    ):
        figure = go.Figure(plot(full.explained_variance_.tolist(), 0.95))
        assert figure.data[0].y == pytest.approx(expected)
        assert (figure.layout.shapes[0].x0, figure.data[1].x[-1]) == (truncated.n_components_, 64)


def test_zero_spectrum_shows_a_message():
    figure = go.Figure(spectrum.plot_spectrum([0.0, 0.0], 0.99))
    assert figure.layout.annotations[0].text == spectrum.CONSTANT_OUTPUT_MESSAGE
