"""Trains short runs on three workers twice: as a baseline, then while killing processes at random.

Every run must succeed exactly once, with the same results and weights both times, and no process may
survive. Everything runs in a temporary directory, on loopback. `--database-url` must have no runs.
"""

import argparse
import os
import random
import socket
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import Any

import psutil

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError
from layerspectra.record import WEIGHTS_FILE
from layerspectra.schemas.api import MAX_PAGE_SIZE, Run
from layerspectra.schemas.results import ACTIVE_STATUSES

DEVICES = ("cpu", "cpu:1", "cpu:2")
KILL_WEIGHTS = {"job process": 10, "worker": 3, "worker command": 2, "server": 2, "everything": 1}
MAX_ACTIVE_RUNS = 12  # runs are submitted as others end, so that the kills also interrupt submissions
STALL_TIMEOUT_SECONDS = 300
# The run's ID and its wall-clock timings differ between any two runs.
VARYING_FIELDS: dict[str, Any] = {
    "id": True,
    "epochs": {"__all__": {"seconds"}},
    "latency": {"seconds", "quartiles", "passes"},
}


def make_spec(seed: int) -> dict[str, Any]:
    return {
        "model": {"name": "vgg11", "width_divisor": 16},
        "data": {"name": "digits", "train_images": 200, "test_images": 100, "augmentation": ["crop"]},
        "training": {"epochs": 4, "batch_size": 50, "schedule": "cosine", "seed": seed},
        "analyses": {"effective_dimension": {"classes": 3, "images_per_class": 5}},
    }


class Installation:
    """A server and three worker commands, which are restarted whenever they exit."""

    def __init__(self, directory: Path, database_url: str | None) -> None:
        self.home, self.output_path = directory / "home", directory / "output.txt"
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("LAYERSPECTRA_")
        }
        self.environment = inherited | {
            "LAYERSPECTRA_HOME": str(self.home),
            "LAYERSPECTRA_DATABASE_URL": database_url or "",
            "LAYERSPECTRA_MAX_CRASHES": "100",  # three consecutive kills may hit one run by chance
            "OMP_NUM_THREADS": "1",
        }
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = str(listener.getsockname()[1])
        self.client = Client(f"http://127.0.0.1:{port}")
        self.arguments = [["serve", "--port", port], *(["worker", "--device", device] for device in DEVICES)]
        self.commands = [self._start_command(arguments) for arguments in self.arguments]
        self.seen_processes: set[psutil.Process] = set()
        self.concurrent_log_paths: set[str] = set()

    def _start_command(self, arguments: list[str]) -> psutil.Popen:
        with self.output_path.open("a") as output:
            command = [sys.executable, "-m", "layerspectra_cli", *arguments]
            return psutil.Popen(command, env=self.environment, stdout=output, stderr=output)

    def restart_exited_commands(self) -> None:
        for index, command in enumerate(self.commands):
            if command.poll() is not None:
                self.commands[index] = self._start_command(self.arguments[index])

    def record_processes(self) -> None:
        """Remember the live processes, and any run log that two of them have open."""
        self.seen_processes = set(filter(_is_alive, self.seen_processes | set(self.list_processes())))
        writer_counts: Counter[str] = Counter()
        for process in self.seen_processes:
            with suppress(psutil.Error):
                writer_counts.update(
                    {file.path for file in process.open_files() if file.path.endswith("log.txt")}
                )
        self.concurrent_log_paths |= {path for path, count in writer_counts.items() if count > 1}

    def list_processes(self) -> list[psutil.Process]:
        return [*self.commands, *psutil.Process().children(recursive=True)]

    def list_job_processes(self) -> list[psutil.Process]:
        fork_servers = _list_children(_list_children(self.commands[1:]))
        return _list_children(fork_servers)

    def kill_target(self, target: str, rng: random.Random) -> bool:
        """Kill one random process of a kind in `KILL_WEIGHTS`, or everything. Return whether any existed."""
        candidates = {
            "job process": self.list_job_processes(),
            "worker": _list_children(self.commands[1:]),
            "worker command": self.commands[1:],
            "server": self.commands[:1],
            "everything": self.list_processes(),
        }[target]
        for process in (
            candidates if target == "everything" else rng.sample(candidates, min(len(candidates), 1))
        ):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        return bool(candidates)

    def stop_commands(self) -> int:
        """Terminate the commands, and return the number of processes that outlive them."""
        self.seen_processes |= set(self.list_processes())
        for command in self.commands:
            with suppress(psutil.NoSuchProcess):
                command.terminate()
        for command in self.commands:
            command.wait(60)
        return sum(map(_is_alive, psutil.wait_procs(self.seen_processes, 10)[1]))

    def list_runs(self) -> list[Run]:
        runs: list[Run] = []
        while page := self.client.runs(limit=MAX_PAGE_SIZE, offset=len(runs)):
            runs += page
        return runs

    def train_runs(self, run_count: int, key_prefix: str, inject_fault: Callable[[], None]) -> list[str]:
        """Submit the runs, call `inject_fault` twice a second until all have ended, and return their IDs."""
        run_ids: list[str] = []
        active_ids, progressed_at = set[str](), monotonic()
        while active_ids or len(run_ids) < run_count:
            if monotonic() - progressed_at > STALL_TIMEOUT_SECONDS:
                output = self.output_path.read_text()[-4000:]
                sys.exit(f"No run has ended for {STALL_TIMEOUT_SECONDS} s:\n{output}")
            self.restart_exited_commands()
            self.record_processes()
            inject_fault()
            with suppress(LayerSpectraError):  # the server is down
                while (seed := len(run_ids)) < run_count and len(active_ids) < MAX_ACTIVE_RUNS:
                    run_ids.append(self.client.submit(make_spec(seed), key=f"{key_prefix} {seed}").id)
                    active_ids.add(run_ids[-1])
                runs = self.client.runs([*active_ids])
                if ended_ids := {run.id for run in runs if run.status not in ACTIVE_STATUSES}:
                    active_ids, progressed_at = active_ids - ended_ids, monotonic()
            sleep(0.5)
        return run_ids

    def read_outcome(self, run_id: str) -> tuple[dict[str, Any], str | None]:
        """Return the run's results without timings, and the hash of its weights."""
        results = self.client.results(run_id)
        weights_path = self.home / "runs" / run_id / WEIGHTS_FILE
        digest = sha256(weights_path.read_bytes()).hexdigest() if weights_path.exists() else None
        return results.model_dump(exclude=VARYING_FIELDS), digest


