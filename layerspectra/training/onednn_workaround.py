"""A workaround for a wrong weight gradient in oneDNN's AVX2 kernel for 1 x 1 convolutions.

For a strided 1 x 1 convolution with fewer than 8 input channels in channels-last order, that kernel overruns
its scratch buffer: the gradient is silently wrong, or the heap is corrupted. The backward pass of such a call
runs on torch's native kernel instead. Every other call, and every forward pass, is unchanged.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

AVX2_VECTOR_WIDTH = 8
CONVOLUTION_NAMES = {"convolution"} | {
    f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)
}


def _is_narrow_pointwise(weight: Tensor) -> bool:
    """Axis 1 is the kernel's input for a transposed convolution too, whose gradient swaps the two roles."""
    return weight.ndim > 2 and weight.shape[1] < AVX2_VECTOR_WIDTH and weight.shape[2:].numel() == 1


def _set_onednn_enabled(enabled: bool) -> None:
    backend: Any = torch.backends.mkldnn
    backend.enabled = enabled


def _is_onednn_enabled() -> bool:
    backend: Any = torch.backends.mkldnn
    return bool(backend.enabled)


class _NativeBackwardMode(TorchFunctionMode):
    """Disables oneDNN for the autograd node of each affected convolution."""

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", None) in CONVOLUTION_NAMES and (node := result.grad_fn):
            arguments = dict(zip(("input", "weight", "bias", "stride"), args, strict=False)) | (kwargs or {})
            stride = arguments.get("stride", 1)
            is_strided = (stride if isinstance(stride, int) else max(stride)) > 1
            is_channels_last = result.movedim(1, -1).is_contiguous()
            if is_strided and is_channels_last and _is_narrow_pointwise(arguments["weight"]):
                was_enabled = _is_onednn_enabled()
                node.register_prehook(lambda _: _set_onednn_enabled(False))
                node.register_hook(lambda *_: _set_onednn_enabled(was_enabled))
        return result


class GradientWorkaround:
    """Applies the workaround to the training steps of one model.

    Intercepting calls slows every operation, so a model without a narrow 1 x 1 weight is left alone, unless
    `has_custom_code` says that it may reshape other parameters into one.
    """

    def __init__(self, model: nn.Module, device: torch.device, has_custom_code: bool) -> None:
        is_candidate = has_custom_code or any(map(_is_narrow_pointwise, model.parameters()))
        self._is_needed = device.type == "cpu" and is_candidate

    @contextmanager
    def intercept_forward(self) -> Iterator[None]:
        """Mark the affected convolutions of the forward pass that runs within this context."""
        with _NativeBackwardMode() if self._is_needed else nullcontext():
            yield

    def run_backward(self, loss: Tensor) -> None:
        """Call `loss.backward()`, and restore oneDNN's setting even if a marked node raises."""
        was_enabled = _is_onednn_enabled()
        try:
            loss.backward()
        finally:
            _set_onednn_enabled(was_enabled)
