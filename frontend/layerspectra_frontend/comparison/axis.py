"""Positions of layers on the x-axis that compared runs share."""

from itertools import accumulate

from layerspectra.findings.drop_off import compute_relative_depths
from layerspectra.findings.notes import is_imported_log
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.schemas.view import Alignment, ViewOptions

ALIGNMENT_LABELS: dict[Alignment, str] = {
    "depth": "Relative depth",
    "index": "Layer index",
    "field": "Receptive field over resolution",
    "compute": "Cumulative compute",
}
_POWER_OF_TWO_TICKS = {
    2.0**power: f"1/{2**-power}" if power < 0 else str(2**power) for power in range(-10, 11)
}
AXES: dict[Alignment, Figure] = {
    "depth": {"title": "Relative depth (input 0, output 1)"},
    "index": {"title": "Layer index (input 0)"},
    "field": {
        "title": "Largest receptive field over resolution",
        "type": "log",
        "tickvals": list(_POWER_OF_TWO_TICKS),
        "ticktext": list(_POWER_OF_TWO_TICKS.values()),
        "tickangle": 0,
    },
    "compute": {"title": "Cumulative multiply-adds per image", "tickformat": "~s"},
}


def get_layer_positions(results: Results, axis: Alignment) -> dict[str, float]:
    """Return x positions by layer name. On the "field" axis, layers without a local field are omitted."""
    layers = results.layers
    if is_imported_log(results):  # a log omits the input and the output, so their positions stay unused
        divisor = {"depth": len(layers) + 1, "index": 1}.get(axis)
        return {layer.name: index / divisor for index, layer in enumerate(layers, 1)} if divisor else {}
    if axis == "compute":
        totals = accumulate(layer.compute or 0 for layer in layers)
        return {layer.name: total for layer, total in zip(layers, totals, strict=True)}
    if axis == "field":  # uses the maximum, since the minimum drops after each shortcut and is not monotonic
        fields = {layer.name: layer.receptive_field.max for layer in layers}
        return {name: field / (results.resolution or 1) for name, field in fields.items() if field}
    depths = compute_relative_depths([(layer.name, layer.role) for layer in layers])
    divisor = max(len(depths) - 1, 1) if axis == "depth" else 1
    counts = accumulate(layer.role != "side" for layer in layers)
    return {
        layer.name: (count - 1 + (0.5 if layer.role == "side" else 0)) / divisor
        for layer, count in zip(layers, counts, strict=True)
    }


def is_layer_visible(layer: LayerResult, view: ViewOptions) -> bool:
    return {"side": view.side, "head": view.head, "output": view.head}.get(layer.role, True)


def filter_visible_layers(results: Results, view: ViewOptions) -> Results:
    return results.model_copy(
        update={"layers": [layer for layer in results.layers if is_layer_visible(layer, view)]}
    )
