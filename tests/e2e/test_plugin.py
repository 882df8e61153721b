"""A plug-in analysis, installed through its entry point, appears in every interface with no other change."""

import csv
import sqlite3
from contextlib import closing
from io import StringIO

import httpx
import pytest
from playwright.sync_api import expect

import layerspectra as ls
from layerspectra.spec import RunSpec
from tests.support import user_model
from tests.support.browser import find_button, select_option
from tests.support.installation import ALL_ANALYSES_DISABLED, Installation, make_tiny_spec, wait_until
from tests.support.page_queries import READ_PLOTS_SCRIPT, get_query, wait_for_layer_plots
from tests.support.plugins import install_example_plugin

TEST_IMAGE_COUNT = make_tiny_spec()["data"]["test_images"]
EXPECTED_SECTION = {"enabled": True, "order": 1, "tap": "output", "package": "layerspectra-example"}


@pytest.fixture(scope="module")
def installation_without_plugin(tmp_path_factory):
    """An installation whose environment is captured before the plug-in is installed."""
    with Installation(tmp_path_factory.mktemp("without_plugin")) as installation:
        yield installation


@pytest.fixture(scope="module", autouse=True)
def installed_plugin(installation_without_plugin, tmp_path_factory):
    with install_example_plugin(tmp_path_factory.mktemp("plugin")):
        yield


@pytest.fixture(scope="module")
def running_server(installed_plugin, tmp_path_factory):
    """Replaces the session's server, which may have started without the plug-in."""
    with Installation(tmp_path_factory.mktemp("server")) as installation:
        installation.start_server("up")
        yield installation


@pytest.fixture(scope="module")
def results(running_server):
    """The results of a run with only the plug-in's analysis."""
    spec = make_tiny_spec(analyses=ALL_ANALYSES_DISABLED | {"activation_norms": {"order": 1}})
    results = running_server.wait_for_results(running_server.client.submit(spec).id)
    assert (results.status, results.error) == ("succeeded", None)
    return results


@pytest.fixture(scope="module")
def expected_norms(running_server, results):
    """The run's values by layer, read with SQL."""
    query = "SELECT layer, value FROM layer_metrics WHERE run_id = ? AND metric = 'mean_norm' ORDER BY id"
    with closing(sqlite3.connect(running_server.home / "layerspectra.db")) as connection:
        return dict(connection.execute(query, [results.id]))


def get_plugin_line(plot):
    return next((line["y"] for line in plot["lines"] if line["measure"] == "mean_norm"), None)


def test_spec_has_the_section_and_validates_its_settings(running_server):
    assert not RunSpec.model_validate(make_tiny_spec()).analyses.activation_norms.enabled
    spec = RunSpec.model_validate(make_tiny_spec(analyses={"activation_norms": {"order": 1}}))
    assert spec.model_dump()["analyses"]["activation_norms"] == EXPECTED_SECTION
    invalid_spec = make_tiny_spec(analyses={"activation_norms": {"order": 3}})
    response = httpx.post(f"{running_server.url}/api/runs", json=invalid_spec, trust_env=False)
    assert response.status_code == 422
    assert [error["loc"] for error in response.json()["detail"]] == [
        ["body", "analyses", "activation_norms", "order"]
    ]


def test_sql_has_a_row_per_layer(running_server, results, expected_norms):
    assert list(expected_norms) == [layer.name for layer in results.layers]
    assert expected_norms["softmax"] == pytest.approx(1)  # the L1 norm of a probability vector
    query = "SELECT DISTINCT analysis, split, tap, sample_count FROM layer_metrics WHERE run_id = ?"
    with closing(sqlite3.connect(running_server.home / "layerspectra.db")) as connection:
        rows = connection.execute(query, [results.id]).fetchall()
    assert rows == [("activation_norms", "test", "output", TEST_IMAGE_COUNT)]


def test_api_returns_the_schema_values_and_artifacts(running_server, results, expected_norms):
    with httpx.Client(base_url=running_server.url, trust_env=False) as http:
        assert "activation_norms" in http.get("/openapi.json").raise_for_status().text
        document = http.get(f"/api/runs/{results.id}/results").raise_for_status().json()
    assert document["spec"]["analyses"]["activation_norms"] == EXPECTED_SECTION
    assert {layer["name"]: layer["metrics"]["mean_norm"] for layer in document["layers"]} == expected_norms
    artifacts = running_server.client.artifacts(results.id)
    assert {artifact.layer: artifact.shape for artifact in artifacts} == {
        name: [3] for name in expected_norms
    }
    assert dict(results.to_frame()["mean_norm"]) == expected_norms


