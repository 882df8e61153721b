"""The extra forward passes that feed a `CovarianceAccumulator` from a user's training loop."""

import logging

import torch
from torch import Tensor, nn

from layerspectra.engine.covariance_accumulator import CovarianceAccumulator
from layerspectra.engine.model_isolation import (
    get_model_device,
    isolate_model,
    to_model_input,
    trace_user_model,
)
from layerspectra.engine.tasks import Batch
from layerspectra.graph.taps import forward_with_hooks
from layerspectra.graph.trace import Graph
from layerspectra.record import Saturation, Split
from layerspectra.spec import SaturationSpec
from layerspectra.text import format_count

MAX_CACHED_GRAPHS = 32

logger = logging.getLogger("layerspectra")


class GraphCache:
    """A model's graphs by input shape. A layer's layout depends on that shape, which a loop may vary."""

    def __init__(self, model: nn.Module, inputs: Tensor) -> None:
        self._graphs: dict[torch.Size, Graph] = {}
        with isolate_model(model) as model:
            self.first_graph = self.get_graph(model, inputs)

    def get_graph(self, isolated_model: nn.Module, inputs: Tensor) -> Graph:
        if (shape := inputs.shape[1:]) not in self._graphs:
            if len(self._graphs) == MAX_CACHED_GRAPHS:
                self._graphs.popitem()
            self._graphs[shape] = trace_user_model(isolated_model, inputs[:1])
        return self._graphs[shape]


class EpochCovariances:
    """The covariances of one split in one epoch. If `expected_batches` is None, every batch is read."""

    def __init__(
        self,
        model: nn.Module,
        graphs: GraphCache,
        spec: SaturationSpec,
        split: Split,
        expected_batches: int | None,
    ) -> None:
        self._model, self._graphs, self._split = model, graphs, split
        self.accumulator = CovarianceAccumulator(
            graphs.first_graph, spec, get_model_device(model), expected_batches
        )

    @property
    def batch_count(self) -> int:
        return self.accumulator.batch_count

    def add_batch(self, batch: Batch) -> None:
        """Count a batch, and run the model on it again, in its current mode, if any layer reads it."""
        if self.accumulator.covariances and not self.batch_count:
            with isolate_model(self._model) as model:  # splits and epochs may differ in resolution
                graph = self._graphs.get_graph(model, batch.inputs)
            self.accumulator.plan_sampling(batch.sample_count, graph, shuffled=self._split == "train")
        if layers := self.accumulator.select_layers():
            with isolate_model(self._model) as model:
                graph = self._graphs.get_graph(model, batch.inputs)
                hook = self.accumulator.create_hook(layers, graph)
                forward_with_hooks(model, to_model_input(batch.inputs, model), graph, [hook])

    def compute_saturations(self, epoch: int) -> list[Saturation]:
        """Return the saturations. A diverged layer is logged and omitted, so that training continues."""
        saturations, errors = self.accumulator.compute_finite_saturations(
            self._split, epoch, frozen=False, min_samples=2
        )
        if errors:
            logger.warning(
                "In epoch %d, %s from %s on gave NaN or infinity on %s data, so their saturation is omitted.",
                epoch,
                format_count(len(errors), "layer"),
                next(iter(errors)),
                self._split,
            )
        return saturations
