"""Selection of the batches and rows that a layer's covariance reads in a sampled pass."""

from collections.abc import Collection
from math import ceil

import torch
from torch import Tensor

from layerspectra.graph.layouts import Layout
from layerspectra.measures.covariance import as_rows

# Lower bounds on the selected batches. Weights change during an epoch, and an image's positions correlate.
MIN_BATCHES = 16
MIN_IMAGES = 1536
SAMPLES_PER_CHANNEL = 256
# Lower bounds on the rows that are selected from those batches.
MIN_SELECTED_SAMPLES = 8192
SELECTED_SAMPLES_PER_CHANNEL = 64


class Subsampler:
    """Selects evenly spaced batches, and in each one random row from every `stride` consecutive rows.

    If `batch_count` is None, it selects everything. Data that is not `shuffled` may be sorted by class, so
    all of its batches are selected.
    """

    def __init__(
        self,
        layout: Layout,
        max_side: int | None,
        batch_count: int | None,
        batch_size: int,
        shuffled: bool = True,
    ) -> None:
        self._period, self._stride = batch_count or 1, 1
        self._batch_indices: Collection[int] = {0}
        self._generator: torch.Generator | None = None
        if batch_count:
            width, positions = layout.shape[0], layout.count_positions(max_side)
            min_images = max(MIN_IMAGES, SAMPLES_PER_CHANNEL * width / positions)
            count = (
                min(batch_count, max(MIN_BATCHES, ceil(min_images / batch_size))) if shuffled else batch_count
            )
            self._batch_indices = {int((index + 0.5) * batch_count / count) for index in range(count)}
            min_rows = max(MIN_SELECTED_SAMPLES, SELECTED_SAMPLES_PER_CHANNEL * width)
            self._stride = max(count * batch_size * positions // min_rows, 1)

    def includes_batch(self, batch_index: int) -> bool:
        return batch_index % self._period in self._batch_indices

    def select_rows(self, values: Tensor) -> Tensor:
        """Return the selected rows of a batch's downsampled activations, of shape (rows, channels)."""
        rows = as_rows(values)
        if self._stride == 1:
            return rows
        self._generator = self._generator or torch.Generator(rows.device).manual_seed(0)
        starts = torch.arange(0, len(rows), self._stride, device=rows.device)
        offsets = torch.randint(self._stride, starts.shape, generator=self._generator, device=rows.device)
        return rows.index_select(0, (starts + offsets).remainder_(len(rows)))
