"""The same analysis without LayerSpectra: a plain loop, torchvision's transforms, delve, SVD and SAGA.

It uses the settings of an experienced user: decoded images in memory, channels-last weights, fused Adam,
cuDNN autotuning, large evaluation batches, one forward pass for all layers, and one probe per core.
"""

import json
import logging
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
import torch
from delve import SaturationTracker, TorchCovarianceMatrix
from joblib import Parallel, delayed
from numpy.typing import NDArray
from PIL import Image
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision import transforms

BATCH_SIZE, EVALUATION_BATCH_SIZE = 128, 256
DELTA, IMAGES_PER_CLASS, POOLED_SIDE = 0.99, 1000, 4
# The work of a partial run, which is extrapolated linearly. The first epoch includes cuDNN's autotuning, so
# the last one is the unit.
PARTIAL_EPOCHS, PARTIAL_CLASSES, PARTIAL_PROBE_IMAGES = 2, 1, 1000

type Matrix = NDArray[np.float32]
type Loader = DataLoader[tuple[Tensor, int]]
type PeerInputs = dict[str, Any]  # see `whole_run.build_peer_inputs`

logging.getLogger("delve.logger").setLevel(logging.WARNING)  # its messages would interleave with the tables
warnings.simplefilter("ignore", ConvergenceWarning)  # the paper stops SAGA after 100 epochs


class ArrayDataset(Dataset[tuple[Tensor, int]]):
    """Decoded images in one array, as in torchvision's CIFAR-10."""

    def __init__(self, inputs: PeerInputs, split: str, augment: bool = False) -> None:
        self.images, self.labels = inputs[split]
        augmentations = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        conversions = [transforms.ToTensor(), transforms.Normalize(inputs["mean"], inputs["std"])]
        self.transform = transforms.Compose([*augmentations, *conversions] if augment else conversions)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


def _create_loader(
    dataset: Dataset[tuple[Tensor, int]], device: torch.device, shuffle: bool = False
) -> Loader:
    # On a CPU, loader workers would compete with the model for cores.
    worker_count = 0 if device.type == "cpu" else min(torch.get_num_threads(), 8)
    return DataLoader(
        dataset,
        BATCH_SIZE if shuffle else EVALUATION_BATCH_SIZE,
        shuffle,
        num_workers=worker_count,
        pin_memory=worker_count > 0,
        persistent_workers=worker_count > 0,
        # Other start methods import torch again in each worker, for each loader.
        multiprocessing_context="fork" if worker_count else None,
    )


def _iterate_batches(loader: Loader, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    for images, labels in loader:
        yield images.to(device, memory_format=torch.channels_last, non_blocking=True), labels.to(device)


@torch.no_grad()
def _compute_accuracy(model: nn.Module, loader: Loader, device: torch.device) -> float:
    model.eval()
    is_correct = [model(images).argmax(1) == labels for images, labels in _iterate_batches(loader, device)]
    return float(torch.cat(is_correct).float().mean())


@contextmanager
def _register_hooks(
    model: nn.Module, module_paths: dict[str, str], callback: Callable[[str, Tensor], None]
) -> Iterator[None]:
    """Call `callback(layer, output)` at the module that `module_paths` gives for each layer."""
    with ExitStack() as stack:
        for layer, path in module_paths.items():
            module = model.get_submodule(path)
            stack.enter_context(
                module.register_forward_hook(lambda *args, name=layer: callback(name, args[-1]))
            )
        yield


@contextmanager
def autotune_cudnn() -> Iterator[None]:
    """Enable cuDNN's fastest kernels temporarily: LayerSpectra, in the same process, needs determinism."""
    cudnn = torch.backends.cudnn
    previous_flags = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = True, False
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.deterministic = previous_flags


def iterate_epochs(inputs: PeerInputs, device: torch.device) -> Iterator[float]:
    """Train with delve indefinitely, yielding each epoch's test accuracy."""
    model = deepcopy(inputs["model"]).to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 0.001, fused=True)
    train_loader = _create_loader(ArrayDataset(inputs, "train", augment=True), device, shuffle=True)
    test_loader = _create_loader(ArrayDataset(inputs, "test"), device)
    with TemporaryDirectory() as directory:
        tracker = SaturationTracker(f"{directory}/log", "csv", model, sat_threshold=DELTA, device=str(device))
        while True:
            model.train()
            with autotune_cudnn():
                for images, labels in _iterate_batches(train_loader, device):
                    if len(labels) > 1:  # batch norm requires two samples
                        F.cross_entropy(model(images), labels).backward()
                        optimizer.step()
                        optimizer.zero_grad()
                accuracy = _compute_accuracy(model, test_loader, device)
            tracker.add_saturations()
            yield accuracy


def _count_components(
    model: nn.Module, layers: list[str], dataset: ArrayDataset, device: torch.device
) -> dict[str, int]:
    """Return k from delve's float64 covariance. Its tracker keeps only the last batch, and reports k - 1."""
    covariances = {layer: TorchCovarianceMatrix(device=str(device)) for layer in layers}

    def update_covariance(layer: str, values: Tensor) -> None:
        covariances[layer].update(values.movedim(1, -1).flatten(0, -2), False)

    with _register_hooks(model, {layer: layer for layer in layers}, update_covariance):
        _compute_accuracy(model, _create_loader(dataset, device), device)
    spectra = {layer: torch.linalg.eigvalsh(matrix.fix()).flip(0) for layer, matrix in covariances.items()}
    return {
        layer: int((values.cumsum(0) < DELTA * values.sum()).sum()) + 1 for layer, values in spectra.items()
    }


