"""Singular values and effective dimension of each class's activations, after or during training."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from layerspectra.engine.activation_collector import FORWARD_PASS_FRACTION
from layerspectra.engine.activation_requests import ActivationRequest, SampleSelection
from layerspectra.engine.context import RunContext
from layerspectra.findings.results_builder import compute_class_means
from layerspectra.measures.singular_values import ColumnBlockMatrix, compute_singular_spectrum
from layerspectra.record import ClassSpectrum, EpochDimension, Record
from layerspectra.runtime.device import get_measurement_device
from layerspectra.spec.analyses import ClassSampleSpec
from layerspectra.stats.spectra import compute_effective_dimension, compute_tracks

SAMPLE_COST = 4


def select_class_samples(context: RunContext, spec: ClassSampleSpec) -> dict[str, SampleSelection]:
    """Return the training samples of each measured class. They depend on neither the model nor its seed."""
    classes, labels = context.setup.classes, context.train.labels
    shuffled = np.random.RandomState(context.spec.data.subset_seed).permutation(len(classes))
    class_sizes = np.bincount(labels, minlength=len(classes))
    selected = sorted(shuffled[class_sizes[shuffled] >= 2][: spec.classes])  # one sample has no variance
    return {
        classes[label]: context.select_samples(
            "train", np.flatnonzero(labels == label)[: spec.images_per_class]
        )
        for label in selected
    }


class ClassSpectraRunner:
    """Yields one record per class, with every layer's spectrum."""

    def request_activations(self, context: RunContext, spec: ClassSampleSpec) -> list[ActivationRequest]:
        return list(_create_requests(context, spec).values())

    def estimate_cost(self, context: RunContext, spec: ClassSampleSpec) -> float:
        return SAMPLE_COST * sum(request.row_count for request in self.request_activations(context, spec))

    def compute_results(self, context: RunContext, spec: ClassSampleSpec) -> Iterator[Record]:
        requests, device = _create_requests(context, spec), get_measurement_device(context.device)
        for number, (class_name, request) in enumerate(requests.items(), start=1):
            detail, spectra = f"class {number} of {len(requests)}", []

            def report_passes(fraction: float, detail: str = detail) -> None:
                context.report_progress(FORWARD_PASS_FRACTION * fraction / len(requests), detail)

            compute_spectrum = partial(_compute_class_spectrum, class_name, device)
            for spectrum in context.collector.map_column_blocks(request, compute_spectrum, report_passes):
                spectra.append(spectrum)
                context.report_progress(
                    (1 - FORWARD_PASS_FRACTION) / len(request.layers) / len(requests), detail
                )
            yield Record(class_spectra=spectra)


class EpochDimensionRunner(ClassSpectraRunner):
    """Yields each layer's means over the classes, for the model after `context.epoch` epochs."""

    def compute_results(self, context: RunContext, spec: ClassSampleSpec) -> Iterator[Record]:
        assert context.epoch is not None
        spectra_by_class = [record.class_spectra for record in super().compute_results(context, spec)]
        yield Record(
            epoch_dimensions=[
                EpochDimension(
                    layer=spectra[0].layer,
                    epoch=context.epoch,
                    samples=sum(spectrum.samples for spectrum in spectra),
                    **compute_class_means(spectra)._asdict(),
                )
                for spectra in zip(*spectra_by_class, strict=True)
            ]
        )


def _create_requests(context: RunContext, spec: ClassSampleSpec) -> dict[str, ActivationRequest]:
    return {
        class_name: ActivationRequest(context.layer_names, [selection], spec.tap)
        for class_name, selection in select_class_samples(context, spec).items()
    }


def _compute_class_spectrum(
    class_name: str, device: torch.device, layer: str, matrix: ColumnBlockMatrix
) -> ClassSpectrum:
    spectrum = compute_singular_spectrum(matrix, device, f"Layer {layer}")
    return ClassSpectrum(
        layer=layer,
        class_name=class_name,
        samples=matrix.shape[0],
        effective_dimension=compute_effective_dimension(spectrum.values),
        centered_effective_dimension=spectrum.centered_effective_dimension,
        tracks=compute_tracks(spectrum.values),
        spectrum=spectrum.values.tolist(),
    )
