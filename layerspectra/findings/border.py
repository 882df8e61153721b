"""The border: the first main layer whose input receptive field exceeds the image size."""

from collections.abc import Iterable
from typing import Literal

from layerspectra.record import Layer

type FieldBound = Literal["min", "max"]


def is_past_border(layer: Layer, resolution: int, by: FieldBound = "min") -> bool:
    """Return whether the receptive field of the layer's input is strictly greater than `resolution`."""
    size = getattr(layer.input_field, by, None)
    return size is not None and size > resolution


def find_layers_past_border(layers: Iterable[Layer], resolution: int, by: FieldBound = "min") -> list[str]:
    """Return the names of the main layers past the border. A shortcut can exclude a later layer."""
    return [layer.name for layer in layers if layer.role == "main" and is_past_border(layer, resolution, by)]


def find_border_layer(layers: Iterable[Layer], resolution: int, by: FieldBound = "min") -> str | None:
    return next(iter(find_layers_past_border(layers, resolution, by)), None)
