"""A route that is missing from the access policy is refused, for every caller."""

import pytest
from fastapi.testclient import TestClient
from starlette.responses import PlainTextResponse

from layerspectra_backend.app import create_app, mount_dashboard
from layerspectra_backend.store import tokens


@pytest.fixture(params=["local", "member", "admin"])
def http(request, database):
    """A client of an application with unlisted routes, and a dashboard that echoes its path."""

    async def echo_path(scope, receive, send):
        await PlainTextResponse(scope["path"])(scope, receive, send)

    app, headers = create_app(database), {}
    # The second also matches the policy's `/api/runs/{run_id}`.
    for path in ("/api/unlisted", "/api/runs/unlisted", "/unlisted"):
        app.add_api_route(path, lambda: pytest.fail("the handler was called"), methods=["GET", "POST"])
    mount_dashboard(app, echo_path)
    if request.param != "local":
        with database.begin_write() as session:
            token = tokens.create_token(session, "ada", admin=request.param == "admin")
        headers["Authorization"] = f"Bearer {token}"
    return TestClient(app, base_url="http://localhost", headers=headers)


def test_only_listed_routes_reach_a_handler(http):
    for route in ("GET /api/unlisted", "POST /api/unlisted", "GET /api/runs/unlisted", "GET /unlisted"):
        response = http.request(*route.split())
        expected_detail = f"The route {route} is missing from the access policy."
        assert (response.status_code, response.json()["detail"]) == (403, expected_detail)
    assert http.get("/api/runs").status_code == 200

    assert http.get("/compare").text == "/compare"
    assert [http.request(method, "/export").status_code for method in ("GET", "POST")] == [404, 404]
    # A browser gets the index page, which renders "Not found", instead of the unlisted handler's response.
    assert http.get("/export", headers={"Accept": "text/html"}).text == "/"
    response = http.put("/api/runs")
    assert (response.status_code, response.headers["allow"]) == (405, "GET, POST")
