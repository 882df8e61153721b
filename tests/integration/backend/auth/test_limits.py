"""Request limits, and values that must be rejected instead of causing a server error."""

import socket
import sqlite3
from urllib.parse import urlsplit

import pytest
from sqlalchemy import event
from starlette.testclient import TestClient

from layerspectra_backend.app import create_app
from tests.support.auth_server import PREFIX
from tests.support.installation import make_tiny_spec, make_tiny_sweep
from tests.support.reports import build_report_body


def send_headers_only(auth_server, route, length, name=None):
    """Send a request's headers without its body, and return the raw response."""
    method, path = route.split()
    lines = [f"{method} {PREFIX}{path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}"]
    lines += ["Connection: close", *[f"Authorization: Bearer {auth_server.tokens.get(name)}"] * bool(name)]
    with socket.create_connection(("127.0.0.1", urlsplit(auth_server.url).port), timeout=60) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        return connection.makefile().read()


@pytest.mark.parametrize(
    ("route", "limit", "limit_text"),
    [
        ("POST /api/runs", 2**20, "1 MiB"),
        ("POST /_dash-update-component", 2**20, "1 MiB"),
        ("POST /api/reports", 512 * 2**20, "512 MiB"),
        ("POST /api/weights?name=w", 16 * 2**30, "16 GiB"),
        ("PUT /api/datasets/large", 20 * 2**30, "20 GiB"),
    ],
)
def test_oversized_or_unauthenticated_body_is_rejected_before_reading(auth_server, route, limit, limit_text):
    response = send_headers_only(auth_server, route, limit + 1, "owner")
    assert (response[:12], f"limit of {limit_text}" in response) == ("HTTP/1.1 413", True)
    assert send_headers_only(auth_server, route, limit).startswith("HTTP/1.1 401")


def test_chunked_body_over_limit_gets_413(auth_server):
    chunks = (b" " * 2**18 for _ in range(5))
    assert auth_server.send_request("POST", "/signin", content=chunks).status_code == 413


@pytest.mark.parametrize(
    ("route", "body", "limit"),
    [
        ("POST /api/groups", make_tiny_sweep(1001), "1,000"),
        ("POST /api/runs", make_tiny_spec(10_001), "10000"),
        ("POST /api/runs", make_tiny_spec(data={"name": "digits", "resolution": 1025}), "1024"),
        ("POST /api/previews", {"model": {"name": "vgg11"}, "resolution": 1025}, "1024"),
        ("POST /api/runs/any/extend", {"epochs": 10_001}, "10000"),
        ("POST /api/views", {"runs": [f"r{number}" for number in range(25)]}, "24"),
        ("GET /api/runs?limit=1001", None, "1000"),
        ("GET /api/runs/search?limit=1001", None, "1000"),
        ("GET /api/groups?limit=1001", None, "1000"),
    ],
)
def test_validation_error_states_the_limit(auth_server, route, body, limit):
    response = auth_server.send_request(*route.split(), "owner", json=body)
    assert (response.status_code, limit in response.json()["detail"][0]["msg"]) == (422, True)


def test_values_outside_database_types_get_422(any_database):
    http = TestClient(create_app(any_database), base_url="http://localhost")
    run = http.post("/api/reports", json=build_report_body()).json()["id"]
    paths = ["runs?search=a%00", "runs/search?tags=%00", "views/a%00", f"runs/{run}/confusion?layer=%00"]
    paths += [f"runs?offset={2**63}", f"runs/{run}/eigenvalues?epoch={2**31}"]
    assert {http.get(f"/api/{path}").status_code for path in paths} == {422}


def test_full_database_gets_503_and_recovers(database):
    def limit_page_count(connection: sqlite3.Connection, *_):
        connection.execute(f"PRAGMA max_page_count={pages}")  # clamped to the current size

    http, pages = TestClient(create_app(database), base_url="http://localhost"), 1
    event.listen(database.engine, "checkout", limit_page_count)
    response = http.post("/api/reports", json=build_report_body(epochs=200))
    assert (response.status_code, "database is full" in response.text) == (503, True)
    assert http.get("/api/runs").json() == []
    pages = 10**6
    assert http.post("/api/reports", json=build_report_body(epochs=200)).status_code == 200
