"""The jobs of a worker: training and analyzing a run, and adding analyses to a finished one."""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import torch

from layerspectra.data.decoded_cache import ImageDataset
from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.engine.analysis_loop import (
    estimate_costs,
    list_frozen_analyses,
    require_installed,
    run_analyses,
)
from layerspectra.engine.context import ProgressCallback
from layerspectra.engine.context_factory import TrainingContext, create_run_context
from layerspectra.engine.progress import ProgressEstimator
from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import ModelStore
from layerspectra.record import COVARIANCES_FILE, WEIGHTS_FILE, Checkpoint, Progress, Record, ResumeState
from layerspectra.spec import RunSpec
from layerspectra.training.checkpoints import merge_resumed_setup
from layerspectra.training.loop import calibrate_untrained_model, estimate_training_cost, train_epochs

type EmitCallback = Callable[[Record | Progress | Checkpoint], None]


def run_experiment(
    spec: RunSpec,
    registry: DatasetRegistry,
    run_directory: Path,
    device: torch.device,
    emit: EmitCallback,
    model_store: ModelStore | None = None,
    resume_state: ResumeState | None = None,
    staging_directory: Path | None = None,
) -> None:
    """Train and analyze a run, emitting each record when it is ready and a checkpoint after each step.

    Weights, covariances and checkpoints are written to `run_directory`. A resumed run does not repeat the
    records that its checkpoint covers.
    """
    if spec.data.resolution is None or spec.data.augmentation is None or not spec.analyses.projection.layers:
        spec = spec.resolve_defaults(registry.list_datasets())
    names = list_frozen_analyses(spec.analyses)
    checkpoint = resume_state.checkpoint if resume_state else Checkpoint(file=None, epochs=0)
    data = _load_dataset(spec, registry, emit, resume_state.setup.fingerprint if resume_state else None)
    resumed_setup = resume_state.setup if resume_state and checkpoint.file else None
    context = create_run_context(
        spec, data, run_directory, device, checkpoint.trained, model_store, staging_directory, resumed_setup
    )
    analysis_costs = estimate_costs(context, names)  # rejects an impossible analysis before any training
    if resume_state:
        setup = merge_resumed_setup(resume_state.setup, context.setup, checkpoint.trained)
        emit(Record(setup=setup))
    else:
        setup = context.setup
        emit(Record(structure=context.graph.structure, setup=setup))

    training_phase = "Training" if spec.training.epochs else "Preparing"
    progress = ProgressEstimator({training_phase: estimate_training_cost(context) + 1} | analysis_costs, emit)
    if not checkpoint.trained:
        context.remove_file(COVARIANCES_FILE)  # they belong to the weights of an earlier attempt
        progress.report_progress(training_phase, 0)
        checkpoint = _train_model(
            context, checkpoint, partial(progress.report_progress, training_phase), emit
        )
        emit(checkpoint)

    def complete_analysis(name: str, caveat: str | None) -> None:
        nonlocal checkpoint, setup
        if caveat and caveat not in setup.caveats:
            setup = setup.model_copy(update={"caveats": [*setup.caveats, caveat]})
            emit(Record(setup=setup))
        checkpoint = checkpoint.model_copy(update={"analyses": [*checkpoint.analyses, name]})
        emit(checkpoint)

    remaining = [name for name in names if name not in checkpoint.analyses]
    run_analyses(
        context, remaining, emit, on_progress=progress.report_progress, on_complete=complete_analysis
    )


def add_analyses(
    spec: RunSpec,
    names: Collection[str],
    fingerprint: str,
    registry: DatasetRegistry,
    run_directory: Path,
    device: torch.device,
    emit: EmitCallback,
    model_store: ModelStore | None = None,
    staging_directory: Path | None = None,
) -> None:
    """Run analyses on the weights in `run_directory`, whose training data had this `fingerprint`."""
    require_installed(spec.analyses, names)
    data = _load_dataset(spec, registry, emit, fingerprint)
    context = create_run_context(spec, data, run_directory, device, True, model_store, staging_directory)
    progress = ProgressEstimator(estimate_costs(context, names), emit)
    run_analyses(context, names, emit, required=names, on_progress=progress.report_progress)


def _load_dataset(
    spec: RunSpec, registry: DatasetRegistry, emit: EmitCallback, expected_fingerprint: str | None
) -> ImageDataset:
    def report_progress(activity: str, fraction: float) -> None:
        emit(Progress(phase=f"{activity}: {fraction:.0%}", fraction=0))

    assert spec.data.resolution is not None
    emit(Progress(phase="Loading the dataset", fraction=0))
    data = open_dataset(registry, spec.data.name, spec.data.resolution, report_progress)
    if expected_fingerprint not in (None, data.summary.fingerprint):
        raise LayerSpectraError(
            f"The images of {spec.data.name} have changed since this run was trained, so new results would "
            "not be comparable with its others. Restore the images, or start a new run."
        )
    return data


def _train_model(
    context: TrainingContext,
    checkpoint: Checkpoint,
    report_progress: ProgressCallback,
    emit: EmitCallback,
) -> Checkpoint:
    """Train from `checkpoint`, save the final weights, and return the checkpoint that marks them as saved."""
    if context.spec.training.epochs:
        for message in train_epochs(context, report_progress, checkpoint.file):
            emit(message)
            checkpoint = message if isinstance(message, Checkpoint) else checkpoint
    else:
        calibrate_untrained_model(context)
    context.save_tensors(WEIGHTS_FILE, context.model.state_dict())
    return checkpoint.model_copy(update={"trained": True})
