"""The architecture edits that advice can propose, each with the size of the resulting network."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.border import find_layers_past_border
from layerspectra.findings.spec_edits import (
    compute_narrowed_widths,
    find_productive_resolution,
    get_edit_settings,
)
from layerspectra.graph.trace import Graph
from layerspectra.models.truncation import list_distinct_cuts
from layerspectra.record import AdviceInputs, SpecEdit, Structure
from layerspectra.spec import MAX_RESOLUTION, ModelSpec
from layerspectra.spec.model import FAMILY_OPTIONS

type StructureBuilder = Callable[[ModelSpec, int], Structure]  # takes a spec and a resolution


@contextmanager
def record_failure(error_messages: list[str], prefix: str) -> Iterator[None]:
    """Append any exception to `error_messages`, so that an optional step cannot fail the run."""
    try:
        yield
    except Exception as error:  # a library's or a user's model can raise any exception
        reason = str(error) if isinstance(error, LayerSpectraError) else f"{type(error).__name__}: {error}"
        error_messages.append(f"{prefix}: {' '.join(reason.split())[:300].removesuffix('.')}.")


def list_edit_candidates(
    spec: ModelSpec,
    graph: Graph,
    build_structure: StructureBuilder,
    component_counts: Mapping[str, int] | None = None,
) -> AdviceInputs:
    """List the applicable edits. Narrowing requires `component_counts`, each layer's measured k."""
    advice_inputs, structure = AdviceInputs(), graph.structure
    if not spec.is_classifier:
        return advice_inputs

    def add_edit(**edit_fields: Any) -> None:
        edit = SpecEdit(**edit_fields, parameters=0, compute=0, layers_past_border=0)
        settings = get_edit_settings(edit, spec)
        resolution = settings.pop("data.resolution", structure.resolution)
        model_settings = {path.removeprefix("model."): value for path, value in settings.items()}
        edited = build_structure(ModelSpec.model_validate(spec.model_dump() | model_settings), resolution)
        edit.parameters, edit.compute = edited.parameters, sum(layer.compute or 0 for layer in edited.layers)
        edit.layers_past_border = len(find_layers_past_border(edited.layers, resolution))
        advice_inputs.edits.append(edit)

    with record_failure(advice_inputs.problems, "The sizes of the cuts could not be computed"):
        advice_inputs.edits += _iterate_cut_edits(graph)
    if find_layers_past_border(structure.layers, structure.resolution):
        has_stem_option = spec.family in FAMILY_OPTIONS["stem_downsampling"][0]
        if has_stem_option and spec.stem_downsampling and not spec.pretrained:
            with record_failure(advice_inputs.problems, "The stem's downsampling cannot be removed"):
                add_edit(kind="remove-downsampling")
        with record_failure(advice_inputs.problems, "The resolution cannot be raised"):
            if (resolution := find_productive_resolution(structure.layers)) > MAX_RESOLUTION:
                raise LayerSpectraError(
                    f"it would take {resolution:,} px, and the maximum is {MAX_RESOLUTION:,}"
                )
            add_edit(kind="raise-resolution", resolution=resolution)
    with record_failure(advice_inputs.problems, "The model cannot be narrowed"):
        if component_counts and (widths := compute_narrowed_widths(spec, structure.layers, component_counts)):
            add_edit(
                kind="narrow", widths=widths, dimensions={name: component_counts[name] for name in widths}
            )
    return advice_inputs


def _iterate_cut_edits(graph: Graph) -> Iterator[SpecEdit]:
    layers = graph.structure.layers
    names = [layer.name for layer in layers]
    for name, point in list_distinct_cuts(graph).items():
        retained_layers = layers[: names.index(name) + 1]
        yield SpecEdit(
            kind="truncate",
            cut_after=name,
            parameters=point.parameters,
            compute=point.compute,
            layers_past_border=len(find_layers_past_border(retained_layers, graph.structure.resolution)),
        )
