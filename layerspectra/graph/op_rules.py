"""Per-operation rules that propagate positions and receptive fields. Without a rule, the field is unknown."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from layerspectra.graph.call_interceptor import Call, iterate_tensors
from layerspectra.graph.channel_groups import (
    get_group_per_channel,
    merge_channel_groups,
    propagate_grouped_operation,
)
from layerspectra.graph.kernel_footprints import FOOTPRINT_RULES
from layerspectra.graph.position_tracking import (
    TRACE_BATCH_SIZE,
    TracedValue,
    align_values,
    broadcast_value,
    compute_attention_field,
    create_feature_map,
    create_gridless_value,
    regroup_patches,
    spans_grid,
    to_feature_map,
)
from layerspectra.graph.receptive_fields import GLOBAL_FIELD, POOLED_FIELD, FieldState, merge_fields
from layerspectra.graph.shape_ops import (
    CONCATENATIONS,
    SHAPE_OPERATIONS,
    merge_value_fields,
    propagate_concatenation,
    propagate_shape_operation,
    select_reference_value,
    select_spatial_values,
)

ACTIVATIONS = frozenset(
    {"relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "gelu", "silu", "mish"}
    | {"softplus", "softsign", "sigmoid", "log_sigmoid", "tanh", "hardtanh", "hardswish", "hardsigmoid"}
)
NORMALIZATIONS = frozenset(
    {"batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm", "local_response_norm"}
)
SUMS = frozenset({"add", "iadd", "radd"})
PRODUCTS = frozenset({"mul", "imul", "rmul", "multiply"})
COPIES = frozenset(
    {"dropout", "dropout1d", "dropout2d", "alpha_dropout", "clone", "contiguous", "detach", "data"}
    | {"to", "type", "type_as", "float", "double", "half", "bfloat16"}
)
MATRIX_PRODUCTS = frozenset({"matmul", "mm", "bmm"})
_POINTWISE = (
    ACTIVATIONS
    | SUMS
    | PRODUCTS
    | COPIES
    | {"sub", "isub", "rsub", "div", "idiv", "rdiv", "truediv", "itruediv", "rtruediv", "addcmul", "lerp"}
    | {"neg", "abs", "sign", "pow", "square", "sqrt", "rsqrt", "reciprocal", "exp", "log", "log1p", "erf"}
    | {"sin", "cos", "clamp", "clamp_min", "clamp_max", "clip", "threshold", "maximum", "minimum"}
    | {"gt", "ge", "lt", "le", "where", "masked_fill", "nan_to_num"}
)
# Each of these operations maps to the position of its `dim` argument.
_REDUCTIONS = dict.fromkeys(("mean", "sum", "amax", "amin", "max", "min", "logsumexp"), 1)
_REDUCTIONS |= dict.fromkeys(("std", "var", "std_mean", "var_mean"), 1) | {"norm": 2, "linalg_vector_norm": 2}
_RESCALINGS = {"softmax": 1, "log_softmax": 1, "normalize": 2}

type ValueLookup = Callable[[Tensor], TracedValue | None]  # returns None for a constant


def propagate_call(call: Call, inputs: Sequence[TracedValue], get_value: ValueLookup) -> list[TracedValue]:
    """Return a value for each tensor in the result of `call`. `inputs` are its non-constant arguments."""
    shapes = [result.shape for result in iterate_tensors(call.result)]
    try:
        return _apply_rule(call, inputs, get_value, shapes)
    except RuntimeError, IndexError, TypeError, ValueError:  # the rule does not support these arguments
        return [create_unknown_value(inputs, shape, call.operation) for shape in shapes]


def _apply_rule(
    call: Call, inputs: Sequence[TracedValue], get_value: ValueLookup, shapes: Sequence[Sequence[int]]
) -> list[TracedValue]:
    source = call.get_argument(0, "input")
    is_unary = len(inputs) == 1 and isinstance(source, Tensor) and get_value(source) is not None
    if (
        is_unary
        and call.operation in FOOTPRINT_RULES
        and (value := _propagate_kernel(call, inputs[0], shapes[0]))
    ):
        return [value] * len(shapes)
    if (
        is_unary
        and call.operation in SHAPE_OPERATIONS
        and (values := propagate_shape_operation(call, inputs[0]))
    ):
        return values
    value = _propagate_multi_input(call, inputs, get_value, shapes[0])
    if value is None and is_unary:
        value = _propagate_along_axes(call, inputs[0], shapes[0])
    return [value or create_unknown_value(inputs, shape, call.operation) for shape in shapes]


def create_unknown_value(inputs: Sequence[TracedValue], shape: Sequence[int], operation: str) -> TracedValue:
    """Return the result of an `operation` that has no rule.

    If it has an input's shape, it is assumed to preserve that input's positions. They are used only for
    downsampling, never for a receptive field.
    """
    field = merge_fields((value.field.mark_unknown(operation) for value in inputs), operation)
    reference = select_reference_value(inputs)
    if tuple(reference.shape) == tuple(shape):
        return TracedValue(shape, field, reference.grid, reference.positions)
    return create_gridless_value(shape, field, reference)


def _propagate_multi_input(
    call: Call, inputs: Sequence[TracedValue], get_value: ValueLookup, shape: Sequence[int]
) -> TracedValue | None:
    """Handle the operations that may have several non-constant arguments."""
    operation = call.operation
    is_pairwise = operation in ("max", "min") and isinstance(call.get_argument(1, "other"), Tensor)
    if operation in _POINTWISE or is_pairwise:
        return _propagate_pointwise([broadcast_value(value, shape) for value in inputs], operation)
    if operation in NORMALIZATIONS and (source := get_value(call.get_argument(0, "input"))):
        if (normalized := _propagate_normalization(call, source)) is None:
            return None
        return _propagate_pointwise(
            [broadcast_value(normalized if value is source else value, shape) for value in inputs], operation
        )
    if operation in CONCATENATIONS:
        return propagate_concatenation(call, get_value)
    if operation == "scaled_dot_product_attention":
        query, key, value = (
            get_value(call.get_argument(position, keyword))
            for position, keyword in enumerate(("query", "key", "value"))
        )
        attended = [(item, [len(item.shape) - 2, len(item.shape) - 1]) for item in (key, value) if item]
        queries = (
            replace(query, shape=shape) if query and query.grid and not query.varies_along([-1]) else None
        )
        return _propagate_attention(queries, attended, inputs, shape)
    operands = list(iterate_tensors(call.args)) or list(iterate_tensors(call.kwargs))
    if operation in MATRIX_PRODUCTS and len(operands) == 2 and min(tensor.ndim for tensor in operands) > 1:
        return _propagate_contraction("...ik,...kj->...ij", operands, get_value, shape)
    if operation == "einsum" and len(operands) == 2 and "->" in str(call.args[0]):
        return _propagate_contraction(call.args[0], operands, get_value, shape)
    return None


def _propagate_normalization(call: Call, source: TracedValue) -> TracedValue | None:
    """Treat statistics over the entire grid as a pooled branch. Row or patch statistics enlarge the field."""
    operation, axes = call.operation, list(range(len(source.shape)))
    match operation:
        case "layer_norm" | "rms_norm":
            dims = axes[-len(call.get_argument(1, "normalized_shape")) :]
        case "batch_norm":
            dims = [0, *axes[2:]] if call.get_argument(5, "training") else []
        case "instance_norm":
            dims = axes[2:] if call.get_argument(5, "use_input_stats", True) else []
        case "group_norm" if call.get_argument(1, "num_groups") == 1:
            dims = axes[1:]
        case "group_norm" if spans_grid(source, axes[2:]):
            return source
        case _:  # mixes subsets of the channels
            dims = axes[2:] if operation == "group_norm" else []
            if source.grid and source.varies_along([1, *dims]):
                return None
            nonuniform_operation = operation if source.get_nonuniform_operation() else ""
            return replace(source, channel_groups=None, nonuniform_operation=nonuniform_operation)
    if source.varies_along(dims) and not spans_grid(source, dims):
        return _propagate_reduction(source, dims, source.shape, operation)
    return _propagate_rescaling(source, dims)


def _propagate_rescaling(source: TracedValue, dims: list[int]) -> TracedValue:
    """Handle scaling by statistics along `dims`, which cover either one position or the entire grid."""
    groups = source.channel_groups
    if source.varies_along(dims) or not groups or all(groups.group_ids.shape[dim] == 1 for dim in dims):
        return source
    return replace(source, channel_groups=None, nonuniform_operation=source.get_nonuniform_operation(dims))


def _propagate_pointwise(inputs: Sequence[TracedValue], operation: str) -> TracedValue:
    if operation in PRODUCTS and any(not value.field.gate_field for value in select_spatial_values(inputs)):
        inputs = [
            replace(value, field=value.field.gate_field) if value.field.gate_field else value
            for value in inputs
        ]
    spatial_values = select_spatial_values(inputs) or inputs
    if len(spatial_values) == 1 and spatial_values[0] is select_reference_value([*spatial_values, *inputs]):
        return spatial_values[0]
    aligned_values = align_values(spatial_values)
    pooled_values = [value for value in inputs if value not in spatial_values]
    reference = select_reference_value([*(aligned_values or spatial_values), *pooled_values])
    return TracedValue(
        reference.shape,
        merge_value_fields(spatial_values, aligned_values, operation),
        reference.grid,
        reference.positions,
        merge_channel_groups(aligned_values, operation) if aligned_values else None,
        reference.last_shape_operation,
        max(value.nonuniform_operation for value in aligned_values or spatial_values),
    )


def _propagate_kernel(call: Call, source: TracedValue, shape: Sequence[int]) -> TracedValue | None:
    """Handle a 2D convolution, pooling, interpolation or padding."""
    operation = call.operation
    if len(shape) != 4 or shape[0] != TRACE_BATCH_SIZE:
        return None
    if tuple(shape[2:]) == (1, 1) and (operation.startswith("adaptive") or source.grid is None):
        return create_gridless_value(shape, source.field.mark_global(POOLED_FIELD))
    block_count = call.get_argument(6, "groups", 1) if operation.startswith("conv") else source.shape[1]
    mixes_channels = operation.startswith("conv") and block_count == 1
    unknown_field = source.field.mark_unknown(source.last_shape_operation or operation)
    if (feature_map := to_feature_map(source, mixes_channels)) is None:
        return None if operation == "pad" else create_feature_map(shape, unknown_field)
    footprints = FOOTPRINT_RULES[operation](call, source.shape[2:], shape[2:])
    if (channel_ids := get_group_per_channel(source)) is None:
        return create_feature_map(shape, unknown_field)
    value = create_feature_map(shape, feature_map.field.apply_footprints(footprints, operation))
    if mixes_channels:
        return value
    pads_channels = operation == "pad" and any(call.get_argument(1, "pad")[4:])
    if not source.channel_groups or source.varies_along([1]) or pads_channels:
        return replace(value, nonuniform_operation=feature_map.get_nonuniform_operation())

    def transform_field(field: FieldState) -> FieldState:
        group_map = to_feature_map(replace(source, field=field)) or feature_map
        return group_map.field.apply_footprints(footprints, operation)

    groups = propagate_grouped_operation(
        source.channel_groups, channel_ids, block_count, shape[1], transform_field, operation
    )
    return replace(value, channel_groups=groups, nonuniform_operation=source.nonuniform_operation)


def _propagate_along_axes(call: Call, source: TracedValue, shape: Sequence[int]) -> TracedValue | None:
    """Handle a linear map, a reduction, a softmax or `normalize`."""
    operation, axes = call.operation, range(len(source.shape))
    if operation == "linear":
        return _propagate_reduction(replace(source, nonuniform_operation=""), [axes[-1]], shape, operation)
    if operation in ("adaptive_avg_pool1d", "adaptive_max_pool1d") and shape[-1] == 1:
        return _propagate_reduction(source, [axes[-1]], shape, operation, is_pooling=True)
    if operation not in _REDUCTIONS | _RESCALINGS:
        return None
    dim = call.get_argument((_REDUCTIONS | _RESCALINGS)[operation], "dim", call.kwargs.get("axis"))
    requested_dims = [] if dim is None or isinstance(dim, bool) else [dim] if isinstance(dim, int) else dim
    dims = sorted(axes[index] for index in requested_dims) or list(axes)
    if operation in _REDUCTIONS:
        return _propagate_reduction(source, dims, shape, operation, is_pooling=True)
    if source.varies_along(dims):
        if not spans_grid(source, dims):
            return None
        if source.cell_count > 1 and source.field.kind == "local" and operation != "normalize":
            return replace(
                source,
                field=replace(GLOBAL_FIELD, gate_field=source.field),
                channel_groups=None,
                nonuniform_operation=source.get_nonuniform_operation(),
            )
    return _propagate_rescaling(source, dims)


def _propagate_reduction(
    source: TracedValue, dims: list[int], shape: Sequence[int], operation: str, is_pooling: bool = False
) -> TracedValue | None:
    """Handle an operation in which each output element depends on all input elements along `dims`."""
    # A 1 x 1 grid is pooled by a reduction over axes of length 1, or by a linear layer after flattening.
    removes_grid = all(source.shape[dim] == 1 for dim in dims) if is_pooling else len(shape) == 2
    value: TracedValue | None
    if spans_grid(source, dims) or (source.cell_count == 1 and removes_grid):
        field = source.field.mark_global(
            POOLED_FIELD if is_pooling or source.cell_count == 1 else GLOBAL_FIELD
        )
        value = TracedValue(shape, field, None, source.image_ids.amax(dims, True))
        if source.grid and len(shape) > 2 and not is_pooling and sum(size > 1 for size in shape) == 2:
            value = regroup_patches(source, dims)  # a final patch merging that leaves a 1 x 1 grid
    else:
        value = regroup_patches(source, dims)
    if value is None:
        return None
    positions = value.positions.squeeze(tuple(dims)) if len(shape) < len(source.shape) else value.positions
    return replace(value, shape=shape, positions=positions, last_shape_operation=operation)


def _propagate_contraction(
    equation: str, operands: Sequence[Tensor], get_value: ValueLookup, shape: Sequence[int]
) -> TracedValue | None:
    """Treat a two-operand einsum as attention. The queries are the first operand whose positions survive."""
    *terms, output = equation.replace(" ", "").replace("->", ",").split(",")
    # Axes under an ellipsis are batch axes: shared, and never summed.
    subscripts = [
        {
            dim: letter
            for dim, letter in enumerate(term.replace("...", "." * (tensor.ndim - len(term) + 3)))
            if letter != "."
        }
        for term, tensor in zip(terms, operands, strict=True)
    ]
    summed_dims = [[dim for dim, letter in letters.items() if letter not in output] for letters in subscripts]
    values = [get_value(tensor) for tensor in operands]
    inputs = [value for value in values if value]
    for query_index, key_index in ((0, 1), (1, 0)):
        query = values[query_index]
        if query is None or query.grid is None or query.varies_along(summed_dims[query_index]):
            continue
        shadows = [query.positions.new_ones([1] * tensor.ndim) for tensor in operands]
        shadows[query_index] = query.positions
        positions = torch.einsum(equation, *(shadow.double() for shadow in shadows)).int()
        query_letters = subscripts[query_index].values()
        free_dims = [dim for dim, letter in subscripts[key_index].items() if letter not in query_letters]
        attended = [(keys, summed_dims[key_index] + free_dims)] if (keys := values[key_index]) else []
        return _propagate_attention(
            TracedValue(shape, query.field, query.grid, positions), attended, inputs, shape
        )
    attended = [(value, dims) for value, dims in zip(values, summed_dims, strict=True) if value]
    return _propagate_attention(None, attended, inputs, shape)


def _propagate_attention(
    queries: TracedValue | None,
    attended: Sequence[tuple[TracedValue, list[int]]],
    inputs: Sequence[TracedValue],
    shape: Sequence[int],
) -> TracedValue | None:
    """Handle attention. `attended` pairs each key or value operand with the axes that a query reads."""
    operation = "attention"
    if queries is None:
        if not attended or not all(spans_grid(keys, dims) for keys, dims in attended):
            return None
        field = merge_fields((value.field.mark_global(GLOBAL_FIELD) for value in inputs), operation)
        return create_gridless_value(shape, field, inputs[0])
    fields = [compute_attention_field(queries, keys, dims, operation) for keys, dims in attended]
    field = merge_fields([queries.field, *fields], operation)
    return TracedValue(shape, field, queries.grid, queries.positions, last_shape_operation=operation)
