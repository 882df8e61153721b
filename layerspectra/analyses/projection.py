"""Test metrics of a model whose layers are projected onto their top principal directions."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean
from zlib import crc32

from layerspectra.analyses.reconstructions import render_reconstructions
from layerspectra.analyses.saturation import (
    FROZEN_PASS_SAMPLE_COST,
    has_stored_covariances,
    load_training_covariances,
)
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.engine.evaluation import evaluate_split
from layerspectra.engine.tasks import ReconstructionTask
from layerspectra.graph.taps import ActivationHook
from layerspectra.graph.trace import Graph
from layerspectra.measures.projection import PrincipalSubspace
from layerspectra.models.autoencoder import ENCODING_LAYER
from layerspectra.record import ImageStrip, Projection, Record
from layerspectra.runtime.device import full_precision
from layerspectra.spec import ProjectedLayers, ProjectionMethod, SaturationSpec
from layerspectra.spec.analyses import ProjectionSpec


class ProjectionRunner:
    """Projects all layers of a set at once, onto directions of the unprojected model.

    Its passes modify the activations, so none of them can be shared.
    """

    def request_activations(self, context: RunContext, spec: ProjectionSpec) -> list[ActivationRequest]:
        return []

    def estimate_cost(self, context: RunContext, spec: ProjectionSpec) -> float:
        return FROZEN_PASS_SAMPLE_COST * _count_samples(context, spec)

    def compute_results(self, context: RunContext, spec: ProjectionSpec) -> Iterator[Record]:
        sample_count, detail = _count_samples(context, spec), "covariances"

        def count_samples(count: int) -> None:
            context.report_progress(count / sample_count, detail)

        layer_sets = {layer_set: _select_layers(context.graph, layer_set) for layer_set in spec.layers or ()}
        subspaces = {
            name: PrincipalSubspace(
                covariance, name, context.device, crc32(f"{context.spec.training.seed} {name}".encode())
            )
            for name, covariance in load_training_covariances(context, count_samples).items()
            if any(name in names for names in layer_sets.values())
        }
        for layer_set, method, delta in _list_cases(spec):
            selected, detail = {name: subspaces[name] for name in layer_sets[layer_set]}, f"delta {delta:g}"
            with full_precision(context.device):
                hooks = [
                    ActivationHook([name], "output", subspace.create_projector(delta, method), in_place=True)
                    for name, subspace in selected.items()
                ]
                test = evaluate_split(context, "test", SaturationSpec(enabled=False), count_samples, *hooks)
            metrics = test.evaluator.compute_metrics()
            projection = Projection(
                delta=delta,
                method=method,
                layers=layer_set,
                dimensions=sum(subspace.count_components(delta) for subspace in selected.values()),
                mean_saturation=fmean(
                    subspace.count_components(delta) / subspace.width for subspace in selected.values()
                ),
                test_accuracy=metrics.get("accuracy"),
                test_loss=metrics["loss"],
            )
            record = Record(projections=[projection])
            if isinstance(context.task, ReconstructionTask):
                png = render_reconstructions(context, *hooks)
                record.pictures = [
                    ImageStrip(kind="projected", delta=delta, method=method, layers=layer_set, png=png)
                ]
            yield record


def _list_cases(spec: ProjectionSpec) -> list[tuple[ProjectedLayers, ProjectionMethod, float]]:
    return list(product(spec.layers or (), spec.methods, sorted(spec.deltas, reverse=True)))


def _count_samples(context: RunContext, spec: ProjectionSpec) -> int:
    covariance_samples = 0 if has_stored_covariances(context) else len(context.train)
    return len(_list_cases(spec)) * len(context.test) + covariance_samples


def _select_layers(graph: Graph, layer_set: ProjectedLayers) -> list[str]:
    layers = [layer for layer in graph.structure.layers if layer.name in graph.taps]
    match layer_set:
        case "all":
            return [layer.name for layer in layers]
        case "main":
            return [layer.name for layer in layers if layer.role == "main"]
        case "convolutions":
            return [layer.name for layer in layers if graph.is_convolution(layer.name)]
        case "encoding":
            return [layer.name for layer in layers if layer.name == ENCODING_LAYER]
