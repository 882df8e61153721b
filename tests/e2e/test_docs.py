"""The examples of the current docs and of release 0.4.0's docs run as printed."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from layerspectra.client.connection import Connection
from layerspectra.schemas.api import DEFAULT_URL
from layerspectra.spec import RunSpec, Sweep
from layerspectra.spec.dataset_catalog import DATASETS

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
RELEASED_EXAMPLES = json.loads((ROOT / "tests/fixtures/release_0.4.0_interface/examples.json").read_text())


def read_examples(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def list_python_examples():
    """Yield the examples of each current page, then those of each 0.4.0 page that has changed since."""
    current = {page.name: read_examples(page, "python|py") for page in PAGES}
    for name, examples in current.items():
        if examples:
            yield pytest.param(name, examples, id=name)
    for name, examples in RELEASED_EXAMPLES.items():
        if examples != current.get(name, [])[: len(examples)]:
            yield pytest.param(name, examples, id=f"0.4.0-{name}")


@pytest.mark.parametrize(("page_name", "examples"), list(list_python_examples()))
def test_python_examples_run(
    page_name, examples, running_server, finished_results, tmp_path, monkeypatch, capsys
):
    """A page's examples run in order and in one namespace, as in a notebook."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(tmp_path))
    monkeypatch.setattr(Connection.__init__, "__defaults__", (running_server.url, None))
    if page_name == "models.md":
        running_server.client.download_network(finished_results[1].id, tmp_path / "network.pt2")
    namespace = {"__name__": "example"}
    for number, source in enumerate(examples, start=1):
        source = source.replace(DEFAULT_URL, running_server.url)
        exec(compile(source, f"{page_name}, example {number}", "exec"), namespace)
    assert not list(tmp_path.glob("outbox/*")), "the server rejected a report"
    if page_name == "api.md":
        output = capsys.readouterr().out
        assert f"{running_server.url}/v/" in output
        assert ",centered,main,accuracy," in output


def test_sql_example_runs(running_server, finished_results):
    (query,) = read_examples(DOCS / "api.md", "sql")
    with closing(sqlite3.connect(running_server.home / "layerspectra.db")) as connection:
        assert "conv8" in [row[1] for row in connection.execute(query)]


def test_example_spec_and_sweep_are_valid():
    spec, sweep = read_examples(DOCS / "spec.md", "json")
    assert RunSpec.model_validate_json(spec).resolve_defaults(DATASETS).training.epochs == 5
    assert len(Sweep.model_validate_json(sweep).expand_specs(DATASETS)) == 12


def list_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_relative_links_resolve():
    broken_links = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []
