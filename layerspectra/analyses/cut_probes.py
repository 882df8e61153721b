"""Probes on the input that a new head would receive, at each cut point of the network."""

from layerspectra.analyses.probes import fit_probes, select_probe_samples
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.engine.tasks import ClassificationTask
from layerspectra.models.truncation import list_distinct_cuts
from layerspectra.record import Probe
from layerspectra.spec.registry import Capability


def is_trained_classifier(context: RunContext) -> bool:
    """Return whether a worker trains this model as a classifier."""
    return isinstance(context.task, ClassificationTask) and Capability.TRAINING_LOOP in context.capabilities


def request_head_inputs(context: RunContext, max_images: int) -> list[ActivationRequest]:
    """Return the request for all cut points, or none if there is nothing to probe."""
    cuts = list_distinct_cuts(context.graph) if is_trained_classifier(context) else {}
    if not (layers := [name for name in context.layer_names if name in cuts]):
        return []
    # Pooling to size 1 would keep a class token separate, whereas a new head averages it with the others.
    return [
        ActivationRequest(layers, select_probe_samples(context, max_images), "block", downsampling="mean")
    ]


def fit_cut_probes(context: RunContext, max_images: int) -> list[Probe]:
    return [
        probe.model_copy(update={"confusion": None})
        for request in request_head_inputs(context, max_images)
        for probe in fit_probes(context, request, "validated", context.report_progress)
    ]
