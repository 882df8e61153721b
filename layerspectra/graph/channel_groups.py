"""Separate receptive fields for concatenated channel groups, until an operation mixes the groups."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor

from layerspectra.graph.position_tracking import ChannelGroups, TracedValue, compact_shadow
from layerspectra.graph.receptive_fields import FieldState, merge_fields


def get_channel_groups(value: TracedValue) -> ChannelGroups:
    """Return the groups of `value`, or a single group if it has none."""
    return value.channel_groups or ChannelGroups(
        (value.field,), value.positions.new_ones([1] * len(value.shape))
    )


def _select_fields(groups: ChannelGroups, group_ids: Iterable[int]) -> list[FieldState]:
    return [groups.fields[group_id - 1] for group_id in group_ids if group_id > 0]


def _create_groups(fields: Sequence[FieldState | None], field_indices: Tensor) -> ChannelGroups | None:
    """Group elements by `fields[field_indices]`, where None is a constant. Return None for a single group."""
    ids_by_field = {field: group_id for group_id, field in enumerate(dict.fromkeys(filter(None, fields)), 1)}
    if len(ids_by_field) < 2:
        return None
    group_ids = field_indices.new_tensor(
        [ids_by_field[field] if field else 0 for field in fields], dtype=torch.int32
    )
    return ChannelGroups(tuple(ids_by_field), compact_shadow(group_ids[field_indices]))


def get_group_per_channel(value: TracedValue) -> Tensor | None:
    """Return each channel's group ID, or None if a channel's non-padding positions are in several groups."""
    group_ids = get_channel_groups(value).group_ids
    channel_ids = group_ids.amax((0, 2, 3), True)
    if not ((group_ids == channel_ids) | (group_ids <= 0)).all():
        return None
    return channel_ids.flatten().expand(value.shape[1])


def propagate_grouped_operation(
    input_groups: ChannelGroups,
    channel_ids: Tensor,
    block_count: int,
    output_width: int,
    transform_field: Callable[[FieldState], FieldState],
    operation: str,
) -> ChannelGroups | None:
    """Return the groups after an operation on `block_count` independent blocks of channels."""
    block_ids = [tuple(sorted(set(block))) for block in channel_ids.reshape(block_count, -1).tolist()]
    output_fields = {
        group_ids: transform_field(merge_fields(fields, operation))
        for group_ids in set(block_ids)
        if (fields := _select_fields(input_groups, group_ids))
    }
    block_indices = torch.arange(output_width, device="cpu").view(1, -1, 1, 1) // (
        output_width // block_count
    )
    return _create_groups([output_fields.get(group_ids) for group_ids in block_ids], block_indices)


def merge_channel_groups(values: Sequence[TracedValue], operation: str) -> ChannelGroups | None:
    """Return the groups after an elementwise `operation` on aligned `values`: one per combination."""
    if not any(value.channel_groups for value in values):
        return None
    indices, combinations = values[0].positions.new_zeros((), dtype=torch.int64), [list[FieldState]()]
    for groups in map(get_channel_groups, values):
        radix = len(groups.fields) + 1
        codes, indices = (indices * radix + groups.group_ids.clamp(min=0)).unique(return_inverse=True)
        combinations = [
            combinations[code // radix] + _select_fields(groups, [code % radix]) for code in codes.tolist()
        ]
    return _create_groups(
        [merge_fields(fields, operation) if fields else None for fields in combinations], indices
    )
