"""Request validation, the basic run and view routes, and the local-only checks."""

import asyncio
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest

from tests.support.installation import make_tiny_spec

JSON_HEADERS = {"Content-Type": "application/json"}


def test_run_is_queued_with_defaults_and_can_be_cancelled(api):
    created = api.post("/api/runs", json={"model": {"name": "resnet18"}, "data": {"name": "cifar10"}})
    run = created.json()
    assert (created.status_code, run["status"], run["name"]) == (201, "queued", "ResNet18 on CIFAR-10, 32 px")
    assert (run["spec"]["data"]["augmentation"], run["spec"]["training"]["epochs"]) == (["crop", "flip"], 30)
    assert api.get(f"/api/runs/{run['id']}").json() == api.get("/api/runs").json()[0] == run
    results = api.get(f"/api/runs/{run['id']}/results").json()
    assert (results["spec"], results["layers"], results["test_accuracy"]) == (run["spec"], [], None)
    assert [api.post(f"/api/runs/{run['id']}/cancel").json()["status"] for _ in range(2)] == ["cancelled"] * 2


@pytest.mark.parametrize(
    ("spec", "field", "message"),
    [
        (make_tiny_spec(model={"name": "vgg15"}), ["model", "name"], "Did you mean 'vgg1"),
        (make_tiny_spec(data={"name": "imagenet"}), ["data", "name"], "datasets add"),
        (
            make_tiny_spec(data={"name": "digits", "resolution": 8}),
            ["data", "resolution"],
            "too small for VGG11",
        ),
        (make_tiny_spec(-1), ["training", "epochs"], "greater than or equal to 0"),
        (make_tiny_spec(model={"name": "vgg11", "skips": False}), ["model", "skips"], "only a ResNet"),
        ({"model": {"name": "vgg11"}}, ["data"], "required"),
    ],
)
def test_invalid_spec_gets_422_with_field_path(api, spec, field, message):
    before, response = api.get("/api/runs").json(), api.post("/api/runs", json=spec)
    (error,) = response.json()["detail"]
    assert (response.status_code, error["loc"]) == (422, ["body", *field])
    assert message in error["msg"]
    assert api.get("/api/runs").json() == before


@pytest.mark.parametrize(
    "extra",
    [
        '"training": {"learning_rate": NaN}',
        r'"name": "\ud800"',
        r'"\ud800": 1',
        '"data": {"name": "mnist"}',
        "",
    ],
)
def test_malformed_json_gets_422(api, extra):
    body = f'{{"model": {{"name": "vgg11"}}, "data": {{"name": "digits"}}, {extra}}}'
    assert api.post("/api/runs", content=body, headers=JSON_HEADERS).status_code == 422


def test_missing_content_type_is_reported(api):
    assert "Content-Type" in api.post("/api/runs", content="{}").text


def test_oversized_body_gets_413(api):
    assert api.post("/api/runs", content=b" " * (2**20 + 1), headers=JSON_HEADERS).status_code == 413


def test_runs_are_paged_and_searched_literally(api):
    names = ["paged 100% '); DROP TABLE runs;--", "paged 1000", "PAGED <b>"]
    ids = [api.post("/api/runs", json=make_tiny_spec(name=name)).json()["id"] for name in names]

    def list_names(**query):
        return [run["name"] for run in api.get("/api/runs", params=query).json()]

    assert list_names(search="paged") == names[::-1]
    assert (
        list_names(search="100%")
        == list_names(search="paged", limit=1, offset=2)
        == list_names(id=ids[0])
        == names[:1]
    )


def test_concurrent_requests_all_succeed(api):
    url = f"{api.base_url}/api/runs/{api.post('/api/runs', json=make_tiny_spec()).json()['id']}"

    async def send_requests():
        async with httpx.AsyncClient(limits=httpx.Limits(), timeout=25, trust_env=False) as http:
            return await asyncio.gather(*(http.get(url) for _ in range(150)))

    with ThreadPoolExecutor() as pool:  # the browser tests leave an event loop running in this thread
        assert {response.status_code for response in pool.submit(asyncio.run, send_requests()).result()} == {
            200
        }


def test_view_gets_random_token(api):
    view = {"runs": [api.post("/api/runs", json=make_tiny_spec()).json()["id"]], "axis": "index"}
    created, repeated = api.post("/api/views", json=view), api.post("/api/views", json=view)
    token = created.json()["url"].removeprefix("/v/")
    assert (created.status_code, len(token)) == (201, 22)
    assert repeated.json()["token"] != token
    duplicate_token = api.post("/api/views", json={"runs": view["runs"] * 2}).json()["token"]
    assert api.get(f"/api/views/{duplicate_token}").json()["runs"] == view["runs"]
    assert view.items() <= api.get(f"/api/views/{token}").json().items()
    assert api.post("/api/views", json={"runs": ["absent"]}).json() == {"detail": "There is no run 'absent'."}


