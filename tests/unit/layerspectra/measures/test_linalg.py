from functools import partial

import pytest
import torch

from layerspectra.measures import linalg
from tests.support.experiments import DEVICES


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (1024, 16), (1055, 17), (200_001, 20), (40, 900)])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_products_match_float64_within_float32_rounding(shape, transposed, device, thread_count, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(thread_count)
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    x = x.T.contiguous().T if transposed else x
    exact, on_device = x.double(), x.to(device)
    for actual, expected in (
        (linalg.compute_column_gram(on_device), exact.T @ exact),
        (linalg.matmul_transposed(on_device, on_device[:5]), exact @ exact[:5].T),
        (linalg.compute_row_gram(on_device[:50]), exact[:50] @ exact[:50].T),
    ):
        assert (actual.cpu() - expected).abs().max() <= 5e-6 * expected.abs().max()
