"""The model, data and files of one run, as training and the analyses see them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from layerspectra.engine.activation_collector import ActivationCollector
from layerspectra.engine.activation_requests import ActivationRequest, SampleSelection
from layerspectra.engine.pass_planner import PassPlanner
from layerspectra.engine.tasks import Batch, Task
from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.graph.trace import Graph
from layerspectra.models.model_store import ModelStore
from layerspectra.models.weight_files import Provenance, write_weights
from layerspectra.record import WEIGHTS_FILE, Setup, Split
from layerspectra.runtime.atomic_write import write_atomically
from layerspectra.runtime.device import get_evaluation_batch_size
from layerspectra.spec import RunSpec
from layerspectra.spec.registry import Capability

# Receives each newly completed fraction of a phase, and a description of the current step.
type ProgressCallback = Callable[[float, str], None]


class SampleSource(Protocol):
    """The samples of one split, in a fixed order of which every prefix is stratified by class."""

    @property
    def device(self) -> torch.device: ...

    @property
    def labels(self) -> NDArray[np.int64]:
        """The class index of each sample. All are 0 if the data is unlabeled."""

    def __len__(self) -> int: ...

    def iterate_batches(self, size: int, indices: NDArray[np.intp] | None = None, /) -> Iterator[Any]:
        """Yield raw batches for `Task.prepare_batch`, of these samples or of all, without augmentation."""


def _ignore_progress(fraction: float, detail: str) -> None:
    pass


@dataclass(frozen=True)
class RunContext:
    """What an analysis runs on. The worker, `analyze` and `Tracker.analyze` all provide one.

    Attributes:
        spec: The run's spec.
        model: The model. An analysis must leave its weights and buffers unchanged.
        graph: The model's layers and their taps. `graph.structure.layers` has each layer's role and shape.
        task: How the model is called and scored.
        setup: The class names and the environment.
        train: The training samples. It has a length and `labels`.
        test: The test samples.
        run_directory: The run's files. It is temporary under `analyze`.
        provenance: The metadata that is saved with the weights.
        staging_directory: All file changes pass through it, so removing it fences this process.
        model_store: The user's model files and uploaded weights.
        epoch: The number of completed epochs while the model is still training, else None.
        report_progress: Takes each newly completed fraction of the analysis, and a short description.
        planner: The pending activation requests of the analyses that have yet to finish.
    """

    spec: RunSpec
    model: nn.Module
    graph: Graph
    task: Task
    setup: Setup
    train: SampleSource
    test: SampleSource
    run_directory: Path
    provenance: Provenance | None = None
    staging_directory: Path | None = None
    model_store: ModelStore | None = None
    epoch: int | None = None
    report_progress: ProgressCallback = _ignore_progress
    planner: PassPlanner = field(default_factory=PassPlanner)

    @property
    def device(self) -> torch.device:
        return self.train.device

    @property
    def evaluation_batch_size(self) -> int:
        return get_evaluation_batch_size(self.device, self.graph.largest_activation)

    @property
    def layer_names(self) -> list[str]:
        """Every layer in execution order, including `input` and a classifier's `softmax`."""
        return [layer.name for layer in self.graph.structure.layers]

    @property
    def capabilities(self) -> frozenset[Capability]:
        """What the task, the data and the model provide."""
        is_provided = {
            Capability.CLASS_LABELS: bool(self.setup.classes),
            Capability.FEATURE_MAPS: any(len(layer.shape) > 1 for layer in self.graph.structure.layers),
            Capability.TRAINING_LOOP: self.spec.model.source != "external" and self.spec.training.epochs > 0,
        }
        return self.task.capabilities.union(key for key, provided in is_provided.items() if provided)

    @property
    def collector(self) -> ActivationCollector:
        # A runner may replace `model` with a modified copy, whose activations differ from the planned ones.
        planner = self.planner if self.planner.model is self.model else PassPlanner()
        return ActivationCollector(
            self.model, self.graph, self.device, self.iterate_batches, planner, self.run_directory
        )

    def get_source(self, split: Split) -> SampleSource:
        return self.train if split == "train" else self.test

    def select_samples(self, split: Split, samples: int | Iterable[int] | None = None) -> SampleSelection:
        """Select samples for an `ActivationRequest`. The selection does not depend on the model.

        Args:
            split: "train" or "test".
            samples: None for the whole split, the largest size of a stratified subset, or indices.

        Raises:
            LayerSpectraError: If `split` is unknown, or `samples` is a count below 1.
        """
        require_choice("split", split, get_args(Split))
        if samples is None or isinstance(samples, int | np.integer):
            if samples is not None and samples < 1:
                raise LayerSpectraError(f"`samples` must be at least 1; got {samples}.")
            samples = range(len(self.get_source(split)))[:samples]
        return SampleSelection(split, tuple(map(int, samples)))

    def get_labels(self, selection: SampleSelection) -> NDArray[np.int64]:
        """Return the class indices of the selected samples, of shape (samples,)."""
        return self.get_source(selection.split).labels[list(selection.indices)]

    def iterate_batches(self, selection: SampleSelection, batch_size: int | None = None) -> Iterator[Batch]:
        """Yield the selected samples in batches of `batch_size`, by default `evaluation_batch_size`."""
        source, indices = self.get_source(selection.split), np.array(selection.indices, np.intp)
        raw_batches = source.iterate_batches(batch_size or self.evaluation_batch_size, indices)
        return map(self.task.prepare_batch, raw_batches)

    def iter_activations(self, request: ActivationRequest) -> Iterator[tuple[str, Tensor]]:
        """Yield each requested layer's name and its float32 matrix of shape (samples, features).

        The caller may overwrite a matrix, and must copy one that it keeps past the next iteration.

        Raises:
            LayerSpectraError: If a layer's shape changes between batches, a layer does not run for every
                batch, or a matrix fits neither the memory budget nor the disk.
        """
        return self.collector.iterate_matrices(request)

    def save_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        provenance = self.provenance if name == WEIGHTS_FILE else None
        self.write_file(name, lambda path: write_weights(path, tensors, provenance))

    def write_file(self, name: str, write: Callable[[Path], object]) -> None:
        """Create a file in the run directory atomically, by calling `write` with a temporary path."""
        with write_atomically(self.run_directory / name, staging_directory=self.staging_directory) as path:
            write(path)

    def remove_file(self, name: str) -> None:
        """Remove a file from the run directory, unless this process has been fenced."""
        with suppress(FileNotFoundError):
            staged_path = (self.staging_directory or self.run_directory) / f"{name}.partial"
            (self.run_directory / name).replace(staged_path).unlink()
