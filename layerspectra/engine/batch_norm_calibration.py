"""Estimation of batch norm statistics that still have their initial values. Learned ones are kept."""

from collections.abc import Iterable
from itertools import islice

from torch import Tensor, nn

from layerspectra.engine.tasks import Batch
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.runtime.torch_internals import BatchNormBase, DropoutBase
from layerspectra.text import format_count

# Running statistics start at mean 0 and variance 1, whose weight decays by 0.9 per step. Until it is
# negligible, a trained model can score at chance and show a false tail.
CALIBRATION_STEPS = 100
RESIDUAL_INITIAL_WEIGHT = 0.9**CALIBRATION_STEPS
CALIBRATED_CAVEAT = (
    "The statistics of {layers} still had their initial values, which produce a false tail, so they were "
    "estimated on the training data first."
)
FEW_UPDATES_CAVEAT = (
    "The statistics of {layers} count at most {updates}, and were used unchanged. If they started from their "
    "initial values, they can still lower the accuracy and produce a false tail. "
    "torch.optim.swa_utils.update_bn recomputes them."
)


def _list_running_statistics(model: nn.Module) -> list[tuple[BatchNormBase, Tensor, Tensor]]:
    return [
        (norm, norm.running_mean, norm.running_var)
        for norm in model.modules()
        if isinstance(norm, BatchNormBase) and norm.running_mean is not None and norm.running_var is not None
    ]


def _list_uncalibrated_norms(model: nn.Module) -> list[BatchNormBase]:
    # Weight files often lack `num_batches_tracked`. A nonzero bias marks training on frozen statistics.
    return [
        norm
        for norm, mean, variance in _list_running_statistics(model)
        if not mean.any() and (variance == 1).all() and not (norm.bias is not None and norm.bias.any())
    ]


def calibrate_batch_norm(model: nn.Module, batches: Iterable[Batch]) -> None:
    """Estimate the statistics that have their initial values. Dropout is active, and draws random numbers."""
    if not (momenta := {norm: norm.momentum for norm in _list_uncalibrated_norms(model)}):
        return
    with evaluation_mode(model):
        for module in model.modules():
            module.training = module in momenta or isinstance(module, DropoutBase)
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None  # a cumulative mean over the batches
        for batch in islice(batches, CALIBRATION_STEPS):
            model(*batch.args, **batch.kwargs)
    for norm, momentum in momenta.items():
        norm.momentum = momentum


def list_calibration_caveats(model: nn.Module, will_calibrate: bool = True) -> list[str]:
    """Return the caveats on the batch norm statistics of `model`. Call it before `calibrate_batch_norm`."""
    caveats, low_update_counts = [], []
    if will_calibrate and (norms := _list_uncalibrated_norms(model)):
        caveats.append(CALIBRATED_CAVEAT.format(layers=format_count(len(norms), "batch norm layer")))
    for norm, _, variance in _list_running_statistics(model):
        update_count = int(norm.num_batches_tracked or 0)
        initial_weight = (1 - norm.momentum) ** update_count if update_count and norm.momentum else 0
        # A running variance that started at 1 cannot be below the remaining weight of that 1.
        if initial_weight > RESIDUAL_INITIAL_WEIGHT and float(variance.min()) > 0.99 * initial_weight:
            low_update_counts.append(update_count)
    if low_update_counts:
        layers = format_count(len(low_update_counts), "batch norm layer")
        caveats.append(
            FEW_UPDATES_CAVEAT.format(layers=layers, updates=format_count(max(low_update_counts), "update"))
        )
    return caveats
