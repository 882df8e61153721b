"""Tracing of one forward pass, which yields a model's layers, roles, taps and receptive fields."""

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.call_interceptor import (
    Call,
    CallInterceptor,
    CallSite,
    evaluation_mode,
    get_main_output,
)
from layerspectra.graph.cut_points import Prefix, TensorUsageTracker, compute_prefixes, find_dominators
from layerspectra.graph.layer_detection import CONVOLUTIONS, DetectedLayer, LayerDetector
from layerspectra.graph.layouts import Layout, infer_layout
from layerspectra.graph.logits import OutputTransform, detect_output_transform
from layerspectra.graph.nodes import Node
from layerspectra.graph.op_rules import ACTIVATIONS, COPIES, NORMALIZATIONS, PRODUCTS, SUMS
from layerspectra.graph.position_tracking import TRACE_BATCH_SIZE
from layerspectra.graph.receptive_fields import FieldState
from layerspectra.graph.shape_ops import CONCATENATIONS, PERMUTATIONS, RESHAPES
from layerspectra.graph.tensor_copies import use_tensor_copies
from layerspectra.record import INPUT_LAYER, SOFTMAX_LAYER, Layer, ReceptiveField, Role, Structure
from layerspectra.spec import Tap
from layerspectra.text import format_count

_VALUE_PRESERVING = COPIES | RESHAPES | PERMUTATIONS


class TapPoint(NamedTuple):
    site: CallSite
    layout: Layout


@dataclass(frozen=True)
class Graph:
    """The result of tracing a model."""

    structure: Structure
    taps: dict[str, dict[Tap, TapPoint]]  # for every layer except the input and the softmax
    output_transform: OutputTransform | None = None  # None unless the model is a classifier
    output_rows: int = TRACE_BATCH_SIZE  # the output's length for a batch of `TRACE_BATCH_SIZE`
    # For a classifier: the prefix up to each main layer whose `block` tap lies on every path.
    prefixes: dict[str, Prefix] = dataclasses.field(default_factory=dict)

    @property
    def largest_activation(self) -> int:
        """The largest number of values that a layer outputs for one image."""
        return max(prod(layer.shape) for layer in self.structure.layers)

    @property
    def output_rows_error(self) -> str | None:
        """An error message, without its subject, if the output does not have one row per image."""
        if self.output_rows == TRACE_BATCH_SIZE:
            return None
        return (
            f"gives {format_count(self.output_rows, 'row')} of output for {TRACE_BATCH_SIZE} images. A "
            "reshape such as x.view(-1, N) works for only one image size."
        )

    def get_layout(self, name: str, tap: Tap) -> Layout:
        if name in self.taps:
            return self.taps[name][tap].layout
        return Layout(tuple(self.structure.layers[0 if name == INPUT_LAYER else -1].shape))

    def is_convolution(self, name: str) -> bool:
        return name in self.taps and self.taps[name]["output"].site.function in CONVOLUTIONS


def _find_successor(
    node: Node, operations: Collection[str], skipped_operations: Collection[str] = _VALUE_PRESERVING
) -> Node | None:
    """Follow single-user edges from `node` through `skipped_operations` to one of `operations`."""
    while len(node.users) == 1:
        [node] = node.users
        if node.is_join or node.operation not in skipped_operations:
            return node if node.operation in operations else None
    return None


def _skip_gate(node: Node) -> Node:
    """Return the product of `node` with a gate computed from it (squeeze-and-excitation), or else `node`."""
    size, grid = prod(node.value.shape), node.value.grid
    for user in node.users if len(node.users) == 2 else ():
        gates = [
            other.value
            for other in user.inputs
            if other is not node and other.upstream_layers >= node.upstream_layers
        ]
        has_pooled_gate = any(prod(gate.shape) < size or (grid and not gate.grid) for gate in gates)
        if has_pooled_gate and user.operation in PRODUCTS:
            return user
    return node


def _create_tap_point(node: Node, detected: DetectedLayer) -> TapPoint | None:
    """Return a tap at `node`, or None if the axis with the layer's channels is ambiguous there."""
    value, layer_value, channel_axis = node.value, detected.node.value, detected.layout.channel_axis
    nonspatial_axes = [
        dim for dim, size in enumerate(value.shape) if size > 1 and not value.varies_along([dim])
    ]
    other_sizes, layer_other_sizes = (
        [size for dim, size in enumerate(shape) if dim != channel_axis]
        for shape in (value.shape, layer_value.shape)
    )
    if len(nonspatial_axes) == 1 and value.grid and value.shape[nonspatial_axes[0]] >= detected.layer.width:
        channel_axis = nonspatial_axes[0]
    elif other_sizes != layer_other_sizes or len(value.shape) != len(layer_value.shape):
        return None
    layout = infer_layout(value, channel_axis)
    return TapPoint(node.site, layout) if layout else None


def _find_taps(detected: DetectedLayer) -> dict[Tap, TapPoint]:
    """Locate a layer's taps. A tap whose operation is absent equals the previous tap."""
    node, tap_point = detected.node, TapPoint(detected.node.site, detected.layout)

    def advance_to(next_node: Node | None) -> TapPoint:
        nonlocal node, tap_point
        if next_node and (next_point := _create_tap_point(next_node, detected)):
            node, tap_point = next_node, next_point
        return tap_point

    taps: dict[Tap, TapPoint] = {"output": tap_point}
    taps["normalized"] = advance_to(_find_successor(node, NORMALIZATIONS))
    taps["activated"] = taps["block"] = advance_to(_find_successor(node, ACTIVATIONS))
    # A branch may be scaled by a constant or a gate before it joins the residual stream.
    join = _find_successor(_skip_gate(node), SUMS | CONCATENATIONS, _VALUE_PRESERVING | PRODUCTS | SUMS)
    if join and join.is_join and advance_to(join).site == join.site:
        taps["block"] = advance_to(_find_successor(node, ACTIVATIONS))
    return taps


