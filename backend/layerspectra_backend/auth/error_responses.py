"""Responses to rejected requests: an HTML page for a browser, and JSON for other clients."""

import json
import re
from urllib.parse import quote, urlencode

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Scope

from layerspectra.schemas.api import SHARE_HEADER
from layerspectra_backend import exception_handlers
from layerspectra_backend.auth import origin_checks, signin_page
from layerspectra_backend.middleware.path_prefix import get_route_path
from layerspectra_backend.store import tokens, views
from layerspectra_backend.store.ownership import ForbiddenError

NON_PAGE_PREFIXES = ("/api/", "/_", "/openapi.json")
PUNCTUATED_LINK = re.compile(r"(/v/[\w/-]+)[^\w/-]+", re.ASCII)


def build_unauthenticated_response(scope: Scope, has_bearer_token: bool, public_url: str | None) -> Response:
    """Return a 401, or for a page request a redirect to the sign-in page."""
    prefix = scope["root_path"]
    if has_bearer_token:
        reason = tokens.UNKNOWN_TOKEN_MESSAGE
    elif scope.get("method") in ("GET", "HEAD") and _is_page_path(scope):
        if not public_url and origin_checks.is_host_rewritten(scope):
            return _build_wrong_url_response(scope, None)  # a redirect could drop the proxy's path prefix
        if get_route_path(scope).startswith("/v/"):
            title = "This link does not work"
            return signin_page.render_notice(prefix, title, views.VIEW_NOT_FOUND_MESSAGE, 404)
        query = urlencode({"next": _append_query(scope, scope["path"])})
        return RedirectResponse(f"{prefix}/signin?{query}", 303)
    elif SHARE_HEADER in Headers(scope=scope):
        reason = views.VIEW_NOT_FOUND_MESSAGE
    else:
        reason = "This server needs you to sign in, or to send an access token."
    return JSONResponse({"detail": reason}, 401, {"WWW-Authenticate": "Bearer"})


def build_foreign_origin_response(scope: Scope, reason: str, public_url: str | None) -> Response:
    if get_route_path(scope) in ("/signin", "/signout"):
        return _build_wrong_url_response(scope, public_url)
    return build_negotiated_error_response(scope, ForbiddenError(reason))


def build_negotiated_error_response(scope: Scope, error: Exception) -> Response:
    """Return `error` as a page for a browser navigation, and as JSON otherwise."""
    response = exception_handlers.build_error_response(error)
    if not is_page_navigation(scope):
        return response
    message, title = json.loads(bytes(response.body))["detail"], "This page cannot be shown"
    return signin_page.render_notice(scope["root_path"], title, message, response.status_code)


def build_no_route_response(allowed_methods: list[str]) -> Response:
    """Return a 405 if the path has routes for other methods, and a 404 otherwise."""
    if allowed_methods:
        return JSONResponse({"detail": "Method Not Allowed"}, 405, {"Allow": ", ".join(allowed_methods)})
    return JSONResponse({"detail": "Not Found"}, 404)


def build_link_redirect(scope: Scope) -> Response | None:
    """Redirect a share link with trailing punctuation, as copied from a sentence, to the bare link."""
    if scope.get("method") in ("GET", "HEAD") and (match := PUNCTUATED_LINK.fullmatch(get_route_path(scope))):
        return RedirectResponse(_append_query(scope, scope["root_path"] + match[1]), 303)
    return None


def is_page_navigation(scope: Scope) -> bool:
    return _is_page_path(scope) and "text/html" in Headers(scope=scope).get("accept", "")


def _is_page_path(scope: Scope) -> bool:
    return not f"{get_route_path(scope)}/".startswith(NON_PAGE_PREFIXES)


def _build_wrong_url_response(scope: Scope, public_url: str | None) -> Response:
    message = f"This address is not the server's public URL. {origin_checks.describe_public_url(public_url)}"
    sign_in_url = public_url and f"{public_url}/signin"
    return signin_page.render_notice(scope["root_path"], "You cannot sign in here", message, 403, sign_in_url)


def _append_query(scope: Scope, path: str) -> str:
    return quote(path) + f"?{scope['query_string'].decode('latin-1')}".removesuffix("?")
