"""Authenticates each request and enforces the access policy before the body is read.

This is ASGI middleware because a route dependency would not cover the dashboard, `/docs` or the assets.
"""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import LOCAL_PRINCIPAL, SHARE_HEADER, Principal
from layerspectra_backend import exception_handlers
from layerspectra_backend.auth import error_responses, origin_checks, share_links
from layerspectra_backend.auth.mode import AuthMode
from layerspectra_backend.auth.ownership import require_resource_owner
from layerspectra_backend.auth.policy import AccessLevel, AccessPolicy, RouteMatch
from layerspectra_backend.middleware.compression import STATIC_PATH_PREFIXES
from layerspectra_backend.middleware.path_prefix import get_route_path
from layerspectra_backend.store import tokens, views
from layerspectra_backend.store.database import Database, NotFoundError
from layerspectra_backend.store.ownership import ForbiddenError

SECURITY_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # A page's path may contain a share token. `no-referrer` would also remove a form's Origin header.
    "Referrer-Policy": "strict-origin",
}
GUEST_PRINCIPAL = Principal(name=None, role="guest")


class AuthMiddleware:
    """Sets `scope["user"]`, and `scope["link"]` for a guest, or responds with an error."""

    def __init__(
        self, app: ASGIApp, database: Database, auth_mode: AuthMode, routes: Sequence[BaseRoute]
    ) -> None:
        self.app, self.database, self.auth_mode = app, database, auth_mode
        self.policy = AccessPolicy(routes)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                (headers := MutableHeaders(scope=message)).update(SECURITY_HEADERS)
                if self.auth_mode.required:  # a proxy must not cache one user's response for another
                    headers.setdefault("Cache-Control", "private, no-cache")
            await send(message)

        route_match = self.policy.match_route(scope.get("method", "WEBSOCKET"), get_route_path(scope))
        try:
            response = await self._check_request(scope, route_match)
            response = response or self._reject_unlisted(scope, route_match)
        except exception_handlers.HANDLED_EXCEPTIONS as error:
            response = error_responses.build_negotiated_error_response(scope, error)
        link = scope.get("link") if route_match.route in share_links.REDACTED_ROUTES else None
        send_response = share_links.redact_response(send_with_headers, link) if link else send_with_headers
        return await (response or self.app)(scope, receive, send_response)

    async def _check_request(self, scope: Scope, route_match: RouteMatch) -> Response | None:
        """Return the response that replaces the handler's, or None if the caller is authorized."""
        public_url = self.database.settings.public_url
        auth_required = self.auth_mode.required
        # Static files are public in both modes, so they need no database query.
        if not auth_required and not get_route_path(scope).startswith(STATIC_PATH_PREFIXES):
            auth_required = await run_in_threadpool(self.auth_mode.refresh_required)
        if not auth_required and (reason := origin_checks.check_local_request(scope)):
            raise ForbiddenError(reason)
        if auth_required and (reason := origin_checks.check_origin(scope, public_url)):
            return error_responses.build_foreign_origin_response(scope, reason, public_url)
        if "\0" in scope["path"] or b"%00" in scope["query_string"]:  # PostgreSQL rejects NUL in text
            raise LayerSpectraError("A URL must not contain a null character.")
        if redirect := error_responses.build_link_redirect(scope):
            return redirect
        if not auth_required:
            scope["user"] = LOCAL_PRINCIPAL
        elif route_match.access_level is not AccessLevel.ANYONE:
            return await run_in_threadpool(self._authorize_request, HTTPConnection(scope), route_match)
        return None

    def _reject_unlisted(self, scope: Scope, route_match: RouteMatch) -> Response | None:
        """Keep a request that matches no route of the policy from reaching a handler."""
        if route_match.access_level is AccessLevel.NOBODY:
            raise ForbiddenError(f"The route {route_match.route} is missing from the access policy.")
        if route_match.route:
            return None
        if scope.get("method") == "GET" and error_responses.is_page_navigation(scope):
            # The dashboard routes in the browser, so its index page renders "Not found" for this URL.
            scope["path"] = f"{scope['root_path']}/"
            return None
        return error_responses.build_no_route_response(self.policy.list_methods(get_route_path(scope)))

    def _authorize_request(self, request: HTTPConnection, route_match: RouteMatch) -> Response | None:
        if get_route_path(request.scope).startswith("/v/") and route_match.access_level is AccessLevel.LINK:
            MutableHeaders(scope=request.scope)[SHARE_HEADER] = quote(route_match.path_params["token"])
            request = HTTPConnection(request.scope)
        match self._authenticate_request(request):
            case Principal() as member:
                if route_match.access_level is AccessLevel.OWNER and member.role != "admin":
                    parameter, value = next(iter(route_match.path_params.items()))
                    require_resource_owner(self.database, member, parameter, value)
                request.scope["user"] = member
            case share_links.ShareLink() as link:
                if not link.allows_request(route_match, request.query_params):
                    raise ForbiddenError(share_links.GUEST_FORBIDDEN_MESSAGE)
                request.scope["user"], request.scope["link"] = GUEST_PRINCIPAL, link
            case None:
                return error_responses.build_unauthenticated_response(
                    request.scope, bool(_get_bearer_token(request)), self.database.settings.public_url
                )
        return None

    def _authenticate_request(self, request: HTTPConnection) -> Principal | share_links.ShareLink | None:
        """Identify the caller by bearer token, session cookie or share token, in that order."""
        cookie = request.cookies.get(self.database.settings.cookie_name)
        with self.database.begin_read() as session:
            if token := _get_bearer_token(request):
                return tokens.authenticate_token(session, token)
            if cookie and (member := tokens.authenticate_session(session, cookie)):
                return member
            if token := request.headers.get(SHARE_HEADER):
                with suppress(NotFoundError):
                    return share_links.ShareLink(token, views.get_view(session, token).runs)
        return None


def authenticate_as_local_admin(app: ASGIApp) -> ASGIApp:
    """Wrap `app` to attribute every request to `LOCAL_PRINCIPAL`."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        scope["user"] = LOCAL_PRINCIPAL
        await app(scope, receive, send)

    return handle_request


def _get_bearer_token(request: HTTPConnection) -> str | None:
    """Return the bearer token. Other schemes are ignored, because a reverse proxy may use them."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None
