"""Storage of plug-in results in `layer_metrics` and `artifacts`."""

import pytest
from fastapi.testclient import TestClient

from layerspectra.client import ApiError
from layerspectra.record import Checkpoint
from layerspectra.schemas.report import Report
from layerspectra.spec import AnalysesSpec, RunSpec
from layerspectra_backend.app import create_app
from layerspectra_backend.services.job_queue import JobQueue
from tests.support.installation import make_tiny_spec, query_column
from tests.support.plugins import install_example_plugin
from tests.support.records import SETUP_RECORD, TRAINING_RECORD, build_plugin_record
from tests.support.reports import build_report_body
from tests.support.stored_runs import begin_attempt, load_results, train_run

PLUGIN = "activation_norms"
METRIC = {"analysis": PLUGIN, "metric": "mean_norm", "layer": "a", "value": 2.5, "sample_count": 2**40}
ARTIFACT = {"analysis": PLUGIN, "name": "norms", "layer": "b", "shape": [2, 1], "values": [-1e308, 0.1]}


def list_stored_analyses(database):
    return [
        query_column(database, f"SELECT DISTINCT analysis FROM {table} ORDER BY analysis")
        for table in ("layer_metrics", "artifacts")
    ]


def build_plugin_report_body(**record_fields):
    """Return a report from a script with the plug-in. The servers of these tests do not have it."""
    body = build_report_body()
    body["spec"]["analyses"] = {PLUGIN: {"enabled": True, "package": "layerspectra-example"}}
    body["record"] |= {"layer_metrics": [METRIC], "artifacts": [ARTIFACT]} | record_fields
    return body


def test_added_plugin_replaces_only_its_own_rows_and_outlives_the_plugin(any_database, tmp_path):
    queue = JobQueue(any_database)
    run_id = train_run(any_database, queue.submit_run(RunSpec(**make_tiny_spec())).id)
    with install_example_plugin(tmp_path / "plugin"):
        for value in (1.5, 2.5):
            queue.add_analyses(run_id, AnalysesSpec.model_validate({PLUGIN: {}}), replace=True)
            (attempt := begin_attempt(any_database, run_id)).save_message(
                build_plugin_record(PLUGIN, "mean_norm", value)
            )
            attempt.set_status("succeeded")
    results = load_results(any_database, run_id)
    assert results.layers[0].metrics == {"other_metric": 0.5, "mean_norm": 2.5}
    assert PLUGIN in results.spec.analyses.enabled
    assert list_stored_analyses(any_database) == [[PLUGIN, "other_plugin"]] * 2
    assert query_column(any_database, "SELECT count(*) FROM artifacts") == [2]


@pytest.mark.parametrize("completed", [[], [PLUGIN]])
def test_resuming_deletes_plugin_results_unless_the_checkpoint_covers_them(any_database, tmp_path, completed):
    with install_example_plugin(tmp_path / "plugin"):
        run_id = JobQueue(any_database).submit_run(RunSpec(**make_tiny_spec(analyses={PLUGIN: {}}))).id
    attempt = begin_attempt(any_database, run_id)
    for record in (SETUP_RECORD, TRAINING_RECORD, build_plugin_record(PLUGIN, "mean_norm", 1.5)):
        attempt.save_message(record)
    attempt.save_message(Checkpoint(file="checkpoint-1.pt", epochs=1, trained=True, analyses=completed))
    begin_attempt(any_database, run_id)
    assert list_stored_analyses(any_database) == [completed] * 2
    assert query_column(any_database, "SELECT count(*) FROM epoch_dimensions") == [2]


def test_group_and_view_open_after_their_plugin_is_uninstalled(database, tmp_path):
    sweep = {"spec": make_tiny_spec(analyses={PLUGIN: {}}), "vary": {f"analyses.{PLUGIN}.order": [1, 2]}}
    http = TestClient(create_app(database), base_url="http://localhost")
    with install_example_plugin(tmp_path / "plugin"):
        group_id = http.post("/api/groups", json=sweep).raise_for_status().json()["id"]
        view = {"runs": query_column(database, "SELECT id FROM runs"), "measures": ["mean_norm"]}
        token = http.post("/api/views", json=view).raise_for_status().json()["token"]
    assert http.get(f"/api/views/{token}").json()["measures"] == ["mean_norm"]
    runs = http.get(f"/api/groups/{group_id}/results").json()["runs"]
    assert [run["spec"]["analyses"][PLUGIN]["order"] for run in runs] == [1, 2]
    assert [http.get(f"/api/{path}").status_code for path in ("groups", "views")] == [200, 200]


def test_report_stores_and_replaces_results_of_a_plugin_that_the_server_lacks(client):
    model_metric = METRIC | {"layer": None, "value": None}
    report = Report.model_validate(build_plugin_report_body(layer_metrics=[METRIC, model_metric]))
    for _ in range(2):
        results = client.results(client.send(report).id)
        assert results.layer_metrics == report.record.layer_metrics
        assert [layer.metrics.get("mean_norm") for layer in results.layers] == [2.5, None]
        assert (client.artifacts(results.id), results.artifacts) == (report.record.artifacts, [])


@pytest.mark.parametrize("api", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("field", "items", "message"),
    [
        ("layer_metrics", [METRIC, METRIC | {"value": 1}], "Duplicate entry"),
        ("layer_metrics", [METRIC | {"layer": "c"}], "has no layer 'c'"),
        ("layer_metrics", [METRIC | {"analysis": ""}], "'' is not enabled"),
        ("layer_metrics", [METRIC | {"class_name": "c\0t"}], "null character"),
        ("layer_metrics", [METRIC | {"metric": "layer"}], "'layer' is reserved"),
        ("layer_metrics", [METRIC | {"metric": "width"}], "'width' is reserved"),
        ("artifacts", [ARTIFACT, ARTIFACT], "Duplicate entry"),
        ("artifacts", [ARTIFACT | {"layer": "c"}], "has no layer 'c'"),
        ("artifacts", [ARTIFACT | {"analysis": "projection"}], "'projection' is not enabled"),
    ],
)
def test_invalid_plugin_results_are_rejected(client, field, items, message):
    with pytest.raises(ApiError, match=message) as raised:
        client.send(Report.model_validate(build_plugin_report_body(**{field: items})))
    assert raised.value.status == 422
