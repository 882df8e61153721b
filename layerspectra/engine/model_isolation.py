"""Running a user's model without changing its state or any random number generator."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel, DistributedDataParallel
from torch.optim.swa_utils import AveragedModel

from layerspectra.engine.random_state import fork_rng
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.tensor_copies import use_tensor_copies
from layerspectra.graph.trace import Graph, trace_batch
from layerspectra.runtime import torch_internals
from layerspectra.runtime.device import CPU, full_precision

ISOLATION_MARKER = "_layerspectra_isolated"


def is_isolated(module: nn.Module) -> bool:
    """Return whether `module` is inside `isolate_model`."""
    return hasattr(module, ISOLATION_MARKER)


def list_wrapper_chain(model: nn.Module) -> list[nn.Module]:
    """Return `model` and each module that it wraps, ending with the unwrapped model."""
    if not isinstance(model, nn.Module):
        raise LayerSpectraError(f"`model` must be a torch.nn.Module; got a {type(model).__name__}.")
    if torch_internals.is_compiled_wrapper(model):
        return [model, *list_wrapper_chain(torch_internals.unwrap_compiled(model))]
    if isinstance(model, DataParallel | DistributedDataParallel | AveragedModel):
        return [model, *list_wrapper_chain(model.module)]
    return [model]


def unwrap_model(model: nn.Module) -> nn.Module:
    """Return the module inside any `torch.compile`, data-parallel and averaging wrappers."""
    return list_wrapper_chain(model)[-1]


def get_model_device(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), CPU)


def to_model_input(inputs: Tensor, model: nn.Module) -> Tensor:
    """Copy `inputs` to the device and floating-point type of `model`, which may modify its input in place."""
    reference = next((weight for weight in model.parameters() if weight.is_floating_point()), torch.empty(0))
    return inputs.to(
        reference.device, reference.dtype if inputs.is_floating_point() else inputs.dtype, copy=True
    )


def trace_user_model(model: nn.Module, inputs: Tensor) -> Graph:
    """Trace `model` on inputs like these. Raise `LayerSpectraError` if it has no layer to measure."""
    if isinstance(model, torch.jit.ScriptModule):
        raise LayerSpectraError("TorchScript hides a model's layers. Pass the original torch.nn.Module.")
    graph = trace_batch(model, to_model_input(inputs, model))
    if not graph.taps:
        raise LayerSpectraError(f"{type(model).__name__} calls no convolution or linear map to measure.")
    return graph


@contextmanager
def isolate_model(model: nn.Module) -> Iterator[nn.Module]:
    """Yield the unwrapped model: eager, without gradients, in at least float32, and on copies of its tensors.

    On exit, its modes, weights, buffers and attributes are restored, as are the generators of torch, NumPy
    and Python.
    """
    model = unwrap_model(model)
    device = get_model_device(model)
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(fork_rng(device))
        stack.enter_context(torch.no_grad())
        # Autocast's cache would pass casts that were made without gradients on to the training pass.
        stack.enter_context(torch.autocast(device.type, enabled=False, cache_enabled=False))
        stack.enter_context(full_precision(device))
        if torch_internals.is_compiler_imported():  # `set_stance` would import it, which is slow
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in stack.enter_context(use_tensor_copies(model)):
            torch_internals.replace_submodules(module, unwrap_model)
            torch_internals.disable_compiled_call(module)
            vars(module)[ISOLATION_MARKER] = True
        yield model
