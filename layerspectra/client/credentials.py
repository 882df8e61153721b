"""Selection of the access token to send to a server."""

import os
import re
from collections.abc import Generator

import httpx

from layerspectra.client.token_parsing import extract_token
from layerspectra.client.urls import is_same_server, normalize_url
from layerspectra.errors import LayerSpectraError


class BearerAuth(httpx.Auth):
    def __init__(self, token: str) -> None:
        # httpx would reject such a header with an error that exposes the token.
        if not re.fullmatch(r"[!-~]+", token):
            raise LayerSpectraError(
                "The access token contains a space or an invalid character. Copy it again."
            )
        self._token = token

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response]:
        request.headers["Authorization"] = f"Bearer {self._token}"
        yield request


def resolve_credentials(url: str, token: str | None) -> tuple[BearerAuth | None, str]:
    """Return the authentication for `url`, and a hint for a 401 response. An empty `token` sends none."""
    if token is not None:
        return BearerAuth(extract_token(token)) if token else None, ""
    if not (token := extract_token(os.environ.get("LAYERSPECTRA_TOKEN", ""))):
        return (
            None,
            "Set LAYERSPECTRA_TOKEN to a token. An admin creates one with `layerspectra tokens create`.",
        )
    if (token_url := os.environ.get("LAYERSPECTRA_URL")) and not is_same_server(
        normalize_url(token_url), url
    ):
        return None, f"LAYERSPECTRA_TOKEN was not sent: it is for LAYERSPECTRA_URL, which is {token_url}."
    return BearerAuth(token), "The token came from LAYERSPECTRA_TOKEN."
