"""Construction of the context of a run that a worker trains."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import nn

from layerspectra.data.batches import ImageLoader
from layerspectra.data.decoded_cache import DatasetSummary, ImageDataset
from layerspectra.engine.batch_norm_calibration import list_calibration_caveats
from layerspectra.engine.context import RunContext
from layerspectra.engine.tasks import ClassificationTask, FeatureTask, ReconstructionTask, Task
from layerspectra.models.custom import compute_code_digest
from layerspectra.models.factory import build_model
from layerspectra.models.initial_weights import (
    IMAGENET_CLASSES,
    InitialWeights,
    resolve_initial_weights,
    resolve_run_weights,
)
from layerspectra.models.inspection import trace_model
from layerspectra.models.model_store import ModelStore
from layerspectra.models.weight_files import Provenance
from layerspectra.record import Setup
from layerspectra.runtime.device import describe_device, has_bfloat16
from layerspectra.spec import RunSpec
from layerspectra.spec.dataset_catalog import format_duplicate_warning

AUTOENCODER_NOTE = "An autoencoder has no accuracy. Its loss is the mean squared error of 0-to-1 pixels."


@dataclass(frozen=True)
class TrainingContext(RunContext):
    """A context whose splits can also be shuffled and augmented."""

    train: ImageLoader
    test: ImageLoader


@dataclass(frozen=True)
class _HeadPlan:
    """How the model's head is built and loaded, and the task that follows from it."""

    task: Task
    output_count: int
    classes: list[str] | None  # the classes that the outputs stand for, if known
    rows: list[int] | None  # the rows of the stored head to load, or None for a new head
    weights_title: str | None
    no_accuracy: str | None = None


def _plan_head(spec: RunSpec, classes: list[str], weights: InitialWeights | None) -> _HeadPlan:
    rows, title = (weights.find_head_rows(classes), weights.title) if weights else (None, None)
    if not spec.model.is_classifier:
        return _HeadPlan(ReconstructionTask(), len(classes), classes, rows, title, AUTOENCODER_NOTE)
    plan = _HeadPlan(ClassificationTask(), len(classes), classes, rows, title)
    if not weights or rows is not None:
        return plan
    if weights.needs_new_head or (spec.training.epochs and weights.file):
        plan = replace(plan, weights_title=f"{title}, with a new head")
    if spec.training.epochs:
        return plan
    plan = replace(plan, task=FeatureTask(), no_accuracy=_explain_missing_accuracy(weights))
    if weights.needs_new_head:
        return replace(plan, classes=[])
    output_count, rows = weights.output_count or len(classes), list(range(weights.output_count)) or None
    return replace(plan, classes=weights.classes, output_count=output_count, rows=rows)


def _explain_missing_accuracy(weights: InitialWeights) -> str:
    if weights.needs_new_head:
        reason = "the cut gave the network a new head, which has not been trained"
    elif weights.classes == []:
        reason = "the weights have no trained head"
    elif weights.classes:
        reason = "the weights' head was trained on other classes than the data's"
    elif weights.output_count == IMAGENET_CLASSES:
        reason = "the data's classes are not each named by the WordNet id of an ImageNet class"
    else:
        reason = (
            f"the weights' head has {weights.output_count:,} classes, which cannot be matched to the data's"
        )
    return f"There is no accuracy, because {reason}. An epoch of training would fit a new head."


def _apply_normalization(
    summary: DatasetSummary, spec: RunSpec, weights: InitialWeights | None, resumed_setup: Setup | None
) -> DatasetSummary:
    """Return a copy of `summary` with the mean and standard deviation that this run normalizes by."""
    summary = summary.model_copy()
    if not spec.model.is_classifier:
        summary.mean, summary.deviation = [0, 0, 0], [1, 1, 1]
    elif spec.model.mean and spec.model.deviation:
        summary.mean, summary.deviation = spec.model.mean, spec.model.deviation
    elif weights and weights.normalization:
        summary.mean, summary.deviation = weights.normalization
    elif resumed_setup and resumed_setup.mean and resumed_setup.deviation:
        summary.mean, summary.deviation = resumed_setup.mean, resumed_setup.deviation
    return summary


def create_run_context(
    spec: RunSpec,
    data: ImageDataset,
    run_directory: Path,
    device: torch.device,
    trained: bool,
    model_store: ModelStore | None = None,
    staging_directory: Path | None = None,
    resumed_setup: Setup | None = None,
) -> TrainingContext:
    """Build the model with its initial weights or, if `trained`, with the weights in `run_directory`.

    With `resumed_setup`, no initial weights are loaded: they may have been deleted, and a checkpoint follows.
    """
    resolution, classes = spec.data.resolution, data.summary.classes
    assert resolution is not None
    run_directory.mkdir(parents=True, exist_ok=True)
    weights: InitialWeights | None = None
    if trained:
        weights = resolve_run_weights(spec.model, len(classes), resolution, run_directory, model_store)
    elif not resumed_setup:
        weights = resolve_initial_weights(spec.model, len(classes), resolution, model_store)
    head = _plan_head(spec, classes, weights)
    summary = _apply_normalization(data.summary, spec, weights, resumed_setup)
    is_custom = spec.model.source == "custom"
    code = compute_code_digest(spec.model.name, len(classes), resolution, model_store) if is_custom else None

    torch.manual_seed(spec.training.seed)
    model = build_model(spec.model, head.output_count, resolution, model_store)
    caveats = []
    if data.duplicate_count:
        caveats.append(f"{format_duplicate_warning(data.duplicate_count, len(data.labels['test']))}.")
    if weights:
        weights.load_into(model, head.rows)
        caveats += weights.omission_notes
        caveats += [] if head.no_accuracy else weights.list_warnings(classes)
        caveats += [] if spec.training.epochs else list_calibration_caveats(model)
    model.to(device)
    for module in model.modules():
        if isinstance(module, nn.Conv2d) and not is_custom:  # custom code may call `view` on its feature maps
            module.to(memory_format=torch.channels_last)

    data, seed = replace(data, summary=summary), spec.data.subset_seed
    train = ImageLoader(data, "train", spec.data.train_images, seed, resolution, device)
    test = ImageLoader(data, "test", spec.data.test_images, seed, resolution, device)
    uses_bfloat16 = spec.training.epochs and spec.training.precision == "auto" and has_bfloat16(device)
    model_libraries = {spec.model.source} & {"torchvision", "timm"}
    setup = Setup(
        **summary.model_dump(),
        train_images=len(train),
        test_images=len(test),
        chance_accuracy=float(np.bincount(test.labels).max() / len(test)),
        device=describe_device(device),
        precision="bfloat16" if uses_bfloat16 else "float32",
        versions={package: version(package) for package in ("layerspectra", "torch", *model_libraries)},
        checkpoint=head.weights_title,
        no_accuracy=head.no_accuracy,
        caveats=caveats,
    )
    provenance = Provenance(
        model=spec.model,
        resolution=resolution,
        mean=summary.mean,
        deviation=summary.deviation,
        classes=head.classes,
        code=code,
    )
    graph = trace_model(model, spec.model, resolution, head.output_count)
    return TrainingContext(
        spec,
        model,
        graph,
        head.task,
        setup,
        train,
        test,
        run_directory,
        provenance,
        staging_directory,
        model_store,
    )
