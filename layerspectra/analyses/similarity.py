"""Each layer's Gram matrices for a few batches of test samples, from which CKA is derived."""

from collections.abc import Iterator

import numpy as np

from layerspectra.engine.activation_requests import ActivationRequest
from layerspectra.engine.context import RunContext
from layerspectra.measures.cka import compute_batch_entries, sample_batches
from layerspectra.measures.singular_values import ColumnBlockMatrix
from layerspectra.record import GramMatrices, Record
from layerspectra.runtime.device import get_measurement_device
from layerspectra.spec import SimilaritySpec
from layerspectra.stats.cka import MIN_BATCH_SIZE, GramEntries, encode_entries

SAMPLE_COST = 0.7


class SimilarityRunner:
    """Yields one record, or none if the test split is too small."""

    def request_activations(self, context: RunContext, spec: SimilaritySpec) -> list[ActivationRequest]:
        """Return one request per Gram matrix. The samples depend on neither the model nor the resolution."""
        if (sample_count := min(spec.images, len(context.test))) < MIN_BATCH_SIZE:
            return []
        return [
            ActivationRequest(context.layer_names, [context.select_samples("test", indices)], spec.tap)
            for indices in sample_batches(sample_count, spec.batch_size, context.spec.data.subset_seed)
        ]

    def estimate_cost(self, context: RunContext, spec: SimilaritySpec) -> float:
        return SAMPLE_COST * min(spec.images, len(context.test))

    def compute_results(self, context: RunContext, spec: SimilaritySpec) -> Iterator[Record]:
        if not (requests := self.request_activations(context, spec)):
            return

        def compute_entries(name: str, matrix: ColumnBlockMatrix) -> GramEntries:
            return compute_batch_entries(matrix, get_measurement_device(context.device), f"Layer {name}")

        entries_by_batch = []
        for number, request in enumerate(requests, start=1):
            entries_by_batch.append(list(context.collector.map_column_blocks(request, compute_entries)))
            context.report_progress(1 / len(requests), f"batch {number} of {len(requests)}")
        assert context.setup.fingerprint
        yield Record(
            grams=[
                GramMatrices(
                    layer=layer,
                    tap=spec.tap,
                    fingerprint=context.setup.fingerprint,
                    seed=context.spec.data.subset_seed,
                    images=sum(request.row_count for request in requests),
                    batch_size=requests[0].row_count,
                    entries=encode_entries(np.concatenate(entries)),
                )
                for layer, *entries in zip(context.layer_names, *entries_by_batch, strict=True)
            ]
        )
