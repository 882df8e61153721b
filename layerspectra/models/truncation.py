"""Truncation of a network at a layer, with a new classification head.

The model's own `forward` still runs, and an exception aborts it at the cut. This works for any model, and
preserves both its layer names and its training-mode behavior.
"""

from contextlib import ExitStack
from typing import NamedTuple, NoReturn

from torch import Tensor, nn

from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.graph.cut_points import Endpoint, Prefix
from layerspectra.graph.layouts import Layout
from layerspectra.graph.trace import Graph

CUT_HEAD_NAME = "cut_head"  # unlike `fc` or `head`, it cannot match another head's state dict keys


class CutError(LayerSpectraError):
    """The model cannot be truncated at the requested layer."""


class CutPoint(NamedTuple):
    """The size of a truncated network, including its new head."""

    last_layer: str  # the last retained main layer; with parallel branches, it may follow the requested one
    features: int  # the head's input width
    parameters: int
    compute: int  # multiply-adds per image


def list_cut_points(graph: Graph) -> dict[str, CutPoint]:
    """Return the valid values of `model.cut_after`, in execution order."""
    layers, cut_points = graph.structure.layers, {}
    class_count = layers[-1].width
    for name, prefix in graph.prefixes.items():
        retained_layers, features = layers[: prefix.layer_count], graph.get_layout(name, "block").shape[0]
        cut_points[name] = CutPoint(
            [layer.name for layer in retained_layers if layer.role == "main"][-1],
            features,
            prefix.parameter_count + (features + 1) * class_count,
            sum(layer.compute or 0 for layer in retained_layers) + features * class_count,
        )
    return cut_points


def list_distinct_cuts(graph: Graph) -> dict[str, CutPoint]:
    """Like `list_cut_points`, but list branches that join at one point once, under the last one's name."""
    return {name: point for name, point in list_cut_points(graph).items() if name == point.last_layer}


class PooledLinearHead(nn.Module):
    """Global average pooling over positions or tokens, followed by a linear layer."""

    def __init__(self, layout: Layout, class_count: int) -> None:
        super().__init__()
        self.layout, self.fc = layout, nn.Linear(layout.shape[0], class_count)

    def forward(self, activations: Tensor) -> Tensor:
        logits: Tensor = self.fc(self.layout.average_positions(self.layout.to_channels_first(activations)))
        return logits


class _CutReached(Exception):  # noqa: N818
    """Aborts the original `forward`. Its argument is the activations at the cut."""


def _abort_forward(activations: Tensor) -> NoReturn:
    raise _CutReached(activations)


class TruncatedModel(nn.Module):
    """Mixin that precedes the original model's class in the method resolution order."""

    cut_endpoint: Endpoint
    cut_head: PooledLinearHead

    def forward(self, images: Tensor) -> Tensor:
        with ExitStack() as stack:
            self.cut_endpoint.register_callback(self, _abort_forward, stack)
            try:
                super().forward(images)
            except _CutReached as signal:
                [activations] = signal.args
            else:
                raise CutError(
                    "The model does not reach its cut for every batch: its control flow depends on its input."
                )
        logits: Tensor = self.cut_head(activations)
        return logits


def _describe_invalid_cut(graph: Graph, name: str) -> str:
    roles = {layer.name: layer.role for layer in graph.structure.layers}
    if not graph.prefixes:
        return (
            "This model cannot be cut: none of its main layers ends at a point that all paths pass through."
        )
    if name not in roles:
        return format_unknown_name("layer to cut after", name, graph.prefixes)
    names = list(roles)
    earlier, later = (
        [candidate for candidate in candidates if candidate in graph.prefixes]
        for candidates in (names[: names.index(name)], names[names.index(name) :])
    )
    reason = "another path bypasses it" if roles[name] == "main" else "it is not a main layer"
    return (
        f"The network cannot end after {name}: {reason}. Cut after {' or '.join(earlier[-1:] + later[:1])}."
    )


def _remove_unused_tensors(model: nn.Module, prefix: Prefix) -> None:
    """Remove the tensors after the cut. Emptied modules become `Identity`, which preserves indexing."""
    site, split_keys = prefix.endpoint.site, [key.rpartition(".") for key in prefix.unused_keys]
    for path, _, attribute in split_keys:
        setattr(model.get_submodule(path), attribute, None)
    for path in sorted({path for path, _, _ in split_keys if path}, reverse=True):  # children first
        contains_cut = f"{site.module}.".startswith(f"{path}.")
        if not (model.get_submodule(path).state_dict() or contains_cut):
            model.set_submodule(path, nn.Identity())


def truncate_model(model: nn.Module, graph: Graph, name: str) -> nn.Module:
    """Modify `model` in place to end at the `block` tap of layer `name`. `graph` is the model's trace."""
    if name not in graph.prefixes:
        raise CutError(_describe_invalid_cut(graph, name))
    prefix, layout = graph.prefixes[name], graph.get_layout(name, "block")
    head = PooledLinearHead(layout, graph.structure.layers[-1].width).to(next(model.parameters()))
    _remove_unused_tensors(model, prefix)
    model.__class__ = type(
        f"Cut{type(model).__name__}", (TruncatedModel, type(model)), {"cut_endpoint": prefix.endpoint}
    )
    model.add_module(CUT_HEAD_NAME, head.train(model.training))
    return model
