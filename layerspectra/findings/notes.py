"""User-facing notes on a run's findings, with the caveats that apply to them."""

from collections.abc import Iterator, Sequence

from layerspectra.record import Saturation
from layerspectra.schemas.results import LayerRange, Results

DOWNSAMPLED_PHRASE = "was measured on feature maps downsampled to"
MAX_LISTED_NAMES, MAX_LISTED_RANGES = 20, 3
MAX_MARKER_DISTANCE = 2  # the border and tail starts agree if at most this many main layers apart


def format_layer_range(layer_range: LayerRange) -> str:
    return f"{layer_range.first_layer} to {layer_range.last_layer}"


def format_name_list(names: Sequence[str]) -> str:
    """Join `names` with commas, replacing those after `MAX_LISTED_NAMES` with a count."""
    suffix = f" and {len(names) - MAX_LISTED_NAMES:,} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + suffix


def format_class_sizes(results: Results) -> str:
    """Return the sample count per class, as one number or a range. `class_samples` must not be empty."""
    sizes = results.class_samples.values()
    return " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))


def build_notes(results: Results, near_chance: bool) -> list[str]:
    notes = [
        *(results.setup.caveats if results.setup else ()),
        *_describe_imported_log(results),
        *_describe_unknown_fields(results),
        *_describe_border(results),
        *_describe_tails(results),
        *_describe_marker_disagreement(results),
        *_describe_drop_off(results),
        *_describe_measurement_caveats(results),
    ]
    if near_chance:
        notes.insert(0, "The model is near chance accuracy, so no tail is reported.")
    if results.setup and results.setup.no_accuracy:
        notes.insert(0, results.setup.no_accuracy)
    return notes


def build_downsampling_notes(saturations: Sequence[Saturation]) -> list[str]:
    """Return notes on downsampled feature maps. A repeated frozen pass may have a different `max_side`."""
    max_sides = {saturation.frozen: saturation.max_side for saturation in saturations}
    scopes = {True: " in the frozen pass", False: " by epoch"} if len(set(max_sides.values())) > 1 else {}
    notes = (
        f"Saturation{scopes.get(frozen, '')} {DOWNSAMPLED_PHRASE} at most {side} × {side}."
        for frozen, side in max_sides.items()
        if side
    )
    return list(dict.fromkeys(notes))


def is_imported_log(results: Results) -> bool:
    """Return whether the layers have names but no shapes, as in an imported log."""
    return bool(results.layers) and not any(layer.shape for layer in results.layers)


def describe_delve_counting(widths: Sequence[int | None]) -> str:
    """Describe how the imported saturation of layers with these `widths` differs from delve's values."""
    rule = "delve counts one direction fewer than LayerSpectra"
    if not (unknown_count := widths.count(None)):
        return f"{rule}, so one was added: saturation is 1 / width higher than in the log."
    return (
        f"{rule}. The log lacks the widths of {unknown_count:,} of its {len(widths):,} layers, so their "
        "values are unchanged and 1 / width too low. To correct them, import the log again with the widths."
    )


def _describe_imported_log(results: Results) -> Iterator[str]:
    if is_imported_log(results):
        yield describe_delve_counting([layer.width for layer in results.layers])
        yield (
            "delve 0.1.50 measures only each epoch's last batch, so it underestimates saturation in layers "
            "with few spatial positions."
        )
        yield "A log does not record layer roles or saturation ceilings, so tails cannot be detected."


def _describe_unknown_fields(results: Results) -> Iterator[str]:
    for layer in results.layers:
        if operation := layer.receptive_field.unknown_after:
            suffix = "" if results.border_layer else " There is no border before that layer."
            yield f"The receptive field is unknown from {layer.name}, after {operation}.{suffix}"
            return


def _describe_border(results: Results) -> Iterator[str]:
    if results.border_layer:
        yield (
            f"The border is {results.border_layer}: its input's receptive field exceeds the "
            f"{results.resolution} px image on every path."
        )
    if results.border_layer_by_max not in (None, results.border_layer):
        yield f"By the largest receptive field, the border is {results.border_layer_by_max}."
    if results.border_layer_by_max and not results.sequential:
        yield (
            "This network has several paths. The border predicts unproductive layers reliably only in "
            "sequential networks, and the smallest receptive field decreases after each shortcut."
        )


def _describe_tails(results: Results) -> Iterator[str]:
    if tail := results.saturation_tail:
        note = (
            f"Saturation tail: {format_layer_range(tail)} average at most half the earlier layers' "
            "saturation."
        )
        if tail.start_range:
            note += f" Any start from {format_layer_range(tail.start_range)} fits about as well."
        yield note
    if tail := results.probe_tail:
        yield f"Probe tail: {format_layer_range(tail)} follow a layer with 98% of the best probe accuracy."
        if tail.meaning:
            yield tail.meaning
    low_ranges = [format_layer_range(layer_range) for layer_range in results.low_stretches]
    if len(low_ranges) > MAX_LISTED_RANGES:
        yield (
            f"Saturation is low in {len(low_ranges)} layer ranges but recovers, so these are not tails: "
            f"{format_name_list(low_ranges)}."
        )
    else:
        for low_range in low_ranges:
            yield f"Saturation is low from {low_range} but recovers, so this is not a tail."


def _describe_marker_disagreement(results: Results) -> Iterator[str]:
    main_layers = results.main_layers
    markers: dict[str, str | None] = {}
    # A missing border counts only if all fields are local: global attention rules a border out.
    if results.border_layer or {layer.receptive_field.kind for layer in main_layers} == {"local"}:
        markers["the border"] = results.border_layer
    for marker, tail, values in (
        ("the saturation tail", results.saturation_tail, [layer.saturation for layer in main_layers]),
        ("the probe tail", results.probe_tail, [layer.probe_accuracy for layer in main_layers]),
    ):
        if None not in values:
            markers[marker] = tail.first_layer if tail else None
    indices = {layer.name: index for index, layer in enumerate(main_layers)}
    starts = [indices[name] for name in markers.values() if name]
    if results.tail and (len(starts) < len(markers) or max(starts) - min(starts) > MAX_MARKER_DISTANCE):
        parts = (f"{marker} {f'is at {name}' if name else 'is absent'}" for marker, name in markers.items())
        yield f"The markers disagree: {', '.join(parts)}."


def _describe_drop_off(results: Results) -> Iterator[str]:
    if drop_off := results.drop_off:
        suffix = "" if drop_off.slope is None else f", and drops off with a slope of {drop_off.slope:z.2f}"
        yield f"Effective dimension peaks at {drop_off.peak_layer} ({drop_off.peak:.2f}){suffix}."


def _describe_measurement_caveats(results: Results) -> Iterator[str]:
    if dead := [layer.name for layer in results.layers if "dead" in layer.saturation_flags]:
        yield f"Dead layers (zero variance): {format_name_list(dead)}."
    if undersampled := [layer.name for layer in results.layers if "few-samples" in layer.saturation_flags]:
        yield (
            f"Under five samples per channel, so saturation is underestimated: "
            f"{format_name_list(undersampled)}."
        )
    if results.setup and 0 < len(results.class_samples) < len(results.setup.classes):
        yield (
            f"Effective dimension and its tracks are means over {len(results.class_samples)} of the "
            f"{len(results.setup.classes):,} classes."
        )
    if results.class_samples and min(sizes := results.class_samples.values()) < max(sizes) / 2:
        yield (
            f"Classes have from {format_class_sizes(results)} images. Effective dimension grows with the "
            "sample count, so classes are not directly comparable."
        )
