"""Access tokens, browser sessions, and when a server requires them."""

import socket
from http.cookies import SimpleCookie
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from fastapi.testclient import TestClient
from sqlalchemy import text
from typer.testing import CliRunner

from layerspectra.client import ApiError, Client
from layerspectra_backend.app import create_app
from layerspectra_cli.main import app
from tests.support.auth_server import ORIGIN, PREFIX, PUBLIC_URL, AuthServer
from tests.support.installation import make_tiny_spec, query_column


@pytest.fixture
def tokens(auth_server):
    def run_tokens_command(*arguments):
        return CliRunner().invoke(
            app, ["tokens", *arguments], env={"LAYERSPECTRA_HOME": str(auth_server.home)}
        )

    return run_tokens_command


def test_replacing_or_revoking_token_ends_sessions_and_preserves_ownership(auth_server, tokens):
    old = tokens("create", "member-1").stdout.strip()
    run, cookie = (
        Client(auth_server.url, token=old).submit(make_tiny_spec()),
        auth_server.get_cookie_header(old),
    )
    assert "--replace" in tokens("create", "Member-1").stderr
    assert auth_server.send_request("GET", "/api/me", headers=cookie).json() == {
        "name": "member-1",
        "role": "member",
    }

    new = tokens("create", "member-1", "--replace").stdout.strip()
    assert auth_server.send_request("GET", "/api/me", headers=cookie).status_code == 401
    with pytest.raises(ApiError, match="revoked or replaced"):
        Client(auth_server.url, token=old).me()
    assert Client(auth_server.url, token=new).cancel(run.id).status == "cancelled"

    cookie, listed = auth_server.get_cookie_header(new), tokens("list").stdout
    assert ("member-1" in listed, new in listed) == (True, False)
    assert new not in tokens("revoke", new).stderr
    assert tokens("revoke", "member-1").exit_code == 0
    assert auth_server.send_request("GET", "/api/me", headers=cookie).status_code == 401
    assert auth_server.sign_in(new).status_code == 401
    assert tokens("revoke", "member-1").exit_code == 1


def test_replaced_token_keeps_role_unless_overridden(auth_server, tokens):
    options = [["--admin"], ["--replace"], ["--replace", "--member"]]
    roles = [
        Client(auth_server.url, token=tokens("create", "head", *item).stdout).me().role for item in options
    ]
    assert roles == ["admin", "admin", "member"]


@pytest.mark.parametrize("name", ["", " a", "a\n", "<b>", "a" * 65])
def test_invalid_token_name_is_rejected(tokens, name):
    assert "not a valid token name" in tokens("create", name).stderr


def test_cookie_has_security_attributes_and_secrets_are_not_stored_or_logged(auth_server):
    token = auth_server.create_token()
    (cookie,) = SimpleCookie(auth_server.sign_in(token).headers["set-cookie"]).values()
    assert [cookie[key] for key in ("httponly", "secure", "samesite", "path")] == [True, True, "lax", PREFIX]
    stored_bytes = b"".join(
        file.read_bytes() for file in (auth_server.log_path, *auth_server.home.glob("layerspectra.db*"))
    )
    assert [secret for secret in (token, cookie.value) if secret.encode() in stored_bytes] == []


def test_sign_out_ends_one_session_and_sessions_expire(auth_server):
    first, second = (auth_server.get_cookie_header(auth_server.tokens["other"]) for _ in range(2))
    assert (
        auth_server.send_request("POST", "/signout", headers=first).headers["location"] == f"{PREFIX}/signin"
    )
    assert [
        auth_server.send_request("GET", "/api/me", headers=cookie_header).status_code
        for cookie_header in (first, second)
    ] == [
        401,
        200,
    ]
    with auth_server.database.begin_write() as session:
        session.execute(text("UPDATE sessions SET expires_at = '2020-01-01 00:00:00'"))
    assert auth_server.send_request("GET", "/api/me", headers=second).status_code == 401
    auth_server.sign_in(auth_server.tokens["other"])
    assert query_column(auth_server.database, "SELECT count(*) FROM sessions") == [1]


def test_sign_in_redirects_to_requested_page(auth_server):
    location = auth_server.send_request("GET", "/compare?runs=a,b&title=x%20%26y").headers["location"]
    (next_path,) = parse_qs(urlsplit(location).query)["next"]
    redirect_url = auth_server.sign_in(auth_server.tokens["other"], next_path).headers["location"]
    assert redirect_url == f"{PREFIX}/compare?runs=a,b&title=x%20%26y"


@pytest.mark.parametrize(
    "next_path",
    [
        "https://site.example",
        "//site.example",
        "/elsewhere",
        "/spectra-2/",
        "/spectra/../x",
        "/spectra/%2e%2E/x",
    ]
    + [f"{PREFIX}/{rest}" for rest in ("/site.example", "\\site.example", "\r\nA: b")],
)
def test_sign_in_never_redirects_outside_prefix(auth_server, next_path):
    assert auth_server.sign_in(auth_server.tokens["other"], next_path).headers["location"] == f"{PREFIX}/"


