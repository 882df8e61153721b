"""Captions of a comparison's plots."""

from collections.abc import Sequence

from layerspectra.reporting.figures.metric_axes import MeasureAxis, get_measure_axis, is_rank_metric
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.comparison.axis import get_layer_positions, is_layer_visible
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import Series, list_members
from layerspectra_frontend.comparison.traces import is_capped

MAX_LISTED_RUNS = 2
SPLIT_DESCRIPTIONS = {
    "train": "training images",
    "test": "test images",
    "both": "training and (dotted) test images",
}
MARKERS_CAPTION = (
    "A tail is a range of final layers that contribute little. From the border on, a layer's input spans the "
    "whole image by every path."
)
SEEDS_CAPTION = (
    "The mean of n seeds, with a band of one standard deviation. A tail is fainter if only some seeds "
    "have it."
)
EPOCH_CAPTION = (
    "Only saturation, its tail and the other spectral metrics are from this epoch. All other values are from "
    "the final model."
)
FIELD_AXIS_CAPTION = "The axis uses the longest path, and the border the shortest. Dense layers are omitted."
SIGNATURE_CAPTION = (
    "Bars are saturation and the line is probe accuracy, where measured. A dashed line marks a border, and "
    "shading a tail."
)


def _describe_spectral_source(all_series: Sequence[Series], view: ViewOptions) -> str:
    uses_fallback = [bool(member.fallback_epoch) for member in list_members(all_series)]
    if view.epoch:
        source = f"streamed during epoch {view.epoch}"
    elif uses_fallback and all(uses_fallback):
        source = "streamed during the latest epoch"
    else:
        source = "in a frozen pass" + (", or else in the latest epoch" if any(uses_fallback) else "")
    return f"From the {SPLIT_DESCRIPTIONS[view.split]} {source}."


def _describe_unmeasured_series(all_series: Sequence[Series], measure: MeasureAxis) -> str:
    labels = [
        series.label
        for series in all_series
        if all(measure.get_value(layer) is None for layer in series.members[0].results.layers)
    ]
    if not labels or len(labels) == len(all_series):  # an empty panel has its own message
        return ""
    runs = "; ".join(labels) if len(labels) <= MAX_LISTED_RUNS else f"{len(labels)} of these runs"
    return f"No values for {runs}."


def _build_measure_caption(all_series: Sequence[Series], key: str, view: ViewOptions) -> tuple[str, str]:
    measure = get_measure_axis(key, view)
    sentences = [measure.description]
    if measure.is_spectral:
        sentences.append(_describe_spectral_source(all_series, view))
    if view.ceiling and key == "saturation":
        sentences.append("Divided by the maximum that the layer's inputs allow, as in tail detection.")
    elif view.ceiling and measure.metric and is_rank_metric(measure.metric):
        sentences.append("Divided by the layer's maximum rank.")
    if key == "dimension" and view.centered:
        sentences.append("Centered: each class's mean is subtracted.")
    if key == "dimension" and view.classes:
        sentences.append("Thin lines are single classes.")
    sentences.append(_describe_unmeasured_series(all_series, measure))
    return measure.title, " ".join(filter(None, sentences))


def _describe_hollow_points(all_series: Sequence[Series], view: ViewOptions) -> str:
    layers = []
    for series in all_series:
        results = series.members[0].results
        positions = get_layer_positions(results, view.axis)
        layers += [
            layer for layer in results.layers if layer.name in positions and is_layer_visible(layer, view)
        ]
    saturated = [layer for layer in layers if layer.saturation is not None and "saturation" in view.measures]
    has_capped = not view.ceiling and any(layer.role == "main" and is_capped(layer) for layer in saturated)
    cases = {
        "side layers": any(layer.role == "side" for layer in layers),
        "the head's saturation": any(layer.role == "head" for layer in saturated),
        "saturation that a layer's fan-in limits to 0.25 or less, which is not unused capacity": has_capped,
    }
    text = "; ".join(case for case, applies in cases.items() if applies)
    return text and f"{text[0].upper()}{text[1:]}."


def build_captions(all_series: Sequence[Series], view: ViewOptions) -> list[tuple[str, str]]:
    """Return a (title, text) pair for each measure of the main figure, and for each kind of mark in it."""
    captions = [_build_measure_caption(all_series, key, view) for key in view.measures]
    captions.append(("Tails and borders", MARKERS_CAPTION))
    if hollow_points := _describe_hollow_points(all_series, view):
        captions.append(("Hollow points", hollow_points))
    if any(len(series.members) > 1 for series in all_series):
        captions.append(("Seeds", SEEDS_CAPTION))
    if view.epoch:
        captions.append(("Epoch", EPOCH_CAPTION))
    if view.axis == "field":
        captions.append(("Axis", FIELD_AXIS_CAPTION))
    return captions


def format_run_plot_caption(view: ViewOptions) -> str:
    """Return the caption that all per-run plots share."""
    images = "test images" if view.split == "test" else "training images"
    if view.each == "signature":
        delta = f"delta {view.delta:.12g}" if view.delta else "each run's own delta"
        return f"{SIGNATURE_CAPTION} Saturation is on the {images}, at {delta}."
    if view.each == "diagram":
        measure = get_measure_axis(view.diagram)
        caption = f"Each box is a layer, sized by width and colored by {measure.title.lower()}."
        return f"{caption} {measure.description}"
    measure = get_measure_axis(view.heat)
    scale = "at each run's own delta."
    if view.heat != "saturation":
        scale = f"on each run's own color scale. {measure.description}"
    return (
        f"{measure.title} in every epoch, on the {images}, {scale} A layer with a triangle has a ceiling, "
        "so a dark stripe does not imply unused capacity."
    )


def format_run_finding(displayed: DisplayedRun, view: ViewOptions) -> str:
    """Return the run's summary, naming the epoch if its saturation is not from the frozen pass."""
    if view.each == "heat":
        return displayed.stored_results.finding
    if not (epoch := view.epoch or displayed.fallback_epoch):
        return displayed.results.finding
    is_measured = any(layer.saturation is not None for layer in displayed.results.layers)
    source = (
        f"Saturation is from epoch {epoch}." if is_measured else f"There is no saturation for epoch {epoch}."
    )
    return f"{displayed.results.finding} {source}".strip()
