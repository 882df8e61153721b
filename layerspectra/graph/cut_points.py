"""Truncation points of a network: values that every path passes through, and the tensors used up to them."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from math import inf
from typing import Any, NamedTuple

from torch import Tensor, nn

from layerspectra.graph.call_interceptor import Call, CallInterceptor, CallSite, iterate_tensors
from layerspectra.graph.nodes import Node


class Endpoint(NamedTuple):
    """The value at which a truncated network ends."""

    site: CallSite
    module_call_number: int | None  # the call of the site's module that returns this value, if any

    def register_callback(
        self, model: nn.Module, callback: Callable[[Tensor], None], stack: ExitStack
    ) -> None:
        """Pass the value to `callback` in the current forward pass, after all other hooks have received it.

        A `CallInterceptor` inflates latency measurements. It is therefore used only if no module returns
        the value, and is enabled only once the site's module is called.
        """
        site, call_numbers = self.site, count(1)
        module = model.get_submodule(site.module)

        def report_output(_module: nn.Module, _inputs: Any, output: Tensor) -> None:
            if next(call_numbers) == self.module_call_number:
                callback(output)

        if self.module_call_number:
            stack.enter_context(module.register_forward_hook(report_output))
            return
        interceptor = CallInterceptor(lambda call: callback(call.result) if call.site == site else None)
        interceptor.track_modules(module.named_modules(prefix=site.module), stack)

        def enable_interceptor(*_: Any) -> None:
            if next(call_numbers) == 1:
                stack.enter_context(interceptor)

        if site.module:
            stack.enter_context(module.register_forward_pre_hook(enable_interceptor))
        else:
            enable_interceptor()


class Prefix(NamedTuple):
    """The part of a network from its input to `endpoint`."""

    endpoint: Endpoint
    layer_count: int  # entries of `Structure.layers`, including the input
    parameter_count: int
    unused_keys: list[str]  # parameters and buffers that are used only after `endpoint`


def find_dominators(output_node: Node) -> set[CallSite]:
    """Return the sites of the nodes that lie on every path from the input to `output_node`."""
    ancestors, pending = {output_node}, [output_node]
    while pending:
        new_nodes = set(pending.pop().inputs) - ancestors
        ancestors |= new_nodes
        pending += new_nodes
    sites, earliest_input = set[CallSite](), inf  # the lowest `order` among the inputs of all later nodes
    for node in sorted(ancestors, key=lambda node: -node.order):
        if earliest_input >= node.order:
            sites.add(node.site)
        earliest_input = min([earliest_input, *(input_node.order for input_node in node.inputs)])
    return sites


class TensorUsageTracker:
    """Records when each parameter and buffer is first used, and which calls' results the modules return.

    Pass `record_call` and `record_module_output` to a `CallInterceptor`.
    """

    def __init__(self, model: nn.Module) -> None:
        self._tensors: dict[str, Tensor] = {
            **dict(model.named_parameters(remove_duplicate=False)),
            **dict(model.named_buffers(remove_duplicate=False)),
        }
        self._unused_ids = {id(tensor) for tensor in self._tensors.values()}
        self._first_steps: dict[int, int] = {}  # by tensor ID
        self._last_call: Call | None = None
        self._return_counts: Counter[str] = Counter()
        self.steps: dict[CallSite, int] = {}  # each call's index in execution order
        self.module_call_numbers: dict[CallSite, int] = {}  # for the calls whose result a module returns

    def record_module_output(self, path: str, output: Any) -> None:
        self._return_counts[path] += 1
        if (call := self._last_call) and call.site.module == path and call.result is output:
            self.module_call_numbers.setdefault(call.site, self._return_counts[path])

    def record_call(self, call: Call) -> None:
        self._last_call = call
        self.steps[call.site] = step = len(self.steps)
        for tensor_id in self._unused_ids.intersection(map(id, iterate_tensors((call.args, call.kwargs)))):
            self._unused_ids.remove(tensor_id)
            self._first_steps[tensor_id] = step

    def list_first_uses(self) -> list[tuple[str, Tensor, int]]:
        """Return (key, tensor, step of first use) for each parameter and buffer.

        A tensor that is unused in evaluation mode, such as `num_batches_tracked`, gets the first step of its
        nearest enclosing module that used a tensor.
        """
        first_steps = {"": 0}
        for key, tensor in self._tensors.items():
            if (step := self._first_steps.get(id(tensor))) is not None:
                first_steps |= {
                    path: min(step, first_steps.get(path, step)) for path in _iterate_parents(key)
                }
        return [
            (key, tensor, next(first_steps[path] for path in _iterate_parents(key) if path in first_steps))
            for key, tensor in self._tensors.items()
        ]


def _iterate_parents(path: str) -> Iterator[str]:
    """Yield `path` and its parents: "a.b", "a", ""."""
    while path:
        yield path
        path = path.rpartition(".")[0]
    yield ""


def compute_prefixes(
    usage: TensorUsageTracker, end_sites: dict[str, CallSite], layer_sites: list[CallSite]
) -> dict[str, Prefix]:
    """Return the prefix that ends at each of `end_sites`. `layer_sites` has the call site of every layer."""
    first_uses = usage.list_first_uses()
    parameters = {  # keyed by ID, to count tied parameters once
        id(tensor): (tensor.numel(), step)
        for _, tensor, step in first_uses
        if isinstance(tensor, nn.Parameter)
    }
    return {
        name: Prefix(
            Endpoint(end_site, usage.module_call_numbers.get(end_site)),
            1 + sum(usage.steps[site] <= usage.steps[end_site] for site in layer_sites),
            sum(size for size, step in parameters.values() if step <= usage.steps[end_site]),
            [key for key, _, step in first_uses if step > usage.steps[end_site]],
        )
        for name, end_site in end_sites.items()
    }
