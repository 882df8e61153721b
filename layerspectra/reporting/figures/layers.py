"""Plots of one run's metrics by layer, and its learning curves."""

from functools import partial
from itertools import groupby
from operator import attrgetter, methodcaller

from layerspectra.record import TRACKS, Split
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.layer_axis import (
    LayerAccessor,
    build_epoch_axis,
    build_epoch_heatmap,
    build_epoch_traces,
    build_layer_customdata,
    build_layer_figure,
    build_layer_traces,
    build_marker_shapes,
    get_layer_points,
    get_layer_span,
    get_main_path_points,
    get_tail_label,
)
from layerspectra.reporting.figures.metric_axes import (
    DOWNSAMPLING_LABELS,
    build_metric_axis,
    format_track_name,
    get_empty_message,
    get_latest_epoch_saturation,
    get_measure_axis,
)
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.origins import DELVE_COUNT_LABEL, has_uncorrected_delve_count
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.schemas.view import ViewOptions
from layerspectra.spec import Downsampling
from layerspectra.spec.registry import get_metric
from layerspectra.text import LOSS_FORMAT

STREAMED_CAPTION = (
    "Streamed during each epoch. Weight updates and augmentation raise saturation on the training images, so "
    "the reported saturation comes from a frozen pass instead."
)
NON_LOCAL_FIELD_STYLES = {
    "global": ("Global field", style.COLORS[2]),
    "unknown": ("Unknown field", style.COLORS[3]),
}


def _get_ceiling(layer: LayerResult) -> float | None:
    """Return the layer's saturation ceiling if it is below 1."""
    return layer.saturation_ceiling if (layer.saturation_ceiling or 1) < 1 else None


def _build_accuracy_shapes(results: Results) -> list[Figure]:
    if results.test_accuracy is None:
        return []
    name = f"Model accuracy, {results.test_accuracy:.1%}"
    return [style.build_horizontal_line(results.test_accuracy, style.TEXT_COLOR, name=name, showlegend=True)]


def _build_saturation_bars(results: Results, color: str) -> list[Figure]:
    """Return bar traces for the main layers, and fainter ones for the side and head layers."""
    main_names = {style.escape_text(layer.name) for layer in results.main_layers}
    suffix = f" ({DELVE_COUNT_LABEL})" if has_uncorrected_delve_count(results) else ""
    sources: list[tuple[str, LayerAccessor, float]] = [
        ("Saturation", attrgetter("saturation"), 0.8),
        ("Saturation in the latest epoch", get_latest_epoch_saturation, 0.5),
    ]
    traces = []
    for title, get_value, opacity in sources:
        points = list(zip(*get_layer_points(results, get_value, side=None), strict=True))
        for label, is_main, opacity_factor in ((title, True, 1), ("Saturation, side or head", False, 0.4)):
            if values := {name: value for name, value in points if (name in main_names) == is_main}:
                trace: Figure = {
                    "type": "bar",
                    "name": label + suffix,
                    "x": list(values),
                    "y": list(values.values()),
                }
                trace |= {
                    "marker": {"color": color, "line": {"width": 0}},
                    "opacity": opacity * opacity_factor,
                }
                trace["hovertemplate"] = f"{title} : %{{y:.3f}}<extra></extra>"
                traces.append(trace | build_layer_customdata(list(values)))
    return traces


def _build_probe_traces(results: Results) -> list[Figure]:
    """Return the probe accuracy traces, with confidence intervals on the main path."""
    traces = build_layer_traces(
        results, "Probe accuracy", attrgetter("probe_accuracy"), style.TEXT_COLOR, ".1%"
    )
    for trace in traces[:1]:
        _, intervals = get_main_path_points(results, attrgetter("probe_interval"))
        # Points at a gap are not drawn, so 0 is only a placeholder there.
        points = [(y or 0, *(interval or (0, 0))) for interval, y in zip(intervals, trace["y"], strict=True)]
        trace["text"] = [f"{y:.1%} ({low:.1%} to {high:.1%})" for y, low, high in points]
        trace["hovertemplate"] = "%{text}"
        trace["error_y"] = {
            "array": [high - y for y, _, high in points],
            "arrayminus": [y - low for y, low, _ in points],
            "symmetric": False,
            "thickness": 1,
            "width": 2,
        }
    return traces


