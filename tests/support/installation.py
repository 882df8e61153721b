"""An installation with its own home directory, driven through real commands and processes."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
from sqlalchemy import text

from layerspectra.client import Client
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import Database

# These analyses are slow, so only their own tests enable them.
OPTIONAL_ANALYSES_DISABLED = {name: {"enabled": False} for name in ("similarity", "advice")}
ALL_ANALYSES_DISABLED = OPTIONAL_ANALYSES_DISABLED | {
    name: {"enabled": False} for name in ("saturation", "effective_dimension", "probes")
}


def make_tiny_spec(epochs=1, **overrides):
    data = {"name": "digits", "train_images": 200, "test_images": 100}
    spec = {"model": {"name": "vgg11", "width_divisor": 16}, "data": data, "training": {"epochs": epochs}}
    return spec | overrides | {"analyses": OPTIONAL_ANALYSES_DISABLED | overrides.get("analyses", {})}


def make_tiny_sweep(seeds=2, **overrides):
    return {"spec": make_tiny_spec(**overrides), "vary": {"training.seed": list(range(seeds))}}


@contextmanager
def open_database(home, database_url=None, migrated=True):
    database = Database(Settings(home=home, database_url=database_url))
    try:
        if migrated:
            database.migrate()
        yield database
    finally:
        database.engine.dispose()


def query_column(database, query):
    with database.begin_read() as session:
        return session.scalars(text(query)).all()


def require_dependency(dependency, name):
    """Return `dependency` if it is truthy. Otherwise skip the test, or fail it in CI."""
    if not dependency:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return dependency


def find_program(*names):
    return require_dependency(next(filter(None, map(shutil.which, names)), None), names[0])


def wait_until(condition, timeout=120):
    """Poll `condition`, and return its first truthy value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.1)
    return value


def is_process_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_exit(processes):
    return wait_until(lambda: not any(map(is_process_alive, processes)), 20)


class Installation:
    def __init__(self, directory, command=(sys.executable, "-m", "layerspectra_cli"), database_url=None):
        self.directory, self.home, self.command = Path(directory), Path(directory) / "home", list(command)
        self.environment = os.environ | {"LAYERSPECTRA_HOME": str(self.home)}
        self.database_url = database_url
        if database_url:
            self.environment["LAYERSPECTRA_DATABASE_URL"] = database_url
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.terminate()
            process.wait(30)

    def run_command(self, *arguments, **options):
        command = [*self.command, *map(str, arguments)]
        options = {"env": self.environment, "cwd": self.directory, "timeout": 240} | options
        return subprocess.run(command, capture_output=True, text=True, **options)

    def spawn_command(self, *arguments):
        return self.spawn_process(*self.command, *arguments)

    def spawn_process(self, *command):
        """Start `command` with its output in `output_path`. It is terminated when the installation exits."""
        self.output_path = self.directory / f"output-{len(self.processes)}.txt"
        with self.output_path.open("w") as output:
            options = {"stdout": output, "stderr": output, "env": self.environment, "cwd": self.directory}
            process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
        self.processes.append(process)
        return process

    def start_server(self, *arguments):
        process = self.spawn_command(*arguments, "--port", "0")

        def find_url():
            assert process.poll() is None, self.output_path.read_text()
            return re.search(r"running at (\S+)\n", self.output_path.read_text())

        self.url = wait_until(find_url)[1]
        self.client = Client(self.url)
        return process

    def write_spec_file(self, spec):
        (path := self.directory / "spec.json").write_text(json.dumps(spec))
        return path

    def wait_for_first_epoch(self, run_id):
        return wait_until(lambda: self.client.results(run_id).epochs)

    def wait_for_results(self, run_id):
        wait_until(lambda: self.client.run(run_id).status not in ACTIVE_STATUSES, 240)
        return self.client.results(run_id)

    def list_descendants(self, process, module=""):
        """Return the descendants of `process` whose command line contains `module`."""
        matches = []
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if module in " ".join(child.cmdline()):
                    matches.append(child)
        return matches
