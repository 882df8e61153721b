"""An httpx transport that calls the API in this process, without a socket."""

from collections.abc import Callable, Coroutine
from typing import Any

import httpx
from starlette.types import ASGIApp

type CoroutineRunner = Callable[[Coroutine[Any, Any, httpx.Response]], httpx.Response]


class InProcessTransport(httpx.BaseTransport):
    """Sends each request to `app`, on the event loop that `run_coroutine` uses."""

    def __init__(self, app: ASGIApp, run_coroutine: CoroutineRunner) -> None:
        self._transport, self._run_coroutine = httpx.ASGITransport(app), run_coroutine

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._run_coroutine(self._send_request(request))

    async def _send_request(self, request: httpx.Request) -> httpx.Response:
        response = await self._transport.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())
