"""Shared benchmark code: a temporary installation, timers, a memory monitor and Markdown output."""

import json
import os
import re
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event, Thread
from time import perf_counter, sleep
from typing import Any

import psutil
import torch

from layerspectra.client import Client
from layerspectra.data.decoded_cache import ImageDataset
from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.engine.context_factory import TrainingContext, create_run_context
from layerspectra.errors import LayerSpectraError
from layerspectra.record import Split
from layerspectra.runtime.cpu_info import get_cpu_name
from layerspectra.runtime.device import describe_device, select_device
from layerspectra.schemas.results import Results
from layerspectra.spec import AnalysesSpec, RunSpec

CLI_COMMAND = [sys.executable, "-m", "layerspectra_cli"]
DATASET_NAME = "images"
RESOLUTION = 32
PEER_ANALYSES = ("saturation", "effective_dimension", "probes")  # the peer has no advice and no CKA
SERVER_WARMUP_SECONDS = 8  # a server is normally idle when a run is submitted
MAX_SECONDS_PER_VARIANT = 60  # a timing this long is stable without further repeats


@dataclass
class ResourceUsage:
    seconds: float = 0
    gigabytes: float = 0


@contextmanager
def monitor_process(process: subprocess.Popen[str]) -> Iterator[ResourceUsage]:
    """Record the block's duration, and the peak total resident memory of `process` and its descendants."""
    usage, stop_event, root = ResourceUsage(), Event(), psutil.Process(process.pid)

    def poll_memory() -> None:
        while not stop_event.wait(0.2):
            with suppress(psutil.Error):
                total_bytes = sum(
                    member.memory_info().rss for member in (root, *root.children(recursive=True))
                )
                usage.gigabytes = max(usage.gigabytes, total_bytes / 1e9)

    Thread(target=poll_memory, daemon=True).start()
    start_time = perf_counter()
    try:
        yield usage
    finally:
        usage.seconds = perf_counter() - start_time
        stop_event.set()


