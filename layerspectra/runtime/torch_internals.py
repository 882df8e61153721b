"""Every use of torch's private names. Each function has a contract test that fails if torch changes it."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch._library.custom_ops import CustomOpDef
from torch._library.effects import EffectType
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils.data import DataLoader

# The base classes of torch's batch norm and dropout modules, for `isinstance` and annotations.
BatchNormBase = _BatchNorm
DropoutBase = _DropoutNd

type ConvForward = Callable[[nn.Conv2d, Tensor, Tensor, Tensor | None], Tensor]

_COMPILER_MODULE = "torch._dynamo"


def get_view_base(tensor: Tensor) -> Tensor | None:
    """Return the tensor that `tensor` is a view of, or None if it is not a view."""
    return tensor._base


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether `module` has a forward hook or a forward pre-hook of its own."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def replace_registered_tensors(
    module: nn.Module, convert: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    """Rebind the parameter and buffer dicts of `module` to `convert(dict)`.

    The original dicts are not modified, so restoring a shallow copy of `vars(module)` undoes this.
    """
    vars(module).update(_parameters=convert(module._parameters), _buffers=convert(module._buffers))


def replace_submodules(module: nn.Module, convert: Callable[[nn.Module], nn.Module]) -> None:
    """Rebind each direct child of `module` to `convert(child)`. Restoring `vars(module)` undoes this."""
    children = {name: None if child is None else convert(child) for name, child in module._modules.items()}
    vars(module).update(_modules=children)


def is_compiled_wrapper(module: nn.Module) -> bool:
    """Return whether `module` is the wrapper that `torch.compile` returns."""
    return "_orig_mod" in module._modules


def unwrap_compiled(wrapper: nn.Module) -> nn.Module:
    """Return the module that was passed to `torch.compile` to create `wrapper`."""
    return wrapper.get_submodule("_orig_mod")


def strip_compiled_prefixes(key: str) -> str:
    """Return the state dict key that `key` would be if no module on its path were compiled."""
    return key.replace("_orig_mod.", "")


def disable_compiled_call(module: nn.Module) -> None:
    """Make `module` run eagerly even after `module.compile()`. Restoring `vars(module)` undoes this."""
    vars(module).update(_compiled_call_impl=None)


def is_compiler_imported() -> bool:
    """Return whether TorchDynamo is imported. If it is not, no module in this process is compiled."""
    return _COMPILER_MODULE in sys.modules


def import_compiler() -> None:
    """Import TorchDynamo now. It is slow to import, and creating the first optimizer imports it."""
    import_module(_COMPILER_MODULE)


def get_function_modes() -> list[TorchFunctionMode]:
    """Return the active `TorchFunctionMode` instances of this thread, outermost first."""
    modes: list[TorchFunctionMode] = _get_current_function_mode_stack()
    return modes


def register_ordered_effect(operator: CustomOpDef) -> None:
    """Declare a side effect of `operator`, so that the compiler neither removes nor reorders its calls."""
    operator.register_effect(EffectType.ORDERED)


def discard_loader_iterator(loader: DataLoader[Any]) -> None:
    """Drop the cached iterator of `loader`, so that the next iteration starts new persistent workers."""
    loader._iterator = None


def call_default_conv_forward(module: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Run torch's own convolution with the settings of `module`, bypassing `override_conv_forward`."""
    maps: Tensor = nn.Conv2d._conv_forward(module, x, weight, bias)
    return maps


def has_conv_forward_override(module: nn.Module) -> bool:
    """Return whether the convolution step of `module` is replaced on the instance."""
    return "_conv_forward" in vars(module)


@contextmanager
def override_conv_forward(module: nn.Conv2d, conv_forward: ConvForward) -> Iterator[None]:
    """Make `module.forward` call `conv_forward(module, x, weight, bias)` within the context."""
    vars(module)["_conv_forward"] = MethodType(conv_forward, module)
    try:
        yield
    finally:
        del vars(module)["_conv_forward"]


def call_onednn_linear(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.T` from oneDNN, for float32 CPU matrices. `right` may be a transposed view."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return product
