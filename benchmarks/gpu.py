"""Tests and times one GPU, printing Markdown tables as it goes. Exits with a nonzero status on any failure.

Run it on an otherwise idle machine, with `make bench-gpu DATA=DIRECTORY`. To try it on a CPU, add
`--device cpu --width-divisor 8 --images 500 --epochs 2`.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import torch

from benchmarks.speed import eager_loop, peer, training
from benchmarks.speed.harness import (
    CLI_COMMAND,
    DATASET_NAME,
    PEER_ANALYSES,
    SERVER_WARMUP_SECONDS,
    Harness,
    add_arguments,
    open_harness,
    print_header,
    print_row,
    select_analyses,
)
from benchmarks.speed.whole_run import MODELS, PHASES, build_peer_inputs, compare_with_peer
from layerspectra.presets import get_presets
from layerspectra.spec import RunSpec
from layerspectra.spec.sweep import apply_settings
from layerspectra.training.pipeline import run_experiment

PROJECT_ROOT = Path(__file__).parents[1]
# The directories that have tests with the parameter ID "gpu". Collecting the others would require Playwright.
TEST_PATHS = ("tests/unit/layerspectra", "tests/integration/layerspectra")
MAX_TEST_PROCESSES = 8
STEPS_PER_EPOCH = 1000  # the limit for a timed epoch, which a batch size of 16 exceeds on all of CIFAR-10
# Every 13th run of the sweep covers four of its five widths and all four depths.
SWEEP_STRIDE, SWEEP_EPOCHS = 13, 1


def run_tests(harness: Harness) -> None:
    """Run `layerspectra doctor` and the GPU tests. Without a GPU, pytest skips those tests."""
    print("\n## Doctor and GPU tests\n", flush=True)
    process_count = min(torch.get_num_threads(), MAX_TEST_PROCESSES)
    pytest_command = [sys.executable, "-m", "pytest", *TEST_PATHS, "-k", "gpu", "-q", "--tb=short"]
    commands = {
        "doctor": [*CLI_COMMAND, "doctor", "--device", str(harness.device)],
        "pytest": ["env", "OMP_NUM_THREADS=2", *pytest_command, f"--numprocesses={process_count}"],
    }
    failed = [name for name, args in commands.items() if subprocess.run(args, cwd=PROJECT_ROOT).returncode]
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


def benchmark_whole_run(harness: Harness) -> None:
    """Time a run with all default analyses on a real server. The peer would take too long to run in full."""
    title = f"Whole run: {harness.epochs} epochs on {harness.train_images:,} images"
    totals = "Ours", "Peer, measured part", "Peer, extrapolated", "Ratio, extrapolated"
    print_header(title, "Model", *totals, *PHASES, "Accuracy", "k difference", "Effective dimension error")
    for model in MODELS:
        spec = harness.build_spec(model, analyses=select_analyses(*PEER_ANALYSES, "similarity", "advice"))
        comparison = compare_with_peer(harness, spec, partial_peer=True)
        measured, skipped = comparison.peer_outputs["seconds"], comparison.peer_outputs["skipped_seconds"]
        peer_seconds = comparison.peer_usage.seconds + sum(skipped)
        print_row(
            model,
            f"{comparison.usage.seconds:.1f} s",
            f"{comparison.peer_usage.seconds:.0f} s",
            f"{peer_seconds:.0f} s",
            f"{peer_seconds / comparison.usage.seconds:.1f}x",
            *(
                f"{seconds:.1f} / {measured[index] + skipped[index]:.0f} s"
                for index, seconds in enumerate(comparison.phase_seconds)
            ),
            f"{comparison.results.test_accuracy:.1%}",
            comparison.compute_max_k_difference(),
            f"{comparison.compute_max_dimension_error():.0e}",
        )
    print(
        "\nPhases are ours / the peer's; our probes include CKA and advice. The peer ran "
        f"{peer.PARTIAL_EPOCHS} epochs, its whole frozen pass, the spectra of {peer.PARTIAL_CLASSES} class "
        f"and SAGA on {peer.PARTIAL_PROBE_IMAGES:,} images. The remainder is extrapolated linearly."
    )


def benchmark_training(harness: Harness) -> None:
    """Time an epoch with saturation, its test pass and its checkpoint, against a loop without measures."""
    columns = "Model", "Batch size", "Images", "Ours", "Eager loop", "Ratio"
    print_header("One epoch with saturation, against a tuned eager loop", *columns)
    for model in MODELS:
        for batch_size in (128, 16):
            image_count = min(harness.train_images, STEPS_PER_EPOCH * batch_size)
            spec = harness.build_spec(
                model,
                data={"train_images": image_count},
                training={"epochs": training.UNLIMITED_EPOCHS, "batch_size": batch_size},
                analyses=select_analyses("saturation"),
            )
            # A short epoch of each side loads and tunes the kernels for every batch shape.
            warmup_count = min(2 * batch_size + image_count % batch_size, image_count)
            warmup_spec = apply_settings(spec, {"data.train_images": warmup_count})
            for epoch_spec in (warmup_spec, spec):
                context = harness.create_context(epoch_spec)
                eager = eager_loop.iterate_epochs(
                    build_peer_inputs(harness, context), harness.device, batch_size
                )
                ours = training.iterate_epochs(context)
                seconds, _ = harness.time_variants(
                    {"ours": partial(next, ours), "eager": partial(next, eager)}
                )
            timings = [f"{seconds[name]:.2f} s" for name in ("ours", "eager")]
            print_row(
                model, batch_size, f"{image_count:,}", *timings, f"{seconds['eager'] / seconds['ours']:.2f}x"
            )


def _list_sweep_specs(harness: Harness) -> tuple[list[RunSpec], int]:
    """Return the shortened subset of the `depth-and-width` preset, and the preset's run count."""
    sweep = get_presets()["depth-and-width"].full
    settings = {"data.name": DATASET_NAME, "data.train_images": harness.train_images}
    shortened = sweep.model_copy(
        update={"spec": apply_settings(sweep.spec, settings | {"training.epochs": SWEEP_EPOCHS})}
    )
    specs = shortened.expand_specs(harness.registry.list_datasets())
    eligible_specs = [spec for spec in specs if spec.model.width_divisor >= harness.width_divisor]
    return eligible_specs[::SWEEP_STRIDE], len(specs)


