"""The inputs that advice is derived from: candidate edits, probes at the cut points, and latency."""

from collections.abc import Iterator

from layerspectra.analyses.cut_probes import fit_cut_probes, is_trained_classifier, request_head_inputs
from layerspectra.analyses.latency import measure_latency
from layerspectra.analyses.saturation import has_stored_covariances, load_training_covariances
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.findings.derivation import MIN_SAMPLES_PER_CHANNEL
from layerspectra.findings.spec_edits import NARROW_DELTA, can_narrow
from layerspectra.models.edit_candidates import list_edit_candidates, record_failure
from layerspectra.models.inspection import compute_structure
from layerspectra.record import AdviceInputs, Record, Structure
from layerspectra.spec import ModelSpec
from layerspectra.spec.analyses import AdviceSpec
from layerspectra.stats.spectra import count_components

SAMPLE_COST = 0.6
NO_COVARIANCES_MESSAGE = "Narrowing was not evaluated: it needs saturation over whole feature maps."


class AdviceRunner:
    """Yields one record. A step that fails is listed in it, and does not fail the run."""

    def request_activations(self, context: RunContext, spec: AdviceSpec) -> list[ActivationRequest]:
        return request_head_inputs(context, spec.max_images)

    def estimate_cost(self, context: RunContext, spec: AdviceSpec) -> float:
        return SAMPLE_COST * sum(request.row_count for request in self.request_activations(context, spec))

    def compute_results(self, context: RunContext, spec: AdviceSpec) -> Iterator[Record]:
        inputs = AdviceInputs() if context.spec.model.source == "external" else _list_edits(context)
        with record_failure(inputs.problems, "The cut points could not be probed"):
            inputs.probes = fit_cut_probes(context, spec.max_images)
        with record_failure(inputs.problems, "Latency could not be measured"):
            inputs.latency = measure_latency(context, spec.batch_size)
        yield Record(survey=inputs)


def _list_edits(context: RunContext) -> AdviceInputs:
    failures, dimensions = list[str](), None
    if is_trained_classifier(context) and can_narrow(context.spec.model):
        if has_stored_covariances(context):
            with record_failure(failures, "Narrowing was not evaluated"):
                dimensions = _count_dimensions(context)
        else:
            failures.append(NO_COVARIANCES_MESSAGE)

    def build_structure(model_spec: ModelSpec, resolution: int) -> Structure:
        return compute_structure(model_spec, resolution, len(context.setup.classes), context.model_store)

    inputs = list_edit_candidates(context.spec.model, context.graph, build_structure, dimensions)
    inputs.problems += failures
    return inputs


def _count_dimensions(context: RunContext) -> dict[str, int]:
    """Return k at `NARROW_DELTA` for each layer that has enough samples for a low k to be meaningful."""
    covariances = load_training_covariances(context, lambda _: None)
    return {
        layer.name: count_components(covariances[layer.name].compute_eigenvalues(), NARROW_DELTA)
        for layer in context.graph.structure.layers
        if layer.role in ("main", "side")
        and covariances[layer.name].sample_count >= MIN_SAMPLES_PER_CHANNEL * layer.width
    }
