"""Tracking of each tensor element's spatial position through reshaping, shuffling and windowing.

Each traced tensor has a shadow: an integer tensor that broadcasts to it, and encodes the image, row and
column of each element. An operation that only rearranges elements is replayed on the shadow, so it needs no
rule of its own. The grid is the (rows, columns) size of the feature map that the shadow refers to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import isqrt, prod
from typing import NamedTuple

import torch
from torch import Tensor

from layerspectra.graph.receptive_fields import GLOBAL_FIELD, FieldState, Footprint, create_sliding_footprint

TRACE_BATCH_SIZE = 2  # with a size of 1, the batch axis could not be identified
PADDING, CONSTANT = 0, -1  # shadow values of elements that belong to no image; a class token is a constant

type Grid = tuple[int, int]


class ChannelGroups(NamedTuple):
    """Assigns one of several fields to each element of a concatenation's result."""

    fields: tuple[FieldState, ...]
    group_ids: Tensor  # a shadow of 1-based indices into `fields`


@dataclass(frozen=True, eq=False)
class TracedValue:
    """The traced metadata of a tensor that depends on the input.

    Attributes:
        shape: The tensor's shape.
        field: The receptive field of all its channels together. It is never local if `grid` is None.
        grid: The size of the feature map that `positions` refers to.
        positions: A shadow of 1-based flat indices into (images, rows, columns).
        channel_groups: Separate fields for groups of channels, after a concatenation.
        last_shape_operation: The operation to report if `positions` does not form a feature map.
        nonuniform_operation: Set if the channels' fields differ in a way that `channel_groups` does not
            describe. The field of a subset of the channels is then unknown after this operation.
    """

    shape: Sequence[int]
    field: FieldState
    grid: Grid | None
    positions: Tensor
    channel_groups: ChannelGroups | None = None
    last_shape_operation: str = ""
    nonuniform_operation: str = ""

    @property
    def cell_count(self) -> int:
        return prod(self.grid or ())

    @property
    def image_ids(self) -> Tensor:
        """A shadow of each element's 1-based image index."""
        return torch.where(self.positions > 0, (self.positions - 1) // self.cell_count + 1, self.positions)

    def varies_along(self, dims: Sequence[int]) -> bool:
        """Return whether the position changes along any of `dims`."""
        return any(self.positions.shape[dim] > 1 for dim in dims)

    def get_nonuniform_operation(self, dims: Sequence[int] = ()) -> str:
        """Return `nonuniform_operation` for a result that mixes this value along `dims` and has no groups."""
        sizes = self.channel_groups.group_ids.shape if self.channel_groups else ()
        has_unmixed_groups = any(size > 1 and dim not in dims for dim, size in enumerate(sizes))
        return self.nonuniform_operation or (
            (self.last_shape_operation or "cat") if has_unmixed_groups else ""
        )


def compact_shadow(shadow: Tensor) -> Tensor:
    """Reduce each axis along which `shadow` is constant to length 1."""
    for dim in sorted(range(shadow.ndim), key=lambda dim: (shadow.stride()[dim] > 0, -shadow.shape[dim])):
        first_slice = shadow.narrow(dim, 0, min(shadow.shape[dim], 1))
        if not shadow.stride(dim) or torch.equal(shadow, first_slice.expand_as(shadow)):
            shadow = first_slice
    return shadow.clone()


@lru_cache(maxsize=32)
def _get_row_major_positions(rows: int, columns: int) -> Tensor:
    positions = torch.arange(1, TRACE_BATCH_SIZE * rows * columns + 1, dtype=torch.int32, device="cpu")
    return positions.view(TRACE_BATCH_SIZE, 1, rows, columns)


def create_feature_map(shape: Sequence[int], field: FieldState) -> TracedValue:
    """Create the value of a tensor whose `shape` is (images, channels, rows, columns)."""
    return TracedValue(shape, field, (shape[2], shape[3]), _get_row_major_positions(shape[2], shape[3]))


def create_gridless_value(
    shape: Sequence[int], field: FieldState, source: TracedValue | None = None
) -> TracedValue:
    """Create a value whose shadow identifies only the images.

    It inherits the image axes of `source` if the shapes are compatible. Otherwise the batch axis is assumed
    to be the first axis of size `TRACE_BATCH_SIZE`.
    """
    if source is not None and (source.positions > 0).any():
        image_ids = compact_shadow(source.image_ids.clamp(min=0))
        while image_ids.ndim and image_ids.shape[-1] == 1:
            image_ids = image_ids[..., 0]
        rank = image_ids.ndim
        if rank < len(shape) and tuple(source.shape[:rank]) == tuple(shape[:rank]):
            return TracedValue(
                shape, field, None, image_ids.view(*image_ids.shape, *[1] * (len(shape) - rank))
            )
    batch_axis = list(shape).index(TRACE_BATCH_SIZE) if TRACE_BATCH_SIZE in shape else 0
    sizes = [size if dim == batch_axis else 1 for dim, size in enumerate(shape)]
    indices = torch.arange(prod(sizes), dtype=torch.int32, device="cpu")
    image_ids = indices * TRACE_BATCH_SIZE // max(prod(sizes), 1) + 1
    return TracedValue(shape, field, None, image_ids.view(sizes))


class GroupBounds(NamedTuple):
    """The bounding box of each group of elements that a reduction along some axes would combine."""

    has_pixels: Tensor  # whether the group has an element other than padding and constants
    bounds: list[tuple[Tensor, Tensor]]  # (first, last) row, then (first, last) column
    covers_grid: bool  # whether every group spans the entire grid


def _compute_group_bounds(value: TracedValue, dims: list[int]) -> GroupBounds:
    assert value.grid
    is_pixel, cells, bounds = value.positions > 0, (value.positions - 1) % value.cell_count, []
    for coordinates in (cells // value.grid[1], cells % value.grid[1]):
        first, last = (
            torch.where(is_pixel, coordinates, value.cell_count),
            torch.where(is_pixel, coordinates, -1),
        )
        bounds.append((first.amin(dims, True), last.amax(dims, True)) if dims else (first, last))
    has_pixels = bounds[0][1] >= 0
    covers_grid = all(
        ((last - first + 1)[has_pixels] == length).all()
        for (first, last), length in zip(bounds, value.grid, strict=True)
    )
    return GroupBounds(has_pixels, bounds, covers_grid)


def spans_grid(value: TracedValue, dims: list[int]) -> bool:
    """Return whether a reduction along `dims` reads the entire grid."""
    return value.grid is None or (value.varies_along(dims) and _compute_group_bounds(value, dims).covers_grid)


def regroup_patches(value: TracedValue, dims: list[int]) -> TracedValue | None:
    """Make each group along `dims` one cell of a new grid. Return None unless they are regular patches."""
    assert value.grid
    if not (value.positions > 0).any():
        return None
    has_pixels, bounds, _ = _compute_group_bounds(value, dims)
    footprints, sizes, cells = [], [], torch.zeros((), device="cpu")
    for (first, last), length in zip(bounds, value.grid, strict=True):
        starts, widths = first[has_pixels].unique(), (last - first + 1)[has_pixels]
        stride, kernel = int(starts[1] - starts[0]) if len(starts) > 1 else length, int(widths.max())
        if (starts.diff() != stride).any() or ((widths < kernel) & (last[has_pixels] < length - 1)).any():
            return None
        footprints.append(create_sliding_footprint(kernel, stride, -int(starts[0])))
        sizes.append(len(starts))
        cells = cells.int() * len(starts) + (first - starts[0]) // stride
    image_ids = value.image_ids.amax(dims, True) if dims else value.image_ids
    positions = compact_shadow(torch.where(has_pixels, (image_ids - 1) * prod(sizes) + cells + 1, image_ids))
    return TracedValue(
        value.shape,
        value.field.apply_footprints(footprints, value.last_shape_operation),
        (sizes[0], sizes[1]),
        positions,
        last_shape_operation=value.last_shape_operation,
        nonuniform_operation=value.get_nonuniform_operation(dims),
    )


def to_feature_map(value: TracedValue, mixes_channels: bool = False) -> TracedValue | None:
    """Make the last two axes the grid. Return None unless they sample the old rows and columns periodically.

    `mixes_channels` states that the next operation combines all channels, which may then differ in position.
    """
    if len(value.shape) != 4 or value.shape[0] != TRACE_BATCH_SIZE or value.grid is None:
        return None
    if value.positions is _get_row_major_positions(*value.shape[2:]):
        return value
    footprints, nonuniform_operation = [], value.get_nonuniform_operation()
    for axis, (first, last) in enumerate(_compute_group_bounds(value, [1]).bounds):
        endpoints = compact_shadow(torch.stack([first, last]))
        if endpoints.numel() > len(endpoints) * endpoints.shape[3 + axis] or (last < 0).any():
            return None
        if len(endpoints) > 1 and not mixes_channels:
            if value.last_shape_operation != "pixel_unshuffle":
                return None
            nonuniform_operation = value.last_shape_operation
        starts, ends = endpoints.view(len(endpoints), -1).expand(2, value.shape[2 + axis]).tolist()
        if (footprint := _infer_periodic_footprint(starts, ends, value.grid[axis])) is None:
            return None
        footprints.append(footprint)
    field = value.field.apply_footprints(footprints, value.last_shape_operation)
    return replace(create_feature_map(value.shape, field), nonuniform_operation=nonuniform_operation)


def _infer_periodic_footprint(starts: list[int], ends: list[int], input_length: int) -> Footprint | None:
    """Find the shortest period in which output position i reads the inputs from `starts[i]` to `ends[i]`."""
    if starts != sorted(starts):
        return None
    output_length = len(starts)
    candidates = [(period, starts[period] - starts[0]) for period in range(1, output_length // 2 + 1)]
    if output_length == 1 or (starts[0], ends[-1]) == (0, input_length - 1):
        candidates.append((output_length, input_length))
    for period, step in candidates:
        shifts = {
            bound[i + period] - bound[i] for bound in (starts, ends) for i in range(output_length - period)
        }
        if step > 0 and shifts <= {step}:
            break
    else:
        return None

    def get_sources(position: int) -> list[int]:
        return [bound[position % period] + position // period * step for bound in (starts, ends)]

    return Footprint(get_sources, period, step)


def compute_attention_field(
    queries: TracedValue, keys: TracedValue, dims: list[int], operation: str
) -> FieldState:
    """Return the field of attending to `keys` along `dims`: global, or that of each query's window."""
    if keys.field.kind != "local" or spans_grid(keys, dims):
        return keys.field.mark_global(GLOBAL_FIELD)
    if queries.grid != keys.grid or not torch.equal(queries.positions.flatten(), keys.positions.flatten()):
        return keys.field.mark_unknown(operation)
    if not keys.varies_along(dims):
        return keys.field
    assert keys.grid
    has_pixels, bounds, _ = _compute_group_bounds(keys, dims)
    key_count = prod(keys.positions.shape[dim] for dim in dims)
    if (window_size := isqrt(key_count)) ** 2 != key_count:
        return keys.field.mark_unknown(operation)
    axes = [
        (first[has_pixels], last[has_pixels], length)
        for (first, last), length in zip(bounds, keys.grid, strict=True)
    ]
    if all((last - first == length - length // window_size).all() for first, last, length in axes):
        return GLOBAL_FIELD  # grid attention: a strided lattice over the entire feature map
    footprints = [_infer_window_footprint(first, last, window_size, length) for first, last, length in axes]
    return keys.field.apply_footprints(list(filter(None, footprints)) if all(footprints) else None, operation)


def _infer_window_footprint(first: Tensor, last: Tensor, window_size: int, length: int) -> Footprint | None:
    """Return the footprint of non-overlapping, possibly shifted windows, or None if the bounds do not fit."""
    # A shifted window that wraps around the border is a border effect, like padding, and is ignored.
    is_interior = (last - first + 1 < length) | (length <= window_size)
    shift = int(first.max()) % window_size
    first, last = first[is_interior], last[is_interior]
    is_start_aligned = ((first - shift) % window_size == 0) | (first == 0)
    is_end_aligned = ((last + 1 - shift) % window_size == 0) | (last == length - 1)
    if not len(first) or not (is_start_aligned & is_end_aligned & (last - first < window_size)).all():
        return None

    def get_sources(position: int) -> tuple[int, int]:
        window_start = position - (position - shift) % window_size
        return window_start, window_start + window_size - 1

    return Footprint(get_sources, window_size, window_size)


def align_values(values: Sequence[TracedValue]) -> list[TracedValue] | None:
    """Put `values` on one grid with equal positions, or return None. Crops and strides align, rolls don't."""

    def are_aligned(candidates: Sequence[TracedValue | None]) -> bool:
        reference = candidates[0]
        return reference is not None and all(
            other is not None
            and other.grid == reference.grid
            and _have_same_positions(other.positions, reference.positions)
            for other in candidates
        )

    conversions: list[Callable[[TracedValue], TracedValue | None]] = [lambda value: value]
    if all(value.field.kind == "local" for value in values):
        conversions += [to_feature_map, lambda value: regroup_patches(value, [])]
    for convert in conversions:
        if are_aligned(converted_values := [convert(value) for value in values]):
            return list(filter(None, converted_values))
    return None


def _have_same_positions(first: Tensor, second: Tensor) -> bool:
    """Compare two shadows with broadcasting, ignoring padding and constants."""
    if first is second:
        return True
    size_pairs = zip(first.shape[::-1], second.shape[::-1], strict=False)
    is_broadcastable = all(sizes[0] == sizes[1] or 1 in sizes for sizes in size_pairs)
    return is_broadcastable and bool(((first == second) | (first <= 0) | (second <= 0)).all())


def broadcast_value(value: TracedValue, shape: Sequence[int]) -> TracedValue:
    """Return `value` broadcast to `shape`, with leading axes added to its shadows."""
    if not (new_axes := (None,) * (len(shape) - value.positions.ndim)):
        return replace(value, shape=shape)
    groups = value.channel_groups
    groups = groups and groups._replace(group_ids=groups.group_ids[new_axes])
    return replace(value, shape=shape, positions=value.positions[new_axes], channel_groups=groups)
