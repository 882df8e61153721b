"""`Tracker`, which measures a model inside a user's training loop."""

import logging
from collections.abc import Iterable, Sequence
from math import isfinite
from time import monotonic
from types import TracebackType
from typing import Any, Self, SupportsFloat

import torch
from torch import Tensor, distributed, nn

from layerspectra.client import Client
from layerspectra.engine.model_isolation import get_model_device, unwrap_model
from layerspectra.engine.tasks import FeatureTask
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.tensor_copies import has_lazy_tensors
from layerspectra.record import Epoch, Record, Saturation, Split
from layerspectra.schemas.results import Results
from layerspectra.sdk.analyze import MAX_SAMPLES, analyze_into_run
from layerspectra.sdk.batch_adapter import Unpack
from layerspectra.sdk.epoch_covariances import EpochCovariances, GraphCache
from layerspectra.sdk.external_run import Analyses, ExternalRun, create_initial_setup, get_precision_name
from layerspectra.sdk.forward_hooks import ForwardObserver
from layerspectra.sdk.split_inference import SplitInference

SPLITS: tuple[Split, ...] = ("train", "test")
EVAL_MODE_TRAINING_WARNING = (
    "The model is being trained in evaluation mode, and those batches count as training data. Is "
    "model.train() missing after the test pass?"
)
AMBIGUOUS_BATCH_WARNING = (
    "Some batches in evaluation mode had a backward pass but no optimizer step. They could be training or "
    "test data, so they are not measured."
)
STALE_TEST_PASS_WARNING = (
    "An epoch has no test saturation, because its test batches came before training that changed the "
    "weights. Train, then test, then call end_epoch."
)

logger = logging.getLogger("layerspectra")


