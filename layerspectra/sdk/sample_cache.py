"""A cache of one pass over a user's loader, so that all analyses see the same samples in one order."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import ExitStack
from copy import copy
from hashlib import blake2b
from heapq import heappush, heapreplace
from tempfile import SpooledTemporaryFile, gettempdir
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler, IterableDataset

from layerspectra.data.sampling import compute_stratified_order
from layerspectra.engine.model_isolation import get_model_device, to_model_input
from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.device import CPU, get_memory_budget
from layerspectra.runtime.torch_internals import discard_loader_iterator
from layerspectra.sdk.batch_adapter import Unpack, split_batch
from layerspectra.text import format_count

AUGMENTATION_CHECK_SAMPLES = 16  # drawn twice and compared


class SampleCache:
    """A `SampleSource` of at most `max_samples`, in memory up to the budget and else in a temporary file.

    Samples are selected and ordered by a hash of their values, so a loader's shuffling changes no result.
    The cache is valid until `stack` closes.
    """

    def __init__(
        self,
        split: str,
        loader: Iterable[Any],
        unpack: Unpack,
        max_samples: int,
        model: nn.Module,
        stack: ExitStack,
    ) -> None:
        self._split, self._max_samples, self._model = split, max_samples, model
        self.device, self.is_labeled = get_model_device(model), True
        self._file = stack.enter_context(SpooledTemporaryFile(max(get_memory_budget(CPU), 1)))  # noqa: SIM115
        self._template: Tensor | None = None  # an empty batch with the samples' shape and dtype
        self._heap: list[tuple[int, int, int]] = []  # (hash, label, slot in the file)
        is_finite = _has_length(loader)
        for batch in _prepare_loader(split, loader, stack):
            self._add_batch(*split_batch(unpack(batch)), allow_eviction=is_finite)
            if not is_finite and len(self._heap) == max_samples:
                break
        if len(self._heap) < 2:
            raise LayerSpectraError(
                f"`{split}` gave {format_count(len(self._heap), 'sample')}; at least 2 are needed. A "
                "generator can be read only once."
            )
        hashes, labels, slots = np.array(sorted(self._heap)).T
        labels *= self.is_labeled
        order = compute_stratified_order(labels)
        self.labels: NDArray[np.int64] = labels[order]
        self._slots = slots[order]
        self.fingerprint = hashes.tobytes() + labels.tobytes()

    def _add_batch(self, inputs: Tensor, labels: Tensor | None, allow_eviction: bool) -> None:
        if self._template is None:
            self._template = inputs.new_empty(0, *inputs.shape[1:])
        if (inputs.shape[1:], inputs.dtype) != (self._template.shape[1:], self._template.dtype):
            raise LayerSpectraError(
                f"`{self._split}` has samples of {self.sample_shape}, {self._template.dtype} and of "
                f"{tuple(inputs.shape[1:])}, {inputs.dtype}. Resize or pad them all to one shape and dtype."
            )
        self.is_labeled &= labels is not None
        class_indices = [0] * len(inputs) if labels is None else labels.tolist()
        for row, label in zip(_view_as_bytes(inputs.contiguous()), class_indices, strict=True):
            digest = hash_sample(row.data)
            if (slot := len(self._heap)) < self._max_samples:
                heappush(self._heap, (digest, label, slot))
            elif allow_eviction and digest > self._heap[0][0]:
                heapreplace(self._heap, (digest, label, slot := self._heap[0][2]))
            else:
                continue
            try:
                self._file.seek(slot * len(row))
                self._file.write(row.data)
            except OSError as error:
                raise LayerSpectraError(
                    f"Cannot write {len(self._heap):,} samples of `{self._split}` to {gettempdir()} "
                    f"({error.strerror}). Lower `max_samples`, or set TMPDIR to a larger disk."
                ) from error

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def sample_shape(self) -> tuple[int, ...]:
        assert self._template is not None
        return tuple(self._template.shape[1:])

    def iterate_batches(
        self, size: int, indices: NDArray[np.intp] | None = None
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the inputs and labels of these samples, or of all, on the model's device."""
        assert self._template is not None
        order = np.arange(len(self)) if indices is None else indices
        for start in range(0, len(order), size):
            selected = order[start : start + size]
            inputs = self._template.new_empty(len(selected), *self.sample_shape)
            for row, slot in zip(_view_as_bytes(inputs), self._slots[selected].tolist(), strict=True):
                self._file.seek(slot * len(row))
                self._file.readinto(row.data)
            yield to_model_input(inputs, self._model), torch.from_numpy(self.labels[selected]).to(self.device)


