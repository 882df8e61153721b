"""`analyze`, which runs the worker's analyses on a user's model and loaders."""

import logging
import random
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import nn

from layerspectra.client import Client
from layerspectra.engine.analysis_loop import list_frozen_analyses, require_capabilities, run_analyses
from layerspectra.engine.batch_norm_calibration import calibrate_batch_norm, list_calibration_caveats
from layerspectra.engine.context import RunContext
from layerspectra.engine.model_isolation import isolate_model, trace_user_model, unwrap_model
from layerspectra.engine.tasks import ClassificationTask, FeatureTask
from layerspectra.errors import LayerSpectraError
from layerspectra.graph.tensor_copies import has_lazy_tensors
from layerspectra.graph.trace import Graph
from layerspectra.record import Record, Structure
from layerspectra.schemas.results import Results
from layerspectra.sdk.batch_adapter import Unpack
from layerspectra.sdk.external_run import Analyses, ExternalRun, create_initial_setup
from layerspectra.sdk.sample_cache import SampleCache, detect_augmentation, get_class_names
from layerspectra.spec import AnalysesSpec
from layerspectra.spec.registry import Capability, list_analyses

MAX_SAMPLES = 100_000
MAX_CLASSES = 100_000
MIN_CALIBRATION_BATCH_SIZE, MAX_CALIBRATION_BATCH_SIZE = 32, 128
AUGMENTATION_CAVEAT = (
    "The {} loader changes its samples at random, and one draw of each was measured. Augmentation raises "
    "saturation: to compare with other runs, pass a loader without it."
)

logger = logging.getLogger("layerspectra")


def analyze(
    model: nn.Module,
    train: Iterable[Any],
    test: Iterable[Any],
    *,
    analyses: Analyses | None = None,
    classes: Sequence[str] | None = None,
    unpack: Unpack | None = None,
    max_samples: int = MAX_SAMPLES,
    calibrate: bool = True,
    name: str | None = None,
    data: str = "own data",
    epochs: int = 0,
    server: str | Client | None = None,
) -> Results:
    """Measure every layer of a model on its own device, in evaluation mode and at least float32.

    The model's weights, buffers and modes, and the generators of torch, NumPy and Python, are left unchanged.

    Args:
        model: A module that is called with one tensor of shape (samples, ...).
        train: Training batches, each `inputs`, `(inputs, labels)` or a dict. Labels are class indices of
            shape (samples,), or one-hot rows. The loader is read once, and its order changes no result.
        test: Test batches, in the same form and with the same sample shape.
        analyses: The `analyses` section of a spec, without `dimension_by_epoch`. By default saturation,
            effective dimension, probes and layer similarity.
        classes: A distinct name for each label. Defaults to the dataset's `classes`, else to the labels.
        unpack: Converts a batch of any other form to `(inputs, labels)`.
        max_samples: The largest number of samples to measure from each split.
        calibrate: Whether to first estimate the batch norm statistics that still have their initial values.
        name: The run's name. Defaults to the model's class and `data`.
        data: The dataset's name.
        epochs: The number of epochs that the model was trained for.
        server: A URL or a `Client` to send the results to.

    Returns:
        The same results document as that of a run on a server.

    Raises:
        LayerSpectraError: If the model cannot be traced, a batch cannot be interpreted, an activation is not
            finite, or an analysis named in `analyses` needs something that the model or the data lacks.
        pydantic.ValidationError: If `analyses`, `name` or `epochs` is invalid.
    """
    run = ExternalRun("analyzed", model, name, data, analyses, epochs)
    run.connect(server)
    measured_analyses = analyze_into_run(run, model, train, test, classes, unpack, max_samples, calibrate)
    run.post_report(measured_analyses, finished=True)
    run.wait_for_delivery()
    return run.get_results(measured_analyses)


def analyze_into_run(
    run: ExternalRun,
    model: nn.Module,
    train: Iterable[Any],
    test: Iterable[Any],
    classes: Sequence[str] | None,
    unpack: Unpack | None,
    max_samples: int,
    calibrate: bool,
) -> AnalysesSpec:
    """Add all frozen analyses to `run`, or none if one raises. Return the analyses that the data allowed."""
    if not isinstance(max_samples, int) or max_samples < 2:
        raise LayerSpectraError(f"`max_samples` must be an integer of at least 2; got {max_samples!r}.")
    if has_lazy_tensors(unwrap_model(model)):
        raise LayerSpectraError("The model has uninitialized lazy layers. Run a batch through it first.")
    loaders, unpack = {"train": train, "test": test}, unpack or (lambda batch: batch)
    with isolate_model(model) as model, ExitStack() as stack:
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(0)  # an augmenting loader then yields the same samples for every model
        train_cache, test_cache = (
            SampleCache(split, loader, unpack, max_samples, model, stack) for split, loader in loaders.items()
        )
        caveats = [
            AUGMENTATION_CAVEAT.format(split)
            for split, loader in loaders.items()
            if detect_augmentation(loader, unpack)
        ]
        class_names = _resolve_class_names(train_cache, test_cache, classes, train, test)
        run_directory = Path(stack.enter_context(TemporaryDirectory(prefix="layerspectra-")))
        context = _create_context(run, model, train_cache, test_cache, class_names, run_directory)
        names = list_frozen_analyses(context.spec.analyses)
        require_capabilities(context, names)
        caveats += list_calibration_caveats(model, calibrate)
        if calibrate:
            _calibrate_model(context)
        for caveat in caveats:
            logger.warning(caveat)
        records: list[Record] = []
        run_analyses(
            context,
            names,
            records.append,
            required=run.requested_analyses,
            on_complete=lambda _, caveat: caveats.extend([caveat] if caveat else []),
        )
    precision = (run.record.setup or context.setup).precision  # a tracker has recorded that of training
    setup = context.setup.model_copy(update={"caveats": caveats, "precision": precision})
    for record in (Record(structure=context.graph.structure, setup=setup), *records):
        run.add_record(record)
    return context.spec.analyses


