"""Times each page with 100 and with 10,000 stored runs, and one step of the delta slider.

    python -m benchmarks.dashboard [--runs 100 10000] [--repeats 9]

Two runs are trained on digits: a ResNet50, eight copies of which are compared, and a VGG11, whose copies fill
the database. Requires Playwright and Chromium. Prints Markdown. Run it on an otherwise idle machine.
"""

import argparse
import json
import shutil
import sqlite3
import sys
from collections.abc import Callable
from contextlib import closing
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from timeit import repeat
from typing import Any

from playwright.sync_api import Page, sync_playwright

from layerspectra.client import Client
from layerspectra_backend.store.tables import Base
from tests.support.installation import Installation

COMPARED_RUNS, PAGE_SIZE, TAGGED_RUNS = 8, 50, 50
BROWSER_LOADS = 3
BROWSER_FLAGS = ["--disable-background-networking", "--disable-component-update"]
DIGITS = {"name": "digits", "train_images": 600, "test_images": 200}
DEEP_SPEC = {
    "model": {"name": "resnet50", "width_divisor": 8},
    "data": DIGITS,
    "training": {"epochs": 6, "batch_size": 32, "schedule": "cosine"},
    "analyses": {"effective_dimension": {"images_per_class": 20}, "probes": {"size": 1}},
}
FILLER_SPEC = {
    "model": {"name": "vgg11", "width_divisor": 16},
    "data": DIGITS,
    "training": {"epochs": 1},
    "analyses": {"effective_dimension": {"classes": 2, "images_per_class": 5}, "probes": {"size": 1}},
}
LIST_QUERIES: dict[str, dict[str, Any]] = {
    "newest first": {},
    "a search term that matches most runs": {"search": "vgg11"},
    "search terms that match few runs": {"search": "resnet50 copy"},
    "filtered, and sorted by accuracy": {"status": "succeeded", "dataset": "digits", "sort": "test_accuracy"},
    "by tag": {"tags": ["tagged"]},
}
# From the key press to the frame after Plotly has drawn the layer-by-layer plot again.
REDRAW_TIMER_SCRIPT = """() => {
    const plot = document.querySelector("#compare-across-plots .js-plotly-plot");
    window.redraw = new Promise((resolve) => document.addEventListener("keydown", (key) => {
        const painted = () => setTimeout(() => resolve(performance.now() - key.timeStamp));
        plot.once("plotly_afterplot", () => requestAnimationFrame(painted));
    }, { once: true, capture: true }));
}"""


def train_run(installation: Installation, spec: dict[str, Any]) -> str:
    process = installation.run_command("run", "-", "--json", "--device", "cpu", input=json.dumps(spec))
    if process.returncode:
        sys.exit(process.stderr)
    return str(json.loads(process.stdout)["id"])


def copy_run(connection: sqlite3.Connection, source: str, count: int) -> list[str]:
    """Insert copies of all of a run's rows, each one minute older than the previous. Return their IDs."""
    run_ids = [sha256(f"{source} {number}".encode()).hexdigest()[:12] for number in range(count)]
    (stride,) = connection.execute("SELECT max(id) FROM spectra").fetchone()
    connection.execute("CREATE TEMP TABLE copies (n INTEGER PRIMARY KEY, new_id TEXT)")
    connection.executemany("INSERT INTO copies VALUES (?, ?)", enumerate(run_ids, 1))
    for table in Base.metadata.sorted_tables:
        expressions = {"run_id": "new_id", "spectrum_id": f"spectrum_id + n * {stride}"}
        if table.name == "runs":
            expressions |= {
                "id": "new_id",
                "name": "name || ', copy ' || n",
                "words": "new_id || substr(words, length(id) + 1) || ' copy ' || n",
                "created_at": "datetime(created_at, -n || ' minutes')",
            }
        elif "run_id" in table.c:
            expressions["id"] = {"spectra": f"id + n * {stride}", "jobs": "new_id"}.get(table.name, "NULL")
        else:
            continue
        column_names = table.c.keys()
        connection.execute(
            f"INSERT INTO {table.name} ({', '.join(column_names)}) "
            f"SELECT {', '.join(expressions.get(name, name) for name in column_names)} "
            f"FROM copies CROSS JOIN {table.name} WHERE {'id' if table.name == 'runs' else 'run_id'} = ?",
            [source],
        )
    connection.execute("DROP TABLE copies")
    return run_ids


def create_home(home: Path, template: Path, deep_id: str, filler_id: str, run_count: int) -> list[str]:
    """Create a home directory with `run_count` runs, and return the IDs of the runs to compare."""
    home.mkdir(parents=True)
    with closing(sqlite3.connect(home / "layerspectra.db")) as connection:
        with closing(sqlite3.connect(template / "layerspectra.db")) as source:
            source.backup(connection)
        connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-400000")
        compared = [deep_id, *copy_run(connection, deep_id, COMPARED_RUNS - 1)]
        copies = copy_run(connection, filler_id, run_count - COMPARED_RUNS - 1)
        connection.executemany(
            "INSERT INTO tags (run_id, tag) VALUES (?, 'tagged')", zip(copies[:TAGGED_RUNS])
        )
        connection.commit()
    return compared


