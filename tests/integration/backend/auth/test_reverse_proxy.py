"""The server behind a real nginx with TLS, configured as in docs/access.md."""

import re
import socket
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError
from tests.e2e.test_docs import DOCS, read_examples
from tests.support.auth_server import ORIGIN, PREFIX
from tests.support.installation import find_program, wait_until
from tests.support.reports import build_report

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log access.txt;
    {temporary}
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate certificate.pem;
        ssl_certificate_key key.pem;
        {location}
    }}
}}
"""
CERTIFICATE_ARGUMENTS = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
CERTIFICATE_ARGUMENTS += " -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"


@pytest.fixture(params=["", "/"], ids=["forwards-prefix", "strips-prefix"])
def proxy(auth_server, tmp_path, request):
    """The URL of the nginx proxy."""
    nginx, (location,) = find_program("nginx", "/usr/sbin/nginx"), read_examples(DOCS / "access.md", "nginx")
    subprocess.run(
        [find_program("openssl"), *CERTIFICATE_ARGUMENTS.split()],
        cwd=tmp_path,
        check=True,
        capture_output=True,
    )
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    location = location.replace("http://127.0.0.1:8050", auth_server.url.removesuffix(PREFIX) + request.param)
    kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
    temp_paths = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (tmp_path / "nginx.conf").write_text(
        CONFIGURATION.format(port=port, location=location, temporary=temp_paths)
    )

    def is_listening():
        assert process.poll() is None
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            wait_until(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.terminate()


def test_pages_docs_scripts_and_links_work_under_prefix(auth_server, proxy, tmp_path, monkeypatch):
    with pytest.raises(LayerSpectraError, match="SSL_CERT_FILE"):
        Client(proxy + PREFIX).me()
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate := tmp_path / "certificate.pem"))
    client = Client(proxy + PREFIX, token=auth_server.tokens["owner"])
    run = client.send(build_report(epochs=2500, layers="abc"))  # over nginx's own limit of 1 MiB
    link = client.share([run.id])

    options = {"verify": ssl.create_default_context(cafile=certificate), "trust_env": False, "timeout": 60}
    with httpx.Client(base_url=proxy, follow_redirects=True, **options) as browser:
        assert browser.get(link.url).url.path == link.url == f"{PREFIX}/v/{link.token}"
        form = browser.get(f"{PREFIX}/docs").text
        action, next_path = re.search(r'action="(.*?)".*name="next" value="(.*?)"', form, re.DOTALL).groups()
        form_data = {"token": auth_server.tokens["owner"], "next": next_path}
        docs = browser.post(action, data=form_data, headers={"Origin": ORIGIN})
        assert docs.url.path == f"{PREFIX}/docs"
        assert browser.get(f"{PREFIX}/openapi.json").json()["servers"] == [{"url": PREFIX}]
        for page in (form, docs.text, browser.get(PREFIX).text):
            files = re.findall(r'(?:src|href)="(.*?)"', page)
            assert {browser.head(file).status_code for file in files} == {200}
        assert browser.get(f"{PREFIX}/api/absent").json() == {"detail": "Not Found"}
    assert link.token not in (tmp_path / "access.txt").read_text()
