"""Requests that queue jobs. Each has an idempotency key, so it is safe to retry after a lost response."""

from secrets import token_urlsafe
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, stop_after_attempt, wait_exponential

from layerspectra.client.connection import ApiError, Connection
from layerspectra.errors import LayerSpectraError

MAX_ATTEMPTS = 6
FIRST_RETRY_DELAY_SECONDS = 0.5  # doubles after each attempt, for 15.5 s in total
BROKEN_CONNECTION_ERRORS = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
GATEWAY_ERROR_STATUSES = (502, 504)  # a reverse proxy's report of a broken connection


def _should_retry(state: RetryCallState) -> bool:
    """Return whether the attempt failed, and this or an earlier attempt may have reached the server."""
    error = state.outcome.exception() if state.outcome else None
    if isinstance(error, ApiError):
        return error.status in GATEWAY_ERROR_STATUSES
    # If the first attempt cannot connect, nothing was queued and the server is probably not running.
    return isinstance(error, LayerSpectraError) and (
        state.attempt_number > 1 or isinstance(error.__cause__, BROKEN_CONNECTION_ERRORS)
    )


class IdempotentCalls(Connection):
    def _post_idempotent(self, *path: str, key: str | None, **options: Any) -> bytes:
        if key is not None and not (key.strip() == key and key.isascii() and key.isprintable() and key):
            raise LayerSpectraError(
                "An idempotency key must be non-empty printable ASCII, without leading or trailing spaces; "
                f"got {key[:64]!a}."
            )
        headers = {"Idempotency-Key": key or token_urlsafe(16)}
        retrying = Retrying(
            retry=_should_retry,
            stop=stop_after_attempt(MAX_ATTEMPTS),
            wait=wait_exponential(multiplier=FIRST_RETRY_DELAY_SECONDS),
            reraise=True,
        )
        return retrying(self._send_request, "POST", *path, headers=headers, **options).content
