"""The access level of every route. A route that is missing here is refused."""

from collections.abc import Iterable, Sequence
from enum import Enum, auto
from re import Pattern
from typing import NamedTuple

from fastapi.routing import iter_route_contexts
from starlette.routing import BaseRoute, compile_path


class AccessLevel(Enum):
    """Who may call a route. The first three levels admit every member."""

    ANYONE = auto()
    LINK = auto()  # also a guest whose view contains the runs that the request names
    MEMBER = auto()
    OWNER = auto()  # the owner of the resource in the path, or an admin
    NOBODY = auto()  # an application route that is missing from `POLICY`


POLICY = {
    AccessLevel.ANYONE: """
        GET    /api/health
        GET    /signin
        POST   /signin
        POST   /signout
        GET    /assets/{file:path}
        GET    /_dash-component-suites/{file:path}
        GET    /_favicon.ico
    """,
    # Pages contain no data: their callbacks call the API with the caller's credentials.
    AccessLevel.LINK: """
        GET    /v/{token}
        GET    /v/{token}/{rest:path}
        GET    /_dash-layout
        GET    /_dash-dependencies
        POST   /_dash-update-component
        POST   /compare/plots
        GET    /api/me
        GET    /api/views/{token}
        GET    /api/runs
        GET    /api/runs/{run_id}
        GET    /api/runs/{run_id}/results
        GET    /api/runs/{run_id}/eigenvalues
        GET    /api/runs/{run_id}/singular-values
        GET    /api/runs/{run_id}/tracks/{index}
        GET    /api/runs/{run_id}/confusion
        GET    /api/runs/{run_id}/embeddings
        GET    /api/runs/{run_id}/pictures
        GET    /api/runs/{run_id}/artifacts
        GET    /api/runs/{run_id}/similarity
        GET    /api/runs/{run_id}/family
    """,
    # The report and dataset handlers check ownership themselves when they replace an existing one.
    AccessLevel.MEMBER: """
        GET    /
        GET    /runs
        GET    /runs/{run_id}
        GET    /groups/{group_id}
        GET    /new
        GET    /compare
        GET    /views
        GET    /data
        GET    /data/{name}
        GET    /workers
        GET    /docs
        GET    /docs/oauth2-redirect
        GET    /openapi.json
        GET    /static-offline-docs/{file:path}
        GET    /api/runs/search
        GET    /api/runs/{run_id}/log
        GET    /api/runs/{run_id}/weights
        GET    /api/runs/{run_id}/network
        POST   /api/runs
        POST   /api/runs/{run_id}/extend
        POST   /api/runs/{run_id}/variants
        POST   /api/reports
        GET    /api/groups
        GET    /api/groups/{group_id}
        GET    /api/groups/{group_id}/results
        GET    /api/groups/{group_id}/projection.csv
        GET    /api/groups/{group_id}/projection.tex
        POST   /api/groups
        GET    /api/views
        POST   /api/views
        GET    /api/weights
        POST   /api/weights
        GET    /api/datasets
        GET    /api/datasets/{name}
        GET    /api/datasets/{name}/thumbnails
        GET    /api/datasets/{name}/thumbnails/{label}
        PUT    /api/datasets/{name}
        GET    /api/models
        GET    /api/models/names
        GET    /api/presets
        POST   /api/previews
        GET    /api/tags
        GET    /api/workers
        GET    /api/devices
    """,
    AccessLevel.OWNER: """
        PATCH  /api/runs/{run_id}
        DELETE /api/runs/{run_id}
        POST   /api/runs/{run_id}/cancel
        POST   /api/runs/{run_id}/retry
        POST   /api/runs/{run_id}/analyses
        PUT    /api/reports/{key}/heartbeat
        DELETE /api/reports/{key}/heartbeat
        POST   /api/groups/{group_id}/cancel
        POST   /api/groups/{group_id}/analyses
        DELETE /api/views/{token}
        DELETE /api/weights/{weights_id}
        DELETE /api/datasets/{name}
    """,
}
ACCESS_BY_ROUTE = {
    " ".join(line.split()): access_level
    for access_level, lines in POLICY.items()
    for line in lines.strip().splitlines()
}


class RouteMatch(NamedTuple):
    access_level: AccessLevel
    route: str | None  # "METHOD /path/{template}", or None for an unknown URL
    path_params: dict[str, str]


class AccessPolicy:
    """Matches requests against `POLICY` and against the application routes that it omits."""

    def __init__(self, app_routes: Sequence[BaseRoute]) -> None:
        # Unlisted routes match first, or `/api/runs/new` would inherit the level of `/api/runs/{run_id}`.
        unlisted_routes = list_app_routes(app_routes) - ACCESS_BY_ROUTE.keys()
        self._patterns = _compile_routes(unlisted_routes) + _compile_routes(ACCESS_BY_ROUTE)

    def match_route(self, method: str, path: str) -> RouteMatch:
        """Return the first matching route. An unknown URL has the member level, so only members get a 404."""
        for route, route_method, pattern in self._patterns:
            if route_method == _normalize_method(method) and (match := pattern.match(path)):
                return RouteMatch(ACCESS_BY_ROUTE.get(route, AccessLevel.NOBODY), route, match.groupdict())
        return RouteMatch(AccessLevel.MEMBER, None, {})

    def list_methods(self, path: str) -> list[str]:
        """Return the HTTP methods that have a route for `path`."""
        return sorted({method for _, method, pattern in self._patterns if pattern.match(path)})


def list_app_routes(app_routes: Sequence[BaseRoute]) -> set[str]:
    """Return the routes in the notation of `POLICY`. A mount counts as a GET route for its files."""
    return {
        f"{_normalize_method(method)} {route.path}" if route.methods else f"GET {route.path}/{{file:path}}"
        for route in iter_route_contexts(app_routes)
        for method in route.methods or ["GET"]
    }


def _normalize_method(method: str) -> str:
    return "GET" if method == "HEAD" else method


def _compile_routes(routes: Iterable[str]) -> list[tuple[str, str, Pattern[str]]]:
    """Compile with the router's compiler, so that both resolve a path alike. Literal paths come first."""
    return [
        (route, route.split()[0], compile_path(route.split()[1])[0])
        for route in sorted(routes, key=lambda route: "{" in route)
    ]