def test_invalid_token_is_not_echoed_and_next_is_escaped(auth_server):
    page = auth_server.sign_in("lspt_mistyped", '"><script>')
    assert (page.status_code, "mistyped" in page.text, '"><script>' in page.text) == (401, False, False)


@pytest.mark.parametrize(
    "origin", ["https://site.example", "null", f"{ORIGIN}:8443", "http://lab.example.org"]
)
def test_cross_origin_request_cannot_use_cookie_or_sign_in_or_out(auth_server, origin):
    cookie = auth_server.get_cookie_header(token := auth_server.tokens["owner"])
    for path in ("/api/runs", "/signout"):
        assert (
            auth_server.send_request("POST", path, headers=cookie | {"Origin": origin}, json={}).status_code
            == 403
        )
    page = auth_server.sign_in(token, headers={"Origin": origin})
    assert (page.status_code, "set-cookie" in page.headers) == (403, False)
    assert (f'href="{PUBLIC_URL}/signin"' in page.text, "LAYERSPECTRA_PUBLIC_URL" in page.text) == (
        True,
        True,
    )
    assert auth_server.send_request(
        "POST", "/api/runs", headers=cookie | {"Origin": ORIGIN}, json=make_tiny_spec()
    ).is_success


def test_non_loopback_host_requires_sign_in_even_from_loopback(tmp_path, postgres):
    with AuthServer(tmp_path, database_url=postgres.create_database(), host="0.0.0.0") as server:
        assert "layerspectra tokens create NAME --admin" in server.log_path.read_text()
        assert [server.send_request("GET", path).status_code for path in ("/api/runs", "/api/health")] == [
            401,
            200,
        ]
        response = server.sign_in(server.tokens["admin"], headers={"Origin": server.url})
        assert "secure" not in response.headers["set-cookie"].lower()
        assert server.sign_in(server.tokens["admin"], headers={"Origin": ORIGIN}).status_code == 403
        cookie, link = server.get_cookie_header(server.tokens["admin"]), server.create_shared_run()[1]

        postgres.stop()
        try:
            outage_responses = [
                server.send_request("GET", "/api/runs", "owner"),
                server.send_request("GET", f"/v/{link}"),
            ]
            outage_responses += [
                server.send_request("GET", "/api/health"),
                server.sign_in(server.tokens["owner"]),
            ]
        finally:
            postgres.start()
        assert {(item.status_code, "database is unavailable" in item.text) for item in outage_responses} == {
            (503, True)
        }
        assert server.send_request("GET", "/api/me", headers=cookie).json() == {
            "name": "admin",
            "role": "admin",
        }
        assert [
            item
            for item in (link, *server.tokens.values(), "Traceback")
            if item in server.log_path.read_text()
        ] == []


def test_first_token_enables_sign_in_until_restart_without_tokens(database):
    def run_tokens_command(*arguments):
        home = {"LAYERSPECTRA_HOME": str(database.settings.home)}
        return CliRunner().invoke(app, ["tokens", *arguments], env=home)

    def start_client():
        return TestClient(create_app(database), base_url="http://localhost", follow_redirects=False)

    running, proxied = start_client(), {"X-Forwarded-For": "192.0.2.1", "Accept": "text/html"}
    assert running.get("/api/me").json()["role"] == "admin"
    assert "<h1>This page cannot be shown" in running.get("/spectra/", headers=proxied).text
    assert "restart the server" in run_tokens_command("create", "member-1").stderr
    assert [server.get("/api/runs").status_code for server in (running, start_client())] == [401, 401]
    assert "must set LAYERSPECTRA_PUBLIC_URL" in running.get("/spectra/", headers=proxied).text
    assert "last token" in run_tokens_command("revoke", "member-1").stderr
    assert [server.get("/api/runs").status_code for server in (running, start_client())] == [401, 200]


@pytest.mark.parametrize(
    "form", ['"{}"', "LAYERSPECTRA_TOKEN={}", "export LAYERSPECTRA_TOKEN='{}'\n", "“{}”"]
)
def test_token_is_extracted_from_pasted_text(auth_server, monkeypatch, form):
    monkeypatch.setenv("LAYERSPECTRA_TOKEN", pasted := form.format(auth_server.tokens["other"]))
    assert (
        auth_server.send_request("GET", "/api/me", headers=auth_server.get_cookie_header(pasted)).json()[
            "name"
        ]
        == "other"
    )
    assert Client(auth_server.url).me().name == Client(auth_server.url, token=pasted).me().name == "other"


def test_proxied_request_is_rejected_without_sign_in(running_server):
    assert (
        "content-encoding" not in httpx.get(f"{running_server.url}/assets/style.css", trust_env=False).headers
    )
    for header in ("Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Real-IP", "Via"):
        response = httpx.get(f"{running_server.url}/api/runs", headers={header: "192.0.2.1"}, trust_env=False)
        assert (response.status_code, "LAYERSPECTRA_PUBLIC_URL" in response.text) == (403, True)
    with socket.create_connection(("127.0.0.1", urlsplit(running_server.url).port)) as connection:
        connection.sendall(b"GET /api/runs HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")  # nginx's default
        assert connection.recv(12) == b"HTTP/1.1 403"
    assert httpx.get(f"{running_server.url}/signin?next=/new", trust_env=False).headers["location"] == "/new"
