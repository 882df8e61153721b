"""User-facing titles, reasons and summaries of advice."""

from collections.abc import Sequence

from layerspectra.findings.border import find_layers_past_border
from layerspectra.findings.spec_edits import NARROW_DELTA, SPARSE_FRACTION, WIDTH_HEADROOM
from layerspectra.findings.summary import FEW_TEST_IMAGES
from layerspectra.findings.tails import PLATEAU_RATIO
from layerspectra.record import SpecEdit
from layerspectra.schemas.results import Results
from layerspectra.spec import RunSpec
from layerspectra.text import format_count, pluralize

DISABLED_MESSAGE = "This run has no advice, because that analysis was disabled. Add it to the finished run."
UNFINISHED_MESSAGE = "There is no advice yet: it is the last analysis of a run."
AUTOENCODER_MESSAGE = "An autoencoder gets no advice: borders, tails and probes apply only to classifiers."
PRODUCTIVE_PAST_BORDER_MESSAGE = (
    "The layers past the border show no tail and exceed the probe accuracy at the border, so no advice is "
    "based on the border."
)


def _list_past_border(results: Results) -> list[str]:
    return find_layers_past_border(results.layers, results.resolution or 0)


def _describe_border(results: Results) -> str:
    count = len(_list_past_border(results))
    return (
        f"{count} of {format_count(len(results.main_layers), 'main layer')}, from {results.border_layer}, "
        f"{pluralize(count, 'is', 'are')} past the border at {results.resolution} px."
    )


def get_title_and_label(edit: SpecEdit) -> tuple[str, str]:
    """Return the advice's title, and the suffix for the variant's run name."""
    match edit.kind:
        case "truncate":
            return f"Cut the network after {edit.cut_after}", f"cut after {edit.cut_after}"
        case "remove-downsampling":
            return "Remove the early downsampling", "no stem downsampling"
        case "raise-resolution":
            return f"Raise the resolution to {edit.resolution} px", f"at {edit.resolution} px"
        case "narrow":
            count = len(edit.widths)
            return f"Narrow {count} layers" if count > 1 else f"Narrow {next(iter(edit.widths))}", "narrowed"


def describe_cut(results: Results, removed: Sequence[str]) -> str:
    def quantify_overlap(names: Sequence[str]) -> str | None:
        count = len(set(removed) & set(names))
        if count == len(removed):
            return pluralize(count, "it is", "all are")
        return format_count(count, "is", "are") if count else None

    border = f"past the border, where the receptive field exceeds the {results.resolution} px image"
    regions = {
        border: _list_past_border(results),
        "in the saturation tail": results.tail_layers if results.saturation_tail else [],
    }
    evidence = ", and ".join(
        f"{quantity} {region}" for region, names in regions.items() if (quantity := quantify_overlap(names))
    )
    layers = pluralize(len(removed), "main layer", f"{len(removed)} main layers")
    description = f"This removes the last {layers} ({' to '.join(dict.fromkeys([removed[0], removed[-1]]))})"
    if not evidence:
        return f"{description}."
    is_approximate = not results.sequential and results.test_accuracy is None
    caveat = " With several paths, the border is only approximate." if is_approximate else ""
    return f"{description}: {evidence}.{caveat}"


def describe_probe_evidence(
    layer_name: str, accuracy: float, best_accuracy: float, model_accuracy: float, test_images: int
) -> str:
    """Compare a cut point's probe with the best probe and the model, whose head may use more than a mean."""
    tradeoff = "so expect to trade some accuracy for size"
    if accuracy < PLATEAU_RATIO * best_accuracy:
        comparison = f"against {best_accuracy:.1%} at best, {tradeoff}"
    elif accuracy < PLATEAU_RATIO * model_accuracy:
        comparison = f"against the model's {model_accuracy:.1%}, {tradeoff}"
    elif accuracy < best_accuracy:
        comparison = f"against {best_accuracy:.1%} at best, so little accuracy should be lost"
    else:
        comparison = "and no later probe scores higher"
    caveat = (
        f" With only {test_images} test images, that is uncertain." if test_images < FEW_TEST_IMAGES else ""
    )
    return (
        f"A probe on the average-pooled output of {layer_name} scores {accuracy:.1%}, {comparison}.{caveat}"
    )


