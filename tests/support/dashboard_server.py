"""A server with authentication and a path prefix, two members, and two runs with one share link each."""

import socket
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from layerspectra.client import Client
from layerspectra.schemas.api import Run, ShareLink
from layerspectra_backend.store import tokens
from tests.support.installation import Installation, make_tiny_spec, open_database, wait_until

PREFIX = "/spectra"
SECRET = "classified"  # in the name, tags, note and group name of `secret_run`, which `link` does not include


@dataclass
class DashboardServer:
    installation: Installation
    url: str
    tokens: dict[str, str]
    shared_run: Run  # member-1 owns both runs and both links
    secret_run: Run
    link: ShareLink
    secret_link: ShareLink

    def create_client(self, name):
        return Client(self.url, token=self.tokens[name])

    def create_token(self, name):
        with open_database(self.installation.home) as database, database.begin_write() as session:
            self.tokens[name] = tokens.create_token(session, name, False, True)
        return self.tokens[name]


def _is_healthy(url):
    try:
        return httpx.get(f"{url}/api/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


@contextmanager
def start_dashboard_server(directory):
    """Yield a `DashboardServer`. Its worker has exited, so runs that tests submit stay queued."""
    with socket.create_server(("127.0.0.1", 0)) as free_socket:  # the public URL must include the port
        port = free_socket.getsockname()[1]
    url = f"http://127.0.0.1:{port}{PREFIX}"
    with Installation(directory) as installation:
        installation.environment["LAYERSPECTRA_PUBLIC_URL"] = url
        with open_database(installation.home) as database, database.begin_write() as session:
            member_tokens = {
                name: tokens.create_token(session, name, False) for name in ("member-1", "member-2")
            }
        installation.spawn_command("serve", "--port", port)
        worker = installation.spawn_command("worker", "--device", "cpu")
        wait_until(lambda: _is_healthy(url))
        owner = Client(url, token=member_tokens["member-1"])
        training = {"epochs": 2, "schedule": "cosine"}
        shared_run = owner.submit(make_tiny_spec(name="Shown by a link", training=training))
        spec = make_tiny_spec(analyses={"advice": {}, "similarity": {}})
        group = owner.submit_group(
            {"name": f"A {SECRET} sweep", "spec": spec, "vary": {"training.seed": [1]}}
        )
        (secret_run,) = owner.runs(group=group.id)
        shared_run, _ = owner.wait(shared_run.id), owner.wait(secret_run.id)
        worker.terminate()
        worker.wait(30)
        secret_run = owner.update_run(secret_run.id, name=f"A {SECRET} run", tags=[SECRET], note=SECRET)
        links = (
            owner.share([shared_run.id], title="For a colleague"),
            owner.share([secret_run.id], title=SECRET),
        )
        yield DashboardServer(installation, url, member_tokens, shared_run, secret_run, *links)
