"""Propagation through operations that rearrange or concatenate elements without changing their values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from layerspectra.graph.call_interceptor import Call, iterate_tensors
from layerspectra.graph.channel_groups import get_channel_groups
from layerspectra.graph.position_tracking import (
    CONSTANT,
    ChannelGroups,
    TracedValue,
    align_values,
    compact_shadow,
    create_gridless_value,
)
from layerspectra.graph.receptive_fields import FieldState, merge_fields

RESHAPES = frozenset(
    {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel"}
)
PERMUTATIONS = frozenset(
    {"permute", "transpose", "swapaxes", "swapdims", "movedim", "moveaxis", "t", "T", "mT"}
)
SHAPE_OPERATIONS = (
    RESHAPES
    | PERMUTATIONS
    | {"getitem", "select", "narrow", "index_select", "chunk", "split", "split_with_sizes", "tensor_split"}
    | {"unbind", "roll", "flip", "pad", "unfold", "channel_shuffle", "pixel_shuffle", "pixel_unshuffle"}
    | {"expand", "expand_as", "broadcast_to", "repeat", "repeat_interleave", "tile"}
)
CONCATENATIONS = frozenset({"cat", "concat", "concatenate", "stack"})
MAX_SHADOW_ELEMENTS = 2**28


def propagate_shape_operation(call: Call, source: TracedValue) -> list[TracedValue] | None:
    """Return a value for each result of `call`, or None if `source` is too large or a result is empty."""
    results = list(iterate_tensors(call.result))
    if prod(source.shape) > MAX_SHADOW_ELEMENTS or not all(result.numel() for result in results):
        return None
    groups, nonuniform_operation = source.channel_groups, source.nonuniform_operation
    positions = _replay_on_shadow(call, source, source.positions)
    group_ids = _replay_on_shadow(call, source, groups.group_ids) if groups else None
    values = []
    for index, result in enumerate(results):
        value = TracedValue(
            result.shape,
            source.field,
            source.grid,
            positions[index],
            None,
            call.operation,
            nonuniform_operation,
        )
        if groups and group_ids:
            present_ids = group_ids[index].unique().tolist()
            fields = [groups.fields[group_id - 1] for group_id in present_ids if group_id > 0]
            field = merge_fields(fields or [source.field], call.operation)
            value = replace(value, field=field, channel_groups=ChannelGroups(groups.fields, group_ids[index]))
        is_subset = result.numel() < prod(source.shape) or call.operation == "pixel_shuffle"
        if nonuniform_operation and is_subset and _count_channels(value) < _count_channels(source):
            value = replace(value, field=value.field.mark_unknown(nonuniform_operation), channel_groups=None)
        if value.field.kind != "local" and not (value.positions > 0).any():  # a class token after attention
            value = create_gridless_value(value.shape, value.field)
        values.append(value)
    return values


def _count_channels(value: TracedValue) -> int:
    return prod(value.shape) // value.positions.numel()


def _replay_on_shadow(call: Call, source: TracedValue, shadow: Tensor) -> list[Tensor]:
    """Apply the operation of `call` to a shadow of `source`, and return a shadow for each result."""
    shadow = shadow.expand(*source.shape)
    if call.operation in RESHAPES:  # `view` can fail on the expanded shadow even if it works on the tensor
        return [compact_shadow(shadow.reshape(call.result.shape))]
    if call.operation == "pad":
        return [compact_shadow(F.pad(shadow, call.get_argument(1, "pad")))]
    if call.operation == "expand_as":
        return [compact_shadow(shadow.expand(call.result.shape))]
    if call.function is F.unfold:
        shadow = shadow.double()
    kwargs = {key: value for key, value in call.kwargs.items() if key != "input"}
    results = call.function(shadow, *map(_move_to_cpu, call.args[1:]), **kwargs)
    return [compact_shadow(result).int() for result in iterate_tensors(results)]


def _move_to_cpu(argument: Any) -> Any:
    if isinstance(argument, tuple):
        return tuple(map(_move_to_cpu, argument))
    return argument.cpu() if isinstance(argument, Tensor) else argument


def select_spatial_values(values: Sequence[TracedValue]) -> list[TracedValue]:
    """Drop the pooled values. A 1 x 1 feature map counts as pooled if another value is larger."""
    min_cell_count = min(max(value.cell_count for value in values), 2)
    return [
        value
        for value in values
        if value.field.kind != "pooled"
        and (value.field.kind != "local" or value.cell_count >= min_cell_count)
    ]


def merge_value_fields(
    values: Sequence[TracedValue], aligned_values: Sequence[TracedValue] | None, operation: str
) -> FieldState:
    """Merge the fields of `values`. Local fields become unknown unless `aligned_values` is available."""
    if aligned_values:
        return merge_fields((value.field for value in aligned_values), operation)
    nonlocal_fields = [value.field for value in values if value.field.kind != "local"]
    return merge_fields(nonlocal_fields or [values[0].field.mark_unknown(operation)], operation)


def select_reference_value(values: Sequence[TracedValue]) -> TracedValue:
    """Return the operand whose positions the result inherits: the most detailed one that has a grid."""
    return max(values, key=lambda value: (value.grid is not None, value.positions.numel()))


def propagate_concatenation(call: Call, get_value: Callable[[Tensor], TracedValue | None]) -> TracedValue:
    shape, operation = call.result.shape, call.operation
    dim = call.get_argument(1, "dim", call.kwargs.get("axis", 0)) % len(shape)
    operands = [  # (length along `dim`, value or None for a constant)
        (1 if operation == "stack" else tensor.shape[dim], get_value(tensor))
        for tensor in call.get_argument(0, "tensors")
        if tensor.numel()
    ]
    if operation == "stack":
        operands = [(1, value and _insert_axis(value, dim)) for _, value in operands]
    values = [value for _, value in operands if value]
    spatial_values = select_spatial_values(values) or values
    # Slices of one feature map retain their positions, so that a layer that mixes them reads a patch.
    is_single_map = len({(value.field, value.grid) for value in spatial_values}) == 1
    aligned_values = spatial_values if is_single_map else align_values(spatial_values)
    field = merge_value_fields(spatial_values, aligned_values, operation)
    if aligned_values:
        replacements = dict(zip(spatial_values, aligned_values, strict=True))
        operands = [(length, value and replacements.get(value, value)) for length, value in operands]
        spatial_values = aligned_values
    reference = select_reference_value(spatial_values)
    adds_positions = reference.varies_along([dim]) or dim == 0
    default_shadow = None if adds_positions else reference.positions
    shadows = [
        (length, value.positions if value and value.grid == reference.grid else default_shadow)
        for length, value in operands
    ]
    if not adds_positions and all(shadow is reference.positions for _, shadow in shadows):
        positions = reference.positions
    else:
        positions = _concatenate_shadows(shadows, dim, shape)
    groups = _concatenate_channel_groups(operands, dim, shape) if aligned_values and reference.grid else None
    nonuniform_operation = max(value.nonuniform_operation for value in spatial_values)
    return TracedValue(shape, field, reference.grid, positions, groups, operation, nonuniform_operation)


def _insert_axis(value: TracedValue, dim: int) -> TracedValue:
    shape, groups = (*value.shape[:dim], 1, *value.shape[dim:]), value.channel_groups
    groups = groups and groups._replace(group_ids=groups.group_ids.unsqueeze(dim))
    return replace(value, shape=shape, positions=value.positions.unsqueeze(dim), channel_groups=groups)


def _concatenate_channel_groups(
    operands: Sequence[tuple[int, TracedValue | None]], dim: int, shape: Sequence[int]
) -> ChannelGroups | None:
    """Return the groups of the result, or None if all operands have the same field."""
    fields: list[FieldState] = []
    shadows: list[tuple[int, Tensor | None]] = []
    for length, value in operands:
        if value is None:
            shadows.append((length, None))
            continue
        groups = get_channel_groups(value)
        shadows.append((length, groups.group_ids + len(fields) * (groups.group_ids > 0).int()))
        fields += groups.fields
    if len(set(fields)) < 2:
        return None
    return ChannelGroups(tuple(fields), _concatenate_shadows(shadows, dim, shape))


def _concatenate_shadows(
    shadows: Sequence[tuple[int, Tensor | None]], dim: int, shape: Sequence[int]
) -> Tensor:
    """Concatenate (length, shadow) pairs along `dim`, filling a missing shadow with `CONSTANT`."""
    present = [shadow for _, shadow in shadows if shadow is not None]
    sizes = [
        size if any(shadow.shape[axis] > 1 for shadow in present) else 1 for axis, size in enumerate(shape)
    ]
    constant = present[0].new_full((), CONSTANT)
    expanded = [
        (constant if shadow is None else shadow).expand(*sizes[:dim], length, *sizes[dim + 1 :])
        for length, shadow in shadows
    ]
    return compact_shadow(torch.cat(expanded, dim))
