"""A home directory and an export written by release 0.4.0, opened through the documented interfaces."""

import json
import lzma
import sqlite3
import tarfile
from contextlib import closing, contextmanager
from hashlib import sha256
from pathlib import Path

import httpx
import pytest

import layerspectra as ls
from tests.support.installation import Installation

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "release_0_4_0"
EXPECTED = json.loads(lzma.decompress((FIXTURE_DIRECTORY / "expected.json.xz").read_bytes()))
IDS = EXPECTED["ids"]
# English text that is generated at read time. Its wording may change, but not its presence.
GENERATED_TEXT_PATHS = (
    ".summary",
    ".summary_caveat",
    ".notes[]",
    ".advice_summary",
    ".advice[].title",
    ".advice[].reason",
    "tail.meaning",
    ".verdicts[].sentence",
    ".verdicts[].latency_note",
    ".classes[].too_small",
)


def find_differences(actual, expected, path=""):
    """Yield each value of `expected` that `actual` lacks or changes. `actual` may have additional keys."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for key, value in expected.items():
            yield from find_differences(actual.get(key, "<missing>"), value, f"{path}.{key}")
    elif isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            yield from find_differences(actual_item, expected_item, f"{path}[]")
    elif isinstance(expected, str) and expected and path.endswith(GENERATED_TEXT_PATHS):
        if not isinstance(actual, str) or actual in ("", "<missing>"):
            yield path, actual, expected
    elif isinstance(expected, float):
        # Derived values are recomputed with this CPU's BLAS kernels. CKA sums float32 products.
        if actual != pytest.approx(expected, rel=1e-5 if ".values" in path else 1e-9, abs=1e-12):
            yield path, actual, expected
    elif actual != expected:
        yield path, actual, expected


def assert_responses_match(url, paths):
    headers = {"Authorization": f"Bearer {EXPECTED['token']}"}
    with httpx.Client(base_url=f"{url}/api/", headers=headers, timeout=60, trust_env=False) as http:
        for path in paths:
            response = http.get(path).raise_for_status()
            actual, expected = response.text, EXPECTED["responses"][path]
            if path.endswith(".csv"):
                actual, expected = parse_csv(actual), parse_csv(expected)
            else:
                actual = response.json()
            assert list(find_differences(actual, expected, path)) == []


def parse_csv(text):
    def parse_cell(cell):
        try:
            return float(cell)
        except ValueError:
            return cell

    return [list(map(parse_cell, line.split(","))) for line in text.splitlines()]


@contextmanager
def start_old_installation(directory, *command):
    with tarfile.open(FIXTURE_DIRECTORY / "home.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    with Installation(directory) as installation:
        installation.environment["LAYERSPECTRA_TOKEN"] = EXPECTED["token"]
        installation.start_server(*command)
        with ls.Client(installation.url, token=EXPECTED["token"]) as installation.client:
            yield installation


@pytest.fixture(scope="module")
def idle_server(tmp_path_factory):
    """The 0.4.0 home directory without a worker, so that its jobs stay queued."""
    with start_old_installation(tmp_path_factory.mktemp("idle"), "serve") as installation:
        yield installation


@pytest.fixture(scope="module")
def working_server(tmp_path_factory):
    with start_old_installation(tmp_path_factory.mktemp("working"), "up", "--device", "cpu") as installation:
        yield installation


def test_api_returns_the_same_responses(idle_server):
    assert_responses_match(idle_server.url, EXPECTED["responses"])


def test_show_prints_the_same_results(idle_server):
    actual = json.loads(idle_server.run_command("show", IDS["full"], "--json").stdout)
    assert list(find_differences(actual, EXPECTED["responses"][f"runs/{IDS['full']}/results"])) == []


@pytest.mark.parametrize("table", EXPECTED["tables"])
def test_documented_table_has_the_same_rows(idle_server, table):
    def decode_value(value):
        return sha256(value).hexdigest() if isinstance(value, bytes) else value

    with closing(sqlite3.connect(idle_server.home / "layerspectra.db")) as connection:
        connection.row_factory = sqlite3.Row
        rows = [dict(row) for row in connection.execute(f"SELECT * FROM {table} ORDER BY rowid")]
    actual = [{column: decode_value(value) for column, value in row.items()} for row in rows]
    assert list(find_differences(actual, EXPECTED["tables"][table], table)) == []


def test_weights_download_unchanged(idle_server, tmp_path):
    for run_id, digest in EXPECTED["weights_sha256"].items():
        path = idle_server.client.download_weights(run_id, tmp_path / run_id)
        assert sha256(path.read_bytes()).hexdigest() == digest


def test_sign_in_share_link_and_idempotency_key_still_apply(idle_server):
    def get_status(run_name, **headers):
        url = f"{idle_server.url}/api/runs/{IDS[run_name]}"
        return httpx.get(url, headers=headers, trust_env=False).status_code

    link = {"X-Share-Token": IDS["view"]}
    assert [get_status("variant"), get_status("variant", **link), get_status("full", **link)] == [
        401,
        200,
        403,
    ]
    assert idle_server.client.submit(EXPECTED["queued_spec"], key="queued-run").id == IDS["queued"]


def test_queued_jobs_finish(working_server):
    trained = working_server.wait_for_results(IDS["queued"])
    assert (trained.status, trained.error, len(trained.epochs)) == ("succeeded", None, 2)
    analyzed = working_server.wait_for_results(IDS["seed_1"])
    assert (analyzed.status, analyzed.error) == ("succeeded", None)
    assert [embedding.layer for embedding in working_server.client.embeddings(IDS["seed_1"])][:2] == [
        layer.name for layer in analyzed.layers[:2]
    ]


def test_analysis_is_added_to_a_stored_run(working_server):
    run_id = IDS["from_weights"]
    working_server.client.add_analyses(run_id, {"probes": {"size": 2}, "projection": {"deltas": [1]}})
    results = working_server.wait_for_results(run_id)
    expected = EXPECTED["responses"][f"runs/{run_id}/results"]
    assert (results.status, results.error) == ("succeeded", None)
    assert [layer.saturation for layer in results.layers] == [
        layer["saturation"] for layer in expected["layers"]
    ]
    assert all(layer.probe_accuracy > 0.1 for layer in results.main_layers)
    # A delta of 1 keeps every direction, so the stored weights must reproduce the stored loss.
    assert results.projection[0].test_loss == pytest.approx(expected["test_loss"], rel=1e-4)


@pytest.mark.parametrize("run_name", ["seed_0", "autoencoder"])  # the latter uses the uploaded dataset
def test_run_is_extended_from_its_checkpoint(working_server, run_name):
    results = working_server.wait_for_results(working_server.client.extend(IDS[run_name], 1).id)
    expected = EXPECTED["responses"][f"runs/{IDS[run_name]}/results"]
    assert (results.status, results.error, len(results.epochs)) == ("succeeded", None, 3)
    assert [epoch.model_dump() for epoch in results.epochs[:2]] == expected["epochs"]
    assert results.setup.fingerprint == expected["setup"]["fingerprint"]
    if run_name == "seed_0":
        extension = EXPECTED["responses"][f"runs/{IDS['extension']}/results"]
        assert results.epochs[2].train_loss == pytest.approx(extension["epochs"][2]["train_loss"], rel=0.01)


def test_outbox_report_is_sent(working_server):
    run_id = working_server.run_command("send", "--url", working_server.url).stdout.strip()
    actual = working_server.client.results(run_id).model_dump(mode="json")
    assert list(find_differences(actual, EXPECTED["unsent_results"] | {"id": run_id})) == []


def test_export_is_imported(installation):
    imported = installation.run_command("import", FIXTURE_DIRECTORY / "export.zip")
    run_ids = [IDS[name] for name in EXPECTED["exported"]]
    assert sorted(imported.stdout.split()) == sorted(run_ids), imported.stderr
    installation.start_server("serve")
    run_prefixes = tuple(f"runs/{run_id}" for run_id in run_ids)
    # A family also holds runs that were not exported.
    paths = [path for path in EXPECTED["responses"] if path.startswith(run_prefixes) and "family" not in path]
    assert_responses_match(installation.url, [*paths, "views", f"views/{IDS['view']}", "weights"])
