"""A server and workers as separate commands, with a model that injects a fault in its third epoch."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
from safetensors.numpy import load_file

from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_workers.fork_server_client import FORK_SERVER_MODULE
from layerspectra_workers.pool import WORKER_MODULE
from tests.support.installation import (
    Installation,
    is_process_alive,
    make_tiny_spec,
    query_column,
    wait_for_exit,
    wait_until,
)

EPOCHS, EPOCHS_BEFORE_FAULT = 5, 2
MODEL_SOURCE = """
import fcntl, os, pathlib, signal, time
import torch
from torch import nn

DIRECTORY = pathlib.Path(__file__).parent
STEPS_BEFORE_FAULT = 8  # each epoch has two training steps and two that calibrate batch norm


class FaultyModel(nn.Sequential):
    def forward(self, x):
        if self.training:
            self.detect_concurrent_training()
            self.inject_fault()
        return super().forward(x)

    def detect_concurrent_training(self):
        if not hasattr(os, "training_lock"):  # stored on a module, so that it lasts as long as the process
            os.training_lock = open(DIRECTORY / "training.lock", "w")
            try:
                fcntl.flock(os.training_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                (DIRECTORY / "trained-concurrently").touch()

    def inject_fault(self):
        self.steps += 1
        while self.steps > STEPS_BEFORE_FAULT and (fault := (DIRECTORY / "fault").read_text()):
            if fault == "crash":
                os.kill(os.getpid(), signal.SIGSEGV)
            if fault == "allocate":
                torch.empty(2**60)
            (DIRECTORY / f"paused-{os.getpid()}").touch()
            time.sleep(0.05)


def build(classes):
    layers = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Conv2d(4, 6, 3, 2)
    model = FaultyModel(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, classes))
    model.register_buffer("steps", torch.tensor(0))
    return model
"""
SPEC = make_tiny_spec(
    model={"name": "custom:faulty"},
    training={"epochs": EPOCHS, "batch_size": 100, "schedule": "cosine"},
    analyses={"effective_dimension": {"classes": 2, "images_per_class": 5}, "probes": {"enabled": False}},
)


def list_job_processes(command):
    """Return the children of the fork servers below `command`."""
    descendants = psutil.Process(command.pid).children(recursive=True)
    return [process for process in descendants if FORK_SERVER_MODULE in process.parent().cmdline()]


class Cluster(Installation):
    def __init__(self, directory, **options):
        super().__init__(directory, **options)
        self.models_directory = self.directory / "models"
        self.models_directory.mkdir()
        (self.models_directory / "faulty.py").write_text(MODEL_SOURCE)
        self.set_fault("")
        self.environment |= {
            "LAYERSPECTRA_MODELS": str(self.models_directory),
            "LAYERSPECTRA_SILENCE_SECONDS": "8",
            "OMP_NUM_THREADS": "1",
        }

    def set_fault(self, fault):
        """Select the model's fault: "pause", "crash", "allocate", or "" for none."""
        (self.models_directory / "next-fault").write_text(fault)
        (self.models_directory / "next-fault").replace(self.models_directory / "fault")

    def add_worker(self, device="cpu"):
        command = self.spawn_command("worker", "--device", device)
        wait_until(lambda: any(worker.live and worker.device == device for worker in self.client.devices()))
        return command

    def get_worker_process(self, command):
        (worker,) = wait_until(lambda: self.list_descendants(command, WORKER_MODULE))
        return worker

    def wait_for_paused_process(self, run_id):
        """Return the run's job process once it has paused and its earlier epochs are stored."""

        def find_paused_process():
            for path in self.models_directory.glob("paused-*"):
                path.unlink()
                with suppress(psutil.NoSuchProcess):
                    if is_process_alive(process := psutil.Process(int(path.name.removeprefix("paused-")))):
                        return process
            return None

        process = wait_until(find_paused_process)
        wait_until(lambda: self.client.run(run_id).checkpoint_epochs == EPOCHS_BEFORE_FAULT)
        return process

    def submit_run(self, fault):
        """Submit without the server, so that a restarted server need not start an inspector."""
        self.set_fault(fault)
        return JobQueue(self.database).submit_run(RunSpec(**SPEC)).id

    def start_paused_run(self):
        return (run_id := self.submit_run("pause")), self.wait_for_paused_process(run_id)

    def kill_process_trees(self, *commands):
        """Kill the commands and their descendants at once, like a power failure."""
        roots = [psutil.Process(command.pid) for command in commands]
        processes = [*roots, *(process for root in roots for process in root.children(recursive=True))]
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):  # stopped first, so none sees another exit
            for process in processes:
                with suppress(ProcessLookupError):
                    os.kill(process.pid, signal_number)
        assert wait_for_exit(processes)

    def collect_outcome(self, run_id, home=None):
        """Clear the fault, wait for the run to succeed, and return its results, weights and spectra."""
        self.set_fault("")
        results = self.wait_for_results(run_id)
        assert (results.status, results.error) == ("succeeded", None)
        assert not (self.models_directory / "trained-concurrently").exists()
        run_directory = Path(home or self.home) / "runs" / run_id
        expected_names = ["checkpoint", "covariances.safetensors", "log.txt", "weights.safetensors"]
        wait_until(
            lambda: sorted(path.name.partition("-")[0] for path in run_directory.iterdir()) == expected_names
        )
        excluded_fields = {"id": True, "spec": {"name"}, "epochs": {"__all__": {"seconds"}}}
        weights = {
            key: values.tolist() for key, values in load_file(run_directory / "weights.safetensors").items()
        }
        spectra = [self.client.eigenvalues(run_id, epoch=epoch) for epoch in (1, EPOCHS, None)]
        return results.model_dump(exclude=excluded_fields), weights, spectra

    def count_rows(self, table, run_id):
        return query_column(self.database, f"SELECT count(*) FROM {table} WHERE run_id = '{run_id}'")[0]
