"""Conversion of a layer's activations from the model's own layout to (images, channels, *positions)."""

from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.position_tracking import CONSTANT, TRACE_BATCH_SIZE, TracedValue
from layerspectra.measures.downsampling import count_positions, downsample_maps
from layerspectra.spec import Downsampling


@dataclass(frozen=True, eq=False)
class Layout:
    """How the model stores a layer's activations.

    Attributes:
        shape: The channels-first shape for one image.
        channel_axis: The channel axis of the model's tensor.
        batch_factors: (outer, inner), if the tensor's other axes flatten to (outer, images, inner). None if
            the tensor already has the shape (images, *shape).
        token_order: Indices that sort an image's tokens: class tokens, then the grid in row-major order,
            without padding. None if they are already in that order.
        grid: The size of the patch grid, if class tokens precede it.
    """

    shape: tuple[int, ...]
    channel_axis: int = 1
    batch_factors: tuple[int, int] | None = None
    token_order: Tensor | None = None
    grid: tuple[int, ...] | None = None

    def to_channels_first(self, activations: Tensor) -> Tensor:
        """Rearrange the model's tensor to the shape (images, *shape)."""
        if self.batch_factors is None:
            return activations
        (outer, inner), width = self.batch_factors, self.shape[0]
        rows = activations.movedim(self.channel_axis, -1)
        if rows.shape[-1] != width or rows.numel() % (outer * inner * width):
            raise LayerSpectraError("A layer's shape changes from batch to batch: use inputs of one size.")
        rows = rows.reshape(outer, -1, inner, width).transpose(0, 1).flatten(1, 2)
        rows = rows if self.token_order is None else rows[:, self.token_order.to(rows.device)]
        return rows.movedim(-1, 1).reshape(-1, *self.shape)

    def downsample_positions(self, activations: Tensor, side: int | None, method: Downsampling) -> Tensor:
        """Reduce channels-first `activations` to at most `side` per axis, and append any class tokens."""
        if side is None or self.grid is None:
            return downsample_maps(activations, side, method)
        class_tokens, patches = activations.tensor_split([-prod(self.grid)], 2)
        patches = downsample_maps(patches.unflatten(2, self.grid), side, method).flatten(2)
        return torch.cat([patches, class_tokens], 2)

    def average_positions(self, activations: Tensor) -> Tensor:
        """Average channels-first `activations` to (images, channels). A class token counts as a position."""
        return activations.mean([*range(2, activations.ndim)]) if activations.ndim > 2 else activations

    def count_positions(self, side: int | None) -> int:
        """Count the positions per image that `downsample_positions` returns for `side`."""
        if self.grid is None:
            return count_positions(self.shape[1:], side)
        return count_positions(self.grid, side) + self.shape[1] - prod(self.grid)


def infer_layout(value: TracedValue, channel_axis: int) -> Layout | None:
    """Return the layout of `value`, or None if its channel vectors cannot be assigned to single images."""
    shape, channel_axis = value.shape, channel_axis % len(value.shape)
    if channel_axis == 1 and shape[0] == TRACE_BATCH_SIZE and value.positions.shape[0] == TRACE_BATCH_SIZE:
        return Layout(tuple(shape[1:]))
    sizes = [1 if dim == channel_axis else size for dim, size in enumerate(shape)]
    positions, image_ids = (
        shadow.amax(channel_axis, True).expand(sizes).flatten()
        for shadow in (value.positions, value.image_ids)
    )
    token_count, indices = len(positions) // TRACE_BATCH_SIZE, torch.arange(len(positions), device="cpu")
    valid_inner_sizes = (
        inner
        for inner in range(token_count, 0, -1)
        if len(positions) % (inner * TRACE_BATCH_SIZE) == 0
        and ((image_ids == indices // inner % TRACE_BATCH_SIZE + 1) | (image_ids <= 0)).all()
    )
    if (inner := next(valid_inner_sizes, None)) is None:
        return None
    batch_factors, width = (token_count // inner, inner), shape[channel_axis]
    first_image = positions.view(-1, TRACE_BATCH_SIZE, inner)[:, 0].flatten()
    order = first_image.argsort(stable=True)
    class_tokens, patches = order[first_image[order] == CONSTANT], order[first_image[order] > 0]
    if value.grid is None or not torch.equal(first_image[patches].long(), indices[: value.cell_count] + 1):
        return Layout((width, token_count) if token_count > 1 else (width,), channel_axis, batch_factors)
    order = torch.cat([class_tokens, patches])
    token_order = None if torch.equal(order, indices[:token_count]) else order
    if len(class_tokens):
        return Layout((width, len(order)), channel_axis, batch_factors, token_order, value.grid)
    return Layout((width, *value.grid), channel_axis, batch_factors, token_order)
