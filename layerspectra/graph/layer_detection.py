"""Detection of the calls that are layers, and assignment of their names and roles."""

from collections import Counter
from math import prod
from typing import NamedTuple

from torch import Tensor, nn

from layerspectra.graph.call_interceptor import Call
from layerspectra.graph.layouts import Layout, infer_layout
from layerspectra.graph.nodes import Node, NodeTable
from layerspectra.graph.op_rules import MATRIX_PRODUCTS, PRODUCTS, SUMS
from layerspectra.graph.position_tracking import TRACE_BATCH_SIZE
from layerspectra.graph.receptive_fields import POOLED_FIELD
from layerspectra.record import INPUT_LAYER, SOFTMAX_LAYER, Layer
from layerspectra.runtime.torch_internals import get_view_base

CONVOLUTIONS = frozenset(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in "123")


class DetectedLayer(NamedTuple):
    layer: Layer
    node: Node
    layout: Layout

    @property
    def is_vector(self) -> bool:
        """Whether the output is one vector per image. A 1 x 1 feature map is not."""
        return self.node.value.grid is None and self.layout.count_positions(None) == 1


class LayerDetector:
    """Builds the list of layers from the calls of one forward pass, passed to `record_call`."""

    def __init__(self, model: nn.Module, batch: Tensor) -> None:
        self.nodes = NodeTable(model, batch)
        self.layers: dict[str, DetectedLayer] = {}
        self.sequential = True
        self._module_paths = {
            id(parameter): key.rpartition(".")[0] for key, parameter in model.named_parameters()
        }
        self._name_counts = Counter([INPUT_LAYER, SOFTMAX_LAYER])  # these names are reserved

    def record_call(self, call: Call) -> None:
        if (node := self.nodes.add_call(call)) is None:
            return
        if node.is_join:
            self.sequential = False
            self._mark_side_layers(node)
        elif (weight := self._get_layer_weight(call)) is not None and (
            layout := infer_layout(node.value, 1 if call.operation in CONVOLUTIONS else -1)
        ):
            self._add_layer(call, weight, node, layout)

    def sort_layer_names(self, names: frozenset[str]) -> list[str]:
        """Return `names` in execution order."""
        return [name for name in (INPUT_LAYER, *self.layers) if name in names]

    def _get_layer_weight(self, call: Call) -> Tensor | None:
        """Return the weight if `call` is a layer: input-independent and, for a matmul, a parameter."""
        if call.operation not in {"linear", *CONVOLUTIONS, *MATRIX_PRODUCTS}:
            return None
        weight: Tensor | None = call.get_argument(
            1, "other" if call.operation in MATRIX_PRODUCTS else "weight"
        )
        if weight is None or weight.ndim < 2 or self.nodes.get_node(weight):
            return None
        if call.operation not in MATRIX_PRODUCTS:
            return weight
        return weight.T if weight.ndim == 2 and self._find_owner_path(weight) is not None else None

    def _find_owner_path(self, weight: Tensor) -> str | None:
        """Return the path of the module that has `weight`, or the tensor that it views, as a parameter."""
        return self._module_paths.get(id(weight), self._module_paths.get(id(get_view_base(weight))))

    def _add_layer(self, call: Call, weight: Tensor, node: Node, layout: Layout) -> None:
        # If a module uses a child's weight directly, as attention does, name the layer after the child.
        path, owner_path = call.site.module, self._find_owner_path(weight) or ""
        path = (owner_path if not path or owner_path.startswith(f"{path}.") else path) or call.operation
        self._name_counts[path] += 1
        name = path if self._name_counts[path] == 1 else f"{path}#{self._name_counts[path]}"
        [input_node] = node.inputs
        bias, weights_per_output = call.get_argument(2, "bias"), prod(weight.shape[1:])
        groups = call.get_argument(6, "groups", 1) if call.operation in CONVOLUTIONS else 1
        is_transposed = "transpose" in call.operation
        element_count = prod((input_node if is_transposed else node).value.shape)
        layer = Layer(
            name=name,
            role="main",
            width=layout.shape[0],
            shape=list(layout.shape),
            fan_in=len(weight) * prod(weight.shape[2:]) if is_transposed else weights_per_output * groups,
            parameters=weight.numel() + (0 if bias is None else bias.numel()),
            compute=element_count * weights_per_output // TRACE_BATCH_SIZE,
            inputs=self.sort_layer_names(node.source_layers),
            receptive_field=node.value.field.to_receptive_field(),
            input_field=(input_node if node.value.grid else node).value.field.to_receptive_field(),
        )
        detected = DetectedLayer(layer, node, layout)
        ancestors = [self.layers[ancestor_name] for ancestor_name in node.upstream_layers]
        if not detected.is_vector:
            for ancestor in ancestors:
                # A vector layer that feeds feature maps, like an autoencoder's encoding, is not a head.
                if ancestor.layer.role == "head":
                    ancestor.layer.role = "main"
        elif not all(ancestor.is_vector for ancestor in ancestors):
            layer.role = "head"
        node.upstream_layers, node.source_layers = node.upstream_layers | {name}, frozenset({name})
        self.layers[name] = detected

    def _mark_side_layers(self, node: Node) -> None:
        """At a join, mark the layers of a gate, or the single layer of a shortcut around a deeper branch."""
        if len(node.inputs) != 2:
            return
        for branch, other in (node.inputs, node.inputs[::-1]):
            branch_layers = branch.upstream_layers - other.upstream_layers
            other_layers = other.upstream_layers - branch.upstream_layers
            is_pooled = branch.value.field == POOLED_FIELD or all(
                self.layers[name].is_vector for name in branch_layers
            )
            is_smaller = prod(branch.value.shape) < prod(other.value.shape) or (
                is_pooled and other.value.grid
            )
            is_gate = node.operation in PRODUCTS and is_smaller
            is_shortcut = node.operation in SUMS and len(branch_layers) == 1 < len(other_layers)
            if is_gate or is_shortcut:
                for name in branch_layers:
                    self.layers[name].layer.role = "side"