@dataclass
class Harness:
    """A temporary home directory with the data set registered, and the benchmark's size settings."""

    data_directory: Path
    home: Path
    device: torch.device
    train_images: int
    epochs: int
    repeats: int
    width_divisor: int = 4

    @cached_property
    def registry(self) -> DatasetRegistry:
        return DatasetRegistry(self.home / "datasets")

    @cached_property
    def dataset(self) -> ImageDataset:
        return open_dataset(self.registry, DATASET_NAME, RESOLUTION, lambda *_: None)

    def count_images(self, split: Split) -> int:
        return len(self.dataset.labels[split])

    def limit_images(self, train_images: int, test_images: int) -> dict[str, int]:
        """Return a spec's data section with these counts, clamped to the data set's size."""
        return {
            "train_images": min(train_images, self.count_images("train")),
            "test_images": min(test_images, self.count_images("test")),
        }

    def build_spec(
        self, model: str, width_divisor: int | None = None, **overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the default spec for `model`, with `overrides` merged into its sections."""
        defaults: dict[str, dict[str, Any]] = {
            "model": {"name": model, "width_divisor": width_divisor or self.width_divisor},
            "data": {"name": DATASET_NAME, "train_images": self.train_images, "resolution": RESOLUTION},
            "training": {"epochs": self.epochs},
            "analyses": select_analyses(*PEER_ANALYSES),
        }
        return {name: section | dict(overrides.get(name, {})) for name, section in defaults.items()}

    def create_context(self, spec: Mapping[str, Any], run_id: str | None = None) -> TrainingContext:
        """Build the model with its initial weights, or with the trained weights of the run `run_id`."""
        resolved = RunSpec.model_validate(spec).resolve_defaults(self.registry.list_datasets())
        run_directory = self.home / "runs" / (run_id or "untrained")
        return create_run_context(resolved, self.dataset, run_directory, self.device, trained=bool(run_id))

    def start_process(self, *command: str, **options: Any) -> subprocess.Popen[str]:
        environment = {key: value for key, value in os.environ.items() if not key.startswith("LAYERSPECTRA_")}
        environment["LAYERSPECTRA_HOME"] = str(self.home)
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
        return subprocess.Popen(command, env=environment, text=True, **options)

    def run_process(self, *command: str, stdin: str = "") -> tuple[str, ResourceUsage]:
        """Return a command's standard output and resource usage. Exit with its errors if it fails."""
        with self.start_process(*command) as process, monitor_process(process) as usage:
            stdout, stderr = process.communicate(stdin)
        if process.returncode:
            sys.exit(stderr)
        return stdout, usage

    def run_cli(self, *arguments: str, stdin: str = "") -> tuple[str, ResourceUsage]:
        return self.run_process(*CLI_COMMAND, *arguments, stdin=stdin)

    def run_spec(self, spec: Mapping[str, Any]) -> tuple[Results, ResourceUsage]:
        stdout, usage = self.run_cli(
            "run", "-", "--json", "--device", str(self.device), stdin=json.dumps(spec)
        )
        return Results.model_validate_json(stdout), usage

    @contextmanager
    def start_server(self) -> Iterator[tuple[Client, subprocess.Popen[str]]]:
        """Run `layerspectra up` on a free loopback port, with one worker on the benchmark's device."""
        command = [*CLI_COMMAND, "up", "--port", "0", "--device", str(self.device)]
        with self.start_process(*command, stderr=subprocess.STDOUT) as server:
            try:
                with Client(_read_server_url(server)) as client:
                    yield client, server
            finally:
                server.terminate()

    def time_variants(
        self, variants: Mapping[str, Callable[[], Any]]
    ) -> tuple[dict[str, float], dict[str, Any]]:
        """Call the variants in alternation. Return each one's median seconds and last result."""
        timings: dict[str, list[float]] = {name: [] for name in variants}
        results = {}
        for _ in range(self.repeats):
            for name, function in variants.items():
                if sum(timings[name]) < MAX_SECONDS_PER_VARIANT:
                    sleep(0.2)  # the previous variant's threads spin briefly after its work
                    start_time = perf_counter()
                    results[name] = function()
                    torch.get_device_module(self.device).synchronize()
                    timings[name].append(perf_counter() - start_time)
        return {name: median(seconds) for name, seconds in timings.items()}, results


def _read_server_url(server: subprocess.Popen[str]) -> str:
    lines = []
    for line in server.stdout or ():
        if match := re.search(r"running at (\S+)", line):
            return match[1]
        lines.append(line)
    sys.exit(f"The server exited during start-up:\n{''.join(lines)}")


def add_arguments(parser: ArgumentParser, device: str, images: int, epochs: int, repeats: int) -> None:
    """Add the options that `open_harness` reads, with these defaults."""
    parser.add_argument("data_directory", type=Path, help="CIFAR-10 as train/CLASS/ and test/CLASS/")
    parser.add_argument("--device", default=device, help="cpu, cuda or cuda:N")
    parser.add_argument(
        "--images", type=int, default=images, help="training images; all test images are used"
    )
    parser.add_argument("--epochs", type=int, default=epochs, help="epochs of a whole run")
    parser.add_argument(
        "--repeats", type=int, default=repeats, help="repeats per timing; seeds per whole run"
    )


@contextmanager
def open_harness(parser: ArgumentParser, options: Namespace, width_divisor: int = 4) -> Iterator[Harness]:
    """Validate `options`, print the hardware, and register the data set in a temporary home directory."""
    for name, minimum in {"images": 100, "epochs": 1, "repeats": 1}.items():
        if getattr(options, name) < minimum:
            parser.error(f"--{name} must be at least {minimum}; got {getattr(options, name)}")
    data_directory = options.data_directory.resolve()
    if not all((data_directory / split).is_dir() for split in ("train", "test")):
        parser.error(f"{data_directory} must be a directory with train/CLASS/ and test/CLASS/")
    try:
        device = select_device(options.device)
    except LayerSpectraError as error:
        parser.error(str(error))
    if device.type == "mps":
        parser.error("delve requires float64, which MPS does not support")
    hardware = f"{describe_device(device)}; {get_cpu_name()}, {torch.get_num_threads()} threads"
    print(f"{hardware}; torch {torch.__version__}", flush=True)
    if device.type == "cuda":
        print("Peak memory is host memory, and excludes the GPU's.", flush=True)
    with TemporaryDirectory() as home:
        harness = Harness(
            data_directory, Path(home), device, options.images, options.epochs, options.repeats, width_divisor
        )
        harness.run_cli("datasets", "add", DATASET_NAME, str(data_directory))
        if (image_count := harness.count_images("train")) < options.images:
            parser.error(
                f"--images is {options.images:,}, but the data set has {image_count:,} training images"
            )
        yield harness


def select_analyses(*names: str) -> dict[str, Any]:
    """Return a spec's analyses section in which, of the default analyses, only `names` are enabled."""
    return {name: {"enabled": name in names} for name in AnalysesSpec().enabled}


def print_header(title: str, *columns: str) -> None:
    print(f"\n## {title}\n")
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