def _create_boundary_layer(
    name: str, role: Role, shape: Sequence[int], field: FieldState, inputs: list[str]
) -> Layer:
    """Create the pseudo-layer for the input or the softmax."""
    return Layer(
        name=name,
        role=role,
        width=shape[0],
        shape=list(shape),
        compute=0,
        inputs=inputs,
        receptive_field=field.to_receptive_field(),
    )


def trace_batch(model: nn.Module, batch: Tensor) -> Graph:
    """Trace `model` in evaluation mode on copies of the first sample of `batch`, then restore its mode."""
    if batch.ndim < 2 or not batch.numel():
        raise LayerSpectraError(f"A batch of shape {tuple(batch.shape)} is not (samples, features, ...).")
    example, shape = batch[[0] * TRACE_BATCH_SIZE], tuple(batch.shape[1:])
    detector, usage = LayerDetector(model, example), TensorUsageTracker(model)

    def record_call(call: Call) -> None:
        detector.record_call(call)
        usage.record_call(call)

    input_node = detector.nodes.get_node(example)
    assert input_node
    interceptor = CallInterceptor(record_call, usage.record_module_output)
    try:
        with evaluation_mode(model), torch.random.fork_rng([]):
            output = get_main_output(interceptor.run_model(model, example))
    except (RuntimeError, AssertionError, ValueError) as error:
        if isinstance(error, LayerSpectraError):
            raise
        is_square_image = len(shape) == 3 and shape[1] == shape[2]
        description = (
            f"a {shape[0]}-channel image of {shape[1]} px"
            if is_square_image
            else f"an input of shape {shape}"
        )
        location = interceptor.module_stack[-1] or "its forward pass"
        raise LayerSpectraError(
            f"The model cannot take {description}: it fails in {location} ({error})"
        ) from error

    layers, output_transform = [detected.layer for detected in detector.layers.values()], None
    taps = {name: _find_taps(detected) for name, detected in detector.layers.items()}
    dominators = set[CallSite]()
    is_score_shaped = output.ndim == 2 or output.shape == (TRACE_BATCH_SIZE,)  # one score is often squeezed
    if layers and is_score_shaped and (output_node := detector.nodes.get_node(output)):  # a classifier
        width, dominators = output.shape[1:].numel(), find_dominators(output_node)
        if layers[-1].width == width and (len(layers) > 1 or len(layers[-1].shape) == 1):
            layers[-1].role = "head"
        layer_nodes = {detected.node for detected in detector.layers.values()}
        output_transform = detect_output_transform(output_node, layer_nodes, width)
        class_count = max(width, 2)  # a single logit represents two classes
        inputs = detector.sort_layer_names(output_node.source_layers)
        layers.append(
            _create_boundary_layer(SOFTMAX_LAYER, "output", [class_count], output_node.value.field, inputs)
        )
    structure = Structure(
        resolution=max(shape[1:]) if len(shape) == 3 else 1,  # the border's field must span the longer side
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        sequential=detector.sequential,
        layers=[_create_boundary_layer(INPUT_LAYER, "input", shape, input_node.value.field, []), *layers],
    )
    block_sites = {layer.name: taps[layer.name]["block"].site for layer in layers if layer.role == "main"}
    end_sites = {name: site for name, site in block_sites.items() if site in dominators}
    layer_sites = [tap_points["output"].site for tap_points in taps.values()]
    output_rows = len(output) if output.ndim else 1
    return Graph(
        structure, taps, output_transform, output_rows, compute_prefixes(usage, end_sites, layer_sites)
    )


def trace_graph(model: nn.Module, resolution: int, channels: int = 3) -> Graph:
    """Trace `model` on square images of zeros, with the dtype and device of its parameters."""
    if resolution < 1:
        raise LayerSpectraError(f"resolution must be at least 1, not {resolution!r}")
    template = next((tensor for tensor in model.parameters() if tensor.is_floating_point()), torch.empty(0))
    return trace_batch(model, template.new_zeros(1, channels, resolution, resolution))


def receptive_fields(model: nn.Module, resolution: int = 224, channels: int = 3) -> dict[str, ReceptiveField]:
    """Compute the receptive field of every convolution and linear map in `model`.

    Traces one forward pass in evaluation mode, on temporary copies of the model's tensors. The model is
    unchanged, except that lazy modules are initialized. It may be on the `meta` device.

    Args:
        model: A module that accepts a batch of shape (images, channels, resolution, resolution).
        resolution: The side of the input images, in pixels.
        channels: The number of input channels.

    Returns:
        The fields by layer name, in execution order. A `local` field has `min` and `max`: its size in pixels
        along the narrowest path and along all paths. A `global` field covers the entire image. An `unknown`
        field names the unsupported operation in `unknown_after`.

    Raises:
        LayerSpectraError: If `resolution` is less than 1, or the model cannot process this input shape.
    """
    with use_tensor_copies(model):
        graph = trace_graph(model, resolution, channels)
    return {layer.name: layer.receptive_field for layer in graph.structure.layers if layer.name in graph.taps}
