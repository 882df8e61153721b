"""One pass over a split that accumulates the task's metrics and each layer's covariance."""

from collections.abc import Callable
from math import ceil

from torch import Tensor

from layerspectra.engine.context import RunContext
from layerspectra.engine.covariance_accumulator import CovarianceAccumulator
from layerspectra.engine.tasks import Batch
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.graph.taps import ActivationHook, forward_with_hooks
from layerspectra.record import Split
from layerspectra.spec import SaturationSpec


class SplitPass:
    """The evaluator and the covariances of one training or evaluation pass."""

    def __init__(
        self, context: RunContext, spec: SaturationSpec, batch_count: int, sample_count: int
    ) -> None:
        self._context = context
        self.evaluator = context.task.create_evaluator()
        self.accumulator = CovarianceAccumulator(
            context.graph, spec, context.device, batch_count, buffered=True
        )
        # The mean batch size, because the last batch is short and may be the only one.
        self.accumulator.plan_sampling(sample_count // max(batch_count, 1))

    def run_batch(self, batch: Batch, *hooks: ActivationHook) -> Tensor:
        """Run the model on the next batch, and return its mean loss."""
        context = self._context
        covariance_hook = self.accumulator.create_hook(self.accumulator.select_layers(), context.graph)
        output = forward_with_hooks(context.model, batch.inputs, context.graph, [*hooks, covariance_hook])
        loss = context.task.compute_loss(output, batch)
        self.evaluator.update(output, batch, loss)
        return loss


def evaluate_split(
    context: RunContext,
    split: Split,
    spec: SaturationSpec,
    on_batch: Callable[[int], None],
    *hooks: ActivationHook,
) -> SplitPass:
    """Run a pass in evaluation mode, without augmentation. `on_batch` receives each batch's size."""
    source, batch_size = context.get_source(split), context.evaluation_batch_size
    split_pass = SplitPass(context, spec, ceil(len(source) / batch_size), len(source))
    with evaluation_mode(context.model):
        for batch in map(context.task.prepare_batch, source.iterate_batches(batch_size)):
            split_pass.run_batch(batch, *hooks)
            on_batch(batch.sample_count)
    return split_pass
