"""The dataflow graph of the tensors that depend on the input, built one call at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from layerspectra.graph.call_interceptor import Call, CallSite, iterate_tensors
from layerspectra.graph.op_rules import create_unknown_value, propagate_call
from layerspectra.graph.position_tracking import (
    TRACE_BATCH_SIZE,
    TracedValue,
    create_feature_map,
    create_gridless_value,
)
from layerspectra.graph.receptive_fields import PIXEL_FIELD
from layerspectra.record import INPUT_LAYER
from layerspectra.runtime.torch_internals import get_view_base

# These read only the shape, dtype or device of their second tensor argument.
_METADATA_OPERATIONS = frozenset({"to", "type_as", "view_as", "reshape_as", "expand_as"})
# These read only the metadata of their only tensor argument, so their result is a constant.
_FACTORY_OPERATIONS = frozenset(
    name
    for kind in ("zeros", "ones", "empty", "full", "rand", "randn")
    for name in (f"new_{kind}", f"{kind}_like")
) | {"new_tensor"}
UNTRACED_OPERATION = "code that cannot be traced"  # such as TorchScript or NumPy


@dataclass(eq=False)
class Node:
    site: CallSite
    operation: str
    value: TracedValue
    inputs: Sequence[Node] = ()
    upstream_layers: frozenset[str] = frozenset()  # all layers on any path from the input
    source_layers: frozenset[str] = frozenset({INPUT_LAYER})  # the last layer on each path
    users: list[Node] = field(default_factory=list)
    order: int = field(default_factory=count().__next__)  # topological: greater than that of its inputs

    @property
    def is_join(self) -> bool:
        return len(self.inputs) > 1


class NodeTable:
    """Maps each live tensor to its node. A constant maps to None; a result of untraced code is absent."""

    def __init__(self, model: nn.Module, batch: Tensor) -> None:
        self._nodes = WeakIdKeyDictionary()
        for module in model.modules():
            for constant in iterate_tensors(
                (vars(module), *module.parameters(False), *module.buffers(False))
            ):
                self._nodes[constant] = None
        if batch.ndim == 4:
            value = create_feature_map(batch.shape, PIXEL_FIELD)
        else:
            value = create_gridless_value(batch.shape, PIXEL_FIELD.mark_unknown("an input that is no image"))
        self._nodes[batch] = self._last_node = Node(CallSite("", INPUT_LAYER, 0), INPUT_LAYER, value)

    def get_node(self, tensor: Tensor) -> Node | None:
        """Return the node of `tensor`. An unseen tensor with a batch axis is attributed to untraced code."""
        if tensor not in self._nodes and tensor.ndim > 1 and len(tensor) == TRACE_BATCH_SIZE:
            create_value = create_feature_map if tensor.ndim == 4 else create_gridless_value
            value = create_value(tensor.shape, PIXEL_FIELD.mark_unknown(UNTRACED_OPERATION))
            self._nodes[tensor] = _create_node(
                self._last_node.site, UNTRACED_OPERATION, value, [self._last_node]
            )
        node: Node | None = self._nodes.get(tensor)
        return node

    def add_call(self, call: Call) -> Node | None:
        """Add a node for each result of `call`. Return the first, or None if the results are constants."""
        operation = call.operation
        results = list(iterate_tensors(call.args[0] if operation == "setitem" else call.result))
        arguments = call.args[:1] if operation in _METADATA_OPERATIONS else (call.args, call.kwargs)
        operands = () if operation in _FACTORY_OPERATIONS or not results else iterate_tensors(arguments)
        inputs = list(dict.fromkeys(filter(None, map(self.get_node, operands))))
        if not inputs:
            self._nodes.update([(result, None) for result in results])
            return None
        input_values = [node.value for node in inputs]
        if operation == "setitem":
            values = [create_unknown_value(input_values, results[0].shape, operation)]
        else:
            values = propagate_call(call, input_values, self._get_value)
        if call.args and results[0] is call.args[0] and inputs != [self.get_node(results[0])]:
            self._invalidate_aliases(results[0], call, inputs)
        nodes = [_create_node(call.site, operation, value, inputs) for value in values]
        for input_node in inputs:
            input_node.users += nodes
        self._nodes.update(list(zip(results, nodes, strict=True)))
        self._last_node = nodes[0]
        return nodes[0]

    def _get_value(self, tensor: Tensor) -> TracedValue | None:
        return node.value if (node := self.get_node(tensor)) else None

    def _invalidate_aliases(self, modified: Tensor, call: Call, inputs: Sequence[Node]) -> None:
        """Mark the field of every tensor that shares memory with `modified` as unknown."""
        base = get_view_base(modified)
        base = modified if base is None else base
        for alias in [base, *(tensor for tensor in self._nodes if get_view_base(tensor) is base)]:
            alias_inputs = [*inputs, *filter(None, [self._nodes.get(alias)])]
            value = create_unknown_value([node.value for node in alias_inputs], alias.shape, call.operation)
            self._nodes[alias] = _create_node(call.site, call.operation, value, alias_inputs)


def _create_node(site: CallSite, operation: str, value: TracedValue, inputs: Sequence[Node]) -> Node:
    upstream_layers = frozenset().union(*(node.upstream_layers for node in inputs))
    source_layers = frozenset().union(*(node.source_layers for node in inputs))
    return Node(site, operation, value, inputs, upstream_layers, source_layers)
