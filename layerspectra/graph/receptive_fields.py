"""Receptive field arithmetic: the span of input pixels that each position of a feature map depends on.

The image is treated as unbounded, so padding and borders have no effect. The spans are then periodic in the
position. The period is 1 for a chain of convolutions, and larger after upsampling or windowed attention.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import gcd, inf, lcm
from typing import Literal, NamedTuple

from layerspectra.record import Extent, ReceptiveField

MAX_PERIOD = 4096


class Span(NamedTuple):
    """An inclusive range of input pixels. Its bounds are infinite if no path reaches the position."""

    first: float
    last: float

    @property
    def size(self) -> float:
        return abs(self.last - self.first) + 1


def _compute_hull(spans: Sequence[Span]) -> Span:
    return Span(
        min((span.first for span in spans), default=inf), max((span.last for span in spans), default=-inf)
    )


class Footprint(NamedTuple):
    """The input positions that an operation reads for each output position, along one axis.

    Advancing the output position by `period` advances its input positions by `step`.
    """

    get_sources: Callable[[int], Iterable[int]]
    period: int
    step: int


def create_sliding_footprint(kernel: int, stride: int = 1, padding: int = 0, dilation: int = 1) -> Footprint:
    return Footprint(
        lambda position: (position * stride - padding + offset * dilation for offset in range(kernel)),
        1,
        stride,
    )


class AxisField(NamedTuple):
    """The receptive field along one axis, with one span per position of a period."""

    narrowest_spans: tuple[Span, ...]  # through the path with the smallest field
    full_spans: tuple[Span, ...]  # through all paths
    period_pixels: int  # the input offset between consecutive periods

    @property
    def period(self) -> int:
        return len(self.full_spans)

    def get_span(self, spans: tuple[Span, ...], position: int) -> Span:
        """Extend `spans` periodically to any `position`."""
        periods, phase = divmod(position, self.period)
        offset = periods * self.period_pixels
        return Span(spans[phase].first + offset, spans[phase].last + offset)

    def apply_footprint(self, footprint: Footprint) -> AxisField | None:
        """Return the field of the operation's output, or None if its period would exceed `MAX_PERIOD`."""
        repeats = self.period // gcd(self.period, footprint.step)
        if repeats * footprint.period > MAX_PERIOD:
            return None
        source_lists = [
            list(footprint.get_sources(position)) for position in range(repeats * footprint.period)
        ]
        narrowest_spans, full_spans = (
            tuple(
                _compute_hull([self.get_span(spans, source) for source in sources])
                for sources in source_lists
            )
            for spans in (self.narrowest_spans, self.full_spans)
        )
        return AxisField(
            narrowest_spans, full_spans, repeats * footprint.step // self.period * self.period_pixels
        )

    def compute_extent(self) -> Extent:
        narrowest_sizes, full_sizes = (
            [span.size for span in spans if span.size < inf] or [0]
            for spans in (self.narrowest_spans, self.full_spans)
        )
        return Extent(min=int(min(narrowest_sizes)), max=int(max(full_sizes)))


def _merge_axes(axes: Sequence[AxisField]) -> AxisField | None:
    """Merge the fields of joining paths. Return None if their strides differ or the period is too long."""
    period = lcm(*(axis.period for axis in axes))
    period_pixels = {axis.period_pixels * period // axis.period for axis in axes}
    if len(period_pixels) > 1 or period > MAX_PERIOD:
        return None
    narrowest_spans = (
        min((axis.get_span(axis.narrowest_spans, position) for axis in axes), key=lambda span: span.size)
        for position in range(period)
    )
    full_spans = (
        _compute_hull([axis.get_span(axis.full_spans, position) for axis in axes])
        for position in range(period)
    )
    return AxisField(tuple(narrowest_spans), tuple(full_spans), period_pixels.pop())


@dataclass(frozen=True)
class FieldState:
    """The receptive field of a traced value.

    A `pooled` field is reported as global, but does not enlarge the field of a feature map that it is merged
    with, as in squeeze-and-excitation.
    """

    kind: Literal["local", "pooled", "global", "unknown"]
    axes: tuple[AxisField, ...] = ()  # height and width, if local
    unknown_after: str | None = None  # the operation that made it unknown
    # After a softmax over all positions: the input's field, which applies if the result is used as a gate.
    gate_field: FieldState | None = None

    def mark_unknown(self, operation: str) -> FieldState:
        """Return the field after an `operation` without a rule. A global field stays global."""
        if self.gate_field:
            return GLOBAL_FIELD
        return FieldState("unknown", unknown_after=operation) if self.kind == "local" else self

    def mark_global(self, global_field: FieldState) -> FieldState:
        """Return the field after an operation that reads every position, given as pooled or global."""
        return global_field if self.kind == "local" or self.gate_field else self

    def apply_footprints(self, footprints: Sequence[Footprint] | None, operation: str) -> FieldState:
        if self.kind != "local" or footprints is None:
            return self.mark_unknown(operation)
        axes = [
            axis.apply_footprint(footprint) for axis, footprint in zip(self.axes, footprints, strict=True)
        ]
        return _create_local_field(axes, operation)

    def to_receptive_field(self) -> ReceptiveField:
        if self.kind == "local":
            height, width = (axis.compute_extent() for axis in self.axes)
            min_size, max_size = min(height.min, width.min), min(height.max, width.max)
            return ReceptiveField(kind="local", min=min_size, max=max_size, height=height, width=width)
        if self.kind == "unknown":
            return ReceptiveField(kind="unknown", unknown_after=self.unknown_after)
        return ReceptiveField(kind="global")


PIXEL_FIELD = FieldState("local", (AxisField((Span(0, 0),), (Span(0, 0),), 1),) * 2)
POOLED_FIELD, GLOBAL_FIELD = FieldState("pooled"), FieldState("global")
_MERGE_PRECEDENCE = ("unknown", "global", "local", "pooled")


def _create_local_field(axes: Sequence[AxisField | None], operation: str) -> FieldState:
    return (
        FieldState("local", tuple(filter(None, axes))) if all(axes) else PIXEL_FIELD.mark_unknown(operation)
    )


def merge_fields(fields: Iterable[FieldState], operation: str) -> FieldState:
    """Merge the fields of paths that `operation` joins, position by position."""
    distinct_fields = list(dict.fromkeys(fields))
    dominant_field = min(distinct_fields, key=lambda field: _MERGE_PRECEDENCE.index(field.kind))
    if dominant_field.kind != "local":
        return dominant_field.mark_unknown(operation)
    local_axes = [field.axes for field in distinct_fields if field.kind == "local"]
    return _create_local_field([_merge_axes(axes) for axes in zip(*local_axes, strict=True)], operation)
