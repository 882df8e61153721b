"""Timing of a model's forward pass."""

from time import perf_counter

import numpy as np
import torch

from layerspectra.engine.context import RunContext
from layerspectra.graph.call_interceptor import evaluation_mode
from layerspectra.record import Latency
from layerspectra.runtime.cpu_info import get_cpu_name
from layerspectra.runtime.device import describe_device, full_precision

WARMUP_PASSES = 2  # for kernel selection and allocation
MIN_PASSES, MAX_PASSES = 5, 50
TARGET_SECONDS = 0.15  # total time, after which no pass beyond `MIN_PASSES` is timed
SLOW_MODEL_SECONDS = 2.0  # after this much time, the warm-up ends and two timed passes suffice
# In a batch's largest activation. It is constant, so that comparable runs use equal batch sizes.
MAX_ACTIVATION_VALUES = 2**28


def _synchronize_device(device: torch.device) -> None:
    if device.type != "cpu":  # a user's model need not be on the current device
        torch.accelerator.synchronize(device)


def _describe_hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return describe_device(device)
    return get_cpu_name() if device.type == "cpu" else f"{get_cpu_name()} ({describe_device(device)})"


def _needs_more_passes(durations: list[float]) -> bool:
    time_limit = SLOW_MODEL_SECONDS if len(durations) < MIN_PASSES else TARGET_SECONDS
    return len(durations) < 2 or (len(durations) < MAX_PASSES and sum(durations) < time_limit)


def measure_latency(context: RunContext, batch_size: int) -> Latency:
    """Time forward passes on one batch of test samples. The batch is smaller for a very large model."""
    device, durations = context.device, list[float]()
    batch_size = min(batch_size, max(MAX_ACTIVATION_VALUES // context.graph.largest_activation, 1))
    selection = context.select_samples("test", np.arange(batch_size) % len(context.test))
    batch = next(context.iterate_batches(selection, batch_size))

    def time_pass() -> float:
        inputs = batch.inputs.clone()  # a model may modify its input in place
        _synchronize_device(device)
        start = perf_counter()
        context.model(inputs, *batch.args[1:], **batch.kwargs)
        _synchronize_device(device)
        return perf_counter() - start

    with evaluation_mode(context.model), full_precision(device):
        for _ in range(WARMUP_PASSES):
            if time_pass() > SLOW_MODEL_SECONDS:
                break
        while _needs_more_passes(durations):
            durations.append(time_pass())
    first_quartile, third_quartile = np.quantile(durations, [0.25, 0.75]).tolist()
    return Latency(
        seconds=min(durations),
        quartiles=(first_quartile, third_quartile),
        passes=len(durations),
        batch_size=batch_size,
        hardware=_describe_hardware(device),
        threads=torch.get_num_threads() if device.type == "cpu" else None,
        torch=str(torch.__version__),
    )