def test_show_command_prints_the_metric(running_server, results, expected_norms):
    output = running_server.run_command("show", results.id).stdout
    assert "Mean norm" in output
    assert f"{expected_norms['conv1']:.3f}" in output


def test_form_submits_the_analysis_and_the_run_page_plots_it(open_page, running_server):
    base_run = running_server.client.submit(make_tiny_spec(analyses=ALL_ANALYSES_DISABLED))
    page = open_page(f"/new?clone={base_run.id}")
    expect(switch := page.get_by_role("switch", name="Activation norms")).not_to_be_checked()
    switch.check()
    find_button(page, "Activation norms settings").click()
    page.get_by_role("region", name="Activation norms").get_by_label("Order").fill("1")
    find_button(page, "Start run").click()
    page.wait_for_url("**/runs/*")

    results = running_server.wait_for_results(page.url.rpartition("/")[2])
    assert results.spec.model_dump()["analyses"]["activation_norms"] == EXPECTED_SECTION
    names = [layer.name for layer in results.layers]
    expected_trace = ["Mean norm", names, [layer.metrics["mean_norm"] for layer in results.layers]]
    expect(page.get_by_role("heading", name="Mean norm", exact=True)).to_be_visible()
    wait_until(lambda: any(expected_trace in plot["traces"] for plot in page.evaluate(READ_PLOTS_SCRIPT)))
    expect(page.locator("#run-table th", has_text="Mean norm")).to_have_count(1)


def test_comparison_plots_the_metric_and_exports_it_as_csv(open_page, results, expected_norms):
    page = open_page(f"/compare?runs={results.id}&each=diagram")
    page.get_by_role("checkbox", name="Mean norm").check()
    (plot,) = wait_for_layer_plots(page, get_plugin_line)
    assert get_plugin_line(plot) == list(expected_norms.values())
    select_option(page, "Color the diagram by", "Mean norm")
    expect(page.locator("#compare-each-plots .cbtitle")).to_have_text("Mean norm")
    assert (get_query(page)["measures"].split(",")[-1], get_query(page)["diagram"]) == (
        "mean_norm",
        "mean_norm",
    )
    page.reload()
    assert wait_for_layer_plots(page) == [plot]

    find_button(page, "Export").click()
    with page.expect_download() as download:
        page.get_by_role("menuitem", name="CSV").click()
    reader = csv.DictReader(StringIO(download.value.path().read_text(encoding="utf-8-sig")))
    rows = [row for row in reader if row["measure"] == "mean_norm"]
    assert [(row["layer"], float(row["value"])) for row in rows] == list(expected_norms.items())
    assert {(row["split"], row["tap"], int(row["samples"])) for row in rows} == {
        ("test", "output", TEST_IMAGE_COUNT)
    }


def test_analyze_computes_the_metric_and_a_server_without_the_plugin_displays_it(
    browser, installation_without_plugin
):
    installation_without_plugin.start_server("serve")
    client, model = installation_without_plugin.client, user_model.build_network()
    analyses = user_model.ONLY_SATURATION | {"activation_norms": {}}
    results = ls.analyze(model, *user_model.create_loaders(), analyses=analyses, server=client)
    norms, images = results.to_frame()["mean_norm"], user_model.TEST.tensors[0]
    assert norms["input"] == pytest.approx(images.flatten(1).norm(dim=1).mean().item())
    assert norms["0"] == pytest.approx(model[0](images).flatten(1).norm(dim=1).mean().item())
    (trace,) = results.plot().select_traces({"name": "Mean norm"})
    assert dict(zip(trace.x, trace.y, strict=True)) == dict(norms)

    assert "activation_norms" not in httpx.get(f"{client.url}/openapi.json", trust_env=False).text
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{client.url}/compare?runs={results.id}&measures=mean_norm")
        (plot,) = wait_for_layer_plots(page)
        assert (plot["title"], get_plugin_line(plot)) == ("mean_norm", list(norms))
        expect(page.locator("#compare-captions")).to_contain_text("is not installed")
