"""Runs Schemathesis against every route of the API, and counts the server errors.

    python benchmarks/fuzzing.py [--examples 15] [--seed 0] [--database-url URL]

It starts a server on loopback, in a temporary home directory, and signs in. A database given by URL must have
no runs, and is left with generated data. There is no worker, so the only training is one seeded run on digits
and nothing is downloaded. Prints Markdown, and fails on any 5xx response or logged traceback.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import schemathesis
import torch
from schemathesis.cli import schemathesis as command_line

import layerspectra as ls
from layerspectra.client import Client
from layerspectra.schemas.api import Run, RunQuery
from layerspectra.schemas.report import Report
from layerspectra_backend.store import run_queries, tokens
from layerspectra_cli.local_client import open_database

CLI_COMMAND = [sys.executable, "-m", "layerspectra_cli"]
SPEC: dict[str, Any] = {
    "model": {"name": "vgg11", "width_divisor": 16},
    "data": {"name": "digits", "train_images": 200, "test_images": 100},
    "training": {"epochs": 1},
}
ANALYSES = {"projection": {"deltas": [0.9]}, "taps": {"taps": ["block"]}, "probes": {"size": 1}}
# Values that SQLite or PostgreSQL cannot store, or stores differently.
BOUNDARY_VALUES = [
    "a\0b",
    "\ud800",
    "é" * 5000,
    "",
    2**31,
    2**63,
    -(2**63) - 1,
    10**400,
    1e308,
    -1,
    0,
    None,
    [],
    {},
]


class RecordingClient(Client):
    def send(self, report: Report) -> Run:
        self.last_report = report
        return super().send(report)


class RequestHooks:
    """Schemathesis hooks that point most requests at existing resources, to get past 404 and 422."""

    def __init__(self, client: RecordingClient, trained_id: str, seed: int) -> None:
        images = [(torch.randn(60, 3, 4, 4), torch.arange(60) % 2)]
        layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten(), torch.nn.Linear(16, 2)
        analyzed_id = ls.analyze(torch.nn.Sequential(*layers), images, images, server=client).id
        group = client.submit_group({"spec": SPEC, "vary": {"training.seed": [0, 1]}})
        self.client, self.trained_id = client, trained_id
        self.report_json = client.last_report.model_dump_json()
        self.random, self.status_counts = Random(seed), Counter[int]()
        self.success_counts = Counter[str]()
        self.existing_values: dict[str, list[Any]] = {
            "run_id": [trained_id, trained_id, analyzed_id, *(run.id for run in client.runs(group=group.id))],
            "group_id": [group.id],
            "token": [client.share([trained_id]).token],
            "key": [client.last_report.key],
            "name": ["digits"],
        }

    def before_call(self, context: Any, case: Any, kwargs: Any) -> None:
        if self.random.random() < 0.3:
            return
        if case.method != "DELETE" and isinstance(case.path_parameters, dict):
            for name in case.path_parameters.keys() & self.existing_values.keys():
                case.path_parameters[name] = self.random.choice(self.existing_values[name])
        if case.operation.label == "POST /api/reports":  # its schema is unconstrained JSON
            case.body = self._mutate_and_encode(
                json.loads(self.report_json) | {"key": f"{self.random.randrange(9)}"}
            )
        elif isinstance(case.body, dict):
            case.body = self._insert_valid_sections(case.operation.label, case.body)
            if self.random.random() < 0.3:
                case.body = self._mutate_and_encode(json.loads(json.dumps(case.body, default=str)))

    def after_call(self, context: Any, case: Any, response: Any) -> None:
        self.status_counts[response.status_code] += 1
        self.success_counts[case.operation.label] += response.status_code < 300
        if response.status_code == 202 and case.path.endswith("/analyses") and "/runs/" in case.path:
            self.client.cancel(self.trained_id)  # so that the run accepts the next request

    def _insert_valid_sections(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        valid_sections = {"model": SPEC["model"], "data": {"name": "digits"}}
        match route:
            case "POST /api/runs":
                return body | valid_sections
            case "POST /api/groups":
                return body | {"spec": valid_sections, "vary": {"training.seed": [0, 1]}}
            case "POST /api/previews":
                return body | {"model": SPEC["model"]}
            case "POST /api/views":
                return body | {"runs": [self.trained_id]}
        return body

    def _mutate_and_encode(self, body: Any) -> bytes:
        """Return bytes, because Schemathesis fails to validate a body with a lone surrogate."""
        return json.dumps(self._mutate_value(body)).encode()

    def _mutate_value(self, value: Any) -> Any:
        """Replace one element of `value`, at any depth, with a boundary value."""
        if not (value and isinstance(value, dict | list)) or self.random.random() < 0.05:
            return self.random.choice(BOUNDARY_VALUES)
        key = self.random.choice([*value] if isinstance(value, dict) else range(len(value)))
        value[key] = self._mutate_value(value[key])
        return value


def train_run() -> str:
    command, spec = [*CLI_COMMAND, "run", "-", "--json", "--device", "cpu"], SPEC | {"analyses": ANALYSES}
    process = subprocess.run(command, input=json.dumps(spec), text=True, capture_output=True)
    if process.returncode:
        sys.exit(process.stderr)
    return str(json.loads(process.stdout)["id"])


@contextmanager
def start_server(log_path: Path) -> Iterator[str]:
    command = [*CLI_COMMAND, "serve", "--port", "0"]
    with log_path.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not (match := re.search(r"running at (\S+)\n", log_path.read_text())):
                if server.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.1)
            yield match[1]
        finally:
            server.terminate()


def run_schemathesis(url: str, token: str, examples: int, seed: int) -> bool:
    """Return whether Schemathesis passed. Its report is written to standard error."""
    arguments = f"run {url}/openapi.json --url {url} --checks not_a_server_error --max-examples {examples}"
    arguments += f" --seed {seed} --generation-database none --suppress-health-check all --max-redirects 0"
    arguments += " --request-timeout 90 --continue-on-failure --warnings off"
    schemathesis.serializer.alias("application/zip", "application/octet-stream")
    try:
        with redirect_stdout(sys.stderr):
            command_line([*arguments.split(), "--header", f"Authorization: Bearer {token}"])
    except SystemExit as error:
        return not error.code
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--examples", type=int, default=15, help="For each route and phase.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--database-url", default="", help="Default: SQLite in the temporary home.")
    options = parser.parse_args()
    with TemporaryDirectory() as home:
        os.chdir(home)  # Schemathesis keeps a cache in the working directory
        os.environ.update(
            LAYERSPECTRA_HOME=home,
            LAYERSPECTRA_DATABASE_URL=options.database_url,
            LAYERSPECTRA_PUBLIC_URL="http://localhost",  # enables sign-in
            HF_HUB_OFFLINE="1",
            NO_PROXY="*",
        )
        with (database := open_database()).begin_write() as session:
            if run_queries.list_runs(session, RunQuery(limit=1)):
                sys.exit("This database has runs, which fuzzing could delete. Pass an empty database.")
            token = tokens.create_token(session, "fuzzing", admin=True, replace=True)
        database.engine.dispose()
        trained_id = train_run()
        with (
            start_server(log_path := Path(home) / "server.txt") as url,
            RecordingClient(url, token=token) as client,
        ):
            hooks = RequestHooks(client, trained_id, options.seed)
            for name in ("before_call", "after_call"):  # a hook needs settable attributes, unlike a method
                schemathesis.hook(name)(partial(getattr(hooks, name)))
            passed = run_schemathesis(url, token, options.examples, options.seed)
        has_traceback = "Traceback" in log_path.read_text()
        if has_traceback:
            print(log_path.read_text(), file=sys.stderr)
    class_counts = [
        sum(n for status, n in hooks.status_counts.items() if status // 100 == status_class)
        for status_class in (2, 4, 5)
    ]
    row = ["PostgreSQL" if options.database_url.startswith("postgres") else "SQLite"]
    row += [f"{len(hooks.success_counts)} ({len(+hooks.success_counts)})"]
    print("| Database | Routes (with a 2xx) | Requests | 2xx | 4xx | 5xx |\n| --- |" + " ---: |" * 5)
    print("|", " | ".join([*row, *(f"{n:,}" for n in (hooks.status_counts.total(), *class_counts))]), "|")
    sys.exit(int(has_traceback or bool(class_counts[-1]) or not passed))


if __name__ == "__main__":
    main()