def _calibrate_model(context: RunContext) -> None:
    batch_size = min(
        max(context.evaluation_batch_size, MIN_CALIBRATION_BATCH_SIZE), MAX_CALIBRATION_BATCH_SIZE
    )
    batches = context.iterate_batches(context.select_samples("train"), batch_size)
    full_batch_count = max(len(context.train) // batch_size, 1)
    calibrate_batch_norm(context.model, islice(batches, full_batch_count))


def _resolve_class_names(
    train: SampleCache, test: SampleCache, classes: Sequence[str] | None, train_loader: Any, test_loader: Any
) -> list[str]:
    if train.is_labeled != test.is_labeled:
        raise LayerSpectraError(
            "Only one of `train` and `test` has class labels. Label both, or drop the labels with `unpack`."
        )
    if not train.is_labeled:
        return []
    class_count = 1 + max(int(train.labels.max()), int(test.labels.max()))
    train_names, test_names = get_class_names(train_loader), get_class_names(test_loader)
    if classes is None and train_names and test_names and train_names != test_names:
        raise LayerSpectraError(
            "The datasets of `train` and `test` list different classes, so their labels are ambiguous. If "
            "the labels do agree, name them with `classes`."
        )
    if class_count > MAX_CLASSES:
        raise LayerSpectraError(
            f"Labels must be class indices below {MAX_CLASSES:,}; got {class_count - 1:,}."
        )
    names = train_names or [] if classes is None else [str(name) for name in classes]
    if len(set(names)) == len(names) >= class_count:
        return names
    if classes is not None:
        raise LayerSpectraError(
            f"`classes` needs a distinct name for each label, from 0 to {class_count - 1}."
        )
    return [str(label) for label in range(class_count)]


def _explain_missing_accuracy(graph: Graph, classes: list[str]) -> str | None:
    last_layer = graph.structure.layers[-1]
    if not classes:
        return "There is no accuracy, effective dimension or probe, because the batches have no class labels."
    if last_layer.role != "output":
        return "There is no accuracy, because the model's output is not one score for each class."
    if last_layer.width != len(classes):
        return (
            f"There is no accuracy, because the model has {last_layer.width:,} outputs and the data "
            f"{len(classes):,} classes. If the labels do index its outputs, name them all with `classes`."
        )
    return None


def _create_context(
    run: ExternalRun,
    model: nn.Module,
    train: SampleCache,
    test: SampleCache,
    classes: list[str],
    run_directory: Path,
) -> RunContext:
    if train.sample_shape != test.sample_shape:
        raise LayerSpectraError(
            f"Samples have shape {train.sample_shape} in `train`, but {test.sample_shape} in `test`."
        )
    example_inputs, _ = next(train.iterate_batches(2))
    graph = trace_user_model(model, example_inputs)
    if (tracked := run.record.structure) and _list_layer_names(tracked) != _list_layer_names(graph.structure):
        raise LayerSpectraError("On these samples the model calls other layers than it did in training.")
    no_accuracy = _explain_missing_accuracy(graph, classes)
    if not no_accuracy and graph.output_rows_error:
        raise LayerSpectraError(f"The model {graph.output_rows_error}")
    spec = run.spec.model_copy(deep=True)
    for analysis in () if classes else list_analyses(Capability.CLASS_LABELS):
        if analysis.name not in run.requested_analyses:  # `require_capabilities` rejects a requested one
            spec.analyses.get_section(analysis.name).enabled = False
    data_fields = {
        "classes": classes,
        "train_images": len(train),
        "test_images": len(test),
        "chance_accuracy": float(np.bincount(test.labels).max() / len(test)) if classes else None,
        "fingerprint": blake2b(train.fingerprint + test.fingerprint, digest_size=16).hexdigest(),
        "no_accuracy": no_accuracy,
    }
    dtype = torch.float64 if example_inputs.dtype == torch.float64 else torch.float32
    setup = create_initial_setup(model, dtype).model_copy(update=data_fields)
    task = FeatureTask() if no_accuracy else ClassificationTask()
    return RunContext(spec, model, graph, task, setup, train, test, run_directory)


def _list_layer_names(structure: Structure) -> list[str]:
    return [layer.name for layer in structure.layers]