@pytest.mark.parametrize(
    "path",
    [
        "/api/runs/absent",
        "/api/groups/absent",
        "/api/groups/absent/projection.csv",
        "/api/runs/absent/log",
        "/api/views/absent",
        "/api/x",
        "/api",
    ],
)
def test_missing_resource_gets_json_404(api, path):
    response = api.get(path)
    assert (response.status_code, list(response.json())) == (404, ["detail"])


@pytest.mark.parametrize("path", ["/api/health", "/", "/docs", "/_dash-layout", "/assets/style.css"])
def test_foreign_host_or_origin_gets_403(api, path):
    local_host = f"127.0.0.1:{api.base_url.port}"
    for headers in ({}, {"Origin": f"http://{local_host}"}, {"Host": "localhost:9000"}, {"Host": "[::1]"}):
        assert api.get(path, headers=headers).status_code == 200
    hosts = [
        "site.example",
        "localhost.site.example",
        "127.0.0.1.site.example:80",
        f"site.example@{local_host}",
    ]
    origins = ["http://site.example", "null", "http://127.0.0.1:1", f"http://{local_host}.site.example"]
    for headers in [{"Host": host} for host in hosts] + [{"Origin": origin} for origin in origins]:
        assert api.get(path, headers=headers).status_code == 403


def test_stored_spectra_reproduce_reported_values(running_server, finished_results):
    results, url = finished_results[0], f"{running_server.url}/api/runs/{finished_results[0].id}"
    layer = results.layers[5]

    def get_spectra(path, **query):
        return [
            item
            for item in httpx.get(f"{url}/{path}", params=query, trust_env=False).json()
            if item["layer"] == layer.name
        ]

    def compute_saturation(**query):
        (spectrum,) = get_spectra("eigenvalues", **query)
        return (np.sum(np.cumsum(spectrum["values"]) < 0.99 * sum(spectrum["values"])) + 1) / layer.width

    assert compute_saturation() == layer.saturation
    assert compute_saturation(split="test", epoch=2) == layer.saturation_by_epoch["test"].saturation[1]
    classes = get_spectra("singular-values", layer=layer.name)
    dimensions = {item["class_name"]: np.linalg.norm(item["values"]) / item["values"][0] for item in classes}
    assert dimensions == pytest.approx(layer.effective_dimension_by_class)
    seventh = np.mean([item["values"][6] / item["values"][0] for item in classes])
    assert running_server.client.track(results.id, 7)[layer.name] == pytest.approx(seventh)
    assert running_server.client.track(results.id, 100) == pytest.approx(
        {item.name: item.singular_values["100"] for item in results.layers}
    )
    matrix = running_server.client.confusion(results.id, layer.name)
    correct = sum(count for true, predicted, count in matrix.cells if true == predicted)
    assert correct / results.probe_samples["test"] == pytest.approx(layer.probe_accuracy)
    assert matrix.classes == list("0123456789")
    assert running_server.client.confusion(results.id, layer.name, "block") is None
    assert running_server.client.results(results.id, "block").layers[5].probe_accuracy is None
    assert httpx.post(f"{url}/cancel", trust_env=False).status_code == 409


def test_summary_columns_match_results(running_server, finished_results):
    with closing(sqlite3.connect(running_server.home / "layerspectra.db")) as connection:
        for results in finished_results:
            columns = "name, saturation, effective_dimension, probe_accuracy, receptive_field_min"
            rows = connection.execute(
                f"SELECT {columns} FROM layers WHERE run_id = ? ORDER BY position", [results.id]
            )
            assert rows.fetchall() == [
                (
                    layer.name,
                    layer.saturation,
                    layer.effective_dimension,
                    layer.probe_accuracy,
                    layer.receptive_field.min,
                )
                for layer in results.layers
            ]
            columns = "test_accuracy, test_top5_accuracy, test_loss, border_layer, tail_first_layer, "
            columns += "peak_layer, drop_off, compute, tail_share"
            assert connection.execute(
                f"SELECT {columns} FROM runs WHERE id = ?", [results.id]
            ).fetchone() == (
                results.test_accuracy,
                results.test_top5_accuracy,
                results.test_loss,
                results.border_layer,
                results.tail.first_layer,
                results.drop_off.peak_layer,
                results.drop_off.slope,
                results.compute,
                results.tail_share,
            )
