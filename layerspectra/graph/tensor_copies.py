"""Temporary replacement of a model's tensors with copies, because a forward pass may modify any of them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from layerspectra.runtime.torch_internals import is_compiled_wrapper, replace_registered_tensors

HALF_PRECISION_DTYPES = (torch.float16, torch.bfloat16)


def has_lazy_tensors(model: nn.Module) -> bool:
    """Return whether `model` has parameters or buffers that its first forward pass will initialize."""
    return any(map(is_lazy, [*model.parameters(), *model.buffers()]))


def _copy_tensor(tensor: Tensor) -> Tensor:
    """Copy `tensor` with its subclass and attributes, promoting half precision to float32."""
    dtype = torch.float32 if tensor.dtype in HALF_PRECISION_DTYPES else tensor.dtype
    copy = tensor.detach().to(dtype, copy=True)
    if isinstance(tensor, nn.Parameter) and type(copy) is Tensor:
        copy = copy.as_subclass(type(tensor))
    vars(copy).update(vars(tensor) | vars(copy))
    return copy


@contextmanager
def use_tensor_copies(model: nn.Module) -> Iterator[list[nn.Module]]:
    """Give each module copies of its tensors, yield those modules, and restore all their attributes on exit.

    The model is not deep-copied, because a copy's closures and patched methods would still reference the
    original. A lazy model is not modified, so that it can initialize its weights.
    """
    modules = [
        module
        for module in (() if has_lazy_tensors(model) else model.modules())
        if not is_compiled_wrapper(module) and not isinstance(module, torch.jit.ScriptModule)
    ]
    saved_attributes = [dict(vars(module)) for module in modules]
    copies: dict[Tensor, Tensor] = {}  # one copy per tensor, which preserves weight tying

    def substitute_copies(attributes: dict[str, Any]) -> dict[str, Any]:
        tensors = {name: value for name, value in attributes.items() if isinstance(value, Tensor)}
        copies.update({tensor: _copy_tensor(tensor) for tensor in tensors.values() if tensor not in copies})
        return attributes | {name: copies[tensor] for name, tensor in tensors.items()}

    try:
        for module in modules:
            vars(module).update(substitute_copies(vars(module)))
            replace_registered_tensors(module, substitute_copies)
        yield modules
    finally:
        for module, attributes in zip(modules, saved_attributes, strict=True):
            vars(module).clear()
            vars(module).update(attributes)
