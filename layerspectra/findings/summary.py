"""User-facing summary of a run's findings, in two or three sentences."""

from layerspectra.findings.notes import format_layer_range
from layerspectra.schemas.results import Results
from layerspectra.stats.intervals import confidence_interval
from layerspectra.text import LOSS_FORMAT

FEW_TEST_IMAGES = 200  # with fewer, three images cover most of the 2% margin that defines a probe tail
TAIL_EVIDENCE = {
    "saturation": "average at most half the saturation of the earlier layers",
    "probes": "add little or no probe accuracy",
}


def build_summary(results: Results) -> str:
    main_count, sentences = len(results.main_layers), []
    if results.test_accuracy is not None:
        sentences.append(f"Test accuracy is {results.test_accuracy:.1%}.")
    elif results.test_loss is not None and results.layers[-1].role != "output":
        sentences.append(
            f"The model reconstructs the test images with a mean squared error of "
            f"{results.test_loss:{LOSS_FORMAT}}."
        )
    if results.no_tail == "not judged: near chance":
        sentences.append("The layers are not assessed while accuracy is near chance.")
    if tail := results.tail:
        sentences.append(
            f"The last {len(results.tail_layers)} of {main_count} main layers ({format_layer_range(tail)}) "
            f"{TAIL_EVIDENCE[tail.source]}, and contain {results.tail_share:.0%} of the parameters."
        )
        if (probe_tail := results.probe_tail) and probe_tail.first_layer != tail.first_layer:
            sentences.append(f"The probe tail starts at {probe_tail.first_layer}.")
    elif results.no_tail and results.no_tail.startswith("none"):
        sentences.append(f"The {main_count} main layers show no tail{results.no_tail.removeprefix('none')}.")
    if results.border_layer:
        sentences.append(
            f"At {results.border_layer}, the input's receptive field exceeds the image on every path."
        )
    elif results.drop_off:
        sentences.append(f"Uncentered effective dimension peaks at {results.drop_off.peak_layer}.")
    return " ".join(sentences)


def build_caveat(results: Results) -> str | None:
    """Return a warning if the probe tail is based on fewer than `FEW_TEST_IMAGES` test images."""
    image_count = results.probe_samples.get("test", 0)
    if not (results.probe_tail and 0 < image_count < FEW_TEST_IMAGES):
        return None
    best_accuracy = max(layer.probe_accuracy or 0 for layer in results.main_layers)
    low, high = confidence_interval(best_accuracy, image_count)
    return (
        f"With only {image_count:,} test images, the best probe's accuracy could be from {low:.0%} to "
        f"{high:.0%}, so the probe tail is uncertain."
    )
