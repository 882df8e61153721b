"""Which servers the client sends its token to."""

from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import httpx
import pytest
from typer.testing import CliRunner

from layerspectra.client import ApiError, Client
from layerspectra.errors import LayerSpectraError
from layerspectra.sdk import outbox
from layerspectra.sdk.report_sender import ReportSender
from layerspectra_cli.main import app
from tests.support.reports import build_report

SERVER_URL = "https://lab.example.org/spectra"


@pytest.mark.parametrize(
    ("configured_url", "url", "is_sent"),
    [
        (None, SERVER_URL, True),
        ("https://LAB.example.org:443/spectra/", SERVER_URL, True),
        ("localhost:8050", "http://127.0.0.1:8050", True),
        ("localhost:8050", "http://127.0.0.1:8051", False),
        (SERVER_URL, "http://lab.example.org/spectra", False),
        (SERVER_URL, "https://lab.example.org/other", False),
        (SERVER_URL, "https://site.example/spectra", False),
    ],
)
def test_environment_token_is_sent_only_to_configured_server(monkeypatch, configured_url, url, is_sent):
    monkeypatch.setenv("LAYERSPECTRA_TOKEN", "secret\n")
    monkeypatch.setenv("LAYERSPECTRA_URL", configured_url or "")
    requests = []

    def reject_request(request):
        requests.append(request.headers.get("authorization"))
        return httpx.Response(401, json={"detail": "No."})

    with pytest.raises(ApiError, match="came from" if is_sent else "was not sent"):
        Client(url, httpx.MockTransport(reject_request)).me()
    assert requests == ["Bearer secret" if is_sent else None]


def test_redirect_is_not_followed_and_invalid_token_is_not_echoed():
    requests = []

    def redirect_request(request):
        requests.append(request.url.host)
        return httpx.Response(307, headers={"Location": "https://site.example/api/me"})

    with pytest.raises(ApiError, match="Redirect"):
        Client(SERVER_URL, httpx.MockTransport(redirect_request), token="secret").me()
    assert requests == ["lab.example.org"]
    with pytest.raises(LayerSpectraError, match="Copy it again") as raised:
        Client(SERVER_URL, token="sec\nret")
    assert "sec" not in str(raised.value)


def test_upload_is_skipped_if_file_is_too_large_or_token_is_rejected(tmp_path):
    requests = []
    client = Client(
        SERVER_URL, httpx.MockTransport(lambda request: requests.append(request) or httpx.Response(401))
    )
    with (file := tmp_path / "weights").open("wb") as sparse_file:
        sparse_file.truncate(16 * 2**30 + 1)
    with pytest.raises(LayerSpectraError, match="limit of 16 GiB"):
        client.upload_weights(file)
    file.write_bytes(b"small")
    with pytest.raises(ApiError, match="LAYERSPECTRA_TOKEN"):
        client.upload_weights(file)
    assert [request.content for request in requests] == [b""]


def test_http_proxy_is_bypassed_for_loopback(auth_server, monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(502, f"Asked for {self.path}")

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        Thread(target=proxy.handle_request, daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "")
        assert Client(auth_server.url, token=auth_server.tokens["other"]).me().name == "other"
        with pytest.raises(ApiError, match=r"Asked for http://lab\.invalid/api/me"):
            Client("http://lab.invalid").me()


def test_rejected_report_stays_in_outbox_until_token_is_valid(auth_server, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(tmp_path))
    monkeypatch.setenv("LAYERSPECTRA_TOKEN", "lspt_revoked")
    sender = ReportSender(auth_server.url)
    sender.post_report(report := build_report())
    sender.wait_for_delivery()
    assert "not known here" in caplog.text
    assert "lspt_" not in caplog.text + outbox.get_report_path(report).read_text()

    command = ["send", "--url", auth_server.url]
    assert "not known here" in CliRunner().invoke(app, command).stderr
    result = CliRunner().invoke(app, command, env={"LAYERSPECTRA_TOKEN": auth_server.tokens["other"]})
    assert auth_server.admin.run(result.stdout.strip()).owner == "other"
    assert list(outbox.get_outbox_directory().iterdir()) == []


def test_wrong_url_error_includes_hint(auth_server):
    wrong_urls = [
        f"{auth_server.url}/api",
        f"{auth_server.url}/runs",
        auth_server.url.replace("http:", "https:"),
    ]
    for url, token in [*((url, auth_server.tokens["other"]) for url in wrong_urls), (wrong_urls[0], "")]:
        with pytest.raises(LayerSpectraError, match="Check the address"):
            Client(url, token=token).me()
    with pytest.raises(ApiError, match="Check the address"):  # a proxy's response outside the prefix
        Client(SERVER_URL, httpx.MockTransport(lambda _: httpx.Response(404, html="<h1>404</h1>"))).me()
    with pytest.raises(ApiError) as raised:
        auth_server.other.run("0" * 12)
    assert "Check the address" not in str(raised.value)
