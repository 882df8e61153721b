"""The latency of other operations, each on a small and a large input. `dashboard.py` times the pages."""

from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep
from typing import Any

import torch
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import layerspectra as ls
from benchmarks.speed.harness import SERVER_WARMUP_SECONDS, Harness, print_header, print_row, select_analyses
from layerspectra.client import Client
from layerspectra.schemas.view import View
from layerspectra_frontend.exports.dispatch import export_view

type Operation = Callable[[], object]

SMALL_IMAGE_COUNT = 1000
COLUMNS = ("Operation", "Small", "Large")
ADDED_ANALYSES = {
    "projection": "five projections",
    "embedding": "a t-SNE",
    "advice": "advice",
    "similarity": "CKA",
}


def _describe_sizes(harness: Harness, large_model: str) -> str:
    small_count = min(SMALL_IMAGE_COUNT, harness.count_images("train"))
    return (
        f"quarter-width VGG11 on {small_count:,} training images; {large_model} on {harness.train_images:,}"
    )


def _time_operation(harness: Harness, title: str, small: Operation, large: Operation | None = None) -> None:
    seconds, _ = harness.time_variants({"small": small} | ({"large": large} if large else {}))
    print_row(title, f"{seconds['small']:.2f} s", f"{seconds['large']:.2f} s" if large else "")


def _benchmark_commands(harness: Harness) -> None:
    def add_and_remove_dataset(*subdirectories: str) -> None:
        harness.run_cli("datasets", "add", "added", str(harness.data_directory.joinpath(*subdirectories)))
        harness.run_cli("datasets", "remove", "added")

    def start_and_stop_server() -> None:
        with harness.start_server():
            pass

    print_header("Commands", *COLUMNS)
    _time_operation(harness, "`--help`", partial(harness.run_cli, "--help"))
    models = ("vgg11", "timm:swin_base_patch4_window7_224")
    inspections = (partial(harness.run_cli, "inspect", model) for model in models)
    _time_operation(harness, "`inspect`: VGG11; timm's Swin-B", *inspections)
    imports = partial(add_and_remove_dataset, "test"), add_and_remove_dataset
    _time_operation(harness, "`datasets add`, then `remove`: the test split; both splits", *imports)
    _time_operation(harness, "`up` until it responds, then shutdown", start_and_stop_server)


def _time_first_progress(client: Client, spec: dict[str, Any]) -> float:
    sleep(SERVER_WARMUP_SECONDS)
    start_time, run = perf_counter(), client.submit(spec)
    while not (run := client.run(run.id)).progress and not run.finished_at:
        sleep(0.05)
    seconds = perf_counter() - start_time
    client.wait(run.id)
    return seconds


def _benchmark_server(harness: Harness, client: Client) -> None:
    def add_analysis(run_id: str, analysis: str) -> None:
        assert not client.wait(client.add_analyses(run_id, {analysis: {}}, replace=True).id).error

    small_data = harness.limit_images(SMALL_IMAGE_COUNT, SMALL_IMAGE_COUNT)
    specs = [
        harness.build_spec(model, data=data, training={"epochs": 1}, analyses=select_analyses("saturation"))
        for model, data in (("vgg11", small_data), ("resnet50", {}))
    ]
    print_header(f"On a server: {_describe_sizes(harness, 'ResNet50')}", *COLUMNS)
    timings = (f"{_time_first_progress(client, spec):.2f} s" for spec in specs)
    print_row("Submission to the first progress report", *timings)
    run_ids = [run.id for run in reversed(client.runs(limit=2))]

    def time_on_both_runs(title: str, operation: Callable[[str], object]) -> None:
        _time_operation(harness, title, *(partial(operation, run_id) for run_id in run_ids))

    def export_run(run_id: str, file_format: str) -> None:
        export_view(
            client, lambda run, tap=None: client.results(run.id, tap), View(runs=[run_id]), file_format
        )

    for analysis, title in ADDED_ANALYSES.items():
        time_on_both_runs(f"Adding {title}", partial(add_analysis, analysis=analysis))
    time_on_both_runs("A CKA matrix", lambda run_id: client.similarity(run_id, run_id))
    time_on_both_runs(
        "Exporting the network", partial(client.download_network, path=harness.home / "model.pt2")
    )
    for file_format in ("csv", "html"):
        time_on_both_runs(f"A view as {file_format.upper()}", partial(export_run, file_format=file_format))


def _create_sdk_operations(harness: Harness, model: str, image_count: int) -> tuple[Operation, ...]:
    """Return a plain epoch, a tracked epoch and a call of `analyze`, for one model."""
    data = harness.limit_images(image_count, image_count // 5)
    context = harness.create_context(harness.build_spec(model, data=data))
    drop_last = image_count % 128 == 1  # batch norm cannot train on a batch of one
    train, test = (
        DataLoader(TensorDataset(*next(split.iterate_batches(image_count))), 128, drop_last=drop_last)
        for split in (context.train, context.test)
    )
    optimizer = torch.optim.Adam(context.model.parameters())

    def train_epoch() -> None:
        for x, y in train:
            F.cross_entropy(context.model(x), y).backward()
            optimizer.step()
            optimizer.zero_grad()

    def train_tracked_epoch() -> None:
        with ls.Tracker(context.model, batches=len(train)) as tracker:
            train_epoch()
            tracker.end_epoch()

    return train_epoch, train_tracked_epoch, partial(ls.analyze, context.model, train, test)


def _benchmark_sdk(harness: Harness) -> None:
    print_header(f"In Python: {_describe_sizes(harness, 'ResNet34')}", *COLUMNS)
    titles = ("One epoch of a plain loop", "The same with a `Tracker`", "`analyze`")
    small_operations = _create_sdk_operations(harness, "vgg11", SMALL_IMAGE_COUNT)
    large_operations = _create_sdk_operations(harness, "resnet34", harness.train_images)
    for title, small, large in zip(titles, small_operations, large_operations, strict=True):
        _time_operation(harness, title, small, large)


def benchmark_latency(harness: Harness) -> None:
    _benchmark_commands(harness)
    with harness.start_server() as (client, _):
        _benchmark_server(harness, client)
    _benchmark_sdk(harness)
