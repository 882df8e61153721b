"""The process that runs one attempt of a job, so that a crash or memory leak cannot affect the worker."""

import errno
import faulthandler
import logging
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import ModelStore
from layerspectra.record import Checkpoint, Progress, Record, Setup
from layerspectra.runtime.child_process import Channel, call_on_parent_exit, connect_to_parent
from layerspectra_workers.protocol import MEMORY_ADVICE, DiskFull, JobFailure, JobRequest
lazy from layerspectra.runtime.device import select_device
lazy from layerspectra.training.pipeline import add_analyses, run_experiment

# cuBLAS and cuDNN report `*_ALLOC_FAILED`.
OUT_OF_MEMORY_MARKERS = ("out of memory", "can't allocate memory", "_ALLOC_FAILED")
logger = logging.getLogger("layerspectra")


def is_disk_full(error: BaseException | None) -> bool:
    """Search the messages of `error` and its context: safetensors drops `errno`, and torch wraps errors."""
    markers = map(os.strerror, (errno.ENOSPC, errno.EDQUOT))
    return error is not None and (
        any(marker in str(error) for marker in markers) or is_disk_full(error.__context__)
    )


def format_error(error: Exception) -> str:
    """Return the message that users see as the run's error."""
    message = str(error).strip()
    if isinstance(error, LayerSpectraError):
        return message
    if isinstance(error, MemoryError) or any(marker in message for marker in OUT_OF_MEMORY_MARKERS):
        return f"The run ran out of memory. {MEMORY_ADVICE}"
    if isinstance(error, OSError):
        return f"A file could not be read or written: {error.strerror or message}. See the run's log."
    first_line = message.partition("\n")[0].removesuffix(".")
    return f"Unexpected {type(error).__name__}: {first_line}. See the run's log."


def main() -> int:
    """Run the request that the fork server sends, and return the exit code."""
    channel = connect_to_parent()
    request = channel.receive_message(TypeAdapter(JobRequest))
    call_on_parent_exit(channel, lambda: os._exit(1))
    try:
        _configure_process(request)
        _run_job(request, channel)
    except Exception as error:
        logger.exception("The run stopped")
        if is_disk_full(error):
            shutil.rmtree(request.scratch_directory, ignore_errors=True)
            channel.send_message(DiskFull(free_bytes=shutil.disk_usage(request.run_directory).free))
        else:
            channel.send_message(JobFailure(error_message=format_error(error)))
        return 1
    finally:
        with suppress(OSError):
            sys.stdout.flush()  # a forked process ends with `os._exit`, which does not flush
    logger.info("Done")
    return 0


def _run_job(request: JobRequest, channel: Channel) -> None:
    logged_phase = ""

    def emit_message(message: Record | Progress | Checkpoint) -> None:
        nonlocal logged_phase
        if isinstance(message, Record) and message.setup:
            _require_same_images(request, message.setup)
        channel.send_message(message)
        if isinstance(message, Progress):
            if (phase := message.phase.partition(":")[0]) != logged_phase:
                logged_phase = phase
                logger.info(phase)
        elif isinstance(message, Record):
            for epoch in message.epochs:
                metrics = epoch.model_dump(exclude_none=True).items()
                logger.info(", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in metrics))

    emit_message(Progress(phase="Starting", fraction=0))
    shared_arguments = (
        DatasetRegistry(request.datasets_directory),
        request.run_directory,
        select_device(re.sub(r"^cpu:.*", "cpu", request.device)),
        emit_message,
        ModelStore(request.models_directory, request.weights_directory),
    )
    if request.added_analyses:
        add_analyses(
            request.spec,
            request.added_analyses,
            request.fingerprint,
            *shared_arguments,
            request.scratch_directory,
        )
    else:
        run_experiment(request.spec, *shared_arguments, request.resume_state, request.scratch_directory)


def _require_same_images(request: JobRequest, setup: Setup) -> None:
    if request.fingerprint not in ("", setup.fingerprint):
        raise LayerSpectraError(
            f"The images of {request.spec.data.name} have changed since the advised run was trained, so the "
            "results would not be comparable. Restore the images, or retrain that run and try its advice."
        )


def _configure_process(request: JobRequest) -> None:
    """Redirect all output to the run's log, and make this process the out-of-memory killer's first choice."""
    with request.log_path.open("ab") as log_file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log_file.fileno(), stream.fileno())
    with suppress(OSError):  # only Linux has this file
        Path("/proc/self/oom_score_adj").write_text("1000")
    faulthandler.enable()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logger.setLevel(logging.INFO)
    if request.resume_state:
        action = f"Resuming after epoch {request.resume_state.checkpoint.epochs}"
    elif request.added_analyses:
        action = f"Adding {', '.join(request.added_analyses)}"
    else:
        action = "Starting"
    logger.info("%s on %s: %s", action, request.device, request.spec.model_dump_json())


if __name__ == "__main__":
    sys.exit(main())
