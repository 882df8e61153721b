"""The self-test of `layerspectra doctor`: trains a small run on a device, and remeasures it on the CPU."""

import platform
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import product
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from numpy.typing import ArrayLike

from layerspectra.data.registry import DatasetRegistry
from layerspectra.measures.covariance import compute_covariance_spectrum
from layerspectra.record import Checkpoint, Progress, Record
from layerspectra.runtime.cpu_info import get_cpu_name
from layerspectra.runtime.device import (
    CPU,
    describe_device,
    get_device_properties,
    get_driver_version,
    has_bfloat16,
    list_default_devices,
    resolve_device_name,
    select_device,
)
from layerspectra.spec import RunSpec
from layerspectra.stats.cka import compute_similarity
from layerspectra.training.pipeline import add_analyses, run_experiment

# One measure's values, by the layer or setting that they belong to.
type MeasureValues = Mapping[str, ArrayLike]

TEST_RUN = {
    "model": {"name": "resnet18", "width_divisor": 4},
    "data": {"name": "digits"},
    "training": {"epochs": 3, "batch_size": 32, "schedule": "cosine"},
    "analyses": {
        "effective_dimension": {"classes": 2},
        "probes": {"size": 1},
        "projection": {"deltas": [0.999]},
        "advice": {"enabled": False},
    },
}
MAX_TEST_ERROR = 0.1  # the run reaches about 0.02
MAX_COVARIANCE_ERROR = 5e-6  # relative to the largest eigenvalue
# The largest absolute difference from the CPU. Two float32 convolution kernels differ by about 2e-8 in the
# first three measures, while rounding weights to bfloat16 exceeds the first limit. Rounding can change k or
# an accuracy by a whole step, and CKA is computed from quantized Gram matrices.
TOLERANCES = {
    "Eigenvalues / their sum": 1e-5,
    "Effective dimension": 1e-4,
    "Test loss": 1e-5,
    "Saturation k": 1,
    "Layer similarity (CKA)": 2e-3,
    "Probe accuracy": 0.02,
    "Projected accuracy": 0.02,
}


@dataclass(frozen=True)
class Check:
    """An error measured against a reference. `location` names the layer or setting where it is largest."""

    name: str
    reference: str
    error: float
    tolerance: float
    location: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance  # False for NaN


def describe_environment() -> dict[str, str]:
    """Return the versions of the software that determines the numerical results."""
    driver_version = get_driver_version()
    if driver_version and not torch.cuda.is_available():
        driver_version += " (torch cannot use it: check torch's CUDA version and CUDA_VISIBLE_DEVICES)"
    return {
        "LayerSpectra": version("layerspectra"),
        "Python": platform.python_version(),
        "torch": str(torch.__version__),
        "CUDA build": torch.version.cuda or "none",
        "NVIDIA driver": driver_version or "none",
    }


def resolve_device_names(requested_names: Sequence[str]) -> list[str]:
    """Return the requested devices without duplicates. The default is every GPU and the CPU."""
    return list(dict.fromkeys(map(resolve_device_name, requested_names or [*list_default_devices(), "cpu"])))


def describe_hardware(device_name: str) -> str:
    """Return a device's model, memory and precisions in one line."""
    device = select_device(device_name)
    model = describe_device(device)
    if device == CPU:
        model = f"{get_cpu_name()} ({torch.backends.cpu.get_cpu_capability()})"
    memory_bytes = get_device_properties(device_name).get("memory_bytes") or psutil.virtual_memory().total
    precision = "bfloat16" if has_bfloat16(device) else "float32"
    return f"{model}, {memory_bytes / 2**30:.1f} GiB; trains in {precision}, measures in float32 and float64"


