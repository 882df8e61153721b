"""Every route as every kind of caller. The expected access is written here independently of the policy."""

import re
from pathlib import Path
from secrets import token_hex

import httpx
import pytest
from fastapi.routing import iter_route_contexts

from layerspectra.client import Client
from layerspectra.data.registry import Registration
from layerspectra.models.model_store import WeightsInfo
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra_backend.app import create_app
from layerspectra_backend.auth.policy import ACCESS_BY_ROUTE
from layerspectra_frontend.app import create_dashboard
from tests.support.auth_server import PREFIX
from tests.support.installation import make_tiny_spec, make_tiny_sweep
from tests.support.reports import build_report

PUBLIC_ROUTES = (
    r"GET /(api/health|signin|assets/.*|_dash-component-suites/.*|_favicon.ico)|POST /sign(in|out)"
)
RESULT_PATHS = (
    "results|eigenvalues|singular-values|tracks/{index}|confusion|embeddings|pictures|artifacts|similarity"
    "|family"
)
GUEST_ROUTES = (
    rf"GET /api/(me|views/{{token}}|runs/{{run_id}}(/({RESULT_PATHS}))?)|GET /v/.*"
    r"|GET /_dash-(layout|dependencies)|POST /(_dash-update-component|compare/plots)"
)
OWNER_ROUTES = r"(PATCH|DELETE) .*|PUT .*/heartbeat|POST .*/(cancel|retry|analyses)|PUT /api/datasets/{name}"
PAGES = ["/", "/new", "/runs/{run_id}", "/groups/{group_id}", "/compare", "/views", "/data", "/workers"]
PAGES += ["/runs", "/data/{name}", "/v/{token}", "/v/{token}/more"]  # Flask has one route for all pages
STATIC_FILES = {
    "/assets/": "logo.svg",
    "/_dash-component-suites/": "dash/dcc/dash_core_components.js",
    "/static-offline-docs/": "favicon.png",
}
PAGE_CALLBACK_BODY = {
    "output": ".._pages_content.children..._pages_store.data..",
    "outputs": [{"id": "_pages_content", "property": "children"}, {"id": "_pages_store", "property": "data"}],
    "inputs": [{"id": "_pages_location", "property": name, "value": "/"} for name in ("pathname", "search")],
}


@pytest.fixture(scope="module")
def api_routes(auth_server):
    routes = iter_route_contexts(create_app(auth_server.database).routes)
    return {
        f"{method} {route.path}" if route.methods else f"GET {route.path}/{{file:path}}"
        for route in routes
        for method in {*(route.methods or ["GET"])} - {"HEAD"}
    }


@pytest.fixture(scope="module")
def routes(api_routes):
    flask = create_dashboard(Client(transport=httpx.MockTransport(lambda _: httpx.Response(401)))).server
    dashboard = {
        f"{method} {re.sub('<.*>', '{file:path}', rule.rule)}"
        for rule in flask.url_map.iter_rules()
        for method in rule.methods - {"HEAD", "OPTIONS"}
    }
    return sorted(api_routes | dashboard | {f"GET {page}" for page in PAGES})


def create_resources(auth_server):
    """Create one resource of each type for `owner`, and return the path parameters. The view has the run."""
    settings, name, weights = auth_server.database.settings, f"set-{token_hex(4)}", token_hex(8)
    auth_server.owner.send(report := build_report(finished=False))
    run = auth_server.owner.submit(make_tiny_spec())
    info = DATASETS["digits"].model_copy(update={"name": name})
    settings.dataset_registry.save_registration(
        Registration(info=info, path=auth_server.directory / name, uploaded=True, owner="owner")
    )
    settings.model_store.weights_directory.mkdir(exist_ok=True)
    (file := Path(auth_server.directory / "weights.safetensors")).touch()
    settings.model_store.add_weights(
        file, WeightsInfo(id=weights, name="w", bytes=0, tensors=0, owner="owner")
    )
    return {
        "run_id": run.id,
        "group_id": auth_server.owner.submit_group(make_tiny_sweep(1)).id,
        "token": auth_server.owner.share([run.id]).token,
        "key": report.key,
        "name": name,
        "weights_id": weights,
        "index": 2,
        "label": 0,
    }


