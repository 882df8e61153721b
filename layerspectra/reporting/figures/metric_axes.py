"""Titles, y-axes and value accessors of the per-layer plots, derived from the metric registry.

A measure is what one panel shows. Its key is a metric's address key, or "tracks" or "fields", which are a
parameterized curve and a range, and so are not scalar metrics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from operator import attrgetter, methodcaller

from layerspectra.reporting.figures.style import FRACTION_AXIS, Figure
from layerspectra.schemas.results import ACTIVE_STATUSES, LayerResult, Results
from layerspectra.schemas.view import ViewOptions, list_measure_keys
from layerspectra.spec.registry import Metric, get_metric

DOWNSAMPLING_LABELS = {"pool": "average pooling", "nearest": "nearest neighbor"}
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


@dataclass(frozen=True)
class MeasureAxis:
    """How to plot one measure. `title` is independent of the view's options, unlike `axis["title"]`."""

    title: str
    description: str
    axis: Figure
    get_value: Callable[[LayerResult], float | None]
    number_format: str = ".3f"
    metric: Metric | None = None

    @property
    def is_spectral(self) -> bool:
        return bool(self.metric and self.metric.spectral)


def format_track_name(track: str) -> str:
    return f"s{track.translate(SUBSCRIPTS)} / s₁"


def get_latest_epoch_saturation(layer: LayerResult) -> float | None:
    """Return the training saturation of the latest epoch, if the layer has no frozen-pass value."""
    history = layer.saturation_by_epoch.get("train")
    return history.saturation[-1] if history and layer.saturation is None else None


def get_fallback_epoch(results: Results) -> int | None:
    """Return the latest epoch if its saturation replaces a missing frozen pass, otherwise None."""
    layers = (layer for layer in results.layers if get_latest_epoch_saturation(layer) is not None)
    return max((layer.saturation_by_epoch["train"].epoch_numbers[-1] for layer in layers), default=None)


def is_rank_metric(metric: Metric) -> bool:
    """Return whether `metric` counts eigendirections, so that it can be divided by a layer's maximum rank."""
    return metric.spectral and metric.bounds is not None and not isfinite(metric.bounds[1])


def build_metric_axis(metric: Metric) -> Figure:
    """Return a y-axis that spans the metric's bounds. Percentages differ little, so they are autoscaled."""
    axis: Figure = {"title": metric.title}
    if metric.number_format.endswith("%"):
        return axis | {"tickformat": ".1~%"}
    match metric.bounds:
        case (0, 1):
            return axis | FRACTION_AXIS
        case (low, high) if isfinite(low) and isfinite(high):
            return axis | {"range": [low, high + 0.04 * (high - low)]}
        case (0, _):
            return axis | {"rangemode": "tozero"}
    return axis


def _divide_by_ceiling(measure: MeasureAxis, metric: Metric) -> MeasureAxis:
    def get_rank_fraction(layer: LayerResult) -> float | None:
        rank = measure.get_value(layer)
        return rank and rank / ((layer.width or 1) * (layer.saturation_ceiling or 1))

    axis = measure.axis | {"title": f"{metric.title} / ceiling"}
    if metric.name == "saturation":
        return replace(measure, axis=axis, get_value=attrgetter("saturation_over_ceiling"))
    if is_rank_metric(metric):
        return replace(measure, axis=axis, get_value=get_rank_fraction, number_format=".3f")
    return measure


def _build_track_measure(track: str) -> MeasureAxis:
    return MeasureAxis(
        "Singular-value tracks",
        "A singular value of one class's activations divided by the largest, averaged over classes.",
        {"title": format_track_name(track), "rangemode": "tozero"},
        lambda layer: layer.singular_values.get(track),
    )


_FIELD_MEASURE = MeasureAxis(
    "Receptive field",
    "The side length, in input pixels, of the region that affects one position, by the shortest path "
    "(dotted: the longest). Dense layers, global attention and layers with an unknown field have no point.",
    {"title": "Receptive field (px)", "type": "log", "tickvals": [2**power for power in range(14)]},
    attrgetter("receptive_field.min"),
    "d",
)


def get_measure_axis(key: str, options: ViewOptions | None = None) -> MeasureAxis:
    """Return the measure for `key`. The key of an uninstalled plug-in's metric gives a generic axis."""
    if key == "fields":
        return _FIELD_MEASURE
    options = options or ViewOptions()
    if key == "tracks":
        return _build_track_measure(options.track)
    base_metric = metric = get_metric(key)
    if key == "dimension" and options.centered:
        metric = get_metric("centered_effective_dimension")
    get_value = methodcaller("get_metric", metric.name)
    measure = MeasureAxis(
        base_metric.title,
        base_metric.description,
        build_metric_axis(metric),
        get_value,
        metric.number_format,
        metric,
    )
    return _divide_by_ceiling(measure, metric) if options.ceiling else measure


def build_measure_axes(options: ViewOptions, *runs: Results) -> dict[str, MeasureAxis]:
    """Return every available measure by key, including metrics in `runs` whose plug-in is not installed."""
    stored_keys = [metric.address_key for results in runs for metric in results.list_metrics()]
    return {
        key: get_measure_axis(key, options) for key in dict.fromkeys([*list_measure_keys(), *stored_keys])
    }


def get_empty_message(*runs: Results, keys: Sequence[str] = ()) -> str:
    """Return the text that replaces a plot without data, of the measures `keys`."""
    metric_names = {get_metric(key).name for key in keys}
    if any(value.metric in metric_names for run in runs for value in run.layer_metrics):
        return "No per-layer value to plot. The CSV export has the stored values"
    return "Not measured yet" if any(run.status in ACTIVE_STATUSES for run in runs) else "Not measured"
