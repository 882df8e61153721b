"""Data augmentation, applied to an entire batch at once."""

from collections.abc import Collection
from math import radians

import torch
from torch import Tensor
from torch.nn import functional as F

from layerspectra.spec.dataset_catalog import Augmentation

MAX_SHIFT = 0.1  # as a fraction of the image's side
MAX_DEGREES = 15


def crop_and_flip(pixels: Tensor, padding: int, corners: Tensor, flips: Tensor) -> Tensor:
    """Zero-pad (n, side, side, channels) bytes, crop at `corners` and flip horizontally, in one gather."""
    image_count, side, _, channels = pixels.shape
    padded, padded_side = F.pad(pixels, (0, 0, padding, padding, padding, padding)), side + 2 * padding
    offsets = torch.arange(side, device=pixels.device)
    rows = torch.arange(image_count, device=pixels.device)[:, None] * padded_side + corners[:, :1] + offsets
    columns = corners[:, 1:] + torch.where(flips[:, None], offsets.flip(0), offsets)
    indices = rows[:, :, None] * padded_side + columns[:, None, :]
    return padded.reshape(-1, channels).index_select(0, indices.flatten()).view(pixels.shape)


def sample_affine_transforms(
    image_count: int, augmentation: Collection[Augmentation], generator: torch.Generator, device: torch.device
) -> Tensor | None:
    """Return (image_count, 2, 3) matrices over [-1, 1] coordinates, or None without shift and rotation."""
    if "shift" not in augmentation and "rotation" not in augmentation:
        return None
    angle, shift_x, shift_y = 2 * torch.rand(3, image_count, generator=generator) - 1
    angle *= radians(MAX_DEGREES) if "rotation" in augmentation else 0.0
    max_shift = 2 * MAX_SHIFT if "shift" in augmentation else 0.0
    entries = [angle.cos(), -angle.sin(), max_shift * shift_x, angle.sin(), angle.cos(), max_shift * shift_y]
    return torch.stack(entries, 1).view(image_count, 2, 3).to(device)


def apply_affine_transforms(images: Tensor, transforms: Tensor) -> Tensor:
    """Resample `images` bilinearly, replicating the edge pixels for coordinates outside the image."""
    with torch.autocast(images.device.type, enabled=False):
        grid = F.affine_grid(transforms, list(images.shape), align_corners=False)
        limit = 1 - 1 / images.shape[-1]  # the centers of the outermost pixels
        return F.grid_sample(images, grid.clamp_(-limit, limit), align_corners=False)
