"""The size limit on request bodies other than uploads."""

import re

from starlette.datastructures import Headers
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from layerspectra_backend.middleware.path_prefix import get_route_path

MAX_BODY_BYTES = 2**20
# These routes enforce their own limits.
UPLOAD_ROUTES = re.compile(r"POST /api/(weights|reports)|PUT /api/datasets/[^/]+")


def limit_body_size(app: ASGIApp) -> ASGIApp:
    """Wrap `app` to respond with 413 to a body over `MAX_BODY_BYTES`."""
    limited_app = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)  # covers bodies without Content-Length
    detail = f"The request is larger than the limit of {MAX_BODY_BYTES >> 20} MiB."

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or UPLOAD_ROUTES.fullmatch(f"{scope['method']} {get_route_path(scope)}"):
            await app(scope, receive, send)
        elif int(Headers(scope=scope).get("content-length", 0)) > MAX_BODY_BYTES:
            await JSONResponse({"detail": detail}, 413)(scope, receive, send)
        else:
            await limited_app(scope, receive, send)

    return handle_request
