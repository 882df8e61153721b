"""Tasks, which define how a model is called on a batch and how its output is scored.

Evaluators keep their totals on the device, so a pass does not synchronize until a metric is read.
"""

from math import isfinite
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.logits import expand_binary_logits
from layerspectra.record import Split
from layerspectra.spec.registry import Capability

TOP_K = 5


class Batch(NamedTuple):
    """The arguments of one model call, with what is needed to score and measure it.

    Attributes:
        args: The model's positional arguments. The first has one row per sample.
        kwargs: The model's keyword arguments.
        targets: What the loss compares the output with, if anything.
        mask: The positions that are not padding, or None if there is no padding.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    targets: Tensor | None = None
    mask: Tensor | None = None

    @property
    def inputs(self) -> Tensor:
        """The tensor that the model's graph was traced from."""
        inputs: Tensor = self.args[0]
        return inputs

    @property
    def sample_count(self) -> int:
        return len(self.inputs)


class Evaluator:
    """Accumulates a task's metrics over one pass. The base class has no metric."""

    def update(self, output: Tensor, batch: Batch, loss: Tensor) -> None:
        """Add one batch, given the model's output and the batch's mean loss."""

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics by name, such as `loss` and `accuracy`."""
        return {}

    def compute_split_metrics(self, split: Split) -> dict[str, float]:
        """Return the metrics by their field names in a record. Raise if the loss is not finite."""
        metrics = self.compute_metrics()
        if not isfinite(metrics.get("loss", 0)):
            raise LayerSpectraError(f"The {split} loss is NaN or infinite, so an input, weight or output is.")
        return {f"{split}_{name}": value for name, value in metrics.items()}


class LossEvaluator(Evaluator):
    """Accumulates the mean loss per sample."""

    def __init__(self) -> None:
        self._sample_count = 0
        self._loss_sum = torch.zeros(())

    def update(self, output: Tensor, batch: Batch, loss: Tensor) -> None:
        if not self._sample_count:
            self._loss_sum = loss.new_zeros(())
        self._sample_count += len(output)
        self._loss_sum.add_(loss.detach(), alpha=len(output))

    def compute_metrics(self) -> dict[str, float]:
        return {"loss": float(self._loss_sum) / self._sample_count}


class ClassificationEvaluator(LossEvaluator):
    """Accumulates the loss, the accuracy and, with more than `TOP_K` classes, the top-5 accuracy."""

    def __init__(self) -> None:
        super().__init__()
        self._class_count = 0
        self._correct_counts: Tensor | None = None  # top-1 and top-5

    def update(self, output: Tensor, batch: Batch, loss: Tensor) -> None:
        super().update(output, batch, loss)
        logits, labels = expand_binary_logits(output.detach()), _require_targets(batch)
        self._class_count = logits.shape[1]
        in_top1 = logits.argmax(1) == labels
        in_top5 = (logits.topk(min(TOP_K, self._class_count)).indices == labels[:, None]).any(1)
        counts = torch.stack([in_top1, in_top1 | in_top5]).sum(1)  # `topk` may break a tie differently
        self._correct_counts = counts if self._correct_counts is None else self._correct_counts + counts

    def compute_metrics(self) -> dict[str, float]:
        assert self._correct_counts is not None
        top1, top5 = (count / self._sample_count for count in self._correct_counts.tolist())
        metrics = super().compute_metrics() | {"accuracy": top1}
        return metrics | {"top5_accuracy": top5} if self._class_count > TOP_K else metrics


class Task(Protocol):
    """All that the engine knows about what a model is for."""

    @property
    def capabilities(self) -> frozenset[Capability]:
        """What this task provides to analyses."""

    def prepare_batch(self, raw_batch: Any) -> Batch:
        """Convert an item of a data source to the model's arguments and the targets."""

    def compute_loss(self, output: Tensor, batch: Batch) -> Tensor:
        """Return the batch's mean loss as a float32 scalar."""

    def create_evaluator(self) -> Evaluator:
        """Return an empty evaluator for one pass."""


class ClassificationTask:
    """Cross-entropy against class indices. A single logit stands for two classes."""

    capabilities = frozenset({Capability.CLASS_LABELS, Capability.LOSS})

    def prepare_batch(self, raw_batch: tuple[Tensor, Tensor]) -> Batch:
        inputs, labels = raw_batch
        return Batch((inputs,), {}, labels)

    def compute_loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.cross_entropy(expand_binary_logits(output).float(), _require_targets(batch))

    def create_evaluator(self) -> Evaluator:
        return ClassificationEvaluator()


class ReconstructionTask:
    """Mean squared error between the output and the input."""

    capabilities = frozenset({Capability.LOSS})

    def prepare_batch(self, raw_batch: tuple[Tensor, Tensor]) -> Batch:
        inputs, _ = raw_batch
        return Batch((inputs,), {}, inputs)

    def compute_loss(self, output: Tensor, batch: Batch) -> Tensor:
        return F.mse_loss(output.float(), _require_targets(batch))

    def create_evaluator(self) -> Evaluator:
        return LossEvaluator()


class FeatureTask:
    """A model whose output is not scored, such as a backbone or a classifier of other classes."""

    capabilities = frozenset[Capability]()

    def prepare_batch(self, raw_batch: tuple[Tensor, Tensor | None]) -> Batch:
        inputs, _ = raw_batch
        return Batch((inputs,), {})

    def compute_loss(self, output: Tensor, batch: Batch) -> Tensor:
        return output.new_zeros((), dtype=torch.float32)

    def create_evaluator(self) -> Evaluator:
        return Evaluator()


def _require_targets(batch: Batch) -> Tensor:
    assert batch.targets is not None, "the task's own `prepare_batch` sets the targets"
    return batch.targets
