"""Construction of a results document from a run's record."""

from collections.abc import Sequence
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple

from layerspectra.findings.advice import add_advice
from layerspectra.findings.border import find_border_layer, is_past_border
from layerspectra.findings.derivation import derive_findings, set_saturation
from layerspectra.findings.drop_off import compute_drop_off
from layerspectra.findings.notes import build_downsampling_notes
from layerspectra.record import (
    TRACKS,
    ClassSpectrum,
    EpochDimension,
    ReceptiveField,
    Record,
    Saturation,
    Structure,
)
from layerspectra.schemas.results import (
    BUILTIN_METRIC_NAMES,
    DimensionHistory,
    EpochSaturation,
    LayerResult,
    ProbeVariant,
    Results,
)
from layerspectra.spec import RunSpec
from layerspectra.stats.cka import compute_similarity
from layerspectra.stats.intervals import confidence_interval
from layerspectra.stats.spectral_metrics import add_spectral_metrics


def build_results(record: Record, spec: RunSpec | None = None) -> Results:
    """Build the results document of a complete or partial `record`. Advice is added only with a `spec`."""
    results = _build_measured_results(record)
    results.latency = record.survey.latency if record.survey else None
    results.similarity = compute_similarity(record.grams, record.grams) if record.grams else None
    _add_plugin_results(results, record)
    if spec:
        add_advice(results, record.survey, spec)
    return results


def _build_measured_results(record: Record) -> Results:
    results = Results(setup=record.setup, epochs=record.epochs, projection=record.projections)
    if record.structure:
        _add_structure(results, record.structure)
    else:
        results.layers = _infer_logged_layers(record.saturations)
    if not (layers := {layer.name: layer for layer in results.layers}):
        return results

    for saturation in record.saturations:
        _add_saturation(layers[saturation.layer], saturation)
    results.class_samples = {spectrum.class_name: spectrum.samples for spectrum in record.class_spectra}
    spectra_by_layer: dict[str, list[ClassSpectrum]] = {}
    for spectrum in record.class_spectra:
        spectra_by_layer.setdefault(spectrum.layer, []).append(spectrum)
    for name, spectra in spectra_by_layer.items():
        _add_class_spectra(layers[name], spectra)
    results.drop_off = compute_drop_off(
        [(layer.name, layer.role, layer.effective_dimension) for layer in results.layers]
    )
    for epoch_dimension in sorted(record.epoch_dimensions, key=attrgetter("epoch")):
        _add_epoch_dimension(layers[epoch_dimension.layer], epoch_dimension)
    for probe in record.probes:
        layer = layers[probe.layer]
        layer.probe_accuracy, layer.probe_features = probe.accuracy, probe.features
        layer.probe_interval = confidence_interval(probe.accuracy, probe.test_samples)
        results.probe_samples = {"train": probe.train_samples, "test": probe.test_samples}
    for probe in sorted(record.ablated_probes, key=lambda probe: (probe.downsampling != "pool", probe.size)):
        interval = confidence_interval(probe.accuracy, probe.test_samples)
        layers[probe.layer].probe_ablation.append(ProbeVariant(**dict(probe), interval=interval))
        results.probe_ablation_samples = {"train": probe.train_samples, "test": probe.test_samples}

    test_images = record.setup.test_images if record.setup else None
    if record.evaluation:
        results = results.model_copy(update=dict(record.evaluation))
        if results.test_accuracy is not None and test_images:
            results.test_interval = confidence_interval(results.test_accuracy, test_images)
    elif record.epochs and not test_images:  # without a test split, no frozen pass will follow
        last_epoch = record.epochs[-1]
        results.test_accuracy = last_epoch.test_accuracy
        results.test_top5_accuracy = last_epoch.test_top5_accuracy
    derive_findings(results, record.evaluation is not None)
    results.notes += build_downsampling_notes(record.saturations)
    return results


