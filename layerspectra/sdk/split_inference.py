"""Inference of the split of a call that is made in evaluation mode with gradients enabled.

Such a call is either a test without `no_grad` or training without `model.train()`. After a test, no backward
pass reaches the weights. After training, one does, and the weights change.
"""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from layerspectra.record import Split

MAX_PENDING_BATCHES = 64  # that may accumulate gradients for one optimizer step
WEIGHT_SAMPLE_SIZE = 4096  # approximate number of values that are compared per parameter


class PendingBatch(NamedTuple):
    inputs: Tensor
    autocast_dtype: torch.dtype | None
    training_modes: dict[nn.Module, bool]

    @contextmanager
    def restore_modes(self) -> Iterator[None]:
        """Put each module into the mode that it had during the call, within this context."""
        current_modes = {module: module.training for module in self.training_modes}
        try:
            _set_modes(self.training_modes)
            yield
        finally:
            _set_modes(current_modes)


def _set_modes(training_modes: dict[nn.Module, bool]) -> None:
    for module, training in training_modes.items():
        module.training = training


class SplitInference:
    """Buffers ambiguous batches until a backward pass and an optimizer step, or their absence, decide."""

    def __init__(self, model: nn.Module) -> None:
        self._model, self._hooks = model, ExitStack()
        self._is_observing = self._had_backward = False
        self._last_batch: PendingBatch | None = None
        self._pending_batches: deque[PendingBatch | None] = deque()  # those that had a backward pass
        self._weight_samples: dict[Tensor, Tensor] = {}  # by parameter, at its latest backward pass
        self.has_learned = False  # whether such a call has changed the weights
        self.dropped_count = 0

    def observe_call(self, inputs: Tensor | None, autocast_dtype: torch.dtype | None) -> None:
        """Call before the model runs. `inputs` is None for a batch that is already counted."""
        training_modes = {module: module.training for module in self._model.modules()}
        self._last_batch = (
            None if inputs is None else PendingBatch(inputs.clone(), autocast_dtype, training_modes)
        )
        self._is_observing = True
        for weight in self._model.parameters():
            if weight.requires_grad:
                self._hooks.enter_context(weight.register_post_accumulate_grad_hook(self._record_gradient))

    def _record_gradient(self, weight: Tensor) -> None:
        self._had_backward, self._weight_samples[weight] = True, _sample_weight(weight)

    def resolve_batches(self, at_epoch_end: bool = False) -> list[tuple[Split, PendingBatch]]:
        """Return the batches whose split is now known. At the end of an epoch, drop the others."""
        self.remove_hooks()
        test_batch = self._last_batch if self._is_observing and not self._had_backward else None
        if self._had_backward:
            self._pending_batches.append(self._last_batch)
        self._last_batch, self._is_observing, self._had_backward = None, False, False
        resolved: list[tuple[Split, PendingBatch]] = []
        if any(
            not torch.equal(_sample_weight(weight), sample) for weight, sample in self._weight_samples.items()
        ):
            resolved, self.has_learned = [("train", batch) for batch in self._pending_batches if batch], True
            self._pending_batches.clear()
        while len(self._pending_batches) > (0 if at_epoch_end else MAX_PENDING_BATCHES):
            self.dropped_count += self._pending_batches.popleft() is not None
        if not self._pending_batches:
            self._weight_samples = {}
        return [*resolved, ("test", test_batch)] if test_batch else resolved

    def drop_pending(self) -> None:
        """Drop the buffered batches when training mode resumes, because the next step is not theirs."""
        self.dropped_count += sum(batch is not None for batch in self._pending_batches)
        self._pending_batches, self._weight_samples = deque(), {}

    def remove_hooks(self) -> None:
        self._hooks.close()


def _sample_weight(weight: Tensor) -> Tensor:
    """Return enough values to detect a step. A sum would miss it: a classifier's gradients sum to zero."""
    values = weight.detach().flatten()
    return values[:: len(values) // WEIGHT_SAMPLE_SIZE | 1].clone()
