"""One epoch of training and testing with saturation: against delve, and against our loop without it."""

from collections.abc import Iterator
from functools import partial
from math import ceil
from statistics import geometric_mean, median, quantiles
from time import perf_counter
from typing import Any

from benchmarks.speed import peer
from benchmarks.speed.harness import Harness, print_header, print_row, select_analyses
from benchmarks.speed.whole_run import build_peer_inputs
from layerspectra.engine.batch_norm_calibration import CALIBRATION_STEPS
from layerspectra.engine.context_factory import TrainingContext
from layerspectra.record import Checkpoint, Record, Saturation
from layerspectra.training.loop import train_epochs

MODELS = ("vgg16", "resnet18", "densenet18", "mlp12")
PAIRS_PER_REPEAT = 5
UNLIMITED_EPOCHS = 1000


def iterate_epochs(context: TrainingContext) -> Iterator[Checkpoint]:
    """Train with LayerSpectra's loop, one epoch and its checkpoint per iteration."""
    return (message for message in train_epochs(context, lambda *_: None) if isinstance(message, Checkpoint))


def _start_training(harness: Harness, model: str, tracked: bool, precision: str) -> Iterator[Checkpoint]:
    """Return the epoch iterator, advanced past the first epochs, which also recalibrate batch norm."""
    analyses = select_analyses("saturation") if tracked else select_analyses()
    training = {"epochs": UNLIMITED_EPOCHS, "precision": precision}
    context = harness.create_context(harness.build_spec(model, training=training, analyses=analyses))
    epochs = iterate_epochs(context)
    for _ in range(max(ceil(CALIBRATION_STEPS / context.train.count_steps(peer.BATCH_SIZE)) - 1, 1)):
        next(epochs)
    return epochs


def benchmark_epoch(harness: Harness) -> None:
    print_header("One epoch", "Model", "Ours", "With delve", "Ratio", "Ratio in float32")
    ratios = []
    for model in MODELS:
        peer_inputs = build_peer_inputs(harness, harness.create_context(harness.build_spec(model)))
        loops: dict[str, Iterator[Any]] = {
            "ours": _start_training(harness, model, True, "auto"),
            "float32": _start_training(harness, model, True, "float32"),
            "peer": peer.iterate_epochs(peer_inputs, harness.device),
        }
        next(loops["peer"])
        seconds, _ = harness.time_variants({name: partial(next, epochs) for name, epochs in loops.items()})
        ratios.append([seconds["peer"] / seconds["ours"], seconds["peer"] / seconds["float32"]])
        ratio_cells = [f"{ratio:.2f}x" for ratio in ratios[-1]]
        print_row(model, f"{seconds['ours']:.2f} s", f"{seconds['peer']:.2f} s", *ratio_cells)
    means = [geometric_mean(column) for column in zip(*ratios, strict=True)]
    print_row("Geometric mean", "", "", *(f"{mean:.2f}x" for mean in means))


def _time_epoch(epochs: Iterator[Checkpoint]) -> float:
    start_time = perf_counter()
    next(epochs)
    return perf_counter() - start_time


def benchmark_tracking(harness: Harness) -> None:
    """The overhead is smaller than the machine's drift, so it is computed within each pair of epochs."""
    title = f"Tracking, on {harness.train_images:,} images"
    print_header(title, "Model", "Untracked epoch", "Overhead", "Quartiles")
    ratios = []
    for model in MODELS:
        tracked, untracked = (_start_training(harness, model, flag, "auto") for flag in (True, False))
        pair_count = PAIRS_PER_REPEAT * harness.repeats
        pairs = [(_time_epoch(tracked), _time_epoch(untracked)) for _ in range(pair_count)]
        overheads = [seconds / baseline - 1 for seconds, baseline in pairs]
        lower, overhead, upper = quantiles(overheads, method="inclusive")
        baseline_seconds = median(baseline for _, baseline in pairs)
        print_row(model, f"{baseline_seconds:.2f} s", f"{overhead:.1%}", f"{lower:.1%} to {upper:.1%}")
        ratios.append(1 + overhead)
    print_row("Geometric mean", "", f"{geometric_mean(ratios) - 1:.1%}", "")


def _collect_saturations(harness: Harness, model: str, batches: str) -> list[Saturation]:
    spec = harness.build_spec(model, analyses=select_analyses() | {"saturation": {"batches": batches}})
    messages = train_epochs(harness.create_context(spec), lambda *_: None)
    return [value for message in messages if isinstance(message, Record) for value in message.saturations]


def benchmark_sampling(harness: Harness) -> None:
    """Measuring does not affect the weights, so both runs produce the same activations."""
    columns = "Model", "Values of k", "Equal", "Sampled minus exact", "Samples read"
    print_header("Sampled saturation, at every layer, epoch and split", *columns)
    for model in MODELS:
        sampled, exact = (_collect_saturations(harness, model, batches) for batches in ("sampled", "all"))
        differences = [
            (estimate.dimensions or 0) - (reference.dimensions or 0)
            for estimate, reference in zip(sampled, exact, strict=True)
        ]
        sampled_count, total_count = (sum(value.samples or 0 for value in run) for run in (sampled, exact))
        difference_range = f"{min(differences):+} to {max(differences):+}"
        print_row(
            model,
            len(differences),
            differences.count(0),
            difference_range,
            f"{sampled_count / total_count:.1%}",
        )