def plot_summary(results: Results, color: str = style.COLORS[0]) -> Figure:
    """Plot saturation as bars and probe accuracy as a line, with the model's accuracy for reference."""
    probe_traces = _build_probe_traces(results)
    traces = _build_saturation_bars(results, color) + probe_traces
    capped_names, ceilings = get_layer_points(results, _get_ceiling, side=None)
    if traces and capped_names:
        outline = {"color": "rgba(0,0,0,0)", "line": {"color": color, "width": 1}}
        bars = {"type": "bar", "name": "Ceiling", "x": capped_names, "y": ceilings, "yhoverformat": ".3f"}
        traces.append(bars | {"marker": outline} | build_layer_customdata(capped_names))
    x, y = get_layer_points(results, lambda layer: 0.025 if layer.past_border else None, side=None)
    if traces and x and not results.sequential:
        marker = {"symbol": "triangle-up", "size": 7, "color": style.TEXT_COLOR}
        traces.append(
            style.build_line_trace(
                "Past the border", x, y, color, mode="markers", marker=marker, hoverinfo="skip"
            )
        )
    has_accuracy = probe_traces or results.test_accuracy is not None
    yaxis = {"title": "Saturation and accuracy" if has_accuracy else "Saturation", **style.FRACTION_AXIS}
    return build_layer_figure(
        results, traces, yaxis, *_build_accuracy_shapes(results), bargap=0.25, barmode="overlay"
    )


def format_summary_caption(results: Results) -> str:
    """Describe only the elements that `plot_summary` draws for `results`."""

    def has_values(get_value: LayerAccessor) -> bool:
        return any(get_value(layer) is not None for layer in results.layers)

    has_frozen, has_streamed = has_values(attrgetter("saturation")), has_values(get_latest_epoch_saturation)
    has_probes, markers = has_values(attrgetter("probe_accuracy")), build_marker_shapes(results)
    if not (has_frozen or has_streamed or has_probes):
        return ""
    sentences = {
        "Bars are saturation: the fraction of a layer's width that explains nearly all variance.": has_frozen,
        "Bars are saturation in the latest epoch, since there is no frozen pass.": has_streamed,
        "An outline is the maximum that the layer's inputs allow.": has_frozen and has_values(_get_ceiling),
        "The line is the test accuracy of a linear probe on each layer, with its 95% interval.": has_probes,
        "The dashed line is the border, where a layer's input first spans the image.": "border" in markers,
        f"The gray shading is the {get_tail_label(results)}.": "tail" in markers,
        "Training penalized the effective dimension of the layer marked in orange.": "compressed" in markers,
    }
    return " ".join(sentence for sentence, applies in sentences.items() if applies)


def plot_metric(results: Results, key: str) -> Figure:
    """Plot the final model's values of a built-in or plug-in metric, given its name or address key.

    A spectral metric has a line per split. Metrics that share an address key are drawn together.
    """
    metric = get_metric(key)
    lines: list[tuple[str, LayerAccessor]]
    if metric.spectral:
        lines = [("Training data", attrgetter(metric.name)), ("Test data", attrgetter(f"test_{metric.name}"))]
    else:
        variants = [other for other in results.list_metrics() if other.address_key == metric.address_key]
        lines = [(variant.title, methodcaller("get_metric", variant.name)) for variant in variants]
    traces = []
    for index, (name, get_value) in enumerate(lines):
        color, dash = style.get_color(index), "dot" if index else "solid"
        traces += build_layer_traces(results, name, get_value, color, metric.number_format, dash)
    if traces and metric.name == "saturation" and any(map(_get_ceiling, results.layers)):
        points = get_main_path_points(results, attrgetter("saturation_ceiling"))
        traces.append(
            style.build_line_trace(
                "Ceiling", *points, style.MUTED_COLOR, "dot", mode="lines", yhoverformat=".3f"
            )
        )
    shapes = _build_accuracy_shapes(results) if metric.name == "probe_accuracy" else []
    return build_layer_figure(results, traces, build_metric_axis(metric), *shapes)


