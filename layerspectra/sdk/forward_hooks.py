"""Observation of each batch that a model is called with, in eager and in compiled code."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DataParallel

from layerspectra.engine.model_isolation import is_isolated, list_wrapper_chain
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.call_interceptor import CallInterceptor
from layerspectra.runtime.torch_internals import (
    get_function_modes,
    is_compiled_wrapper,
    register_ordered_effect,
)

# Receives the inputs, whether gradients are enabled, and the autocast dtype if autocast is enabled.
type CallCallback = Callable[[Tensor, bool, torch.dtype | None], None]

# Hooks store only a key, so that an observed model can still be copied and pickled.
_OBSERVERS: dict[int, ForwardObserver] = {}
_OBSERVER_KEYS = count()


class ForwardObserver:
    """Calls `on_call` in eager code before each call of the model."""

    def __init__(self, model: nn.Module, on_call: CallCallback) -> None:
        *wrappers, self.model = list_wrapper_chain(model)
        self._on_call, self._key = on_call, next(_OBSERVER_KEYS)
        self.is_notified = False  # whether the wrapper's hook has reported the current call
        # Already compiled code and DataParallel's replicas do not run new hooks of the inner model.
        self.wrapper = next(
            (
                module
                for module in wrappers
                if is_compiled_wrapper(module) or isinstance(module, DataParallel)
            ),
            None,
        )
        pre_hooks = {} if self.wrapper is None else {self.wrapper: _before_wrapper_call}
        self._handles = [
            module.register_forward_pre_hook(partial(hook, self._key), prepend=True, with_kwargs=True)
            for module, hook in (pre_hooks | {self.model: _before_model_call}).items()
        ]
        if self.wrapper is not None:
            post_hook = partial(_after_wrapper_call, self._key)
            self._handles.append(self.wrapper.register_forward_hook(post_hook, always_call=True))
        _OBSERVERS[self._key] = self

    def notify_batch(self, inputs: Tensor, grad_enabled: bool, autocast_dtype: torch.dtype | None) -> None:
        if not self.is_notified:
            self._on_call(inputs, grad_enabled, autocast_dtype)

    def remove_hooks(self) -> None:
        _OBSERVERS.pop(self._key, None)
        for handle in self._handles:
            handle.remove()


# The compiler treats a custom operator as opaque and keeps it in the graph. Any other call to Python would
# break the graph, which `fullgraph` rejects, and would change operator fusion and thus the rounding.
@torch.library.custom_op("layerspectra::notify_batch", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,))
def _notify_from_graph(
    key: int, inputs: Tensor, grad_enabled: bool, autocast_dtype: torch.dtype | None
) -> None:
    if observer := _OBSERVERS.get(key):
        observer.notify_batch(inputs, grad_enabled, autocast_dtype)


_notify_from_graph.register_fake(lambda *_: None)
register_ordered_effect(_notify_from_graph)


def _describe_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, bool, torch.dtype | None]:
    """Return the arguments of `on_call`. They are read here, as a compiled graph disables both modes."""
    arguments = [*args, *kwargs.values()]
    if len(arguments) == 1 and isinstance(arguments[0], Tensor):
        device_type = arguments[0].device.type
        autocast_dtype = (
            torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else None
        )
        return arguments[0].detach(), torch.is_grad_enabled(), autocast_dtype
    type_names = ", ".join(type(argument).__name__ for argument in arguments)
    raise LayerSpectraError(
        f"A tracked model must be called with one tensor, not with ({type_names}). Track a submodule that is."
    )


def _before_model_call(key: int, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    observer = _OBSERVERS.get(key)
    if observer is None or observer.is_notified or module is not observer.model or is_isolated(module):
        return
    if torch.compiler.is_exporting() or torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return
    if torch.compiler.is_dynamo_compiling():
        _notify_from_graph(key, *_describe_call(args, kwargs))
    elif not any(isinstance(mode, CallInterceptor) for mode in get_function_modes()):  # not our own trace
        observer.notify_batch(*_describe_call(args, kwargs))


def _get_wrapper_observer(key: int, module: nn.Module) -> ForwardObserver | None:
    """Return None while the wrapper itself is being compiled, so that the model's hook reports the call."""
    observer = None if torch.compiler.is_compiling() else _OBSERVERS.get(key)
    return observer if observer and module is observer.wrapper else None


def _before_wrapper_call(key: int, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if observer := _get_wrapper_observer(key, module):
        observer.is_notified = False  # an interrupted call does not reach `_after_wrapper_call`
        observer.notify_batch(*_describe_call(args, kwargs))
        observer.is_notified = True


def _after_wrapper_call(key: int, module: nn.Module, *_: Any) -> None:
    if observer := _get_wrapper_observer(key, module):
        observer.is_notified = False
