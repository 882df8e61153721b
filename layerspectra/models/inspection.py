"""Static analysis of a model spec: its layers, receptive fields and advice, without data or training."""

from functools import partial

from torch import nn

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.advice import add_preview_advice
from layerspectra.findings.results_builder import build_results
from layerspectra.graph.trace import Graph, trace_graph
from layerspectra.models import third_party
from layerspectra.models.edit_candidates import list_edit_candidates
from layerspectra.models.factory import ResolutionError, build_meta_model, build_model
from layerspectra.models.initial_weights import (
    InitialWeights,
    get_trained_resolution,
    resolve_initial_weights,
)
from layerspectra.models.model_store import ModelStore
from layerspectra.record import SOFTMAX_LAYER, AdviceInputs, Record, Structure
from layerspectra.schemas.results import Results
from layerspectra.spec import ModelSpec, RunSpec


def trace_model(model: nn.Module, spec: ModelSpec, resolution: int, class_count: int) -> Graph:
    """Trace `model`. It must accept `resolution` and, if it is a classifier, have `class_count` outputs."""
    try:
        graph = trace_graph(model, resolution)
    except (LayerSpectraError, AssertionError) as error:  # fixed-size models assert their input size
        raise ResolutionError(f"{str(error).removesuffix('.')}.") from error
    if graph.output_rows_error:
        raise ResolutionError(f"At {resolution} px, {spec.name} {graph.output_rows_error}")
    last_layer = graph.structure.layers[-1]
    if spec.is_classifier and (last_layer.name, last_layer.width) != (SOFTMAX_LAYER, class_count):
        actual = f"{last_layer.width:,}" if last_layer.name == SOFTMAX_LAYER else "an output of another shape"
        raise LayerSpectraError(
            f"{spec.name} must return {class_count:,} class scores per image; got {actual}."
        )
    return graph


def _trace_spec(spec: ModelSpec, resolution: int, class_count: int, model_store: ModelStore | None) -> Graph:
    if error_message := spec.get_resolution_error(resolution):
        raise ResolutionError(error_message)
    try:
        meta_model = build_meta_model(spec, class_count, resolution, model_store)
        return trace_model(meta_model, spec, resolution, class_count)
    except ResolutionError as error:
        if "meta" not in str(error).lower():
            raise
    # The forward pass reads tensor values, so it cannot run on the meta device.
    return trace_model(build_model(spec, class_count, resolution, model_store), spec, resolution, class_count)


def _validate_weights(
    spec: ModelSpec, resolution: int, class_count: int, model_store: ModelStore | None
) -> InitialWeights | None:
    if spec.family and not spec.weights:
        return None  # a built-in model's pretrained weights always match, and checking would import timm
    return resolve_initial_weights(spec, class_count, resolution, model_store)


def compute_structure(
    spec: ModelSpec, resolution: int, class_count: int, model_store: ModelStore | None
) -> Structure:
    """Return the model's structure. Raise if a run could not start with this model and its weights."""
    _validate_weights(spec, resolution, class_count, model_store)
    return _trace_spec(spec, resolution, class_count, model_store).structure


def inspect_model(
    spec: ModelSpec,
    resolution: int,
    class_count: int,
    model_store: ModelStore | None = None,
    base: RunSpec | None = None,
) -> Results:
    """Return the results that need no data, including advice. Nothing is downloaded.

    The advised specs are edits of `base` (default: a run on digits), with this model and resolution.
    """
    results, advice_inputs = describe_model(spec, resolution, class_count, model_store, include_edits=True)
    add_preview_advice(results, advice_inputs, spec, base)
    return results


def describe_model(
    spec: ModelSpec, resolution: int, class_count: int, model_store: ModelStore | None, include_edits: bool
) -> tuple[Results, AdviceInputs]:
    """Return the results without advice and, if `include_edits`, the candidate edits for advice."""
    try:
        graph = _trace_spec(spec, resolution, class_count, model_store)
        weights = _validate_weights(spec, resolution, class_count, model_store)
    except ResolutionError as error:
        config = None if spec.family else third_party.get_pretrained_config(spec)
        if config and config.resolution != resolution:
            raise ResolutionError(f"{error} It was designed for {config.resolution} px.") from error
        raise
    results = build_results(Record(structure=graph.structure))
    if weights:
        results.notes += weights.omission_notes
        uses_uploaded_head = weights.file and spec.is_classifier and not weights.needs_new_head
        if uses_uploaded_head and weights.output_count != class_count:
            results.notes.append(
                f"The weights' head has {weights.output_count:,} classes, not {class_count:,}."
            )
        if (trained_resolution := get_trained_resolution(spec, model_store)) not in (None, resolution):
            results.notes.append(
                f"The weights were trained at {trained_resolution} px, which is their default resolution."
            )
    if "." in spec.name and not (spec.pretrained or spec.weights):
        results.notes.append(
            "The name has a weights tag, but the weights are random unless pretrained is on."
        )
    if not include_edits:
        return results, AdviceInputs()
    build_structure = partial(compute_structure, class_count=class_count, model_store=model_store)
    return results, list_edit_candidates(spec, graph, build_structure)


def choose_default_resolution(
    spec: ModelSpec, dataset_resolution: int, class_count: int, model_store: ModelStore | None = None
) -> int:
    """Prefer the weights' training resolution, then `dataset_resolution`, then the model's native one."""
    if trained_resolution := get_trained_resolution(spec, model_store):
        return trained_resolution
    if spec.family or not (config := third_party.get_pretrained_config(spec)):
        return dataset_resolution
    try:
        _trace_spec(spec, dataset_resolution, class_count, model_store)
        weights = resolve_initial_weights(spec, class_count, dataset_resolution, model_store)
    except LayerSpectraError:
        return config.resolution
    # An upload with the pretrained head size was probably trained at the native resolution.
    return (
        config.resolution if weights and weights.output_count == config.output_count else dataset_resolution
    )
