"""Runs per-layer tasks in parallel, each single-threaded on one CPU core.

An eigensolver or a probe on a small matrix gains little from a second thread, and NumPy's and torch's thread
pools compete for the same cores. Single-threaded tasks also give bit-identical results on any core count.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

from layerspectra.runtime.device import CPU, full_precision


@cache
def _get_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _limit_openmp_threads() -> None:
    torch.get_num_threads()  # initializes this thread's pool, which would otherwise reset the limit later
    _get_controller().select(user_api="openmp").limit(limits=1)  # the limit is thread-local


def _run_task[T](task: Callable[[], T]) -> T:
    with torch.inference_mode():  # the caller's tensors may be inference tensors
        return task()


def run_in_parallel[T](
    tasks: Sequence[Callable[[], T]], max_workers: int, device: torch.device = CPU
) -> Iterator[T]:
    """Yield each task's result in order, running at most `max_workers` at once, or serially on a GPU."""
    if device.type != "cpu":
        yield from (task() for task in tasks)
        return
    worker_count = max(min(torch.get_num_threads(), max_workers), 1)
    executor = ThreadPoolExecutor(worker_count, initializer=_limit_openmp_threads)
    # The precision flags are process-wide, so they are set once, around all worker threads.
    with _get_controller().select(user_api="blas").limit(limits=1), full_precision(CPU):
        try:
            yield from executor.map(_run_task, tasks)
        finally:
            executor.shutdown(cancel_futures=True)