def hash_sample(content: bytes | memoryview) -> int:
    """Return the 56-bit hash that orders a sample with these bytes."""
    return int.from_bytes(blake2b(content, digest_size=7).digest())


def _view_as_bytes(inputs: Tensor) -> NDArray[np.uint8]:
    """Return a view with one row per sample. It is of bytes because NumPy has no bfloat16."""
    return inputs.flatten().view(torch.uint8).numpy().reshape(-1, inputs.shape[1:].numel() * inputs.itemsize)


def _has_length(loader: Any) -> bool:
    is_stream = isinstance(loader, DataLoader) and isinstance(loader.dataset, IterableDataset)
    return isinstance(loader.dataset if is_stream else loader, Sized)


def _prepare_loader(split: str, loader: Any, stack: ExitStack) -> Iterable[Any]:
    """Return the batches of all ranks, in a form whose iteration does not affect the loader's next epoch."""
    if not isinstance(loader, IterableDataset) and (
        isinstance(loader, Dataset | Tensor | np.ndarray) or not isinstance(loader, Iterable)
    ):
        raise LayerSpectraError(
            f"`{split}` must be an iterable of batches; got a {type(loader).__name__}. Pass a DataLoader, or "
            "a list of batches such as [(inputs, labels)]."
        )
    if not isinstance(loader, DataLoader):
        return loader
    if isinstance(loader.sampler, DistributedSampler):
        return DataLoader(
            loader.dataset, loader.batch_size, num_workers=loader.num_workers, collate_fn=loader.collate_fn
        )
    for owner in (loader, loader.sampler, getattr(loader.batch_sampler, "sampler", None)):
        if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
            stack.callback(generator.set_state, generator.get_state())
    loader_copy = _copy_without_drop_last(loader)
    discard_loader_iterator(loader_copy)  # persistent workers have generators of their own
    return loader_copy


def _copy_without_drop_last[T](loader_or_sampler: T) -> T:
    duplicate = copy(loader_or_sampler)
    attributes = vars(duplicate)  # `DataLoader.__setattr__` rejects these names
    attributes["drop_last"] = False
    for name in ("sampler", "batch_sampler"):
        if getattr(attributes.get(name), "drop_last", False):
            attributes[name] = _copy_without_drop_last(attributes[name])
    return duplicate


def detect_augmentation(loader: Any, unpack: Unpack) -> bool:
    """Return whether the first samples differ when drawn twice. It needs a DataLoader over indexed data."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return False
    if (batch_sampler := _copy_without_drop_last(loader).batch_sampler) is None:
        return False
    indices = list(next(iter(batch_sampler)))[:AUGMENTATION_CHECK_SAMPLES]
    first_draw, second_draw = (
        split_batch(unpack(loader.collate_fn([loader.dataset[index] for index in indices])))[0]
        for _ in range(2)
    )
    return not torch.equal(first_draw, second_draw)


def get_class_names(loader: Any) -> list[str] | None:
    """Return a torchvision-style dataset's `classes`, unless a `target_transform` may remap the labels."""
    while not hasattr(loader, "classes") and hasattr(loader, "dataset"):
        loader = loader.dataset
    classes = None if getattr(loader, "target_transform", None) else getattr(loader, "classes", None)
    return [str(name) for name in classes] if isinstance(classes, list | tuple | np.ndarray) else None