def get_status(auth_server, route, resources, **credentials):
    method, path = route.split()
    file = next((file for start, file in STATIC_FILES.items() if path.startswith(start)), "absent")
    path = path.replace("{file:path}", file).format(**resources)
    body = PAGE_CALLBACK_BODY if "_dash-update" in path else {} if method != "GET" else None
    # The first triggers the ownership check, and the second fails validation before reading the body.
    query = {"PUT /api/datasets/{name}": {"replace": True}, "POST /api/weights": {"name": ""}}.get(route)
    response = auth_server.send_request(method, path, json=body, params=query, **credentials)
    if response.status_code == 303 and route != "POST /signout":
        assert response.headers["location"].startswith(f"{PREFIX}/signin?next=")
        return 401
    return 200 if route == "POST /signin" and "not known" in response.text else response.status_code


def find_allowed_routes(auth_server, routes, resources, denied_status, **credentials):
    statuses = {route: get_status(auth_server, route, resources, **credentials) for route in routes}
    assert {route: code for route, code in statuses.items() if code >= 500} == {}
    assert {route: code for route, code in statuses.items() if code in {401, 403} - {denied_status}} == {}
    return {route for route, code in statuses.items() if code != denied_status}


def filter_routes(routes, *patterns):
    return {route for route in routes if any(re.fullmatch(pattern, route) for pattern in patterns)}


def test_policy_lists_exactly_the_served_routes(routes):
    # Dash always registers these three. The server does not need them, so they are never dispatched.
    unlisted = {"GET /{file:path}", "GET /static/{file:path}", "GET /_reload-hash", "GET /v/{token}/more"}
    assert set(routes) - unlisted == set(ACCESS_BY_ROUTE) - {"GET /v/{token}/{rest:path}"}


def test_anonymous_caller_reaches_only_public_routes_and_links(auth_server, routes):
    resources, expected = create_resources(auth_server), filter_routes(routes, PUBLIC_ROUTES, "GET /v/.*")
    assert find_allowed_routes(auth_server, routes, resources, 401) == expected
    assert find_allowed_routes(auth_server, routes, resources, 401, link="A" * 22) == expected
    token_as_cookie = {"Cookie": f"layerspectra-spectra={auth_server.tokens['admin']}"}
    assert find_allowed_routes(auth_server, routes, resources, 401, headers=token_as_cookie) == expected


def test_guest_reads_only_the_view_and_its_runs(auth_server, routes):
    resources, other_resources = create_resources(auth_server), create_resources(auth_server)
    assert find_allowed_routes(auth_server, routes, resources, 403, link=resources["token"]) == filter_routes(
        routes, PUBLIC_ROUTES, GUEST_ROUTES
    )
    resource_routes = filter_routes(routes, r".* /api/.*{(run_id|token)}.*")
    assert (
        find_allowed_routes(auth_server, resource_routes, other_resources, 403, link=resources["token"])
        == set()
    )
    assert auth_server.owner.run(resources["run_id"]).status == "queued"


def test_member_reads_everything_but_cannot_modify_others_resources(auth_server, routes):
    resources = create_resources(auth_server)
    before = auth_server.owner.run(resources["run_id"])
    assert find_allowed_routes(auth_server, routes, resources, 403, name="other") == set(
        routes
    ) - filter_routes(routes, OWNER_ROUTES)
    assert auth_server.owner.run(resources["run_id"]).revision == before.revision
    assert (
        "belongs to owner"
        in auth_server.send_request("DELETE", f"/api/runs/{before.id}", "other").json()["detail"]
    )


@pytest.mark.parametrize("name", ["owner", "admin"])
def test_owner_and_admin_reach_every_route(auth_server, routes, name):
    resources, delete_routes = create_resources(auth_server), sorted(filter_routes(routes, "DELETE .*"))
    other_routes = [route for route in routes if route not in delete_routes]
    assert find_allowed_routes(auth_server, other_routes, resources, 403, name=name) == set(other_routes)
    assert {get_status(auth_server, route, resources, name=name) for route in delete_routes} == {204}