def describe_rejected_cut(layer_name: str, accuracy: float, best_accuracy: float) -> str:
    return (
        f"A cut after {layer_name} is not advised: a probe on its average-pooled output scores "
        f"{accuracy:.1%}, against {best_accuracy:.1%} at best."
    )


def describe_undertrained_model(results: Results, best_accuracy: float) -> str:
    return (
        f"The model scores {results.test_accuracy:.1%} but a probe reaches {best_accuracy:.1%}, so the later "
        "layers may appear unproductive only because they are undertrained."
    )


def describe_weak_probes(results: Results, best_accuracy: float) -> str:
    return (
        f"The model scores {results.test_accuracy:.1%} but the probes at its cut points reach only "
        f"{best_accuracy:.1%}, so they cannot estimate the accuracy of a cut. The head may use spatial "
        "information that average pooling discards, or the probes may have too few images per class."
    )


def describe_solved_task(results: Results) -> str:
    return (
        f"At {results.test_accuracy:.1%} accuracy there is too little to gain from a higher resolution or "
        "less downsampling, which add compute."
    )


def describe_enlargement(results: Results, spec: RunSpec, edit: SpecEdit) -> str:
    if edit.kind == "raise-resolution":
        effect = f"At {edit.resolution} px none is, but upscaling an image beyond its size adds no detail."
    else:
        removed = "the first two pooling layers" if spec.model.family == "vgg" else "the stem's downsampling"
        effect = (
            f"Without {removed}, receptive fields grow more slowly, which leaves "
            f"{edit.layers_past_border or 'none'} past the border."
        )
    tail = f" The trained model has a tail from {results.tail.first_layer}." if results.tail else ""
    return f"{_describe_border(results)} {effect}{tail}"


def describe_narrowing(results: Results, edit: SpecEdit) -> str:
    widths = {layer.name: layer.width for layer in results.layers}
    changes = [
        f"{name} uses {edit.dimensions[name]} of {widths[name]} and gets {width}"
        for name, width in edit.widths.items()
    ]
    if len(changes) > 5:
        changes[4:] = [f"and {len(changes) - 4} more"]
    return (
        f"At delta {NARROW_DELTA}, saturation in these layers is at most {SPARSE_FRACTION:.0%} of its "
        f"ceiling. Each layer keeps at least {WIDTH_HEADROOM} times the dimensions that it uses: "
        f"{'; '.join(changes)}."
    )


def describe_untrained_run(results: Results) -> str:
    border = f" {_describe_border(results)}" if results.border_layer else ""
    return f"A run of zero epochs cannot test a change to the network, which would need training.{border}"


def describe_external_run(results: Results) -> str:
    evidence = [_describe_border(results)] if results.border_layer else []
    if results.tail:
        evidence.append(f"The tail starts at {results.tail.first_layer}.")
    if evidence:
        evidence.append("Consider truncating the model there in your own code.")
    return " ".join(["This run was measured elsewhere, so it has no spec that advice could edit.", *evidence])


def _explain_missing_advice(results: Results, has_measurements: bool) -> str:
    if results.border_layer:
        return f"{_describe_border(results)} However, no edit is advised."
    if results.tail:
        return f"There is a tail from {results.tail.first_layer}, but no edit meets the advice thresholds."
    if has_measurements and results.judged_by:
        measures = " or ".join(results.judged_by)
        return f"The network fits: no layer is past the border, and there is no tail by {measures}."
    if all(layer.input_field and layer.input_field.kind == "local" for layer in results.main_layers):
        return (
            f"By its minimum receptive fields the network fits {results.resolution} px: "
            "no layer is past the border."
        )
    suffix = "" if has_measurements else " Advice requires the measurements of a trained model."
    return f"The network has no border, because some receptive fields are global or unknown.{suffix}"


def summarize_advice(results: Results, spec: RunSpec, has_measurements: bool, remarks: Sequence[str]) -> str:
    sentences = []
    if count := len(results.advice):
        basis = "measurements and receptive fields" if has_measurements else "receptive fields alone"
        sentences.append(
            f"{format_count(count, 'variant is', 'variants are')} advised, based on {basis}. "
            f"{pluralize(count, 'It', 'Each')} is a hypothesis until it has been tested."
        )
    elif spec.training.epochs:
        sentences.append(_explain_missing_advice(results, has_measurements))
    if spec.training.epochs and results.no_tail == "not judged: near chance":
        sentences.append("The model is near chance, so its measurements are not used. Train it further.")
    return " ".join([*sentences, *remarks])
