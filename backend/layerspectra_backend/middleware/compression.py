"""Gzip for scripts and styles.

Other responses stay uncompressed: the compressed length of one that contains both a secret and user input
would leak the secret (BREACH), and downloads barely shrink.
"""

from starlette.middleware.gzip import GZipMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from layerspectra_backend.middleware.path_prefix import get_route_path

STATIC_PATH_PREFIXES = ("/assets/", "/_dash-component-suites/", "/static-offline-docs/")
COMPRESSION_LEVEL = 5  # moderate, because every request compresses the file again


def compress_static_files(app: ASGIApp) -> ASGIApp:
    gzip_app = GZipMiddleware(app, compresslevel=COMPRESSION_LEVEL)

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["type"] == "http" and get_route_path(scope).startswith(STATIC_PATH_PREFIXES)
        await (gzip_app if is_static else app)(scope, receive, send)

    return handle_request