def plot_tracks(results: Results) -> Figure:
    traces = []
    for index, track in enumerate(TRACKS):
        measure = get_measure_axis("tracks", ViewOptions(track=track))
        traces += build_layer_traces(
            results, format_track_name(track), measure.get_value, style.get_color(index)
        )
    return build_layer_figure(results, traces, {"title": "Ratio to the largest", "rangemode": "tozero"})


def plot_receptive_fields(results: Results) -> Figure:
    measure, color = get_measure_axis("fields"), style.get_color(0)
    traces = build_layer_traces(
        results, "Field" if results.sequential else "Shortest path", measure.get_value, color, "d"
    )
    if not results.sequential:
        traces += build_layer_traces(
            results, "Longest path", attrgetter("receptive_field.max"), color, "d", "dot"
        )
    name = f"Image size, {results.resolution} px"
    resolution_line = style.build_horizontal_line(
        results.resolution or 1, style.TEXT_COLOR, name=name, showlegend=True
    )
    return build_layer_figure(
        results, traces, measure.axis, resolution_line, *_shade_non_local_fields(results)
    )


def _shade_non_local_fields(results: Results) -> list[Figure]:
    """Return a shaded region for each range of main layers whose receptive field is global or unknown."""
    shapes: list[Figure] = []
    for kind, layers in groupby(results.main_layers, key=attrgetter("receptive_field.kind")):
        if kind != "local":
            names, (label, color) = [layer.name for layer in layers], NON_LOCAL_FIELD_STYLES[kind]
            is_first = all(shape["name"] != label for shape in shapes)
            span = get_layer_span(results, names[0], names[-1])
            shapes.append(style.build_shaded_region(*span, color, 0.2, name=label, showlegend=is_first))
    return shapes


def _get_epoch_values(
    results: Results, split: Split, metric_name: str, side: bool | None
) -> tuple[list[str], list[dict[int, float | None]]]:
    """Return the layers' names and their values by epoch, or two empty lists if there is no value."""
    names, histories = get_layer_points(results, lambda layer: layer.saturation_by_epoch.get(split), side)
    values = [
        dict(zip(history.epoch_numbers, getattr(history, metric_name), strict=True)) for history in histories
    ]
    if all(value is None for by_epoch in values for value in by_epoch.values()):
        return [], []
    return names, values


def plot_epoch_curves(results: Results, metric_name: str) -> Figure:
    """Plot a spectral metric on the training data, with a line for each of a few evenly spaced epochs."""
    names, values = _get_epoch_values(results, "train", metric_name, side=False)
    by_layer, epochs = dict(zip(names, values, strict=True)), sorted(set().union(*values))
    # Includes the unmeasured layers in between, so that the lines have a gap there.
    names, histories = get_main_path_points(
        results, lambda layer: by_layer.get(style.escape_text(layer.name))
    )
    columns = [[(history or {}).get(epoch) for epoch in epochs] for history in histories]
    yaxis = build_metric_axis(get_metric(metric_name))
    yaxis["title"] += " in training"
    return build_layer_figure(results, build_epoch_traces(names, epochs, columns), yaxis)


