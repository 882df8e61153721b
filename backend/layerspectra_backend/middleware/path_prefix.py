"""Serving under a path prefix, whether or not the reverse proxy strips it."""

from starlette.types import ASGIApp, Receive, Scope, Send


def apply_path_prefix(app: ASGIApp, prefix: str) -> ASGIApp:
    """Wrap `app` so that `root_path` is `prefix` and `path` starts with it, as ASGI specifies."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            path = scope["path"]
            route_path = path.removeprefix(prefix) if f"{path}/".startswith(f"{prefix}/") else path
            scope.update(root_path=prefix, path=f"{prefix}/{route_path.removeprefix('/')}")
        await app(scope, receive, send)

    return handle_request


def get_route_path(scope: Scope) -> str:
    """Return the request's path without the prefix."""
    return str(scope["path"]).removeprefix(scope["root_path"])
