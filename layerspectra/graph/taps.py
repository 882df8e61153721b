"""Access to layers' activations during a forward pass."""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

from torch import Tensor, nn

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.call_interceptor import (
    Call,
    CallInterceptor,
    CallSite,
    get_main_output,
    run_with_callback,
)
from layerspectra.graph.logits import expand_binary_logits
from layerspectra.graph.trace import Graph
from layerspectra.record import INPUT_LAYER, SOFTMAX_LAYER
from layerspectra.spec import Tap

# Receives a layer's name and activations. The model may overwrite the tensor later, so clone it to store it.
type ActivationCallback = Callable[[str, Tensor], None]


class ActivationHook(NamedTuple):
    """Passes the activations of `layers` at `tap` to `callback`, shaped (images, channels, *positions).

    With `in_place`, the callback instead receives a view of the model's tensor with the channels on axis 1,
    and may modify it.
    """

    layers: Collection[str]
    tap: Tap
    callback: ActivationCallback
    in_place: bool = False


class _StopForward(Exception):  # noqa: N818
    """Aborts a forward pass once all requested activations have been read."""


def forward_with_hooks(
    model: nn.Module, images: Tensor, graph: Graph, hooks: Iterable[ActivationHook]
) -> Tensor:
    """Run `model` with `hooks` and return its output, converted to logits for a classifier."""
    # The input and the softmax have no call site, so they are keyed by name.
    hooks_by_site: dict[CallSite | str, list[tuple[str, ActivationHook]]] = {}
    for hook in hooks:
        for name in hook.layers:
            site = graph.taps[name][hook.tap].site if name in graph.taps else name
            hooks_by_site.setdefault(site, []).append((name, hook))

    def dispatch_activations(site: CallSite | str, activations: Tensor) -> None:
        for name, hook in hooks_by_site.get(site, ()):
            layout = graph.get_layout(name, hook.tap)
            if hook.in_place:
                hook.callback(name, activations.movedim(layout.channel_axis, 1))
            else:
                hook.callback(name, layout.to_channels_first(activations))

    activation_site = graph.output_transform and graph.output_transform.activation_site
    activation_call = None

    def handle_call(call: Call) -> None:
        nonlocal activation_call
        if call.site == activation_site:
            activation_call = call
        dispatch_activations(call.site, call.result)

    dispatch_activations(INPUT_LAYER, images)
    if activation_site:
        raw_output = CallInterceptor(handle_call).run_model(model, images)
    else:
        sites = [site for site in hooks_by_site if isinstance(site, CallSite)]
        raw_output = run_with_callback(model, images, sites, dispatch_activations)
    output = get_main_output(raw_output)
    if graph.output_transform:
        output = graph.output_transform.recover_logits(output, activation_call, len(images))
    if SOFTMAX_LAYER in hooks_by_site:
        dispatch_activations(SOFTMAX_LAYER, expand_binary_logits(output).softmax(1))
    return output


def read_layers(
    model: nn.Module,
    images: Tensor,
    graph: Graph,
    layers: Collection[str],
    tap: Tap,
    callback: ActivationCallback,
) -> None:
    """Pass the activations of `layers` to `callback`, and stop the forward pass after the last of them."""
    remaining_layers = set(layers)

    def handle_activations(name: str, activations: Tensor) -> None:
        callback(name, activations)
        remaining_layers.remove(name)
        if not remaining_layers:
            raise _StopForward

    with suppress(_StopForward):
        forward_with_hooks(model, images, graph, [ActivationHook(layers, tap, handle_activations)])
    if remaining_layers:
        raise LayerSpectraError(
            f"Layer {min(remaining_layers)} does not run for every batch: the model's control flow depends "
            "on its input."
        )
