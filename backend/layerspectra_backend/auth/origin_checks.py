"""Host, Origin and proxy checks against cross-site requests and unintended exposure."""

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from layerspectra.client.urls import get_origin, is_loopback

PROXY_HEADERS = ("Forwarded", "Via", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto", "X-Real-IP")
FOREIGN_ORIGIN_MESSAGE = "Foreign Origin header. Cross-origin requests are not allowed."
PUBLIC_URL_HINT = "To serve others through a proxy, set LAYERSPECTRA_PUBLIC_URL, which turns sign-in on."


def check_local_request(scope: Scope) -> str | None:
    """Without sign-in, return any reason to reject the request. The Host check stops DNS rebinding."""
    headers = Headers(scope=scope)
    indicators = [f"a {name} header" for name in PROXY_HEADERS if name in headers]
    # With only `proxy_pass`, nginx adds no header and sends a loopback Host, but uses HTTP/1.0.
    if scope.get("http_version") == "1.0":
        indicators.append("HTTP/1.0")
    if indicators:
        return f"This request appears to come through a proxy: it uses {indicators[0]}. {PUBLIC_URL_HINT}"
    if not _is_loopback_host(host := headers.get("host", "")):
        return f"Foreign Host header. Address this server as localhost or 127.0.0.1. {PUBLIC_URL_HINT}"
    return FOREIGN_ORIGIN_MESSAGE if headers.get("origin", f"http://{host}") != f"http://{host}" else None


def check_origin(scope: Scope, public_url: str | None) -> str | None:
    """With sign-in, return any reason to reject the Origin. Any Host is safe: cookies are per host."""
    headers = Headers(scope=scope)
    host, allowed_origins = headers.get("host", ""), [get_origin(public_url)] if public_url else []
    if not public_url or _is_loopback_host(host):
        allowed_origins += [f"http://{host}", f"https://{host}"]
    if headers.get("origin", allowed_origins[0]) in allowed_origins:
        return None
    return f"{FOREIGN_ORIGIN_MESSAGE} {describe_public_url(public_url)}"


def describe_public_url(public_url: str | None) -> str:
    if public_url:
        return f"LAYERSPECTRA_PUBLIC_URL is {public_url}."
    return "Behind a proxy, the admin must set LAYERSPECTRA_PUBLIC_URL to the URL that users open."


def is_host_rewritten(scope: Scope) -> bool:
    """Return whether a proxy replaced the browser's Host header with a loopback name."""
    headers = Headers(scope=scope)
    return any(name in headers for name in PROXY_HEADERS) and _is_loopback_host(headers.get("host", ""))


def is_https(scope: Scope, public_url: str | None) -> bool:
    """Return whether the browser's connection uses HTTPS."""
    return urlsplit(public_url or Headers(scope=scope).get("origin", "")).scheme == "https"


def _is_loopback_host(host: str) -> bool:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([^:]+))(?::\d+)?", host)
    return bool(match and is_loopback(match[1] or match[2]))