def _format_range(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{end:.2f}" for end in (min(values), max(values))))


def _build_ceiling_markers(results: Results) -> list[Figure]:
    """Return a trace with a triangle in the first epoch of each layer that has a ceiling below 1."""
    names, ceilings = get_layer_points(results, _get_ceiling, side=None)
    if not names:
        return []
    outline = {"color": style.FIXED_DARK_COLOR, "width": 1}
    trace = style.build_line_trace(
        f"Has a ceiling ({_format_range(ceilings)})",
        names,
        [1] * len(names),
        style.TEXT_COLOR,
        mode="markers",
        marker={"symbol": "triangle-up", "size": 8, "color": style.FIXED_LIGHT_COLOR, "line": outline},
        text=[f"{ceiling:.2f}" for ceiling in ceilings],
        hovertemplate="%{x} has a maximum saturation of <b>%{text}</b><extra></extra>",
    )
    return [trace | build_layer_customdata(names)]


def plot_saturation_by_epoch(results: Results, split: Split, metric_name: str = "saturation") -> Figure:
    """Plot saturation, or another spectral metric, as a heat map of layers by epochs."""
    names, values = _get_epoch_values(results, split, metric_name, side=None)
    epochs = list(range(1, max(map(max, values), default=0) + 1))
    columns = [[by_epoch.get(epoch) for epoch in epochs] for by_epoch in values]
    scale: Figure = {"zmin": 0, "zmax": 1}
    if metric_name != "saturation":
        scale = {
            "colorbar": style.COLOR_BAR | {"title": {"text": get_metric(metric_name).title, "side": "right"}}
        }
    figure = build_epoch_heatmap(results, names, epochs, columns, *_build_ceiling_markers(results), **scale)
    if names:  # autorange would add padding for the ceiling markers
        figure["layout"]["yaxis"]["range"] = [epochs[0] - 0.5, epochs[-1] + 0.5]
    return figure


def format_by_epoch_caption(results: Results) -> str:
    """Describe `plot_saturation_by_epoch`, including why a layer with a ceiling has a dark stripe."""
    caption = STREAMED_CAPTION if results.origin == "server" else "Streamed during each epoch."
    _, ceilings = get_layer_points(results, _get_ceiling, side=None)
    if not ceilings:
        return caption
    return (
        f"{caption} A layer with a triangle has more channels than inputs, so its saturation has a ceiling "
        f"({_format_range(ceilings)}), and a dark stripe does not imply unused capacity."
    )


def _get_ablation_accuracy(layer: LayerResult, downsampling: Downsampling, size: int) -> float | None:
    matches = (
        probe for probe in layer.probe_ablation if (probe.downsampling, probe.size) == (downsampling, size)
    )
    return next((probe.accuracy for probe in matches), None)


def plot_probe_ablation(results: Results, downsampling: Downsampling) -> Figure:
    """Plot one line per map size. The y-range is the same for every `downsampling`, for comparison."""
    probes = [probe for layer in results.layers for probe in layer.probe_ablation]
    sizes = sorted({probe.size for probe in probes})
    traces = []
    for size, color in zip(sizes, style.sample_color_scale(len(sizes)), strict=True):
        get_accuracy = partial(_get_ablation_accuracy, downsampling=downsampling, size=size)
        traces += build_layer_traces(results, f"{size} × {size}", get_accuracy, color, ".1%")
    scores = [results.test_accuracy, *(probe.accuracy for probe in probes)]
    accuracies = [score for score in scores if score is not None] or [0, 1]
    yaxis = {
        "title": f"Probe accuracy, {DOWNSAMPLING_LABELS[downsampling]}",
        "tickformat": ".1~%",
        "range": [min(accuracies) - 0.02, max(accuracies) + 0.02],
    }
    return build_layer_figure(results, traces, yaxis, *_build_accuracy_shapes(results))


def plot_learning_curves(results: Results, quantity: str) -> Figure:
    """Plot the training and test `quantity`, which is "accuracy" or "loss", by epoch."""
    epochs, traces = [epoch.epoch for epoch in results.epochs], []
    for field, suffix, dash in ((quantity, "", "solid"), (f"top5_{quantity}", ", top-5", "dot")):
        for index, (name, split) in enumerate((("Training", "train"), ("Test", "test"))):
            values = [getattr(epoch, f"{split}_{field}", None) for epoch in results.epochs]
            if any(value is not None for value in values):
                color = style.get_color(index)
                traces.append(
                    style.build_line_trace(name + suffix, epochs, values, color, dash, connectgaps=True)
                )
    yaxis: Figure = {"title": quantity.capitalize()}
    yaxis |= (
        {"tickformat": ".1~%"}
        if quantity == "accuracy"
        else {"hoverformat": LOSS_FORMAT, "rangemode": "tozero"}
    )
    return style.build_figure(
        traces, build_epoch_axis(results), yaxis, get_empty_message(results), hovermode="x unified"
    )