def benchmark_sweep(harness: Harness) -> None:
    """Time part of a sweep on a server, against the same runs one after another in this process."""
    specs, total_count = _list_sweep_specs(harness)
    title = f"{len(specs)} of the {total_count} runs of depth-and-width, at {SWEEP_EPOCHS} epoch"
    print_header(title, "Queued on a server", "Sequential in one process", "Ratio")
    with harness.start_server() as (client, _):
        sleep(SERVER_WARMUP_SECONDS)
        start_time = perf_counter()
        runs = [client.wait(run.id) for run in [client.submit(spec) for spec in specs]]
        server_seconds = perf_counter() - start_time
    if errors := [run.error or run.status for run in runs if run.status != "succeeded"]:
        sys.exit(errors[0])
    start_time = perf_counter()
    for spec in specs:
        with TemporaryDirectory(dir=harness.home) as run_directory:
            run_experiment(spec, harness.registry, Path(run_directory), harness.device, lambda _: None)
    process_seconds = perf_counter() - start_time
    print_row(
        f"{server_seconds:.1f} s", f"{process_seconds:.1f} s", f"{process_seconds / server_seconds:.2f}x"
    )


PARTS = {
    "tests": run_tests,
    "training": benchmark_training,
    "whole": benchmark_whole_run,
    "sweep": benchmark_sweep,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add_arguments(parser, device="cuda", images=50_000, epochs=30, repeats=1)
    parser.add_argument("--width-divisor", type=int, choices=(1, 2, 4, 8), default=1, help="of every model")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="parts to run")
    options, start_time = parser.parse_args(), perf_counter()
    with open_harness(parser, options, options.width_divisor) as harness:
        for part in options.parts:
            PARTS[part](harness)
            print(f"\nFinished {part} at {perf_counter() - start_time:.0f} s.", flush=True)


if __name__ == "__main__":
    main()
