"""Saving and restoring the state that training needs to resume."""

from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from secrets import token_hex
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from layerspectra.engine.context import RunContext
from layerspectra.engine.random_state import get_rng_states, set_rng_states
from layerspectra.errors import LayerSpectraError
from layerspectra.record import CHECKPOINT_PREFIX, Checkpoint, Setup

CHECKPOINT_VERSION = 1
RESTART_HINT = "Restore it and retry the run, or start the run over (`retry` with `restart`)."
HISTORY_SEPARATOR = ", then "


@dataclass
class TrainingState:
    """The training state besides the model. The schedule is a function of the epoch, and has none."""

    optimizer: torch.optim.Optimizer
    generator: torch.Generator  # for shuffling and augmentation
    epochs: int = 0  # completed


def save_checkpoint(context: RunContext, state: TrainingState) -> Checkpoint:
    """Write a checkpoint under a new name, so that no file that a run refers to is overwritten."""
    contents = {
        "version": CHECKPOINT_VERSION,
        "code": context.provenance and context.provenance.code,
        "epochs": state.epochs,
        "model": context.model.state_dict(),
        "optimizer": state.optimizer.state_dict(),
        "generator": state.generator.get_state(),
        "streams": get_rng_states(context.device),
    }

    def write_contents(path: Path) -> None:
        with path.open("wb") as file:  # given a path, torch would hide the `OSError` of a failed write
            torch.save(contents, file)

    name = f"{CHECKPOINT_PREFIX}{state.epochs}-{token_hex(4)}.pt"
    context.write_file(name, write_contents)
    return Checkpoint(file=name, epochs=state.epochs)


def restore_checkpoint(context: RunContext, state: TrainingState, name: str) -> None:
    """Load the checkpoint file `name` into the model, `state` and torch's generators."""
    try:
        with ZipFile(
            context.run_directory / name
        ) as archive:  # torch writes checksums but does not verify them
            if damaged_member := archive.testzip():
                raise BadZipFile(damaged_member)
        contents: dict[str, Any] = torch.load(context.run_directory / name, "cpu", weights_only=True)
    except (OSError, RuntimeError, EOFError, ValueError, BadZipFile, UnpicklingError) as error:
        raise LayerSpectraError(f"The checkpoint {name} is missing or damaged. {RESTART_HINT}") from error
    if contents["version"] > CHECKPOINT_VERSION:
        raise LayerSpectraError("The checkpoint is from a newer LayerSpectra. Upgrade this worker.")
    if contents["code"] != (context.provenance and context.provenance.code):
        raise LayerSpectraError(
            f"The file of {context.spec.model.name} has changed since this run began. {RESTART_HINT}"
        )
    context.model.load_state_dict(contents["model"])
    for index, parameter in enumerate(context.model.parameters()):
        # A fused step treats a parameter and its moments as flat memory, so their strides must be equal.
        moments = contents["optimizer"]["state"].get(index, {})
        for key, moment in moments.items():
            if moment is not None and moment.shape == parameter.shape:
                moments[key] = torch.empty_like(parameter).copy_(moment)
    state.optimizer.load_state_dict(contents["optimizer"])
    state.generator.set_state(contents["generator"])
    state.epochs = contents["epochs"]
    set_rng_states(context.device, contents["streams"])


def merge_resumed_setup(stored: Setup, current: Setup, trained: bool) -> Setup:
    """Return the stored setup, with this attempt's device, precision and versions appended where new."""
    updates: dict[str, Any] = {"device": _append_to_history(stored.device, current.device)}
    if not trained:  # analyses always run in float32
        updates["precision"] = _append_to_history(stored.precision, current.precision)
    updates["versions"] = {
        name: _append_to_history(stored.versions.get(name), version)
        for name, version in current.versions.items()
    }
    return stored.model_copy(update=updates)


def _append_to_history(history: str | None, value: str) -> str:
    values = history.split(HISTORY_SEPARATOR) if history else []
    return HISTORY_SEPARATOR.join(values if value in values else [*values, value])
