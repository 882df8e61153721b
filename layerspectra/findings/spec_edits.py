"""The resolution, widths and spec that an advised edit produces. The thresholds are not from the papers."""

from collections.abc import Iterable, Mapping
from typing import Any

from layerspectra.record import Layer, SpecEdit
from layerspectra.spec import ModelSpec, RunSpec
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra.spec.sweep import apply_settings
from layerspectra.spec.widths import get_width_groups

NARROW_DELTA = 0.99  # independent of the run's delta, because the next two thresholds assume this value
SPARSE_FRACTION = 0.3  # of a layer's saturation ceiling
WIDTH_HEADROOM = 2  # multiple of the component count k
WIDTH_STEP = 8  # channels
MAX_RESOLUTION_STEP = 32  # pixels; a multiple of 32 can be halved five times


def _round_up(value: int, step: int) -> int:
    return -(-value // step) * step


def find_productive_resolution(layers: Iterable[Layer]) -> int:
    """Return a round resolution with no main layer past the border, at most 25% above the minimum."""
    minimum = max(
        layer.input_field.min or 1 for layer in layers if layer.role == "main" and layer.input_field
    )
    return _round_up(minimum, min(MAX_RESOLUTION_STEP, 2 ** max(minimum.bit_length() - 3, 0)))


def can_narrow(spec: ModelSpec) -> bool:
    """Return whether the model's widths can change. Uploaded weights fix them."""
    return spec.is_classifier and not spec.weights and bool(get_width_groups(spec))


def compute_narrowed_widths(
    spec: ModelSpec, layers: Iterable[Layer], dimensions: Mapping[str, int]
) -> dict[str, int]:
    """Return smaller widths for each width group whose layers all have a k far below their ceiling."""
    layers_by_name, widths = {layer.name: layer for layer in layers}, dict[str, int]()
    for group in get_width_groups(spec):
        # A cut may have removed some of the group's layers.
        members = [layers_by_name[name] for name in group.layers if name in layers_by_name]
        if members and all(_is_sparse(layer, dimensions.get(layer.name)) for layer in members):
            counts = [dimensions[layer.name] for layer in members]
            # A residual stream must fit the sum of its layers' subspaces, even if they are orthogonal.
            width = _round_up(max(WIDTH_HEADROOM * max(counts), sum(counts), 1), WIDTH_STEP)
            widths |= {layer.name: width for layer in members if width < layer.width}
    return widths


def _is_sparse(layer: Layer, component_count: int | None) -> bool:
    max_rank = min(layer.width, layer.fan_in or layer.width)
    return component_count is not None and component_count <= SPARSE_FRACTION * max_rank


def get_edit_settings(edit: SpecEdit, model: ModelSpec) -> dict[str, Any]:
    """Return the settings that `edit` changes, keyed by dotted path."""
    match edit.kind:
        case "truncate":
            return {"model.cut_after": edit.cut_after}
        case "remove-downsampling":
            return {"model.stem_downsampling": False}
        case "raise-resolution":
            return {"data.resolution": edit.resolution}
        case "narrow":
            groups = [group.layers for group in get_width_groups(model) if edit.widths.keys() & group.layers]
            replaced = {name for group in groups for name in group}
            unchanged = {name: width for name, width in model.widths.items() if name not in replaced}
            return {"model.widths": unchanged | edit.widths}


def apply_edit(spec: RunSpec, edit: SpecEdit, label: str) -> RunSpec:
    """Return `spec` with `edit` applied. A default name is updated; any other gets `label` appended."""
    edited = RunSpec.model_validate(apply_settings(spec.model_dump(), get_edit_settings(edit, spec.model)))
    if name := spec.name:
        if name.startswith(f"{spec.model_title} on "):
            name = edited.model_title + name.removeprefix(spec.model_title)
            name = name.replace(f", {spec.data.resolution} px", f", {edited.data.resolution} px")
        if name == spec.name or len(name) > MAX_NAME_LENGTH:
            suffix = f", {label}"[: MAX_NAME_LENGTH // 2]
            name = spec.name[: MAX_NAME_LENGTH - len(suffix)] + suffix
        edited.name = name
    return edited
