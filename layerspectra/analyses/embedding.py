"""A t-SNE of each layer's activations, for the training samples of a few classes."""

from collections.abc import Iterator

import numpy as np

from layerspectra.analyses.class_spectra import select_class_samples
from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.measures.singular_values import ColumnBlockMatrix
from layerspectra.measures.tsne import compute_tsne
from layerspectra.record import Embedding, Record
from layerspectra.runtime.device import get_measurement_device
from layerspectra.spec.analyses import EmbeddingSpec

SAMPLE_COST = 100


class EmbeddingRunner:
    """Yields one record per layer."""

    def request_activations(self, context: RunContext, spec: EmbeddingSpec) -> list[ActivationRequest]:
        selections = select_class_samples(context, spec).values()
        samples = context.select_samples(
            "train", (index for selection in selections for index in selection.indices)
        )
        return [ActivationRequest(context.layer_names, [samples], spec.tap)] if selections else []

    def estimate_cost(self, context: RunContext, spec: EmbeddingSpec) -> float:
        return SAMPLE_COST * sum(request.row_count for request in self.request_activations(context, spec))

    def compute_results(self, context: RunContext, spec: EmbeddingSpec) -> Iterator[Record]:
        selections, device = select_class_samples(context, spec), get_measurement_device(context.device)
        class_ends = np.cumsum([len(selection.indices) for selection in selections.values()])

        def embed_layer(name: str, matrix: ColumnBlockMatrix) -> Embedding:
            points = compute_tsne(matrix, device, spec.perplexity, f"Layer {name}").round(3)
            class_points = (part.tolist() for part in np.split(points, class_ends[:-1]))
            return Embedding(layer=name, points=dict(zip(selections, class_points, strict=True)))

        for request in self.request_activations(context, spec):
            for embedding in context.collector.map_column_blocks(request, embed_layer):
                yield Record(embeddings=[embedding])
                context.report_progress(1 / len(request.layers), embedding.layer)
