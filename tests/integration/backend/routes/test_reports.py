"""Storing, validating and timing out the runs that scripts report."""

from copy import deepcopy
from datetime import timedelta

import pytest
from fastapi.testclient import TestClient

from layerspectra.client import ApiError
from layerspectra.findings.results_builder import build_results
from layerspectra.sdk.outbox import send_pending_reports
from layerspectra_backend.app import create_app
from layerspectra_backend.store import external_runs, run_queries, runs
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs
from layerspectra_backend.store.tables import utc_now
from tests.support.installation import make_tiny_spec, query_column, wait_until
from tests.support.records import (
    GRAMS_FIELDS,
    LATENCY,
)
from tests.support.released_results import FIXTURES
from tests.support.reports import EIGENVALUES, build_imported_report, build_report, build_report_body

GRAMS = GRAMS_FIELDS | {"layer": "a", "entries": "ADwAPAA8ADwAPAA8"}  # six ones
EDIT = {"kind": "truncate", "cut_after": "a", "parameters": 1, "compute": 1, "layers_past_border": 0}
UNUSUAL_NAMES = [
    "a/b?c#2",
    "<b>'; DROP TABLE runs;--",
    " ",
    "",
    "1",
    "1.0",
    "Ünï 层 🙂",
    "x\ny",
    "..",
    "A",
    "a",
    "n" * 1000,
]


def get_api_error(call, *arguments):
    with pytest.raises(ApiError) as raised:
        call(*arguments)
    return raised.value.status, str(raised.value)


def test_stored_report_matches_local_results(client):
    run = client.send(report := build_report())
    assert (run.origin, run.status, run.name, run.test_accuracy) == (
        "tracked",
        "succeeded",
        "Net on pets",
        0.9,
    )
    assert (run.started_at, run.has_weights) == (None, False)
    results = client.results(run.id)
    assert results.layers == build_results(report.record).layers
    assert (results.origin, results.layers[0].saturation) == ("tracked", 0.75)
    assert results.spec.model_dump()["training"] == {"epochs": 2}
    assert [item.values for item in client.eigenvalues(run.id, epoch=2)] == [EIGENVALUES] * 2


def test_omitted_layer_compute_is_derived_from_fan_in_and_shape(client):
    report = build_report()
    report.record.structure.layers[0].compute = None
    run = client.send(report)
    assert (run.compute, client.results(run.id).layers[0].compute) == (32, 16)


def test_layer_and_class_names_are_stored_verbatim(client):
    run = client.send(build_report(layers=UNUSUAL_NAMES, classes=UNUSUAL_NAMES))
    layers = client.results(run.id).layers
    assert [layer.name for layer in layers] == UNUSUAL_NAMES
    assert list(layers[0].effective_dimension_by_class) == UNUSUAL_NAMES
    assert client.track(run.id, 2) == dict.fromkeys(UNUSUAL_NAMES, 0.75)
    for name in UNUSUAL_NAMES:
        spectra = client.singular_values(run.id, name)
        assert [(item.layer, item.class_name) for item in spectra] == [(name, item) for item in UNUSUAL_NAMES]
        assert client.confusion(run.id, name).classes == UNUSUAL_NAMES


def test_imported_log_preserves_layer_order_and_has_no_spectra(client):
    run = client.send(build_imported_report())
    layers = client.results(run.id).layers
    assert [(item.name, item.saturation_by_epoch["train"].saturation) for item in layers] == [
        ("z", [0.5]),
        ("a", [0.25]),
    ]
    assert (run.parameters, run.spec.data.resolution, run.near_chance) == (None, None, False)
    assert client.eigenvalues(run.id, epoch=1) == client.singular_values(run.id) == []
    assert client.confusion(run.id, "z") is None


def test_later_report_replaces_results_and_preserves_labels(client):
    first = client.send(build_report(key="again", epochs=1, finished=False))
    client.update_run(first.id, name="Mine", tags=["kept"])
    last = client.send(build_report(key="again", epochs=3, layers=["c", "d"]))
    assert (last.id, last.name, last.spec.name, last.tags) == (first.id, "Mine", "Mine", ["kept"])
    assert last.revision > first.revision
    layer, _ = client.results(last.id).layers
    assert (layer.name, layer.saturation_by_epoch["train"].saturation) == ("c", [0.75] * 3)


def test_external_runs_are_listed_sorted_shared_and_deleted(client):
    queued = client.submit(make_tiny_spec())
    low, high, tracked = map(
        client.send, (build_imported_report(0.2), build_imported_report(0.95), build_report())
    )
    for run in (queued, low, high, tracked):
        client.update_run(run.id, tags=["mixed"])

    def search_ids(**query):
        return [run.id for run in client.search_runs({"tags": ["mixed"], **query}).runs]

    assert search_ids(sort="test_accuracy") == [high.id, tracked.id, low.id, queued.id]
    assert search_ids(sort="resolution", descending=False) == [tracked.id, queued.id, low.id, high.id]
    assert search_ids(search="imported") == [high.id, low.id]
    assert client.view(client.share([queued.id, low.id]).token).runs == [queued.id, low.id]
    for run in (queued, low, tracked):
        client.delete_run(run.id)
    assert search_ids() == [high.id]


