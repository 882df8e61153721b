"""A faster CPU convolution for feature maps that are smaller than the kernel.

On a 1 x 1 map, eight ninths of a 3 x 3 kernel cover only padding, which torch multiplies anyway. If every
output depends on every input, one matrix product computes the same sums in a quarter of the time.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import handle_torch_function, has_torch_function

from layerspectra.runtime import torch_internals

MAX_SIDE = 2  # the matrix grows with the fourth power of the side


def _list_kernel_windows(size: int, kernel: int, stride: int, padding: int) -> list[slice]:
    """Return the kernel slice that covers the map at each output along one axis, or [] if one covers less."""
    starts = range(padding, kernel - size - padding - 1, -stride)
    covers_map = size <= MAX_SIDE and starts and starts[-1] >= 0 and padding + size <= kernel
    return [slice(start, start + size) for start in starts] if covers_map else []


def _has_channels_last_output(x: Tensor, weight: Tensor) -> bool:
    """Return whether torch's output would be channels-last, as that of the matrix product is."""
    is_ambiguous = x.is_contiguous() and weight.is_contiguous()  # a 1 x 1 map is in both memory formats
    return x.ndim == 4 and x.is_contiguous(memory_format=torch.channels_last) and not is_ambiguous


def conv2d(x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any) -> Tensor:
    """Convolve. It has torch's name and arguments, so that a `CallInterceptor` sees the traced call site."""
    if has_torch_function((x,)):
        intercepted: Tensor = handle_torch_function(conv2d, (x,), x, weight, bias, stride, padding)
        return intercepted
    if not _has_channels_last_output(x, weight):
        return F.conv2d(x, weight, bias, stride, padding)
    rows, columns = map(_list_kernel_windows, x.shape[2:], weight.shape[2:], stride, padding)
    if not (rows and columns):
        return F.conv2d(x, weight, bias, stride, padding)
    kernel, windows = weight.permute(0, 2, 3, 1), list(product(rows, columns))
    if len(windows) > 1:
        kernel, bias = kernel.to(x.dtype), None if bias is None else bias.repeat(len(windows))
    matrix = torch.cat([kernel[:, row, column].flatten(1) for row, column in windows])
    output = F.linear(x.permute(0, 2, 3, 1).flatten(1), matrix, bias)
    return output.view(len(x), len(rows), len(columns), len(weight)).permute(0, 3, 1, 2)


def _run_convolution(module: nn.Conv2d, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    # The settings are read at each call, because a model may change them or set an int instead of a pair.
    stride, padding = module.stride, module.padding
    has_defaults = (module.groups, module.dilation, module.padding_mode) == (1, (1, 1), "zeros")
    has_pairs = all(isinstance(setting, tuple) and len(setting) == 2 for setting in (stride, padding))
    if has_defaults and has_pairs and any(padding):
        return conv2d(x, weight, bias, stride, padding)
    return torch_internals.call_default_conv_forward(module, x, weight, bias)


@contextmanager
def patch_convolutions(model: nn.Module) -> Iterator[None]:
    """Use `conv2d` in each unmodified `nn.Conv2d` on the CPU. On a GPU, its extra launches cost more."""
    with ExitStack() as stack:
        for module in model.modules():
            if (
                type(module) is nn.Conv2d
                and not torch_internals.has_conv_forward_override(module)
                and all(parameter.is_cpu for parameter in module.parameters())
            ):
                stack.enter_context(torch_internals.override_conv_forward(module, _run_convolution))
        yield
