"""Recovery of a classifier's logits, whether it returns logits or probabilities."""

from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from layerspectra.graph.call_interceptor import Call, CallSite
from layerspectra.graph.nodes import Node
from layerspectra.graph.op_rules import COPIES
from layerspectra.graph.shape_ops import RESHAPES

_SIGMOIDS = frozenset({"sigmoid", "special_expit"})
_SOFTMAXES = frozenset({"softmax", "log_softmax", "special_softmax", "special_log_softmax"})
_OUTPUT_ACTIVATIONS = _SIGMOIDS | _SOFTMAXES | {"log_sigmoid"}
SUM_TOLERANCE = 0.02  # for probabilities that sum to 1; bfloat16 has about three significant digits


class OutputTransform(NamedTuple):
    """The operations between a classifier's logits and its output."""

    activation_site: CallSite | None  # a final softmax or sigmoid, whose input is the logits
    may_return_probabilities: bool  # computed in another way, such as by averaging several softmaxes

    def recover_logits(self, output: Tensor, activation_call: Call | None, batch_size: int) -> Tensor:
        """Return logits of shape (batch_size, outputs).

        `activation_call` is the call at `activation_site`. It is None if the model skipped it, as some do
        in training mode.
        """
        if activation_call:
            output = activation_call.get_argument(0, "input")
            if output is activation_call.result:  # an in-place sigmoid has overwritten the logits
                output = output.float().logit(torch.finfo().eps)
        output = output.reshape(batch_size, -1)
        if not self.may_return_probabilities:
            return output
        output = output.to(torch.promote_types(output.dtype, torch.float32))
        is_binary = output.shape[1] == 1
        probabilities = torch.cat([1 - output, output], 1) if is_binary else output
        is_distribution = (probabilities >= 0).all() & (
            (probabilities.sum(1) - 1).abs() < SUM_TOLERANCE
        ).all()
        log_probabilities = probabilities.clamp(min=torch.finfo(probabilities.dtype).tiny).log()
        return torch.where(
            is_distribution, log_probabilities.diff() if is_binary else log_probabilities, output
        )


def expand_binary_logits(logits: Tensor) -> Tensor:
    """Convert (n, 1) binary logits to the equivalent (n, 2) logits. Other shapes are unchanged."""
    return F.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits


def detect_output_transform(output_node: Node, layer_nodes: Collection[Node], width: int) -> OutputTransform:
    """Inspect the operations between the last layers and `output_node`, which is `width` wide."""
    while output_node.operation in COPIES | RESHAPES and len(output_node.inputs) == 1:
        [output_node] = output_node.inputs
    if output_node.operation in _OUTPUT_ACTIVATIONS:
        return OutputTransform(output_node.site, False)
    trailing_nodes, pending = set[Node](), [output_node]
    while pending:
        if (node := pending.pop()) not in layer_nodes and node not in trailing_nodes:
            trailing_nodes.add(node)
            pending += node.inputs
    # Any single value in [0, 1] looks like a probability, so a width of 1 requires a sigmoid as evidence.
    indicators = {"hardsigmoid"} | (_SIGMOIDS if width == 1 else _OUTPUT_ACTIVATIONS | {"exp", "softmin"})
    return OutputTransform(None, any(node.operation in indicators for node in trailing_nodes))
