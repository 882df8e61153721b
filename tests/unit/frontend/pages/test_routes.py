"""Routing with Dash Pages, against a mock API."""

import httpx
import pytest

from layerspectra.client import Client
from layerspectra.schemas.api import SHARE_HEADER
from layerspectra_frontend.app import create_dashboard
from layerspectra_frontend.layout.shell import UNEXPECTED_ERROR_MESSAGE
from layerspectra_frontend.pages.routes import ROUTES, UNKNOWN_PATH_MESSAGE, _render_page
from tests.support.dash_callbacks import PageState


def create_mock_dashboard(name="first", prefix="", role="admin"):
    """Create a dashboard whose API responds with a 404 that names the server and the requested path."""

    def handle_request(request):
        if request.url.path == "/api/me":
            return httpx.Response(200, json={"role": role, "name": None})
        return httpx.Response(404, json={"detail": f"{name} has no {request.url.path}."})

    return create_dashboard(Client("http://localhost", httpx.MockTransport(handle_request), token=""), prefix)


def render_url(dashboard, url, headers=None):
    """Return the router callback's response for `url`, as JSON text with unescaped slashes."""
    http, page = dashboard.server.test_client(), PageState()
    (router,) = [
        entry for entry in http.get("/_dash-dependencies").json if "_pages_content" in entry["output"]
    ]
    pathname, separator, query = url.partition("?")
    page.set_props("_pages_location", pathname=pathname, search=separator + query)
    response = http.post("/_dash-update-component", json=next(page.build_requests(router)), headers=headers)
    assert response.status_code == 200
    return str(response.json)


@pytest.fixture(scope="module")
def dashboard():
    return create_mock_dashboard()


@pytest.mark.parametrize(
    ("url", "expected_text"),
    [
        ("/", "first has no /api/runs."),
        ("/runs/", "first has no /api/runs."),
        ("/runs/a", "first has no /api/runs/a."),
        ("/runs/a/", "first has no /api/runs/a."),
        ("/runs/a?run_id=b&template=c&client=d", "first has no /api/runs/a."),
        ("/groups/a?unknown=1", "first has no /api/groups/a/results."),
        ("/data/a?name=b", "first has no /api/datasets/a."),
        ("/v/a?token=b", "first has no /api/views/a."),
        ("/v/a/runs/b", "first has no /api/views/a."),
        ("/runs/a/log", UNKNOWN_PATH_MESSAGE),
        ("/runs/a%2Flog", UNKNOWN_PATH_MESSAGE),
        ("/v/a/groups/b", UNKNOWN_PATH_MESSAGE),
        ("/unknown?a=1", UNKNOWN_PATH_MESSAGE),
    ],
)
def test_url_is_routed_to_its_page(dashboard, url, expected_text):
    assert expected_text in render_url(dashboard, url)


def test_dashboards_in_one_process_keep_their_own_client_and_prefix(dashboard):
    prefixed_page = render_url(create_mock_dashboard("second", "/spectra"), "/spectra/runs/a")
    assert "second has no /api/runs/a." in prefixed_page
    assert "'href': '/spectra/'" in prefixed_page
    unprefixed_page = render_url(dashboard, "/runs/a")
    assert "first has no /api/runs/a." in unprefixed_page
    assert "'href': '/'" in unprefixed_page


def test_not_found_page_links_guest_back_to_the_shared_view():
    page = render_url(create_mock_dashboard(role="guest"), "/v/a/unknown", {SHARE_HEADER: "a"})
    assert "'href': '/v/a'" in page


def test_query_string_keeps_repeated_and_empty_values(dashboard):
    with dashboard.server.app_context():
        page = _render_page("/", lambda _client, search: search, tags=["a,b", "c"], delta="")
    assert page.children.children == "?tags=a%2Cb&tags=c&delta="


def test_unexpected_error_is_logged_and_not_displayed(dashboard, caplog):
    with dashboard.server.app_context():
        page = str(_render_page("/", lambda _client, _search: ROUTES["internal detail"]))
    assert UNEXPECTED_ERROR_MESSAGE in page
    assert "internal detail" not in page
    assert "internal detail" in caplog.text


def test_page_displays_server_error_of_the_api():
    client = Client("http://localhost", httpx.MockTransport(lambda _request: httpx.Response(503)), token="")
    page = render_url(create_dashboard(client), "/runs/any")
    assert "This page could not be shown" in page
    assert "Service Unavailable" in page
