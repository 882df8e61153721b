import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness
from sklearn.manifold._t_sne import _joint_probabilities, _kl_divergence

from layerspectra.measures import tsne
from layerspectra.runtime.device import get_measurement_device
from tests.support.experiments import DEVICES

DIGITS = load_digits().data[:150]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_kl_divergence_matches_sklearn(scale, device):
    affinities = _joint_probabilities(squareform(pdist(DIGITS, "sqeuclidean")), 20, 0)
    points = tsne.compute_tsne(
        torch.tensor(DIGITS * scale).float(), get_measurement_device(torch.device(device)), 20
    )
    reference_points = TSNE(perplexity=20, random_state=0).fit_transform(DIGITS).astype(float)
    actual, expected = (
        _kl_divergence(embedding.ravel(), affinities, 1, 150, 2)[0]
        for embedding in (points, reference_points)
    )
    assert actual < 1.05 * expected


def test_barnes_hut_path_preserves_neighbors(monkeypatch):
    monkeypatch.setattr(tsne, "MAX_EXACT_POINTS", 100)
    assert trustworthiness(DIGITS, tsne.compute_tsne(torch.tensor(DIGITS), torch.device("cpu"), 20)) > 0.98


@pytest.mark.parametrize("rows", [[0, 1], [0, 0, 1], [0] * 40 + [1] * 40])
def test_duplicate_rows_give_finite_points(rows):
    assert np.isfinite(tsne.compute_tsne(torch.tensor(DIGITS[rows]), torch.device("cpu"), 30)).all()