@torch.no_grad()
def _collect_activations(
    model: nn.Module,
    module_paths: dict[str, str],
    dataset: Dataset[tuple[Tensor, int]],
    device: torch.device,
    reduce: Callable[[Tensor], Tensor] = lambda values: values,
) -> dict[str, Matrix]:
    batches: dict[str, list[Tensor]] = defaultdict(list)

    def store_batch(layer: str, values: Tensor) -> None:
        batches[layer].append(reduce(values).movedim(1, -1).flatten(1).to("cpu", copy=True))

    with _register_hooks(model, module_paths, store_batch):
        for images, _ in _iterate_batches(_create_loader(dataset, device), device):
            store_batch("input", images)
            store_batch("softmax", model(images).softmax(1))
    return {layer: torch.cat(batches.pop(layer)).numpy() for layer in list(batches)}


def effective_dimension(matrix: Matrix) -> float:
    values = np.linalg.svd(matrix, compute_uv=False)
    return float(np.linalg.norm(values / values[0]))


def score_probe(
    solver: str, x: Matrix, y: NDArray[np.int64], x_test: Matrix, y_test: NDArray[np.int64]
) -> float:
    return float(LogisticRegression(solver=solver, random_state=0).fit(x, y).score(x_test, y_test))


def _pool_maps(values: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(values, min(POOLED_SIDE, values.shape[-1])) if values.ndim == 4 else values


def run_pipeline(inputs: PeerInputs, device: torch.device) -> dict[str, Any]:
    """Train a separate model, then measure `inputs["trained"]`, so that the two sides' values are comparable.

    `seconds` has the measured time of each phase. If `inputs["partial"]` is set, only the `PARTIAL_*` amounts
    of work are done, and `skipped_seconds` has each phase's estimate for the remainder.
    """
    train, test, is_partial = ArrayDataset(inputs, "train"), ArrayDataset(inputs, "test"), inputs["partial"]
    skipped_seconds, phase_times = [0.0] * 4, [perf_counter()]

    torch.manual_seed(inputs["seed"])
    epoch_count = min(PARTIAL_EPOCHS, inputs["epochs"]) if is_partial else inputs["epochs"]
    epoch_times, accuracies = [perf_counter()], []
    for accuracy in islice(iterate_epochs(inputs, device), epoch_count):
        epoch_times.append(perf_counter())
        accuracies.append(accuracy)
    skipped_seconds[0] = (inputs["epochs"] - epoch_count) * (epoch_times[-1] - epoch_times[-2])
    phase_times.append(perf_counter())

    model = inputs["trained"].to(device, memory_format=torch.channels_last).eval()
    layers = list(inputs["normalized"])
    torch.backends.cudnn.allow_tf32 = False
    dimensions, _ = (_count_components(model, layers, dataset, device) for dataset in (train, test))
    phase_times.append(perf_counter())

    all_labels, class_dimensions = np.unique(train.labels), defaultdict(list)
    measured_labels = all_labels[:PARTIAL_CLASSES] if is_partial else all_labels
    for label in measured_labels:
        subset = Subset(train, np.flatnonzero(train.labels == label)[:IMAGES_PER_CLASS].tolist())
        for layer, matrix in _collect_activations(model, inputs["normalized"], subset, device).items():
            class_dimensions[layer].append(effective_dimension(matrix))
    skipped_seconds[2] = (len(all_labels) / len(measured_labels) - 1) * (perf_counter() - phase_times[-1])
    phase_times.append(perf_counter())

    # A partial run fits and scores on the same fraction of each split. Every prefix is stratified.
    fraction = min(PARTIAL_PROBE_IMAGES / len(train), 1) if is_partial else 1
    train_count, test_count = (max(round(fraction * len(dataset)), 1) for dataset in (train, test))
    x, x_test = (
        _collect_activations(model, {name: name for name in layers}, Subset(*subset), device, _pool_maps)
        for subset in ((train, range(train_count)), (test, range(test_count)))
    )
    y, y_test, fit_start_time = train.labels[:train_count], test.labels[:test_count], perf_counter()
    probed_layers = sorted(x.keys() - {"softmax"}, key=lambda layer: -x[layer].shape[1])
    tasks = (delayed(score_probe)("saga", x[layer], y, x_test[layer], y_test) for layer in probed_layers)
    probe_accuracies = Parallel(torch.get_num_threads(), prefer="threads")(tasks)
    skipped_seconds[3] = (1 / fraction - 1) * (perf_counter() - fit_start_time)
    phase_times.append(perf_counter())
    return {
        "accuracy": accuracies[-1],
        "dimensions": dimensions,
        "class_dimensions": class_dimensions,
        "probes": dict(zip(probed_layers, probe_accuracies, strict=True)),
        "seconds": np.diff(phase_times).tolist(),
        "skipped_seconds": skipped_seconds,
    }


if __name__ == "__main__":
    exchange_path, device_name = sys.argv[1:]
    outputs = run_pipeline(torch.load(exchange_path, weights_only=False), torch.device(device_name))
    Path(exchange_path).write_text(json.dumps(outputs))
