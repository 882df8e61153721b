"""The client, path prefix and principal of the current request. See also `assets/site.js`.

A path is relative to the dashboard's root, e.g. `/runs/ID`. Every URL sent to the browser needs `add_prefix`.
"""

from flask import Flask, current_app, g, has_app_context, has_request_context, request

from layerspectra.client import Client
from layerspectra.schemas.api import SHARE_HEADER, Principal

PREFIX_CONFIG_KEY = "PATH_PREFIX"
CLIENT_CONFIG_KEY = "API_CLIENT"


def configure_server(server: Flask, client: Client, prefix: str) -> None:
    server.config.update({CLIENT_CONFIG_KEY: client, PREFIX_CONFIG_KEY: prefix})


def get_client() -> Client:
    client: Client = current_app.config[CLIENT_CONFIG_KEY]
    return client


def add_prefix(path: str) -> str:
    """Prepend the path prefix under which a reverse proxy serves the dashboard."""
    return f"{current_app.config[PREFIX_CONFIG_KEY]}{path}" if has_app_context() else path


def get_principal(client: Client) -> Principal:
    """Return the principal of the request, cached per request.

    It only decides which controls a page offers. The API enforces the permissions.
    """
    if not has_request_context():
        return client.me()
    if "principal" not in g:
        g.principal = client.me()
    principal: Principal = g.principal
    return principal


def get_home_path(principal: Principal) -> str:
    """Return the base path of the principal's pages: `/v/TOKEN` for a guest, otherwise an empty string."""
    return f"/v/{request.headers[SHARE_HEADER]}" if principal.role == "guest" else ""
