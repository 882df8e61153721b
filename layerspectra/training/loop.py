"""The training loop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from math import cos, isfinite, pi
from time import monotonic

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from layerspectra.engine.analysis_loop import estimate_costs, run_analyses
from layerspectra.engine.batch_norm_calibration import CALIBRATION_STEPS, calibrate_batch_norm
from layerspectra.engine.context import ProgressCallback, RunContext
from layerspectra.engine.context_factory import TrainingContext
from layerspectra.engine.evaluation import SplitPass, evaluate_split
from layerspectra.engine.random_state import fork_rng
from layerspectra.engine.tasks import Batch
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.graph.taps import ActivationHook
from layerspectra.measures.dimension_loss import compute_dimension_loss
from layerspectra.record import Checkpoint, Epoch, Record
from layerspectra.runtime.device import full_precision
from layerspectra.spec import TrainingSpec
from layerspectra.spec.builtin_analyses import DIMENSION_BY_EPOCH
from layerspectra.training.checkpoints import TrainingState, restore_checkpoint, save_checkpoint
from layerspectra.training.onednn_workaround import GradientWorkaround
from layerspectra.training.small_map_convolution import patch_convolutions

LOSS_CHECK_SECONDS = 10  # reading the loss synchronizes the device, so it is not read at every step
TEST_SAMPLE_COST = 0.3  # relative to a training sample


def build_optimizer(spec: TrainingSpec, model: nn.Module) -> torch.optim.Optimizer:
    parameters, rate, decay = model.parameters(), spec.learning_rate, spec.effective_weight_decay
    if spec.optimizer in ("adam", "adamw"):
        optimizer_type = torch.optim.Adam if spec.optimizer == "adam" else torch.optim.AdamW
        return optimizer_type(parameters, rate, (spec.momentum, 0.999), weight_decay=decay, fused=True)
    nesterov = spec.optimizer == "nesterov"
    return torch.optim.SGD(parameters, rate, spec.momentum, weight_decay=decay, nesterov=nesterov, fused=True)


def compute_learning_rate(spec: TrainingSpec, completed_epochs: float) -> float:
    match spec.schedule:
        case "constant":
            return spec.learning_rate
        case "step":
            return spec.learning_rate * spec.step_factor ** int(completed_epochs // spec.step_epochs)
        case "cosine":
            start = max((epoch for epoch in spec.restarts if epoch <= completed_epochs), default=0)
            end = min((epoch for epoch in spec.restarts if epoch > completed_epochs), default=spec.epochs)
            return spec.learning_rate * ((1 + cos(pi * ((completed_epochs - start) / (end - start)))) / 2)


@contextmanager
def _open_calibration_batches(context: TrainingContext) -> Iterator[Iterator[Batch]]:
    spec = context.spec
    # A model that is never trained only sees images without augmentation.
    augmentation = (spec.training.epochs and spec.data.augmentation) or ()
    generator = torch.Generator().manual_seed(0)
    raw_batches = context.train.iterate_epoch(spec.training.batch_size, augmentation, generator)
    with fork_rng(context.device):  # dropout draws random numbers
        yield map(context.task.prepare_batch, islice(raw_batches, CALIBRATION_STEPS))


def recompute_batch_norm(context: TrainingContext) -> None:
    """Recompute all batch norm statistics, leaving the weights and the generators unchanged."""
    with _open_calibration_batches(context) as batches:
        update_bn((batch.inputs for batch in batches), context.model)


def calibrate_untrained_model(context: TrainingContext) -> None:
    """Estimate the batch norm statistics that the initial weights lack."""
    with _open_calibration_batches(context) as batches:
        calibrate_batch_norm(context.model, batches)


def _list_analyzed_epochs(context: RunContext) -> set[int]:
    """Return the epochs after which `dimension_by_epoch` runs. Epoch 0 is before training."""
    spec, epochs = context.spec.analyses.dimension_by_epoch, context.spec.training.epochs
    return {*range(0, epochs, spec.every), epochs} if spec.enabled else set()


def _estimate_epoch_analysis_cost(context: RunContext) -> float:
    return sum(estimate_costs(context, [DIMENSION_BY_EPOCH.name]).values())


def estimate_training_cost(context: RunContext) -> float:
    cost = context.spec.training.epochs * (len(context.train) + TEST_SAMPLE_COST * len(context.test))
    analyzed_epochs = _list_analyzed_epochs(context)
    return cost + (len(analyzed_epochs) * _estimate_epoch_analysis_cost(context) if analyzed_epochs else 0)


def _analyze_epoch(context: RunContext, epoch: int, count_cost: Callable[[float], None]) -> Record:
    """Run `dimension_by_epoch`. It leaves the generators unchanged, so training does not depend on it."""
    records, cost = list[Record](), _estimate_epoch_analysis_cost(context)
    run_analyses(
        replace(context, epoch=epoch),
        [DIMENSION_BY_EPOCH.name],
        records.append,
        on_progress=lambda _, fraction, __: count_cost(fraction * cost),
    )
    (record,) = records
    return record


def train_epochs(
    context: TrainingContext, report_progress: ProgressCallback, checkpoint_file: str | None = None
) -> Iterator[Record | Checkpoint]:
    """Train from the start or from `checkpoint_file`, yielding each epoch's record and checkpoint."""
    spec = context.spec.training
    if spec.compressed_layer and spec.compressed_layer not in context.graph.taps:
        raise LayerSpectraError(format_unknown_name("layer", spec.compressed_layer, context.graph.taps))
    state = TrainingState(build_optimizer(spec, context.model), torch.Generator().manual_seed(spec.seed))
    total_cost, analyzed_epochs, epoch = estimate_training_cost(context), _list_analyzed_epochs(context), 1

    def count_cost(cost: float) -> None:
        report_progress(cost / total_cost, f"epoch {epoch} of {spec.epochs}")

    if checkpoint_file:
        restore_checkpoint(context, state, checkpoint_file)
        report_progress(state.epochs / spec.epochs, "resuming")
    elif analyzed_epochs:
        untrained_context = replace(context, model=deepcopy(context.model))
        calibrate_untrained_model(untrained_context)
        yield _analyze_epoch(untrained_context, 0, count_cost)
        del untrained_context

    context.model.train()
    for epoch in range(state.epochs + 1, spec.epochs + 1):
        record = _run_epoch(context, state, epoch, count_cost)
        yield record.merge(_analyze_epoch(context, epoch, count_cost)) if epoch in analyzed_epochs else record
        state.epochs = epoch
        yield save_checkpoint(context, state)


