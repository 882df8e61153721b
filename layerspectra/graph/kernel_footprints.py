"""The input positions that convolutions, pooling, interpolation and padding read for each output position."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from math import ceil, floor
from typing import Any

from torch import Tensor

from layerspectra.graph.call_interceptor import Call
from layerspectra.graph.receptive_fields import Footprint, create_sliding_footprint

HALF = Fraction(1, 2)

# Takes the call, the input size and the output size. Returns a footprint per axis, or None if unsupported.
type FootprintRule = Callable[[Call, Sequence[int], Sequence[int]], list[Footprint] | None]


def _to_pair(value: Any) -> list[Any]:
    values = list(value) if isinstance(value, list | tuple) else [value]
    return values * 2 if len(values) == 1 else values


def _create_per_axis(create_footprint: Callable[..., Footprint], *arguments: Any) -> list[Footprint]:
    """Call `create_footprint` for the rows and the columns. Each argument is a scalar or a pair."""
    return [
        create_footprint(*axis_arguments) for axis_arguments in zip(*map(_to_pair, arguments), strict=True)
    ]


def _get_convolution_footprints(call: Call, *_: Any) -> list[Footprint]:
    kernel, padding = call.get_argument(1, "weight").shape[2:], call.get_argument(4, "padding", 0)
    dilation = _to_pair(call.get_argument(5, "dilation", 1))
    if padding == "same":
        padding = [(size - 1) * spacing // 2 for size, spacing in zip(kernel, dilation, strict=True)]
    elif padding == "valid":
        padding = 0
    return _create_per_axis(
        create_sliding_footprint, kernel, call.get_argument(3, "stride", 1), padding, dilation
    )


def _create_transposed_footprint(kernel: int, stride: int, padding: int = 0, dilation: int = 1) -> Footprint:
    def get_sources(position: int) -> list[int]:
        starts = (position + padding - offset * dilation for offset in range(kernel))
        return [start // stride for start in starts if start % stride == 0]

    return Footprint(get_sources, stride, 1)


def _get_transposed_footprints(call: Call, *_: Any) -> list[Footprint]:
    return _create_per_axis(
        _create_transposed_footprint,
        call.get_argument(1, "weight").shape[2:],
        call.get_argument(3, "stride", 1),
        call.get_argument(4, "padding", 0),
        call.get_argument(7, "dilation", 1),
    )


def _get_pooling_footprints(call: Call, *_: Any) -> list[Footprint]:
    kernel = call.get_argument(1, "kernel_size")
    dilation = call.get_argument(4, "dilation", 1) if call.operation.startswith("max") else 1
    stride = call.get_argument(2, "stride") or kernel
    return _create_per_axis(
        create_sliding_footprint, kernel, stride, call.get_argument(3, "padding", 0), dilation
    )


def _create_adaptive_footprint(input_length: int, output_length: int) -> Footprint:
    scale = Fraction(input_length, output_length)
    return Footprint(
        lambda position: (floor(position * scale), ceil((position + 1) * scale) - 1),
        scale.denominator,
        scale.numerator,
    )


def _get_adaptive_footprints(
    _: Call, input_size: Sequence[int], output_size: Sequence[int]
) -> list[Footprint]:
    return _create_per_axis(_create_adaptive_footprint, input_size, output_size)


def _get_interpolation_footprints(
    call: Call, input_size: Sequence[int], output_size: Sequence[int]
) -> list[Footprint] | None:
    mode, align_corners = call.get_argument(3, "mode", "nearest"), call.get_argument(4, "align_corners")
    if mode == "area":
        return _get_adaptive_footprints(call, input_size, output_size)
    factors = None if call.get_argument(5, "recompute_scale_factor") else call.get_argument(2, "scale_factor")
    if (
        mode not in ("nearest", "nearest-exact", "bilinear", "bicubic")
        or isinstance(factors, Tensor)
        or call.get_argument(6, "antialias")
        or (align_corners and 1 in (*input_size, *output_size))
    ):
        return None

    def create_footprint(input_length: int, output_length: int, factor: float | None) -> Footprint:
        scale = (
            1 / Fraction(factor).limit_denominator(1000) if factor else Fraction(input_length, output_length)
        )
        if align_corners:
            scale = Fraction(input_length - 1, output_length - 1)

        def get_sources(position: int) -> list[int]:
            if mode.startswith("nearest"):
                return [floor((position + (HALF if mode == "nearest-exact" else 0)) * scale)]
            center = position * scale if align_corners else (position + HALF) * scale - HALF
            margin = 1 if mode == "bicubic" and center.denominator > 1 else 0
            return [floor(center) - margin, ceil(center) + margin]

        return Footprint(get_sources, scale.denominator, scale.numerator)

    return _create_per_axis(create_footprint, input_size, output_size, factors)


def _get_padding_footprints(call: Call, *_: Any) -> list[Footprint]:
    left, _right, top = [*call.get_argument(1, "pad"), 0][:3]
    return [create_sliding_footprint(1, padding=top), create_sliding_footprint(1, padding=left)]


FOOTPRINT_RULES: dict[str, FootprintRule] = {
    "conv2d": _get_convolution_footprints,
    "conv_transpose2d": _get_transposed_footprints,
    "interpolate": _get_interpolation_footprints,
    "pad": _get_padding_footprints,
    **dict.fromkeys(("avg_pool2d", "max_pool2d", "max_pool2d_with_indices"), _get_pooling_footprints),
    **dict.fromkeys(("adaptive_avg_pool2d", "adaptive_max_pool2d"), _get_adaptive_footprints),
}