def _add_plugin_results(results: Results, record: Record) -> None:
    """Copy all plug-in outputs, and set each layer's headline value of each plug-in metric."""
    results.layer_metrics, results.artifacts = record.layer_metrics, record.artifacts
    layers = {layer.name: layer for layer in results.layers}
    for entry in record.layer_metrics:
        is_headline = entry.epoch is None and entry.class_name is None
        # A report can contain any metric name, but must not shadow a built-in column.
        if is_headline and entry.layer in layers and entry.metric not in BUILTIN_METRIC_NAMES:
            layers[entry.layer].metrics.setdefault(entry.metric, entry.value)


def _add_structure(results: Results, structure: Structure) -> None:
    results.resolution, results.parameters = structure.resolution, structure.parameters
    results.sequential = structure.sequential
    results.border_layer = find_border_layer(structure.layers, structure.resolution)
    results.border_layer_by_max = find_border_layer(structure.layers, structure.resolution, "max")
    results.layers = [
        LayerResult(
            **dict(layer),
            past_border=is_past_border(layer, structure.resolution),
            saturation_ceiling=min(1, layer.fan_in / layer.width) if layer.fan_in else None,
        )
        for layer in structure.layers
    ]
    results.compute = sum(layer.compute or 0 for layer in results.layers)


def _infer_logged_layers(saturations: Sequence[Saturation]) -> list[LayerResult]:
    """Return an imported log's layers in logged order, with width k / saturation where k is known."""
    widths = {
        entry.layer: round(entry.dimensions / entry.saturation)
        if entry.dimensions and entry.saturation
        else None
        for entry in saturations
    }
    field = ReceptiveField(kind="unknown")
    return [
        LayerResult(name=name, role="main", width=width, shape=[], receptive_field=field)
        for name, width in widths.items()
    ]


def _add_saturation(layer: LayerResult, measured: Saturation) -> None:
    if not measured.frozen:
        if (history := layer.saturation_by_epoch.get(measured.split)) is None:
            history = layer.saturation_by_epoch[measured.split] = EpochSaturation()
        if history.epochs or measured.epoch != len(history.saturation) + 1:
            history.epochs = [*history.epoch_numbers, measured.epoch]
        history.saturation.append(measured.saturation)
        history.samples.append(measured.samples)
    elif measured.split == "test":
        layer.test_saturation, layer.test_saturation_samples = measured.saturation, measured.samples
    else:
        set_saturation(layer, measured.saturation, measured.samples)
    add_spectral_metrics(layer, measured)


class ClassMeans(NamedTuple):
    effective_dimension: float | None
    centered_effective_dimension: float | None
    tracks: dict[str, float | None]


def compute_class_means(spectra: Sequence[ClassSpectrum]) -> ClassMeans:
    return ClassMeans(
        _compute_complete_mean([spectrum.effective_dimension for spectrum in spectra]),
        _compute_complete_mean([spectrum.centered_effective_dimension for spectrum in spectra]),
        {index: _compute_complete_mean([spectrum.tracks[index] for spectrum in spectra]) for index in TRACKS},
    )


def _add_class_spectra(layer: LayerResult, spectra: Sequence[ClassSpectrum]) -> None:
    for spectrum in spectra:
        layer.effective_dimension_by_class[spectrum.class_name] = spectrum.effective_dimension
        layer.centered_effective_dimension_by_class[spectrum.class_name] = (
            spectrum.centered_effective_dimension
        )
    means = compute_class_means(spectra)
    layer.effective_dimension, layer.centered_effective_dimension, layer.singular_values = means


def _add_epoch_dimension(layer: LayerResult, measured: EpochDimension) -> None:
    history = layer.dimension_by_epoch = layer.dimension_by_epoch or DimensionHistory()
    history.epochs.append(measured.epoch)
    history.samples.append(measured.samples)
    history.effective_dimension.append(measured.effective_dimension)
    history.centered_effective_dimension.append(measured.centered_effective_dimension)
    history.singular_values.append(measured.tracks)


def _compute_complete_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean, or None if a value is missing: means over different classes are not comparable."""
    present = [value for value in values if value is not None]
    return fmean(present) if len(present) == len(values) else None