def run_device_checks(device_name: str) -> Iterator[Check]:
    """Train and measure `TEST_RUN` on a device, then measure the same weights on the CPU and compare.

    The run uses a temporary directory, and needs no network, server or database.
    """
    device = select_device(device_name)
    yield _check_covariance(device)
    device_messages: list[Record | Progress | Checkpoint] = []
    cpu_messages: list[Record | Progress | Checkpoint] = []
    with TemporaryDirectory(prefix="layerspectra-doctor-") as directory:
        registry, run_directory = DatasetRegistry(Path(directory, "datasets")), Path(directory, "run")
        spec = RunSpec.model_validate(TEST_RUN).resolve_defaults(registry.list_datasets())
        run_experiment(spec, registry, run_directory, device, device_messages.append)
        record = _merge_records(device_messages)
        accuracy = record.evaluation.test_accuracy if record.evaluation else None
        yield Check("Test error after training", "labels", 1 - (accuracy or 0), MAX_TEST_ERROR)
        names, fingerprint = spec.analyses.enabled, record.setup and record.setup.fingerprint
        assert fingerprint
        add_analyses(spec, names, fingerprint, registry, run_directory, CPU, cpu_messages.append)
    actual, expected = _extract_measures(record), _extract_measures(_merge_records(cpu_messages))
    for name, tolerance in TOLERANCES.items():
        yield compare_values(name, actual[name], expected[name], tolerance)


def compare_values(name: str, actual: MeasureValues, expected: MeasureValues, tolerance: float) -> Check:
    """Return the largest absolute difference. A value that is missing or NaN counts as an infinite error."""

    def compute_error(location: str) -> float:
        if location not in actual or location not in expected:
            return inf
        error = np.abs(np.asarray(actual[location], float) - np.asarray(expected[location], float)).max()
        return inf if np.isnan(error) else float(error)

    errors = {location: compute_error(location) for location in (*expected, *actual)} or {"no values": inf}
    location = max(errors, key=errors.__getitem__)
    return Check(name, "CPU", errors[location], tolerance, location if errors[location] else "")


def _check_covariance(device: torch.device) -> Check:
    """Compare with NumPy, which also gives the CPU itself an independent reference."""
    generator = np.random.default_rng(0)
    samples = (generator.standard_normal((100_000, 32)) * 0.9 ** np.arange(32) + 10).astype(np.float32)
    expected = np.linalg.eigvalsh(np.cov(samples.T, dtype=np.float64))[::-1]
    actual = compute_covariance_spectrum(torch.from_numpy(samples).to(device))
    error = float(np.abs(actual - expected).max() / expected[0])
    return Check("Covariance of generated data", "NumPy float64", error, MAX_COVARIANCE_ERROR)


def _merge_records(messages: Sequence[Record | Progress | Checkpoint]) -> Record:
    merged = Record()
    for message in messages:
        if isinstance(message, Record):
            merged = merged.merge(message)
    return merged


def _extract_measures(record: Record) -> dict[str, dict[str, ArrayLike]]:
    """Return the final model's values under the keys of `TOLERANCES`. A null value becomes NaN."""
    measures: dict[str, dict[str, ArrayLike]] = defaultdict(dict)

    def add_value(name: str, location: str, value: ArrayLike | None) -> None:
        measures[name][location] = np.nan if value is None else value

    for saturation in record.saturations:
        if saturation.frozen and saturation.spectrum:
            location, eigenvalues = f"{saturation.layer}, {saturation.split}", np.array(saturation.spectrum)
            add_value("Eigenvalues / their sum", location, eigenvalues / (eigenvalues.sum() or 1))
            add_value("Saturation k", location, saturation.dimensions)
    for spectrum in record.class_spectra:
        location = f"{spectrum.layer}, class {spectrum.class_name}"
        add_value("Effective dimension", location, spectrum.effective_dimension)
    for probe in record.probes:
        add_value("Probe accuracy", probe.layer, probe.accuracy)
    for projection in record.projections:
        add_value("Projected accuracy", f"delta {projection.delta}", projection.test_accuracy)
    if record.evaluation:
        add_value("Test loss", "", record.evaluation.test_loss)
    if record.grams:
        similarity = compute_similarity(record.grams, record.grams)
        for (row, row_layer), (column, column_layer) in product(enumerate(similarity.rows), repeat=2):
            add_value(
                "Layer similarity (CKA)", f"{row_layer}, {column_layer}", similarity.values[row][column]
            )
    return measures
