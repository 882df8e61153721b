"""Saving, restoring and seeding torch's default generators, on the CPU and on one device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor


def get_rng_states(device: torch.device) -> dict[str, Tensor]:
    """Return the states of the generators that a model on `device` draws from, by device type."""
    states = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        states[device.type] = torch.get_device_module(device).get_rng_state(device)
    return states


def set_rng_states(device: torch.device, states: Mapping[str, Tensor]) -> None:
    """Restore the result of `get_rng_states`. A state of another device type is ignored."""
    torch.set_rng_state(states["cpu"])
    if device.type != "cpu" and device.type in states:
        torch.get_device_module(device).set_rng_state(states[device.type], device)


def has_rng_advanced(device: torch.device, states: Mapping[str, Tensor]) -> bool:
    """Return whether a generator has been drawn from since `get_rng_states` returned `states`."""
    return not all(map(torch.equal, states.values(), get_rng_states(device).values()))


@contextmanager
def fork_rng(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Restore the generators of the CPU and of `device` on exit, and seed them first if `seed` is given."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        if seed is not None:  # `torch.manual_seed` would also seed the devices that are not restored
            states = {
                target.type: torch.Generator(target).manual_seed(seed).get_state()
                for target in (torch.device("cpu"), device)
            }
            set_rng_states(device, states)
        yield