class Tracker:
    """Measures each layer's saturation in every epoch. Training is bit-identical with and without it.

    A call in training mode with gradients is training data. A call in evaluation mode is test data, unless
    the model learns from it. Each epoch keeps its last test pass.

    Example:
        ```python
        with ls.Tracker(model) as tracker:
            for epoch in range(epochs):
                train_one_epoch()
                tracker.end_epoch()
        results = tracker.results
        ```

    Args:
        model: A module that is called with one tensor of shape (samples, ...). It may be compiled or wrapped.
        batches: The number of training batches per epoch. Without it, the first epoch measures every batch.
        analyses: The `analyses` section of a spec. Saturation is measured per epoch, the rest by `analyze`.
        merge_ranks: Whether every rank of the process group has a tracker. Rank 0 sends their joint results.
        name: The run's name. Defaults to the model's class and `data`.
        data: The dataset's name.
        server: A URL or a `Client` to send the results to after each epoch.

    Raises:
        LayerSpectraError: If `model` is not a module, or `batches` is not a positive integer.
        pydantic.ValidationError: If `analyses` or `name` is invalid.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        batches: int | None = None,
        analyses: Analyses | None = None,
        merge_ranks: bool = True,
        name: str | None = None,
        data: str = "own data",
        server: str | Client | None = None,
    ) -> None:
        if batches is not None and not (isinstance(batches, int) and batches > 0):
            raise LayerSpectraError(f"`batches` must be a positive integer or None; got {batches!r}.")
        self._run = ExternalRun("tracked", model, name, data, analyses, 0)
        self._model, self._task = unwrap_model(model), FeatureTask()
        self._measured_analyses = self._run.spec.analyses.model_copy(deep=True)
        for analysis_name, section in self._measured_analyses:
            section.enabled &= analysis_name == "saturation"
        self._expected_batches: dict[Split, int | None] = {"train": batches, "test": None}
        self._merge_ranks, self._server = merge_ranks, server
        self._graphs: GraphCache | None = None
        self._covariances: dict[Split, EpochCovariances] = {}
        self._epoch_start_time, self._is_closed = monotonic(), False
        self._is_reporting_rank, self._uses_training_mode = self._is_first_rank(), False
        self._split_inference, self._logged_warnings = SplitInference(self._model), set[str]()
        self._test_pass_ended = False  # whether training has followed the accumulated test batches
        self._test_pass_is_valid = False  # whether they still belong to this epoch in that case
        self._observer = ForwardObserver(model, self._handle_call)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error_type is None:
            self.close()
        else:  # the other ranks may have exited, so the current epoch is dropped
            self._stop_tracking()

    @property
    def results(self) -> Results:
        """The results that have been measured so far."""
        return self._run.get_results(self._measured_analyses)

    def end_epoch(
        self,
        *,
        train_loss: SupportsFloat | None = None,
        train_accuracy: SupportsFloat | None = None,
        test_loss: SupportsFloat | None = None,
        test_accuracy: SupportsFloat | None = None,
    ) -> None:
        """Compute the epoch's saturations. Call it after the epoch's test pass, on every rank.

        Args:
            train_loss: The training loss to record. A value that is not finite is recorded as missing.
            train_accuracy: The training accuracy to record, from 0 to 1.
            test_loss: The test loss to record.
            test_accuracy: The test accuracy to record, from 0 to 1.

        Raises:
            LayerSpectraError: If the tracker is closed, it saw no batch, or an accuracy is out of range.
        """
        if self._is_closed:
            raise LayerSpectraError("This tracker is closed. Create another one for further epochs.")
        metrics = {
            "train_loss": _convert_metric(train_loss),
            "train_accuracy": _convert_accuracy("train_accuracy", train_accuracy),
            "test_loss": _convert_metric(test_loss),
            "test_accuracy": _convert_accuracy("test_accuracy", test_accuracy),
        }
        self._add_resolved_batches(at_epoch_end=True)
        has_batches = any(covariances.batch_count for covariances in self._covariances.values())
        if not self._reduce_any(has_batches) or not self._covariances:
            raise LayerSpectraError(
                "The tracker saw no batch in this epoch. Call the model as model(x), not model.forward(x). "
                "If it has already run compiled, pass the result of torch.compile to the tracker."
            )
        if self._test_pass_ended and not self._test_pass_is_valid:
            self._covariances["test"] = self._create_covariances("test")
            self._warn_once(STALE_TEST_PASS_WARNING)
        epoch, saturations = len(self._run.record.epochs) + 1, list[Saturation]()
        for split, covariances in self._covariances.items():
            for covariance in covariances.accumulator.covariances.values() if self._is_distributed else ():
                covariance.all_reduce(distributed.all_reduce)
            saturations += covariances.compute_saturations(epoch)
            self._expected_batches[split] = covariances.batch_count or self._expected_batches[split]
        self._begin_epoch()
        summary = Epoch(epoch=epoch, seconds=monotonic() - self._epoch_start_time, **metrics)
        self._run.add_record(Record(epochs=[summary], saturations=saturations))
        self._run.spec.training.epochs = epoch
        self._run.post_report(self._measured_analyses)
        self._epoch_start_time = monotonic()

    def analyze(
        self,
        train: Iterable[Any],
        test: Iterable[Any],
        *,
        classes: Sequence[str] | None = None,
        unpack: Unpack | None = None,
        max_samples: int = MAX_SAMPLES,
        calibrate: bool = True,
    ) -> Results:
        """Close the tracker, and add the frozen pass and the other enabled analyses to its run.

        With several ranks, only rank 0 measures, on the whole dataset.

        Args:
            train: Training batches, as for `layerspectra.analyze`.
            test: Test batches.
            classes: A distinct name for each label.
            unpack: Converts a batch to `(inputs, labels)`.
            max_samples: The largest number of samples to measure from each split.
            calibrate: Whether to first estimate the batch norm statistics that have their initial values.

        Returns:
            The results of the tracked epochs and of the analyses.

        Raises:
            LayerSpectraError: If the run is already analyzed, or if `layerspectra.analyze` would raise it.
        """
        if self._run.record.evaluation:
            raise LayerSpectraError("This run is already analyzed. See `tracker.results`.")
        self.close()
        if self._is_reporting_rank:
            self._run.connect(self._server)
            self._measured_analyses = analyze_into_run(
                self._run, self._model, train, test, classes, unpack, max_samples, calibrate
            )
            self._run.post_report(self._measured_analyses, finished=True)
            self._run.wait_for_delivery()
        return self.results

    def close(self) -> None:
        """End the current epoch if it has training batches, remove the hooks, and send the last report."""
        if self._is_closed:
            return
        try:
            self._add_resolved_batches(at_epoch_end=True)
            if self._reduce_any("train" in self._covariances and self._covariances["train"].batch_count > 0):
                self.end_epoch()
        finally:
            self._stop_tracking(finished=True)

    def _stop_tracking(self, finished: bool = False) -> None:
        self._observer.remove_hooks()
        self._split_inference.remove_hooks()
        if not self._is_closed:
            self._is_closed, self._covariances = True, {}
            self._run.post_report(self._measured_analyses, finished)
            self._run.wait_for_delivery()

    @property
    def _is_distributed(self) -> bool:
        return self._merge_ranks and distributed.is_available() and distributed.is_initialized()

    def _is_first_rank(self) -> bool:
        return not self._is_distributed or distributed.get_rank() == 0

    def _reduce_any(self, flag: bool) -> bool:
        """Return the logical OR of `flag` across all ranks."""
        if not self._is_distributed:
            return flag
        distributed.all_reduce(count := torch.tensor(int(flag), device=get_model_device(self._model)))
        return bool(count)

    def _handle_call(self, inputs: Tensor, grad_enabled: bool, autocast_dtype: torch.dtype | None) -> None:
        """Assign a model call to a split, or buffer it until its split is known."""
        self._add_resolved_batches()
        is_training, inference = self._model.training, self._split_inference
        if (is_training and not grad_enabled) or not len(inputs):
            return
        if self._graphs is None:
            if has_lazy_tensors(self._model):  # their initialization must draw from the training's generator
                return
            self._start_run(inputs)
        if is_training and not (self._uses_training_mode or inference.has_learned):
            self._begin_epoch()  # the earlier calls with gradients did not train the model
        self._uses_training_mode |= is_training
        if is_training or not grad_enabled:
            if is_training:
                inference.drop_pending()
            self._add_batch("train" if is_training else "test", inputs, grad_enabled, autocast_dtype)
        elif self._uses_training_mode or inference.has_learned:
            inference.observe_call(inputs, autocast_dtype)
        else:  # the model may be a frozen part of a larger model that is being trained
            self._add_batch("train", inputs, grad_enabled, autocast_dtype)
            inference.observe_call(None, autocast_dtype)

    def _add_resolved_batches(self, at_epoch_end: bool = False) -> None:
        for split, batch in self._split_inference.resolve_batches(at_epoch_end):
            with batch.restore_modes():
                self._add_batch(split, batch.inputs, True, batch.autocast_dtype)
            if split == "train" and self._uses_training_mode:
                self._warn_once(EVAL_MODE_TRAINING_WARNING)
        if self._split_inference.dropped_count:
            self._warn_once(AMBIGUOUS_BATCH_WARNING)

    def _add_batch(
        self, split: Split, inputs: Tensor, grad_enabled: bool, autocast_dtype: torch.dtype | None
    ) -> None:
        if split == "train":
            self._test_pass_ended = self._covariances["test"].batch_count > 0
            if autocast_dtype and (setup := self._run.record.setup):
                setup.precision = get_precision_name(autocast_dtype)
        else:
            if self._test_pass_ended:  # pooling test passes with different weights would raise saturation
                self._covariances["test"], self._test_pass_ended = self._create_covariances("test"), False
            # With gradients, this may be one of several calls that share a backward pass.
            self._test_pass_is_valid = self._covariances["train"].batch_count > 0 and not grad_enabled
        self._covariances[split].add_batch(self._task.prepare_batch((inputs, None)))

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning(message)

    def _start_run(self, inputs: Tensor) -> None:
        self._is_reporting_rank = self._is_first_rank()  # the process group may postdate the tracker
        setup = create_initial_setup(self._model, next(self._model.parameters(), inputs).dtype)
        self._graphs = GraphCache(self._model, inputs)
        self._run.add_record(Record(structure=self._graphs.first_graph.structure, setup=setup))
        self._run.connect(self._server if self._is_reporting_rank else None)
        self._run.post_report(self._measured_analyses)
        self._begin_epoch()

    def _create_covariances(self, split: Split) -> EpochCovariances:
        assert self._graphs is not None
        spec = self._measured_analyses.saturation
        return EpochCovariances(self._model, self._graphs, spec, split, self._expected_batches[split])

    def _begin_epoch(self) -> None:
        self._covariances = {split: self._create_covariances(split) for split in SPLITS}
        self._test_pass_ended = False


def _convert_metric(metric: SupportsFloat | None) -> float | None:
    value = None if metric is None else float(metric.detach() if isinstance(metric, Tensor) else metric)
    return value if value is not None and isfinite(value) else None


def _convert_accuracy(name: str, accuracy: SupportsFloat | None) -> float | None:
    if (value := _convert_metric(accuracy)) is not None and not 0 <= value <= 1:
        raise LayerSpectraError(f"`{name}` must be a fraction from 0 to 1; got {value:g}.")
    return value
