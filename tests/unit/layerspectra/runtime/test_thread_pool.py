"""The thread pool that measures several layers at once."""

import pytest
import torch

from layerspectra.runtime.thread_pool import run_in_parallel


def test_each_task_uses_one_thread_and_the_caller_keeps_its_thread_count():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert list(run_in_parallel([torch.get_num_threads] * 5, 5)) == [1] * 5
        assert torch.get_num_threads() == 3
        with pytest.raises(ZeroDivisionError):
            list(run_in_parallel([lambda: 1 / 0], 2))
    finally:
        torch.set_num_threads(before)
