"""Sharing of forward passes between activation requests, within the memory budget."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from layerspectra.engine.activation_requests import (
    FLOAT32_BYTES,
    ActivationRequest,
    MatrixWriter,
    SampleSelection,
    split_buffer,
)
from layerspectra.engine.random_state import get_rng_states, has_rng_advanced
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.taps import ActivationHook
from layerspectra.graph.trace import Graph
from layerspectra.runtime.device import get_measurement_device, get_memory_budget

# Fractions of the memory budget. Prefetched matrices stay allocated while other analyses use the budget.
REQUEST_BUDGET_FRACTION = 1 / 3
TOTAL_BUDGET_FRACTION = 2 / 3


@dataclass(eq=False)
class PlannedRequest:
    """A declared request, with the matrices that earlier passes have filled for it."""

    analysis: str
    request: ActivationRequest
    matrices: dict[str, Tensor] = field(default_factory=dict)  # empty until a pass is shared
    filled_selections: set[int] = field(default_factory=set)  # indices into `request.samples`


class PassPlanner:
    """Lets each forward pass also fill the later requests for the same samples, in order, while they fit.

    Only equal selections share a pass. Their batches are equal too, so sharing changes no bit of a result.
    """

    def __init__(self, model: nn.Module | None = None) -> None:
        self.model = model  # the only model whose passes may be shared
        self._pending: list[PlannedRequest] = []

    def add_requests(self, analysis: str, requests: Iterable[ActivationRequest]) -> None:
        """Declare requests in the order in which they will be read."""
        self._pending += [PlannedRequest(analysis, request) for request in requests if request.layers]

    def discard_requests(self, analysis: str) -> None:
        """Release what `analysis` declared but did not read."""
        self._pending = [planned for planned in self._pending if planned.analysis != analysis]

    def take_request(self, request: ActivationRequest) -> PlannedRequest | None:
        """Remove and return the first pending request that equals `request`."""
        for index, planned in enumerate(self._pending):
            if planned.request == request:
                return self._pending.pop(index)
        return None

    @contextmanager
    def share_pass(
        self, selection: SampleSelection, graph: Graph, device: torch.device
    ) -> Iterator[list[ActivationHook]]:
        """Yield the hooks to add to a pass of the unmodified model over `selection`."""
        writers: list[tuple[PlannedRequest, int, MatrixWriter]] = []
        for planned in self._pending:
            for index, requested in enumerate(planned.request.samples):
                is_unfilled = requested == selection and index not in planned.filled_selections
                if is_unfilled and self._allocate_matrices(planned, graph, get_measurement_device(device)):
                    rows = planned.request.get_rows(index)
                    matrices = {name: matrix[rows] for name, matrix in planned.matrices.items()}
                    writers.append((planned, index, MatrixWriter(planned.request, graph, matrices)))
        if not writers:
            yield []
            return
        rng_states, failed_writers = get_rng_states(device), set[MatrixWriter]()

        def write_batch(writer: MatrixWriter, name: str, values: Tensor) -> None:
            try:
                writer.write_batch(name, values)
            except (
                LayerSpectraError
            ):  # the request's own pass raises it again, in the analysis that it concerns
                failed_writers.add(writer)

        yield [writer.hook._replace(callback=partial(write_batch, writer)) for *_, writer in writers]
        if has_rng_advanced(device, rng_states):
            # The model is random in evaluation mode, so a resumed run would read other activations.
            self._pending.clear()
            return
        for planned, index, writer in writers:
            if writer.is_complete and writer not in failed_writers:
                planned.filled_selections.add(index)
            elif planned in self._pending:
                self._pending.remove(planned)

    def _allocate_matrices(self, planned: PlannedRequest, graph: Graph, device: torch.device) -> bool:
        """Return whether `planned` has matrices, allocating them if they fit the budget."""
        if not planned.matrices:
            row_count, feature_counts = planned.request.row_count, planned.request.count_features(graph)
            value_count, budget = row_count * sum(feature_counts.values()), get_memory_budget(device)
            used_bytes = sum(matrix.nbytes for other in self._pending for matrix in other.matrices.values())
            free_bytes = min(REQUEST_BUDGET_FRACTION * budget, TOTAL_BUDGET_FRACTION * budget - used_bytes)
            if 0 < FLOAT32_BYTES * value_count <= free_bytes:
                buffer = torch.empty(value_count, device=device)
                planned.matrices = split_buffer(buffer, row_count, feature_counts)
        return bool(planned.matrices)
