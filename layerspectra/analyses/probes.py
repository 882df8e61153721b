"""Linear probes on the input and on every layer, at one feature-map size or at several."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from warnings import catch_warnings

from torch import Tensor

from layerspectra.engine.activation_collector import FORWARD_PASS_FRACTION
from layerspectra.engine.activation_requests import ActivationRequest, SampleSelection
from layerspectra.engine.context import ProgressCallback, RunContext
from layerspectra.measures.probes import score_probe
from layerspectra.record import AblatedProbe, Probe, Record
from layerspectra.spec import Solver
from layerspectra.spec.analyses import ProbeAblationSpec, ProbeSpec, ProbingSpec

SAMPLE_COSTS = {"validated": 3, "saga": 75}  # at the default size of 4 x 4
WORKSPACE_BYTES_PER_LOGIT = 32


class ProbeRunner:
    """Yields one record per layer."""

    def request_activations(self, context: RunContext, spec: ProbeSpec) -> list[ActivationRequest]:
        return [replace(_create_request(context, spec), size=spec.size, downsampling=spec.downsampling)]

    def estimate_cost(self, context: RunContext, spec: ProbeSpec) -> float:
        return _estimate_cost(context, spec)

    def compute_results(self, context: RunContext, spec: ProbeSpec) -> Iterator[Record]:
        (request,) = self.request_activations(context, spec)
        for probe in fit_probes(context, request, spec.solver, context.report_progress):
            yield Record(probes=[probe])


class ProbeAblationRunner:
    """Yields one record for each size and kind of downsampling."""

    def request_activations(self, context: RunContext, spec: ProbeAblationSpec) -> list[ActivationRequest]:
        """A layer that is not downsampled gives the same probe at all larger sizes, and is fitted once."""
        request, requests = _create_request(context, spec), []
        full_counts, layers = request.count_features(context.graph), request.layers
        for size in sorted(spec.sizes):
            for downsampling in spec.downsampling:
                requests.append(replace(request, layers=layers, size=size, downsampling=downsampling))
                counts = requests[-1].count_features(context.graph)
                layers = [name for name in layers if counts[name] < full_counts[name]]
        return requests

    def estimate_cost(self, context: RunContext, spec: ProbeAblationSpec) -> float:
        return (
            _estimate_cost(context, spec) * len(spec.downsampling) * sum(size**2 for size in spec.sizes) / 16
        )

    def compute_results(self, context: RunContext, spec: ProbeAblationSpec) -> Iterator[Record]:
        requests = self.request_activations(context, spec)
        feature_counts = [sum(request.count_features(context.graph).values()) for request in requests]
        probes: dict[str, Probe] = {}
        for request, feature_count in zip(requests, feature_counts, strict=True):
            label, weight = f"{request.downsampling} {request.size}", feature_count / sum(feature_counts)

            def report_progress(
                fraction: float, detail: str, label: str = label, weight: float = weight
            ) -> None:
                context.report_progress(weight * fraction, f"{label}, {detail}")

            probes |= {
                probe.layer: probe for probe in fit_probes(context, request, spec.solver, report_progress)
            }
            fields = {"size": request.size, "downsampling": request.downsampling, "confusion": None}
            yield Record(
                ablated_probes=[
                    AblatedProbe.model_validate(dict(probe) | fields) for probe in probes.values()
                ]
            )


def select_probe_samples(context: RunContext, max_images: int) -> Sequence[SampleSelection]:
    """Return the training and the test samples of a probe."""
    return context.select_samples("train", max_images), context.select_samples("test", max_images)


def fit_probes(
    context: RunContext, request: ActivationRequest, solver: Solver, report_progress: ProgressCallback
) -> Iterator[Probe]:
    """Fit and score a probe on each layer of `request`, whose samples are from `select_probe_samples`."""
    train_labels, test_labels = map(context.get_labels, request.samples)
    train_count, total_features = len(train_labels), sum(request.count_features(context.graph).values())

    def fit_layer(name: str, matrix: Tensor) -> Probe:
        score = score_probe(
            matrix[:train_count], train_labels, matrix[train_count:], test_labels, f"Layer {name}", solver
        )
        confusion = Counter(zip(test_labels.tolist(), score.predicted.tolist(), strict=True))
        return Probe(
            layer=name,
            accuracy=score.accuracy,
            features=matrix.shape[1],
            train_samples=train_count,
            test_samples=len(test_labels),
            penalty=score.penalty,
            confusion=[(*cell, count) for cell, count in sorted(confusion.items())],
        )

    def report_passes(fraction: float) -> None:
        report_progress(FORWARD_PASS_FRACTION * fraction, "collecting activations")

    workspace_bytes = WORKSPACE_BYTES_PER_LOGIT * train_count * len(context.setup.classes)
    with catch_warnings():  # SAGA adds a warning filter, which its threads cannot each restore safely
        for probe in context.collector.map_matrices(request, fit_layer, workspace_bytes, report_passes):
            yield probe
            report_progress((1 - FORWARD_PASS_FRACTION) * probe.features / total_features, probe.layer)


def _create_request(context: RunContext, spec: ProbingSpec) -> ActivationRequest:
    layers = [layer.name for layer in context.graph.structure.layers if layer.role != "output"]
    return ActivationRequest(layers, select_probe_samples(context, spec.max_images), spec.tap)


def _estimate_cost(context: RunContext, spec: ProbingSpec) -> float:
    return SAMPLE_COSTS[spec.solver] * _create_request(context, spec).row_count
