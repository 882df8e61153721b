"""Merging of the covariances of several ranks."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import torch

from layerspectra.measures.covariance import Covariance
from tests.support.user_model import (
    X,
    compute_reference_spectrum,
)


def test_all_reduce_gives_the_covariance_of_all_samples():
    values = torch.cat([X[:300].flatten(1)[:, 1:20] + 1000, torch.full((300, 1), 0.1)], 1).double()
    covariances, contributions, barrier = (
        [Covariance(20, X.device) for _ in range(3)],
        {},
        Barrier(3, timeout=60),
    )
    covariances[0].update(values[:7])
    covariances[1].update(values[7:])

    def reduce_rank(index):
        def sum_over_ranks(tensor):
            contributions[index] = tensor.clone()
            barrier.wait()
            tensor.copy_(sum(contributions.values()))
            barrier.wait()

        covariances[index].all_reduce(sum_over_ranks)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(reduce_rank, range(3)))
    for covariance in covariances:
        assert covariance.sample_count == 300
        assert not covariance.state_dict()["covariance"][-1].any()  # the dead channel
        np.testing.assert_allclose(
            covariance.compute_eigenvalues(), compute_reference_spectrum(values), atol=1e-10
        )