def time_action(action: Callable[[], object], repeats: int) -> float:
    """Return the median duration in milliseconds, excluding one warm-up call."""
    return 1000 * median(repeat(action, number=1, repeat=repeats + 1)[1:])


def fetch_comparison(client: Client, run_ids: list[str]) -> None:
    """Make every request that the comparison page makes with an empty cache."""
    for run in client.runs(run_ids):
        client.results(run.id)
        client.eigenvalues(run.id)


def load_page(page: Page, url: str, selector: str) -> None:
    page.goto(url)
    page.locator(selector).first.wait_for(state="attached")


def time_slider_steps(page: Page, repeats: int) -> list[float]:
    """Time each redraw in milliseconds. Every step selects a delta that the server has not cached."""
    slider, times = page.locator("#compare-delta").get_by_role("slider"), []
    page.locator("#compare-each-plots .js-plotly-plot .trace").first.wait_for(state="attached")
    for _ in range(repeats):
        page.wait_for_timeout(2000)  # off-screen plots are drawn after a delay
        page.evaluate(REDRAW_TIMER_SCRIPT)
        slider.press("ArrowLeft")
        times.append(page.evaluate("window.redraw"))
    return times


def measure_latencies(client: Client, page: Page, run_ids: list[str], repeats: int) -> dict[str, float]:
    """Return each request's and page's latency in milliseconds. `page` ends on the comparison."""
    lists = {
        name: partial(client.search_runs, query | {"limit": PAGE_SIZE})
        for name, query in LIST_QUERIES.items()
    }
    compare = f"{client.url}/compare?runs={','.join(run_ids)}&fold=false"
    loads = {
        "the run list": partial(load_page, page, client.url, ".ag-row a"),
        "a run": partial(load_page, page, f"{client.url}/runs/{run_ids[0]}", ".js-plotly-plot .trace"),
        "the form, with its preview": partial(load_page, page, f"{client.url}/new", ".js-plotly-plot .trace"),
        **{
            name: partial(load_page, page, f"{client.url}/{name}", "#page h1")
            for name in ("data", "views", "workers")
        },
        "the comparison": partial(load_page, page, compare, "#compare-across-plots .trace"),
    }
    return {
        **{f"API: the list, {name}": time_action(request, 5 * repeats) for name, request in lists.items()},
        "API: the comparison's data": time_action(partial(fetch_comparison, client, run_ids), repeats),
        **{f"Browser: {name}": time_action(action, BROWSER_LOADS) for name, action in loads.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--runs", type=int, nargs=2, default=[100, 10_000], help="the two stored run counts")
    parser.add_argument("--repeats", type=int, default=9, choices=range(1, 11))
    options = parser.parse_args()
    if not COMPARED_RUNS + PAGE_SIZE < options.runs[0] < options.runs[1]:  # equal page lengths
        parser.error(f"--runs must be two increasing counts above {COMPARED_RUNS + PAGE_SIZE}")
    if not (
        chromium := next(
            filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
        )
    ):
        parser.error("Chromium is not installed")
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        template, columns = Installation(directory), []
        deep_id, filler_id = (train_run(template, spec) for spec in (DEEP_SPEC, FILLER_SPEC))
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        for run_count in options.runs:
            installation = Installation(Path(directory, str(run_count)))
            run_ids = create_home(installation.home, template.home, deep_id, filler_id, run_count)
            with installation, browser.new_page(viewport={"width": 1400, "height": 900}) as page:
                installation.start_server("serve")
                client = installation.client
                assert client.search_runs({}).total == run_count
                columns.append(measure_latencies(client, page, run_ids, options.repeats))
                if run_count == options.runs[-1]:
                    slider_timings = time_slider_steps(page, options.repeats)
                    layers = client.results(deep_id).main_layers
    (small_timings, large_timings), headers = columns, (f"{run_count:,} runs" for run_count in options.runs)
    print("| Median of", *headers, "Ratio |\n| --- | --- | --- | --- |", sep=" | ")
    for name, small in small_timings.items():
        large = large_timings[name]
        print(f"| {name} | {small:,.1f} ms | {large:,.1f} ms | {large / small:.2f} |")
    print(
        f"\nOne step of the delta slider redraws {COMPARED_RUNS} runs of {len(layers)} main layers in "
        f"{median(slider_timings):.0f} ms (median of {len(slider_timings)}; "
        f"{min(slider_timings):.0f} to {max(slider_timings):.0f})."
    )


if __name__ == "__main__":
    main()
