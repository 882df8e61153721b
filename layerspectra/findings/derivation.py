"""Derivation of tails, summary and notes from the measured layers of a results document."""

from collections.abc import Sequence

from layerspectra.findings import tails
from layerspectra.findings.notes import build_notes
from layerspectra.findings.summary import build_caveat, build_summary
from layerspectra.findings.tail_descriptions import describe_tail_kind
from layerspectra.schemas.results import LayerRange, LayerResult, NoTailReason, Results, Tail
from layerspectra.stats.intervals import is_near_chance

MIN_SAMPLES_PER_CHANNEL = 5
# Keyed by (saturation is usable, probes are usable).
_NO_TAIL_REASONS: dict[tuple[bool, bool], NoTailReason] = {
    (True, True): "none",
    (True, False): "none by saturation",
    (False, True): "none by probes",
    (False, False): "not measured",
}


def set_saturation(layer: LayerResult, saturation: float, samples: int | None) -> None:
    """Set the layer's headline saturation, with its component count, ceiling and flags."""
    layer.saturation, layer.saturation_samples, layer.saturation_flags = saturation, samples, []
    layer.saturation_dimensions = layer.width and round(saturation * layer.width)
    if not layer.width or samples is None:
        return
    # After centering, n samples span at most n - 1 dimensions.
    layer.saturation_ceiling = (
        min(layer.width, layer.fan_in or layer.width, max(samples - 1, 1)) / layer.width
    )
    if saturation == 0:
        layer.saturation_flags.append("dead")
    if samples < MIN_SAMPLES_PER_CHANNEL * layer.width:
        layer.saturation_flags.append("few-samples")


def derive_findings(results: Results, evaluated: bool, epoch: int | None = None) -> None:
    """Set the tails, summary and notes of `results` in place.

    Tails require an `evaluated` model above chance accuracy. If the saturation values are from `epoch`, a
    saturation tail also requires that epoch's accuracy to be above chance.
    """
    results.tail = results.saturation_tail = results.probe_tail = None
    results.low_stretches, results.judged_by = [], []
    epoch_accuracy = next((entry.test_accuracy for entry in results.epochs if entry.epoch == epoch), None)
    near_chance = _is_near_chance(results, results.test_accuracy)
    # Tails apply only to classifiers: a decoder's layers are not trained to improve a probe.
    if near_chance or not evaluated or results.layers[-1].role != "output":
        results.no_tail = "not judged: near chance" if near_chance else "not judged"
    else:
        main_layers = results.main_layers
        has_probes = all(layer.probe_accuracy is not None for layer in main_layers)
        has_saturation = all(layer.saturation is not None for layer in main_layers)
        has_saturation &= not _is_near_chance(results, epoch_accuracy)
        if has_probes:
            results.judged_by.append("probes")
            _add_probe_tail(results)
        if has_saturation:
            results.judged_by.append("saturation")
            _add_saturation_tail(results)
        results.tail = results.saturation_tail or results.probe_tail
        results.no_tail = None if results.tail else _NO_TAIL_REASONS[has_saturation, has_probes]
    tail = results.tail
    results.tail_share = results.get_parameter_fraction_from(tail.first_layer) if tail else None
    results.summary, results.notes = build_summary(results), build_notes(results, near_chance)
    results.summary_caveat = build_caveat(results)


def _is_near_chance(results: Results, accuracy: float | None) -> bool:
    setup = results.setup
    if accuracy is None or not (setup and setup.test_images and setup.chance_accuracy):
        return False
    return is_near_chance(accuracy, setup.test_images, setup.chance_accuracy)


def _add_probe_tail(results: Results) -> None:
    main_layers, model_accuracy = results.main_layers, results.test_accuracy
    accuracies = [layer.probe_accuracy for layer in main_layers if layer.probe_accuracy is not None]
    if not main_layers or (start := tails.find_probe_tail_start(accuracies)) is None:
        return
    samples, sequential = results.probe_samples["test"], bool(results.sequential)
    kind = (
        None
        if model_accuracy is None
        else tails.classify_tail(accuracies, start, samples, model_accuracy, sequential)
    )
    results.probe_tail = Tail(
        first_layer=main_layers[start].name,
        last_layer=main_layers[-1].name,
        source="probes",
        kind=kind,
        meaning=kind and describe_tail_kind(results, kind, accuracies, start),
    )


def _add_saturation_tail(results: Results) -> None:
    main_layers = results.main_layers
    if not (saturations := [layer.saturation_over_ceiling or 0 for layer in main_layers]):
        return

    def to_layer_range(indices: Sequence[int]) -> LayerRange:
        return LayerRange(
            first_layer=main_layers[min(indices)].name, last_layer=main_layers[max(indices)].name
        )

    if starts := tails.find_saturation_tail_starts(saturations):
        results.saturation_tail = Tail(
            first_layer=main_layers[starts[0]].name,
            last_layer=main_layers[-1].name,
            source="saturation",
            kind=results.probe_tail.kind if results.probe_tail else None,
            meaning=results.probe_tail.meaning if results.probe_tail else None,
            start_range=to_layer_range(starts) if len(starts) > 1 else None,
        )
        saturations = saturations[: starts[0]]
    results.low_stretches = list(map(to_layer_range, tails.find_low_saturation_ranges(saturations)))