def test_run_without_frozen_pass_lists_last_test_accuracy(client):
    report = build_report(finished=False)
    report.record.epochs[0].test_accuracy, report.record.epochs[1].test_accuracy = 0.8, 0.6
    run = client.send(report)
    assert run.test_accuracy == client.results(run.id).test_accuracy == 0.6


def test_split_with_skipped_epochs_lists_its_epochs(client):
    report = build_report(epochs=3, finished=False)
    report.record.saturations[-1].split = "test"
    history = client.results(client.send(report).id).layers[-1].saturation_by_epoch
    assert (history["train"].epoch_numbers, history["test"].epoch_numbers) == ([1, 2], [3])


def test_operations_that_need_the_model_are_rejected(client, api, tmp_path):
    done, training = client.send(build_report()), client.send(build_report(finished=False))
    with client.heartbeat("stopped"):
        failed = client.send(build_report(key="stopped", finished=False))
    for expected, call, *arguments in [
        (409, client.retry, failed.id),
        (409, client.cancel, training.id),
        (409, client.add_analyses, done.id, {"projection": {}}),
        (404, client.download_weights, done.id, tmp_path / "weights"),
        (422, client.submit, done.spec),
        (422, client.submit_group, {"spec": done.spec.model_dump()}),
    ]:
        status, message = get_api_error(call, *arguments)
        assert (status, "measured elsewhere" in message) == (expected, True), message
    assert "measured elsewhere" in api.get(f"/api/runs/{done.id}/log").text
    assert client.run(training.id).status == "running"


@pytest.mark.parametrize(("finished", "status"), [(True, "succeeded"), (False, "failed")])
def test_run_ends_when_script_exits(client, finished, status):
    with client.heartbeat(status):
        run = client.send(build_report(key=status, finished=False))
        assert (run.status, run.queue_place, run.finished_at) == ("running", None, None)
        assert "2 epochs done" in run.phase
        client.send(build_report(key=status, finished=finished))
    ended = client.run(run.id)
    assert (ended.status, "last epoch: 2" in (ended.error or "")) == (status, not finished)
    assert len(client.results(run.id).epochs) == 2


def test_heartbeat_resumes_failed_run(client, api, monkeypatch):
    monkeypatch.setattr("layerspectra.client.reports.HEARTBEAT_INTERVAL_SECONDS", 0.01)
    run = client.send(build_report(key="beating", finished=False))
    api.delete("/api/reports/beating/heartbeat")
    assert client.run(run.id).status == "failed"
    with client.heartbeat("beating"):
        assert wait_until(lambda: client.run(run.id).status == "running")


def test_heartbeat_timeout_fails_run_until_next_heartbeat(any_database, monkeypatch):
    database = any_database
    with database.begin_write() as session:
        run_id = external_runs.store_report(session, build_report(key="slow", finished=False)).id
        external_runs.store_report(session, build_report())

    def get_run_after(seconds, send_heartbeat=False):
        monkeypatch.setattr(external_runs, "utc_now", lambda: utc_now() + timedelta(seconds=seconds))
        if send_heartbeat:
            with database.begin_write() as session:
                external_runs.record_heartbeat(session, "slow")
        recover_orphaned_jobs(database)
        with database.begin_read() as session:
            return run_queries.describe_run(session, runs.get_run(session, run_id))

    assert [get_run_after(50, send_heartbeat=True).status, get_run_after(100).status] == ["running"] * 2
    timed_out = get_run_after(200)
    assert (timed_out.status, "No heartbeat for 60 s (last epoch: 2)" in timed_out.error) == ("failed", True)
    resumed = get_run_after(300, send_heartbeat=True)
    assert (resumed.status, resumed.error, resumed.finished_at) == ("running", None, None)
    assert resumed.revision > timed_out.revision
    get_run_after(10**6)
    assert query_column(database, "SELECT status FROM runs ORDER BY status") == ["failed", "succeeded"]


def copy_with_value(body, path, value):
    *parents, last = path
    node = body = deepcopy(body)
    for key in parents:
        node = node[key]
    node[last] = value
    return body


