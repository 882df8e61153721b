"""Routes for sweeps and their groups."""

import json

import pytest

from layerspectra.client import ApiError
from layerspectra.presets import get_presets
from tests.support.installation import make_tiny_spec, make_tiny_sweep


def test_sweep_creates_group_that_can_be_listed_and_cancelled(api, client):
    sweep = {
        "name": "<b>grid",
        "spec": make_tiny_spec(),
        "vary": {"model.name": ["vgg13", "vgg11"], "training.seed": [7, 3]},
    }
    created = api.post("/api/groups", json=sweep)
    group, later = client.group(created.json()["id"]), client.submit_group(make_tiny_sweep())
    assert (created.status_code, group.name, group.sweep.vary) == (201, "<b>grid", sweep["vary"])
    assert group.counts == {"queued": 4, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 0}
    assert (client.groups(limit=2), client.groups(limit=1, offset=1)) == ([later, group], [group])
    results = client.group_results(group.id)
    order = [(run.spec.model.name, run.spec.training.seed) for run in results.runs]
    assert order == [("vgg13", 7), ("vgg13", 3), ("vgg11", 7), ("vgg11", 3)]
    assert client.runs(group=group.id) == results.runs[::-1]
    assert (results.projection, results.drop_off.n) == ([], 0)

    cancelled = client.cancel_group(group.id)
    assert (cancelled.counts["cancelled"], cancelled.revision > group.revision) == (4, True)
    assert client.cancel_group(group.id) == client.wait_group(group.id) == cancelled
    assert client.group(later.id) == later


def test_sweep_of_maximum_size_is_accepted(client):
    group = client.submit_group(make_tiny_sweep(1000))
    assert [run.spec.training.seed for run in client.group_results(group.id).runs] == list(range(1000))


@pytest.mark.parametrize(
    ("sweep", "field", "message"),
    [
        (make_tiny_sweep(1001), "vary", "1,001 runs"),
        (
            {"spec": make_tiny_spec(), "vary": {"training.seed": [0, -1]}},
            "vary.training.seed",
            "greater than",
        ),
        (
            {"spec": make_tiny_spec(model={"skips": False}), "vary": {"model.name": ["resnet18", "vgg11"]}},
            "spec.model.skips",
            "only a ResNet",
        ),
        (
            {"spec": make_tiny_spec(), "vary": {"training.compressed_layer": ["conv2", "conv99"]}},
            "vary.training.compressed_layer",
            "Unknown VGG11 ÷16 layer 'conv99'",
        ),
        (
            {"spec": make_tiny_spec(), "per_model": {"vgg11": {"training.compressed_layer": "conv99"}}},
            "per_model.training.compressed_layer",
            "conv99",
        ),
    ],
)
def test_one_invalid_run_rejects_the_sweep(api, client, sweep, field, message):
    before, response = (client.groups(), client.runs(limit=1)), api.post("/api/groups", json=sweep)
    (error,) = response.json()["detail"]
    assert (response.status_code, error["loc"]) == (422, ["body", *field.split(".")])
    assert message in error["msg"]
    assert (client.groups(), client.runs(limit=1)) == before


@pytest.mark.parametrize("value", ["NaN", r'"\ud800"'])
def test_unencodable_value_in_unused_setting_is_rejected(api, value):
    body = f'{{"spec": {json.dumps(make_tiny_spec())}, "per_model": {{"mlp12": {{"name": {value}}}}}}}'
    response = api.post("/api/groups", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert api.get("/api/groups").status_code == 200


def test_analyses_require_a_succeeded_run(client):
    group = client.submit_group(make_tiny_sweep(1))
    (run,) = client.runs(group=group.id)
    with pytest.raises(ApiError, match="it is queued") as busy:
        client.add_analyses(run.id, {"projection": {}})
    with pytest.raises(ApiError, match="no succeeded run") as empty:
        client.add_group_analyses(group.id, {"projection": {}})
    assert (busy.value.status, empty.value.status) == (409, 409)


def test_presets_route_returns_every_preset(client):
    assert [preset.model_dump_json() for preset in client.presets()] == [
        preset.model_dump_json() for preset in get_presets().values()
    ]
