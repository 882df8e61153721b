"""Time and peak memory on large inputs. The weights are untrained, which affects neither."""

import sys
from itertools import product
from math import ceil
from pathlib import Path
from shutil import copyfile

import torch

from benchmarks.speed.harness import Harness, ResourceUsage, print_header, print_row, select_analyses
from layerspectra.analyses.class_spectra import ClassSpectraRunner
from layerspectra.measures.probes import score_probe
from layerspectra.runtime.device import select_device
from layerspectra.training.loop import calibrate_untrained_model

GROWTH_FACTORS = (1, 5, 10)  # multiples of the default image count
WIDE_PROBE_SHAPES = ((10_000, 32_768, 10), (20_000, 2048, 1000))  # rows, features, classes


def _print_usage(title: str, usage: ResourceUsage) -> None:
    print_row(title, f"{usage.seconds:.0f} s", f"{usage.gigabytes:.1f} GB")


def _run_isolated(harness: Harness, *arguments: object) -> tuple[str, ResourceUsage]:
    """Run this module in a new process, so that the peak memory is the task's alone."""
    stdout, usage = harness.run_process(
        sys.executable, "-m", __name__, str(harness.device), *map(str, arguments)
    )
    return stdout.strip(), usage


def _add_repeated_dataset(harness: Harness, image_counts: dict[str, int]) -> None:
    """Register `repeated`, which duplicates images to reach `image_counts`. That does not affect timings."""
    root = harness.home / "repeated"
    for split, image_count in image_counts.items():
        paths = sorted((harness.data_directory / split).glob("*/*"))
        for copy_index, path in product(range(ceil(image_count / len(paths))), paths):
            (class_directory := root / split / path.parent.name).mkdir(parents=True, exist_ok=True)
            copyfile(path, class_directory / f"{copy_index}-{path.name}")
    harness.run_cli("datasets", "add", "repeated", str(root))


def benchmark_growth(harness: Harness) -> None:
    print_header("Growth", "Task", "Time", "Peak memory")
    sizes = [(factor * harness.train_images, factor * harness.train_images // 5) for factor in GROWTH_FACTORS]
    _add_repeated_dataset(harness, dict(zip(("train", "test"), sizes[-1], strict=True)))
    for train_count, test_count in sizes:
        data = {"name": "repeated", "train_images": train_count, "test_images": test_count}
        _, usage = harness.run_spec(harness.build_spec("vgg16", data=data, training={"epochs": 1}))
        title = f"Quarter-width VGG16, one epoch, no advice or CKA, {train_count:,} + {test_count:,} images"
        _print_usage(title, usage)
    for shape in WIDE_PROBE_SHAPES:
        accuracy, usage = _run_isolated(harness, "probe", *shape)
        _print_usage(
            "A probe of {:,} × {:,} generated features in {:,} classes: {}".format(*shape, accuracy), usage
        )


def benchmark_memory(harness: Harness) -> None:
    print_header("Full-width VGG16", "Task", "Time", "Peak memory")
    spec = harness.build_spec(
        "vgg16", 1, data={"train_images": None}, training={"epochs": 0}, analyses=select_analyses("probes")
    )
    _print_usage("Probes on all images, after a frozen pass", harness.run_spec(spec)[1])
    image_count, usage = _run_isolated(harness, "spectra", harness.home)
    _print_usage(f"One class's spectra at 224 px, of {image_count} images", usage)


def _fit_wide_probe(device: torch.device, row_count: int, feature_count: int, class_count: int) -> str:
    """Fit a probe on Gaussian noise around a random center for each class, and return its accuracy."""
    torch.manual_seed(0)
    labels = torch.arange(row_count + 2000, device=device) % class_count
    x = torch.randn(len(labels), feature_count, device=device)
    x[:, :256] += 0.3 * torch.randn(class_count, 256, device=device)[labels]
    y = labels.cpu().numpy()
    return f"{score_probe(x[:row_count], y[:row_count], x[row_count:], y[row_count:]).accuracy:.1%} accuracy"


def _compute_large_spectra(device: torch.device, home: Path) -> str:
    """Compute one class's spectra at 224 px, and return the image count."""
    harness = Harness(home, home, device, train_images=0, epochs=0, repeats=1)
    data, analyses = {"resolution": 224, "train_images": None}, {"effective_dimension": {"classes": 1}}
    spec = harness.build_spec("vgg16", 1, data=data, training={"batch_size": 2}, analyses=analyses)
    calibrate_untrained_model(context := harness.create_context(spec))
    (record,) = ClassSpectraRunner().compute_results(context, context.spec.analyses.effective_dimension)
    return f"{record.class_spectra[0].samples:,}"


def main() -> None:
    device_name, task, *arguments = sys.argv[1:]
    device = select_device(device_name)
    if task == "probe":
        print(_fit_wide_probe(device, *map(int, arguments)))
    else:
        print(_compute_large_spectra(device, Path(*arguments)))


if __name__ == "__main__":
    main()
