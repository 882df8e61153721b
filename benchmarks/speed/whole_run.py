"""A whole run, from submission to results, against the peer's script."""

import json
import sys
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from statistics import fmean, median
from time import perf_counter, sleep
from typing import Any

import torch

from benchmarks.speed.harness import (
    SERVER_WARMUP_SECONDS,
    Harness,
    ResourceUsage,
    monitor_process,
    print_header,
    print_row,
)
from layerspectra.data.sampling import compute_stratified_order
from layerspectra.engine.context_factory import TrainingContext
from layerspectra.schemas.results import ACTIVE_STATUSES, Results

MODELS = ("vgg16", "resnet18")
PHASES = ("Training", "Frozen pass", "Class spectra", "Probes")


@dataclass(frozen=True)
class Comparison:
    """One run of each side, with the same seed."""

    results: Results
    usage: ResourceUsage
    phase_seconds: list[float]
    peer_outputs: dict[str, Any]  # of `peer.run_pipeline`
    peer_usage: ResourceUsage

    def compute_max_k_difference(self) -> int:
        peer_values: dict[str, int] = self.peer_outputs["dimensions"]
        return max(
            abs(layer.saturation_dimensions - peer_values[layer.name])
            for layer in self.results.layers
            if layer.saturation_dimensions is not None
        )

    def compute_max_dimension_error(self) -> float:
        """Return the largest relative error of a layer's mean effective dimension over the peer's classes."""
        errors = []
        for layer in self.results.layers:
            if layer.effective_dimension is not None:
                peer_values = self.peer_outputs["class_dimensions"][layer.name]
                values = [value or 0 for value in layer.effective_dimension_by_class.values()]
                errors.append(abs(fmean(peer_values) / fmean(values[: len(peer_values)]) - 1))
        return max(errors)

    def list_probe_differences(self) -> list[float]:
        """Return each layer's probe accuracy minus SAGA's, in percentage points."""
        return [
            100 * (layer.probe_accuracy - self.peer_outputs["probes"][layer.name])
            for layer in self.results.layers
            if layer.probe_accuracy is not None
        ]


def build_peer_inputs(harness: Harness, untrained: TrainingContext) -> dict[str, Any]:
    """Return the initial weights, images and normalization of `untrained`, for the peer."""
    dataset, spec, splits = harness.dataset, untrained.spec, {}
    for split in dataset.labels:
        image_count = spec.data.train_images if split == "train" else spec.data.test_images
        indices = compute_stratified_order(dataset.labels[split], spec.data.subset_seed)[:image_count]
        splits[split] = dataset.images[split][indices], dataset.labels[split][indices]
    return splits | {
        "mean": untrained.setup.mean,
        "std": untrained.setup.deviation,
        "model": deepcopy(untrained.model).cpu(),
        "seed": spec.training.seed,
        "epochs": spec.training.epochs,
        "normalized": {name: taps["normalized"].site.module for name, taps in untrained.graph.taps.items()},
    }


def compare_with_peer(harness: Harness, spec: Mapping[str, Any], partial_peer: bool = False) -> Comparison:
    """Run `spec` on a new server, then run the peer's script, in full or in part."""
    phase_start_times: dict[str, float] = {}
    with harness.start_server() as (client, server):
        sleep(SERVER_WARMUP_SECONDS)
        with monitor_process(server) as usage:
            run = client.submit(spec)
            while (run := client.run(run.id)).status in ACTIVE_STATUSES:
                phase_start_times.setdefault((run.phase or "").partition(":")[0], perf_counter())
                sleep(0.25)
            results, end_time = client.results(run.id), perf_counter()
    if results.status != "succeeded":
        sys.exit(results.error)
    phase_seconds: list[float] = []
    for phase in reversed(PHASES):  # a phase that no poll observed counts toward the previous one
        start_time = phase_start_times.get(phase, end_time)
        phase_seconds.insert(0, end_time - start_time)
        end_time = start_time

    inputs = build_peer_inputs(harness, harness.create_context(spec))
    inputs |= {"trained": harness.create_context(spec, run.id).model.cpu(), "partial": partial_peer}
    torch.save(inputs, exchange_path := harness.home / "peer")
    command = sys.executable, "-m", "benchmarks.speed.peer", str(exchange_path), str(harness.device)
    _, peer_usage = harness.run_process(*command)
    return Comparison(results, usage, phase_seconds, json.loads(exchange_path.read_text()), peer_usage)


def _print_timings(model: str, comparisons: Sequence[Comparison]) -> None:
    ratios = [item.peer_usage.seconds / item.usage.seconds for item in comparisons]
    phase_cells = [
        f"{median(item.phase_seconds[index] for item in comparisons):.1f} / "
        f"{median(item.peer_outputs['seconds'][index] for item in comparisons):.1f} s"
        for index in range(len(PHASES))
    ]
    print_row(
        model,
        f"{median(item.usage.seconds for item in comparisons):.1f} s",
        f"{median(item.peer_usage.seconds for item in comparisons):.0f} s",
        f"{median(ratios):.1f}x ({min(ratios):.1f} to {max(ratios):.1f})",
        *phase_cells,
        f"{max(item.usage.gigabytes for item in comparisons):.1f} / "
        f"{max(item.peer_usage.gigabytes for item in comparisons):.1f} GB",
    )


def _print_agreement(model: str, comparisons: Sequence[Comparison]) -> None:
    probe_differences = [points for item in comparisons for points in item.list_probe_differences()]
    print_row(
        model,
        max(item.compute_max_k_difference() for item in comparisons),
        f"{max(item.compute_max_dimension_error() for item in comparisons):.0e}",
        f"{min(probe_differences):+.2f} to {max(probe_differences):+.2f} points",
        ", ".join(f"{item.results.test_accuracy:.1%}" for item in comparisons),
        ", ".join(f"{item.peer_outputs['accuracy']:.1%}" for item in comparisons),
    )


def benchmark_whole_run(harness: Harness) -> None:
    comparisons = {
        model: [
            compare_with_peer(harness, harness.build_spec(model, training={"seed": seed}))
            for seed in range(harness.repeats)
        ]
        for model in MODELS
    }
    columns = "Model", "Ours", "Peer", "Ratio (range)", *PHASES, "Peak memory"
    print_header("Whole run, without advice or CKA", *columns)
    for model in MODELS:
        _print_timings(model, comparisons[model])
    differences = "Frozen k difference", "Effective dimension error", "Probe accuracy minus SAGA's"
    print_header("Agreement over all layers and seeds", "Model", *differences, "Accuracy", "Peer's accuracy")
    for model in MODELS:
        _print_agreement(model, comparisons[model])
