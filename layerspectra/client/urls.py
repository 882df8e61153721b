"""Normalization and comparison of server URLs."""

from contextlib import suppress
from ipaddress import ip_address

import httpx


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.lower() == "localhost"


def get_origin(url: str) -> str:
    """Return the origin as a browser serializes it: lowercase ASCII, without a default port."""
    parsed = httpx.URL(url)
    return f"{parsed.scheme}://{parsed.copy_with(scheme=parsed.scheme).netloc.decode()}"


def normalize_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def is_local_url(url: str) -> bool:
    with suppress(httpx.InvalidURL):
        return is_loopback(host := httpx.URL(url).host) or host in ("0.0.0.0", "::")
    return False


def is_same_server(first: str, second: str) -> bool:
    """Compare scheme, host, port and path prefix. All loopback host names are equivalent."""

    def get_server_key(url: str) -> tuple[str, str]:
        parsed = httpx.URL(url).copy_with(host="localhost") if is_local_url(url) else httpx.URL(url)
        return get_origin(str(parsed)), parsed.path

    with suppress(httpx.InvalidURL):
        return get_server_key(first) == get_server_key(second)
    return False