@pytest.mark.parametrize("api", ["sqlite"], indirect=True)  # validation precedes any query
@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (["key"], "../key", "pattern"),
        (["origin"], "server", "analyzed, tracked or imported"),
        (["spec", "model", "name"], "vgg11", "external:"),
        (["record", "structure"], None, "has no layer 'a'"),
        (["record", "structure", "layers", 1, "name"], "a", "More than one layer"),
        (["record", "structure", "layers", 0, "inputs"], ["b"], "has the input 'b'"),
        (["record", "epochs", 1, "epoch"], 1, "Duplicate entry for epoch 1"),
        (["record", "evaluation", "test_accuracy"], 90, "between 0 and 1"),
        (["record", "saturations", 0, "layer"], "c", "has no layer 'c'"),
        (["record", "saturations", 0, "spectrum"], [1, 2, 3, 4], "descending"),
        (["record", "saturations", 0, "spectrum"], [2, 1], "each channel"),
        (["record", "saturations", 0, "dimensions"], 5, "dimensions / width"),
        (["spec", "analyses"], {"saturation": {"delta": 0.9}}, "gives 2 dimensions at a delta of 0.9"),
        (["record", "saturations", -1, "epoch"], 1, "one frozen pass"),
        (["since"], 1, "saturations of the first 1"),
        (["record", "saturation"], [], "Extra inputs"),
        (["record", "epochs", 0, "test_acuracy"], 0.5, "Extra inputs"),
        (["record", "class_spectra", 0, "class_name"], "eel", "no class 'eel'"),
        (["record", "embeddings"], [{"layer": "a", "points": {"eel": []}}], "no class 'eel'"),
        (["record", "setup", "classes"], ["cat", "dog", "cat"], "More than one class"),
        (["record", "class_spectra", 0, "effective_dimension"], 1.3, "contradict its spectrum"),
        (["record", "class_spectra", 0, "tracks", "3"], 0.1, "contradict its spectrum"),
        (["record", "probes", 0, "accuracy"], 0.8, "9 correct of 10"),
        (["record", "class_spectra", 0, "tracks"], {}, "must have the keys"),
        (["record", "probes", 0, "confusion"], [[0, 2, 1]], "class outside `setup.classes`"),
        (["record", "setup", "classes", 0], "c\0t", "null character"),
        (["record", "grams"], [GRAMS | {"layer": "c"}], "has no layer 'c'"),
        (["record", "grams"], [GRAMS | {"entries": "AAAA"}], "16-bit floats"),
        (["record", "grams"], [GRAMS, GRAMS | {"layer": "b", "seed": 1}], "same images"),
        (["record", "survey"], {"latency": LATENCY | {"seconds": 0}}, "is not between"),
        (["record", "survey"], {"edits": [EDIT]}, "only `latency`"),
    ],
)
def test_inconsistent_report_is_rejected_and_changes_nothing(client, api, path, value, message):
    body = build_report_body()
    run_id = api.post("/api/reports", json=body).json()["id"]
    before = client.run(run_id), client.results(run_id)
    response = api.post("/api/reports", json=copy_with_value(body, path, value))
    assert response.status_code == 422
    assert message in response.json()["detail"][0]["msg"]
    assert (client.run(run_id), client.results(run_id)) == before


def test_default_analysis_is_enabled_only_if_record_has_results(client):
    (old,) = send_pending_reports(client, [FIXTURES / "outbox_0.3.0.json"])
    assert old.spec.analyses.enabled == ["saturation", "effective_dimension", "probes"]
    assert client.results(old.id).layers[1].participation_ratio > 1
    new = client.send(
        build_report(
            record=build_report_body()["record"] | {"grams": [GRAMS], "survey": {"latency": LATENCY}}
        )
    )
    assert client.send(build_report()).spec.analyses.enabled == old.spec.analyses.enabled
    assert new.spec.analyses.enabled == [*old.spec.analyses.enabled, "similarity", "advice"]
    assert (client.similarity(new.id).values, client.results(new.id).latency.seconds) == ([[1]], 0.01)


@pytest.mark.parametrize("content", [b"", b"[]", b"\xff", b'{"key": NaN}', b"[" * 10_000])
def test_malformed_body_is_rejected(api, content):
    assert api.post("/api/reports", content=content).status_code == 422


def test_report_may_exceed_default_body_limit(client):
    report = build_report(epochs=1, finished=False)
    width = report.record.structure.layers[0].width = 100_000
    first = report.record.saturations[0]
    first.spectrum, first.dimensions, first.saturation = [1 / 3] * width, 99_000, 0.99
    assert len(report.model_dump_json()) > 2**20
    assert len(client.eigenvalues(client.send(report).id, epoch=1)[0].values) == width


def iter_paths(value, path=()):
    """Yield the path and value of every node of a document, using only the first item of each list."""
    children = (
        value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    )
    for key, node in children:
        yield (*path, key), node
        yield from iter_paths(node, (*path, key))


def test_extreme_values_cause_no_server_error(database):
    http = TestClient(create_app(database), base_url="http://localhost")
    body, stored_count = build_report_body(epochs=1), 0
    for path, node in iter_paths(body["record"], ["record"]):
        extreme_values = [0, -1, 2**63, 1e308] if type(node) in (int, float) else [type(node)()]
        for value in [None, *extreme_values]:
            response = http.post("/api/reports", json=copy_with_value(body, path, value))
            assert response.status_code in (200, 409, 422), (path, value)
            if response.is_success:
                stored_count += 1
                for route in ("results", "eigenvalues", "tracks/2"):
                    assert http.get(f"/api/runs/{response.json()['id']}/{route}").is_success, (path, value)
    assert stored_count > 20
