"""Collection of a request's activation matrices, within the memory budget."""

import shutil
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import call
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from humanize import naturalsize
from torch import Tensor, nn

from layerspectra.engine.activation_requests import (
    FLOAT32_BYTES,
    ActivationRequest,
    MatrixWriter,
    SampleSelection,
    split_buffer,
)
from layerspectra.engine.pass_planner import PassPlanner
from layerspectra.engine.random_state import get_rng_states, has_rng_advanced, set_rng_states
from layerspectra.engine.tasks import Batch
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.graph.taps import ActivationHook, forward_with_hooks, read_layers
from layerspectra.graph.trace import Graph
from layerspectra.measures.singular_values import ColumnBlockMatrix
from layerspectra.runtime.device import CPU, full_precision, get_measurement_device, get_memory_budget
from layerspectra.runtime.thread_pool import run_in_parallel

type FractionCallback = Callable[[float], None]

FORWARD_PASS_FRACTION = 0.25  # of an analysis's time, for progress reports
MAX_PARALLEL_TASK_BYTES = 2**28  # a larger matrix or workspace is processed alone, on all cores
GRAM_WORKSPACE_BYTES = 32  # per entry of a Gram matrix


def _ignore_progress(fraction: float) -> None:
    pass


@dataclass(frozen=True)
class ActivationCollector:
    """Runs a frozen model in float32 to fill activation matrices, unless an earlier pass has filled them.

    A matrix is valid only until the next one is produced, and its consumer may overwrite it. `on_progress`
    receives each completed fraction of the forward passes.
    """

    model: nn.Module
    graph: Graph
    device: torch.device
    iterate_batches: Callable[[SampleSelection], Iterator[Batch]]
    planner: PassPlanner
    spill_directory: Path

    def iterate_matrices(
        self, request: ActivationRequest, on_progress: FractionCallback = _ignore_progress
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield each layer's name and matrix. A matrix over the budget is a memory-mapped file."""
        for matrices in self._iterate_groups(request, on_progress, allow_blocks=False):
            yield from matrices.items()

    def map_matrices[R](
        self,
        request: ActivationRequest,
        function: Callable[[str, Tensor], R],
        workspace_bytes: int,
        on_progress: FractionCallback = _ignore_progress,
    ) -> Iterator[R]:
        """Yield `function(name, matrix)` for each layer, with small CPU matrices processed in parallel.

        `workspace_bytes` estimates the memory that one call needs besides its matrix.
        """
        for matrices in self._iterate_groups(request, on_progress, allow_blocks=False):
            yield from _apply_to_matrices(function, matrices, workspace_bytes)

    def map_column_blocks[R](
        self,
        request: ActivationRequest,
        function: Callable[[str, ColumnBlockMatrix], R],
        on_progress: FractionCallback = _ignore_progress,
    ) -> Iterator[R]:
        """Like `map_matrices`, for a function that forms a Gram matrix from blocks of columns.

        A matrix over the budget is recomputed in several passes instead of being written to disk.
        """
        for matrices in self._iterate_groups(request, on_progress, allow_blocks=True):
            yield from _apply_to_matrices(function, matrices, GRAM_WORKSPACE_BYTES * request.row_count**2)

    def _iterate_groups(
        self, request: ActivationRequest, on_progress: FractionCallback, allow_blocks: bool
    ) -> Iterator[dict[str, Any]]:
        """Yield the matrices of each group of layers that fits the budget. All groups reuse one buffer."""
        if (planned := self.planner.take_request(request)) and planned.matrices:
            self.fill_matrices(request, planned.matrices, skipped_selections=planned.filled_selections)
            on_progress(1)
            yield planned.matrices
            return
        if not (row_count := request.row_count):
            raise LayerSpectraError("An `ActivationRequest` must select at least one sample.")
        device = get_measurement_device(self.device)
        max_features = get_memory_budget(device) // (FLOAT32_BYTES * row_count)
        groups = _group_layers(request.count_features(self.graph), max_features)
        widths = [sum(group.values()) for group in groups]
        buffered_widths = [
            min(width, max_features) for width in widths if width <= max_features or allow_blocks
        ]
        buffer = torch.empty(row_count * max(buffered_widths, default=0), device=device)
        for group, width in zip(groups, widths, strict=True):
            if width > max_features and allow_blocks:
                (name,) = group
                yield {name: _RecomputedMatrix(self, request, name, (row_count, width), buffer)}
                on_progress(1 / len(groups))
                continue
            storage = buffer if width <= max_features else self._map_temporary_file(row_count * width)
            matrices = split_buffer(storage, row_count, group)
            self.fill_matrices(
                request, matrices, on_batch=lambda size: on_progress(size / row_count / len(groups))
            )
            yield matrices

    def fill_matrices(
        self,
        request: ActivationRequest,
        matrices: dict[str, Tensor],
        first_column: int = 0,
        skipped_selections: Collection[int] = (),
        on_batch: Callable[[int], None] = _ignore_progress,
    ) -> None:
        """Run the forward passes that fill `matrices` with the features from `first_column` on."""
        for index, selection in enumerate(request.samples):
            if index in skipped_selections:
                continue
            rows = {name: matrix[request.get_rows(index)] for name, matrix in matrices.items()}
            create_writer = partial(MatrixWriter, request, self.graph, rows, first_column)
            rng_states = get_rng_states(self.device)
            with self.planner.share_pass(selection, self.graph, self.device) as shared_hooks:
                self._run_pass(selection, create_writer(), shared_hooks, on_batch)
            if shared_hooks and has_rng_advanced(self.device, rng_states):
                # A shared pass does not stop early, so a stochastic model drew other numbers in it.
                set_rng_states(self.device, rng_states)
                self._run_pass(selection, create_writer(), [], _ignore_progress)

    def _run_pass(
        self,
        selection: SampleSelection,
        writer: MatrixWriter,
        shared_hooks: list[ActivationHook],
        on_batch: Callable[[int], None],
    ) -> None:
        hook, batch_count = writer.hook, 0
        for batch in self.iterate_batches(selection):
            with evaluation_mode(self.model), full_precision(self.device):
                if shared_hooks:
                    forward_with_hooks(self.model, batch.inputs, self.graph, [hook, *shared_hooks])
                else:  # the pass can stop at the last requested layer
                    read_layers(self.model, batch.inputs, self.graph, hook.layers, hook.tap, hook.callback)
            batch_count += 1
            on_batch(batch.sample_count)
        writer.require_complete(batch_count)

    def _map_temporary_file(self, value_count: int) -> Tensor:
        required_bytes, free_bytes = FLOAT32_BYTES * value_count, shutil.disk_usage(self.spill_directory).free
        if free_bytes < required_bytes:  # writing to a mapping on a full disk would crash the process
            raise LayerSpectraError(
                f"One layer's activations need {naturalsize(required_bytes)} of disk in "
                f"{self.spill_directory}, and {naturalsize(free_bytes)} is free. Measure fewer images, "
                "or lower the resolution."
            )
        with TemporaryFile(dir=self.spill_directory) as file:  # unlinked, so it is freed with the mapping
            return torch.from_numpy(np.memmap(file, np.float32, "w+", shape=value_count))


@dataclass(frozen=True)
class _RecomputedMatrix:
    """A `ColumnBlockMatrix` for which each forward pass computes as many blocks as fit `buffer`."""

    collector: ActivationCollector
    request: ActivationRequest
    name: str
    shape: tuple[int, int]
    buffer: Tensor
    dtype: torch.dtype = torch.float32

    def split(self, width: int, /, dim: int) -> Iterator[Tensor]:
        row_count, feature_count = self.shape
        columns_per_pass = max(len(self.buffer) // (row_count * width), 1) * width
        for first_column in range(0, feature_count, columns_per_pass):
            size = row_count * min(columns_per_pass, feature_count - first_column)
            storage = self.buffer[:size] if size <= len(self.buffer) else self.buffer.new_empty(size)
            columns = storage.view(row_count, -1)
            self.collector.fill_matrices(self.request, {self.name: columns}, first_column)
            yield from columns.split(width, dim)


def _group_layers(feature_counts: dict[str, int], max_features: int) -> list[dict[str, int]]:
    """Split the layers into consecutive groups of at most `max_features`. A wider layer is its own group."""
    groups: list[dict[str, int]] = []
    for name, count in feature_counts.items():
        if not groups or sum(groups[-1].values()) + count > max_features:
            groups.append({})
        groups[-1][name] = count
    return groups


def _apply_to_matrices[R](
    function: Callable[[str, Any], R], matrices: dict[str, Any], workspace_bytes: int
) -> Iterator[R]:
    def is_small(name: str) -> bool:
        matrix = matrices[name]
        is_cpu_tensor = isinstance(matrix, Tensor) and matrix.is_cpu
        return is_cpu_tensor and max(matrix.nbytes, workspace_bytes) <= MAX_PARALLEL_TASK_BYTES

    for in_parallel, names in groupby(matrices, is_small):
        calls = [partial(function, name, matrices[name]) for name in names]
        if in_parallel:
            yield from run_in_parallel(calls, get_memory_budget(CPU) // 4 // max(workspace_bytes, 1))
        else:
            yield from map(call, calls)