def _list_children(parents: list[psutil.Process]) -> list[psutil.Process]:
    children = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            children += parent.children()
    return children


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


def compare_with_baseline(
    installation: Installation, run_count: int, seed: int, mean_interval: float
) -> bool:
    """Train the runs without and with kills, print the comparison, and return whether it passed."""
    rng, kill_counts = random.Random(seed), Counter[str]()
    started_at = monotonic()
    baseline_ids = installation.train_runs(run_count, "baseline", lambda: None)
    print(f"Without kills: {run_count} runs in {monotonic() - started_at:.0f} s", flush=True)
    next_kill_at = started_at = monotonic()

    def kill_if_due() -> None:
        nonlocal next_kill_at
        # A kill waits for a running job, or a slow machine would never finish starting up.
        if monotonic() > next_kill_at and installation.list_job_processes():
            (target,) = rng.choices([*KILL_WEIGHTS], [*KILL_WEIGHTS.values()])
            kill_counts[target] += installation.kill_target(target, rng)
            next_kill_at = monotonic() + rng.uniform(0, 2 * mean_interval)

    chaos_ids = installation.train_runs(run_count, "chaos", kill_if_due)
    print(f"With kills: {run_count} runs in {monotonic() - started_at:.0f} s")
    print(
        f"Kills: {kill_counts.total()} ({', '.join(f'{name} {kill_counts[name]}' for name in KILL_WEIGHTS)})"
    )
    runs = installation.list_runs()
    succeeded_count = sum(run.status == "succeeded" for run in runs if run.id in chaos_ids)
    identical_count = sum(
        installation.read_outcome(baseline_id) == installation.read_outcome(chaos_id)
        for baseline_id, chaos_id in zip(baseline_ids, chaos_ids, strict=True)
    )
    log_paths = (installation.home / "runs" / run_id / "log.txt" for run_id in chaos_ids)
    resumed_count = sum("Resuming" in path.read_text() for path in log_paths)
    duplicate_count, concurrent_count = len(runs) - 2 * run_count, len(installation.concurrent_log_paths)
    print(f"Succeeded: {succeeded_count} of {run_count}, of which {resumed_count} resumed from a checkpoint")
    print(f"Identical results and weights: {identical_count} of {run_count}")
    print(f"Duplicate runs: {duplicate_count}")
    print(f"Runs seen in two processes at once: {concurrent_count}")
    return succeeded_count == identical_count == run_count and duplicate_count == concurrent_count == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--database-url", help="default: SQLite")
    parser.add_argument("--seed", type=int, default=0, help="random seed of the kills")
    parser.add_argument("--interval", type=float, default=4, help="mean seconds between kills")
    options = parser.parse_args()
    with TemporaryDirectory() as directory:
        installation = Installation(Path(directory), options.database_url)
        try:
            passed = compare_with_baseline(installation, options.runs, options.seed, options.interval)
        finally:
            print(f"Surviving processes: {(survivor_count := installation.stop_commands())}")
    sys.exit(not passed or survivor_count > 0)


if __name__ == "__main__":
    main()
