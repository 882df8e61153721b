"""Interception of the torch function calls in a forward pass."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from layerspectra.errors import LayerSpectraError
from layerspectra.runtime.torch_internals import has_forward_hooks

# `multi_head_attention_forward` dispatches to a function mode as a single call. This copy skips that
# dispatch, so that its inner calls are intercepted.
_TRACEABLE_ATTENTION = FunctionType(
    F.multi_head_attention_forward.__code__,
    F.multi_head_attention_forward.__globals__ | {"has_torch_function": lambda _: False},
    argdefs=F.multi_head_attention_forward.__defaults__,
)
# Modules whose output is the result of one function call, with that function's name.
SINGLE_CALL_MODULES = {nn.Conv2d: "conv2d", nn.Linear: "linear", nn.BatchNorm2d: "batch_norm"}


class CallSite(NamedTuple):
    """Identifies a module's nth call of a function in one forward pass, counting from 1.

    Calls are counted per module, so a site is stable in training mode, where other modules may be run or
    skipped.
    """

    module: str
    function: str
    call_number: int


type ResultCallback = Callable[[CallSite, Tensor], None]


class Call(NamedTuple):
    site: CallSite
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def operation(self) -> str:
        """The function's name without underscores, so that `add`, `add_` and `__add__` are equal."""
        return self.site.function.strip("_")

    def get_argument(self, position: int, keyword: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword, default)


class CallInterceptor(TorchFunctionMode):
    """Passes each call to `on_call` as it returns, before an in-place operation can overwrite its result.

    `on_module_output` receives the path and output of each tracked module.
    """

    def __init__(
        self, on_call: Callable[[Call], None], on_module_output: Callable[[str, Any], None] | None = None
    ) -> None:
        super().__init__()
        self.module_stack = [""]  # paths of the running modules; not unwound if the pass raises
        self._on_call, self._on_module_output = on_call, on_module_output
        self._call_counts: Counter[tuple[str, str]] = Counter()

    def track_modules(self, modules: Iterable[tuple[str, nn.Module]], stack: ExitStack) -> None:
        """Register hooks that maintain `module_stack` for `modules` until `stack` is closed."""

        def push_module(path: str, *_: Any) -> None:
            self.module_stack.append(path)

        def pop_module(_module: nn.Module, _inputs: Any, output: Any) -> None:
            path = self.module_stack.pop()
            if self._on_module_output:
                self._on_module_output(path, output)

        for path, module in modules:
            if path and not isinstance(module, torch.jit.ScriptModule):
                stack.enter_context(
                    module.register_forward_pre_hook(partial(push_module, path), prepend=True)
                )
                stack.enter_context(module.register_forward_hook(pop_module))

    def run_model(self, model: nn.Module, batch: Tensor) -> Any:
        with ExitStack() as stack:
            self.track_modules(model.named_modules(), stack)
            with self:
                return model(batch)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward:
            with self:
                return _TRACEABLE_ATTENTION(*args, **kwargs)
        result = func(*args, **kwargs)
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__  # a property: `x.mT`
        key = (self.module_stack[-1], name)
        self._call_counts[key] += 1
        self._on_call(Call(CallSite(*key, self._call_counts[key]), func, args, kwargs, result))
        return result


def run_with_callback(
    model: nn.Module, batch: Tensor, sites: Collection[CallSite], callback: ResultCallback
) -> Any:
    """Run `model`, passing the results at `sites`, and possibly at other sites, to `callback`.

    A `CallInterceptor` slows down every operation, so forward hooks are used instead if every site is the
    only call of its module.
    """
    modules = {site.module: model.get_submodule(site.module) for site in sites}
    if not all(_is_single_call_module(modules[site.module], site.function) for site in sites):
        return CallInterceptor(lambda call: callback(call.site, call.result)).run_model(model, batch)

    def report_output(
        path: str, call_numbers: Iterator[int], module: nn.Module, _: Any, output: Tensor
    ) -> None:
        callback(CallSite(path, SINGLE_CALL_MODULES[type(module)], next(call_numbers)), output)

    with ExitStack() as stack:
        for path, module in modules.items():
            stack.enter_context(module.register_forward_hook(partial(report_output, path, count(1))))
        return model(batch)


def _is_single_call_module(module: nn.Module, function: str) -> bool:
    is_customized = has_forward_hooks(module) or "forward" in vars(module)
    return SINGLE_CALL_MODULES.get(type(module)) == function and not is_customized


def iterate_tensors(value: Any) -> Iterator[Tensor]:
    """Yield the tensors in nested lists, tuples and mappings."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from iterate_tensors(item)


def get_main_output(output: Any) -> Tensor:
    """Return the `logits` item or attribute of a model's `output`, or else its first tensor."""
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    for tensor in iterate_tensors((logits, output)):
        return tensor
    raise LayerSpectraError(f"The model returns {type(output).__name__}, which contains no tensor.")


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode and disable gradients. On exit, restore each module's previous mode."""
    training_flags = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, was_training in training_flags.items():
            module.training = was_training
