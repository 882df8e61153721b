"""The web process, which serves the API and the dashboard. It never imports torch."""

import asyncio
import logging
import socket
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from threading import Thread
from typing import Any, NamedTuple

import flask
import httpx
import uvicorn
from a2wsgi import WSGIMiddleware
from starlette.types import ASGIApp

from layerspectra.client import TIMEOUT_SECONDS, Client
from layerspectra.client.urls import is_loopback
from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import SHARE_HEADER
from layerspectra_backend.app import create_app, mount_dashboard
from layerspectra_backend.auth.log_redaction import RedactedLogRecord
from layerspectra_backend.store import tokens
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.home_directory import HomeMismatchError
from layerspectra_cli.transport import InProcessTransport
from layerspectra_frontend.app import create_dashboard

DASHBOARD_THREADS = 32
KEEP_ALIVE_SECONDS = 75  # above client and proxy idle timeouts, so a connection is not closed during reuse
CREDENTIAL_HEADERS = ("Authorization", "Cookie", SHARE_HEADER)
LOOPBACK_BY_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # a browser cannot open a wildcard address


class ServerInfo(NamedTuple):
    url: str
    notices: list[str]  # printed at start-up


class DashboardTransport(InProcessTransport):
    """Sends the dashboard's requests through all the API's middleware, on the server's event loop.

    Each request carries only the credentials of the browser request that the current thread is serving:
    never the server's own LAYERSPECTRA_TOKEN, nor a cookie that the client has stored.
    """

    def __init__(self, app: ASGIApp, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(app, self._run_on_server_loop)
        self._loop = loop

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        browser_headers: Any = flask.request.headers if flask.has_request_context() else {}
        headers = [pair for pair in request.headers.raw if pair[0].decode().title() not in CREDENTIAL_HEADERS]
        headers += [
            (name.encode(), browser_headers[name].encode("latin-1"))
            for name in CREDENTIAL_HEADERS
            if name in browser_headers
        ]
        request.headers = httpx.Headers(headers)
        return super().handle_request(request)

    def _run_on_server_loop(self, coroutine: Coroutine[Any, Any, httpx.Response]) -> httpx.Response:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result(TIMEOUT_SECONDS)
        except TimeoutError as error:
            future.cancel()
            raise httpx.ReadTimeout("timed out") from error


def open_listener(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise LayerSpectraError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Try another --port or --host."
        ) from error


@contextmanager
def run_web_server(database: Database, listener: socket.socket) -> Iterator[ServerInfo]:
    """Serve from a background thread, and yield the server's URL once it accepts requests."""
    logging.setLogRecordFactory(RedactedLogRecord)
    host, port = listener.getsockname()[:2]
    app, prefix = create_app(database, exposed=not is_loopback(host)), database.settings.prefix
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    loop = runner.get_loop()
    dashboard: Any = create_dashboard(
        Client("http://localhost", DashboardTransport(app, loop), token=""), prefix
    ).server
    mount_dashboard(app, WSGIMiddleware(dashboard, workers=DASHBOARD_THREADS))  # type: ignore[arg-type]
    # There is no access log: it would record the tokens of shared links.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        timeout_graceful_shutdown=2,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, each small response takes 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    thread = Thread(target=loop.run_until_complete, args=[server.serve([listener])])
    thread.start()
    try:
        while not server.started:
            if not thread.is_alive():
                raise LayerSpectraError("The server failed to start.")
            time.sleep(0.02)
        notices = _list_sign_in_notices(database, app.state.auth_mode.refresh_required(), is_loopback(host))
        host = LOOPBACK_BY_WILDCARD.get(host, host)
        url = f"http://[{host}]:{port}{prefix}" if ":" in host else f"http://{host}:{port}{prefix}"
        yield ServerInfo(url, _list_home_notices(database) + notices)
    finally:
        server.should_exit = True
        thread.join()
        runner.close()  # cancels pending dashboard requests, whose threads would otherwise block forever


def _list_home_notices(database: Database) -> list[str]:
    """Warn of a home directory mismatch. It is not fatal, since results are in the database."""
    try:
        database.require_home_directory()
    except HomeMismatchError as error:
        return [
            f"{error} Until then, this server has no weights or logs, and workers cannot see its uploads."
        ]
    return []


def _list_sign_in_notices(database: Database, required: bool, on_loopback: bool) -> list[str]:
    public_url = database.settings.public_url
    if not required:
        return [
            "Sign-in is off: all on this machine are admins. Behind a proxy, set LAYERSPECTRA_PUBLIC_URL."
        ]
    if on_loopback and not public_url:
        return [
            "Sign-in is on, since the database holds a token. Behind a proxy, set LAYERSPECTRA_PUBLIC_URL."
        ]
    lines = [f"Sign-in is on, at {public_url}" if public_url else "Sign-in is on."]
    with database.begin_read() as session:
        if not tokens.has_tokens(session):
            lines.append(
                "There is no token yet. Make the first with: layerspectra tokens create NAME --admin"
            )
    if not (public_url or "").startswith("https:"):
        lines.append(
            "Over plain HTTP, others on the network can read tokens. Put a proxy with TLS in front, and set "
            "LAYERSPECTRA_PUBLIC_URL to its https address."
        )
    return lines
