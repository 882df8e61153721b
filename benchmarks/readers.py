"""Runs 50 concurrent clients against the API and the pages while a run trains, and counts their errors.

    python -m benchmarks.readers [--readers 50] [--seconds 60] [--database sqlite postgresql]

The clients are signed in, and continuously replay the requests that Chromium made for five pages. PostgreSQL
is a private server on loopback, as in the tests. Prints Markdown, and exits with a nonzero status on any
error. Run it on an otherwise idle machine.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
from playwright.sync_api import sync_playwright

from layerspectra.client import TIMEOUT_SECONDS, Client
from tests.support.installation import Installation, find_program, make_tiny_spec, make_tiny_sweep, wait_until
from tests.support.postgres import PostgresServer

BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update"]
PUBLIC_URL = "http://localhost"  # any public URL enables sign-in
# A page reports a failure in the body of a 200 response.
PAGE_FAILURES = ('"error-banner":{"children"', "This page could not be shown", "Not found")


class Request(NamedTuple):
    kind: str
    path: str
    body: object = None


class Sample(NamedTuple):
    kind: str
    seconds: float
    error: str | None


def list_api_requests(run_ids: list[str], group_id: str) -> list[Request]:
    paths = ["runs", "runs/search?search=vgg&sort=test_accuracy", "devices", f"groups/{group_id}/results"]
    paths += [
        f"runs/{run_id}{suffix}"
        for run_id in run_ids
        for suffix in ("", "/results", "/eigenvalues?epoch=1", "/log")
    ]
    return [Request("API", f"/api/{path}") for path in paths]


def record_page_requests(url: str, headers: dict[str, str], pages: list[str]) -> list[Request]:
    """Record a browser's requests for these pages, including polls and excluding cacheable assets."""
    requests_made = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_program("chromium"), args=BROWSER_FLAGS)
        page = browser.new_page(extra_http_headers=headers, viewport={"width": 1400, "height": 2000})
        page.on("request", lambda request: requests_made.append(request))
        for path in pages:
            page.goto(url + path, timeout=1000 * TIMEOUT_SECONDS)
            page.locator("#page h1").first.wait_for(state="attached", timeout=1000 * TIMEOUT_SECONDS)
            page.wait_for_timeout(6000)
        uncached = [
            request for request in requests_made if request.resource_type in ("document", "fetch", "xhr")
        ]
        distinct = {(request.url.removeprefix(url), request.post_data) for request in uncached}
    return [Request("Pages", path, body and json.loads(body)) for path, body in sorted(distinct, key=str)]


def replay_requests(
    url: str, headers: dict[str, str], requests: list[Request], seed: int, deadline: float
) -> list[Sample]:
    samples, generator = [], random.Random(seed)
    with httpx.Client(base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False) as http:
        while (start_time := time.monotonic()) < deadline:
            kind, path, body = generator.choice(requests)
            try:
                response = http.request("POST" if body else "GET", path, json=body)
                failure = next((marker for marker in PAGE_FAILURES if marker in response.text), None)
                error = failure if response.is_success else str(response.status_code)
            except httpx.HTTPError as exception:
                error = type(exception).__name__
            samples.append(Sample(kind, time.monotonic() - start_time, error and f"{path}: {error}"))
    return samples


def run_load_test(
    database_url: str | None, reader_count: int, seconds: float
) -> tuple[list[Sample], int, list[str]]:
    """Return the samples, the number of epochs stored meanwhile, and the server's log lines."""
    with (
        TemporaryDirectory() as directory,
        Installation(directory, database_url=database_url) as installation,
    ):
        installation.environment |= {"LAYERSPECTRA_PUBLIC_URL": PUBLIC_URL, "OMP_NUM_THREADS": "1"}
        token = installation.run_command("tokens", "create", "reader").stdout.strip()
        installation.start_server("up", "--device", "cpu")
        client, headers = Client(installation.url, token=token), {"Authorization": f"Bearer {token}"}
        group = client.wait_group(client.submit_group(make_tiny_sweep(2)).id)
        training_id = client.submit(make_tiny_spec(epochs=10_000, data={"name": "digits"})).id
        wait_until(lambda: client.results(training_id).epochs)
        run_ids = [run.id for run in client.runs()]
        pages = [
            "/",
            f"/runs/{training_id}",
            f"/compare?runs={','.join(run_ids)}",
            f"/groups/{group.id}",
            "/workers",
        ]
        requests = list_api_requests(run_ids, group.id)
        requests += record_page_requests(installation.url, headers, pages)
        initial_epochs = len(client.results(training_id).epochs)
        log_offset = len(installation.output_path.read_text())
        deadline = time.monotonic() + seconds
        with ThreadPoolExecutor(reader_count) as pool:
            samples_by_reader = pool.map(
                lambda seed: replay_requests(installation.url, headers, requests, seed, deadline),
                range(reader_count),
            )
            samples = [sample for reader_samples in samples_by_reader for sample in reader_samples]
        epochs = len(client.results(training_id).epochs) - initial_epochs
        if (run := client.run(training_id)).status != "running" or not epochs:
            sys.exit(f"The run did not train throughout: it is {run.status} ({run.error}).")
        return samples, epochs, installation.output_path.read_text()[log_offset:].splitlines()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--readers", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=60)
    databases = ["sqlite", "postgresql"]
    parser.add_argument("--database", nargs="+", choices=databases, default=databases)
    options, error_counts = parser.parse_args(), Counter[str]()
    print("| Database | Epochs stored | Kind | Requests | Errors | Median | 95th percentile | Longest |")
    print("| --- " * 8 + "|")
    for name in options.database:
        with ExitStack() as stack:
            url = stack.enter_context(PostgresServer()).create_database() if name == "postgresql" else None
            samples, epochs, server_log = run_load_test(url, options.readers, options.seconds)
        error_counts.update(
            f"{name}: {text}" for text in [*server_log, *(sample.error for sample in samples)] if text
        )
        for kind in ("API", "Pages"):
            kind_samples = [sample for sample in samples if sample.kind == kind]
            times = [1000 * sample.seconds for sample in kind_samples]
            percentiles, errors = quantiles(times, n=20), sum(bool(sample.error) for sample in kind_samples)
            cells = (f"{value:,.0f} ms" for value in (percentiles[9], percentiles[18], max(times)))
            print(
                f"| {name} | {epochs} | {kind} | {len(kind_samples):,} | {errors} | {' | '.join(cells)} |",
                flush=True,
            )
    if error_counts:
        sys.exit("\n".join(f"{count} × {text}" for text, count in error_counts.most_common(40)))


if __name__ == "__main__":
    main()
