"""Activation hooks in a forward pass."""

import pytest
import torch
from torch import nn

from layerspectra.graph.taps import ActivationHook, forward_with_hooks
from layerspectra.graph.trace import trace_batch


@pytest.mark.parametrize("hooked", [False, True])
def test_module_called_twice_is_read_at_each_call_before_user_hooks(hooked):
    shared = nn.Linear(3, 3)
    model, x, activations = nn.Sequential(shared, nn.ReLU(inplace=True), shared), torch.randn(5, 3), {}
    first = shared(x)
    second = shared((first * (1 + hooked)).relu())
    if hooked:
        shared.register_forward_hook(lambda _, __, output: 2 * output)
    hook = ActivationHook(
        ["0", "0#2"], "output", lambda name, values: activations.update({name: values.clone()})
    )
    forward_with_hooks(model, x, trace_batch(model, x), [hook])
    torch.testing.assert_close(activations, {"0": first, "0#2": second})