def _run_epoch(
    context: TrainingContext, state: TrainingState, epoch: int, count_cost: Callable[[float], None]
) -> Record:
    """Train for one epoch and evaluate on the test split, streaming the covariances of both passes."""
    spec, saturation_spec, device = context.spec.training, context.spec.analyses.saturation, context.device
    step_count, uses_bfloat16 = (
        context.train.count_steps(spec.batch_size),
        context.setup.precision == "bfloat16",
    )
    workaround = GradientWorkaround(context.model, device, context.spec.model.source == "custom")
    start_time = last_check_time = monotonic()
    train = SplitPass(context, saturation_spec, step_count, len(context.train))
    with patch_convolutions(context.model), nullcontext() if uses_bfloat16 else full_precision(device):
        augmentation = context.spec.data.augmentation or ()
        for step, raw_batch in enumerate(
            context.train.iterate_epoch(spec.batch_size, augmentation, state.generator)
        ):
            batch = context.task.prepare_batch(raw_batch)
            state.optimizer.param_groups[0]["lr"] = compute_learning_rate(spec, epoch - 1 + step / step_count)
            with (
                torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16),
                workaround.intercept_forward(),
            ):
                objective = _compute_objective(train, batch, raw_batch.labels, spec)
            workaround.run_backward(objective)
            state.optimizer.step()
            state.optimizer.zero_grad()
            count_cost(batch.sample_count)
            if monotonic() - last_check_time > LOSS_CHECK_SECONDS:
                last_check_time = monotonic()
                _require_finite_loss(train, epoch, spec)
        _require_finite_loss(train, epoch, spec)

        with torch.autocast(device.type, torch.bfloat16, enabled=uses_bfloat16):
            if epoch * step_count < CALIBRATION_STEPS:
                recompute_batch_norm(context)
            test = evaluate_split(
                context, "test", saturation_spec, lambda size: count_cost(TEST_SAMPLE_COST * size)
            )
    _require_finite_loss(test, epoch, spec)
    try:
        saturations = [
            *train.accumulator.compute_saturations("train", epoch, frozen=False),
            *test.accumulator.compute_saturations("test", epoch, frozen=False),
        ]
    except LayerSpectraError as error:
        raise _create_divergence_error(str(error), epoch, spec) from error
    metrics = train.evaluator.compute_split_metrics("train") | test.evaluator.compute_split_metrics("test")
    return Record(
        epochs=[Epoch(epoch=epoch, seconds=monotonic() - start_time, **metrics)], saturations=saturations
    )


def _compute_objective(train: SplitPass, batch: Batch, labels: Tensor, spec: TrainingSpec) -> Tensor:
    """Return the batch's loss, plus the weighted effective dimension of any `spec.compressed_layer`."""
    if not (spec.compressed_layer and spec.compression_weight):
        return train.run_batch(batch)
    activations: list[Tensor] = []

    def copy_activations(_: str, values: Tensor) -> None:
        activations.append(values.to(torch.float32, copy=True))

    loss = train.run_batch(batch, ActivationHook([spec.compressed_layer], "normalized", copy_activations))
    return loss + spec.compression_weight * compute_dimension_loss(activations[0], labels)


def _require_finite_loss(split_pass: SplitPass, epoch: int, spec: TrainingSpec) -> None:
    if not isfinite(split_pass.evaluator.compute_metrics()["loss"]):
        raise _create_divergence_error("The loss turned NaN or infinite", epoch, spec)


def _create_divergence_error(symptom: str, epoch: int, spec: TrainingSpec) -> LayerSpectraError:
    return LayerSpectraError(
        f"{symptom} in epoch {epoch}: training diverged. Try a learning rate below {spec.learning_rate:g}."
    )
