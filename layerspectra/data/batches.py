"""Batch loading: converts cached bytes to augmented, normalized, channels-last float tensors."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from layerspectra.data.augmentation import apply_affine_transforms, crop_and_flip, sample_affine_transforms
from layerspectra.data.decoded_cache import ImageDataset
from layerspectra.data.sampling import compute_stratified_order
from layerspectra.record import Split
from layerspectra.runtime.device import CPU, get_memory_budget
from layerspectra.spec.dataset_catalog import Augmentation


class ImageBatch(NamedTuple):
    images: Tensor  # (n, 3, resolution, resolution)
    labels: Tensor


class ImageLoader:
    """Loads a subset of one split, ordered so that every prefix is stratified.

    The pixels are preloaded onto `device` if they fit its memory budget. Otherwise each batch is read from
    the memory-mapped cache.
    """

    def __init__(
        self,
        dataset: ImageDataset,
        split: Split,
        image_count: int | None,
        seed: int,
        resolution: int,
        device: torch.device,
    ) -> None:
        self._rows = compute_stratified_order(dataset.labels[split], seed)[:image_count]
        self._mapped_pixels, self._resolution, self.device = dataset.images[split], resolution, device
        self.labels = dataset.labels[split][self._rows]
        self._device_labels = torch.from_numpy(self.labels).to(device)
        self._preloaded_pixels: Tensor | None = None
        # On a CPU, the page cache is almost as fast, and is evicted when activations need the memory.
        budget = get_memory_budget(device) // (8 if device == CPU else 1)
        if len(self._rows) * self._mapped_pixels[0].nbytes <= budget:
            self._preloaded_pixels = torch.from_numpy(self._mapped_pixels[self._rows]).to(device)
        mean, std = torch.tensor([dataset.summary.mean, dataset.summary.deviation], device=device)
        side = self._mapped_pixels.shape[1]  # broadcasting a full row vectorizes; three values would not
        self._scale, self._offset = (1 / (255 * std)).repeat(side), (-mean / std).repeat(side)

    def __len__(self) -> int:
        return len(self._rows)

    def iterate_batches(
        self, batch_size: int, indices: NDArray[np.intp] | None = None
    ) -> Iterator[ImageBatch]:
        """Yield the images at `indices` (default: all) in order, without augmentation."""
        order = torch.arange(len(self)) if indices is None else torch.from_numpy(indices)
        for pixels, labels in self._iterate_raw_batches(order, batch_size):
            yield ImageBatch(self._preprocess_pixels(pixels), labels)

    def count_steps(self, batch_size: int) -> int:
        """Count an epoch's batches. A last batch of one image is dropped, because batch norm needs two."""
        return len(self) // batch_size + (len(self) % batch_size > 1)

    def iterate_epoch(
        self, batch_size: int, augmentation: Collection[Augmentation], generator: torch.Generator
    ) -> Iterator[ImageBatch]:
        """Yield shuffled, augmented batches. Random values are drawn up front on the CPU, for any device."""
        order = torch.randperm(len(self), generator=generator)[: self.count_steps(batch_size) * batch_size]
        padding = max(self._mapped_pixels.shape[1] // 8, 1) if "crop" in augmentation else 0
        corners = torch.randint(2 * padding + 1, (len(order), 2), generator=generator).to(self.device)
        flip_probability = 0.5 if "flip" in augmentation else 0
        flips = (torch.rand(len(order), generator=generator) < flip_probability).to(self.device)
        transforms = sample_affine_transforms(len(order), augmentation, generator, self.device)
        for step, (pixels, labels) in enumerate(self._iterate_raw_batches(order, batch_size)):
            batch_slice = slice(step * batch_size, (step + 1) * batch_size)
            if "crop" in augmentation or "flip" in augmentation:
                pixels = crop_and_flip(pixels, padding, corners[batch_slice], flips[batch_slice])
            batch_transforms = None if transforms is None else transforms[batch_slice]
            yield ImageBatch(self._preprocess_pixels(pixels, batch_transforms), labels)

    def _iterate_raw_batches(self, order: Tensor, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield (uint8 pixels, labels) on the device."""
        label_batches = self._device_labels[order.to(self.device)].split(batch_size)
        index_batches = order.to(CPU if self._preloaded_pixels is None else self.device).split(batch_size)
        for indices, labels in zip(index_batches, label_batches, strict=True):
            if self._preloaded_pixels is None:
                pixels = torch.from_numpy(self._mapped_pixels[self._rows[indices.numpy()]])
                yield pixels.to(self.device, non_blocking=self.device.type == "cuda"), labels
            else:
                yield self._preloaded_pixels.index_select(0, indices), labels

    def _preprocess_pixels(self, pixels: Tensor, transforms: Tensor | None = None) -> Tensor:
        """Normalize, transform and resize (n, side, side, 1 or 3) bytes into the model's input."""
        image_count, side = pixels.shape[:2]
        rows = pixels.expand(-1, -1, -1, 3).reshape(image_count, side, -1).float()
        images = (
            rows.mul_(self._scale).add_(self._offset).view(image_count, side, side, 3).permute(0, 3, 1, 2)
        )
        if transforms is not None:
            images = apply_affine_transforms(images, transforms)
        if side != self._resolution:
            images = F.interpolate(
                images, self._resolution, mode="bilinear", antialias=side > self._resolution
            )
        return images.contiguous(memory_format=torch.channels_last)
