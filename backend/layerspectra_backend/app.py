"""Factories of the FastAPI application."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout
from starlette.types import ASGIApp, Receive, Scope, Send

from layerspectra_backend import exception_handlers
from layerspectra_backend.auth.middleware import AuthMiddleware, authenticate_as_local_admin
from layerspectra_backend.auth.mode import AuthMode
from layerspectra_backend.middleware.body_limit import limit_body_size
from layerspectra_backend.middleware.compression import compress_static_files
from layerspectra_backend.middleware.path_prefix import apply_path_prefix, get_route_path
from layerspectra_backend.routes import (
    datasets,
    families,
    groups,
    metadata,
    reports,
    runs,
    signin,
    uploads,
    views,
    weights,
)
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store.database import Database, NotFoundError
from layerspectra_backend.store.engines import MAX_CONCURRENT_READERS
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs

MAINTENANCE_INTERVAL_SECONDS = 5
# Only documents the scheme in OpenAPI. `AuthMiddleware` validates the token.
BEARER_SCHEME = HTTPBearer(
    auto_error=False, description="A token from `layerspectra tokens create`, if sign-in is on."
)


def create_app(database: Database, exposed: bool = False) -> FastAPI:
    """Create the server's application for a migrated database. `exposed`: it listens beyond loopback."""
    app = FastAPIOffline(
        title="LayerSpectra",
        version=version("layerspectra"),
        redoc_url=None,
        lifespan=_run_maintenance,
        redirect_slashes=False,  # the redirect's URL would be built from the Host header
        swagger_ui_parameters={"validatorUrl": None},  # the default sends the schema URL to a third party
    )
    _add_api(app, database)
    app.include_router(signin.router)
    is_public = exposed or database.settings.public_url is not None
    app.state.auth_mode = AuthMode(database, is_public)
    app.add_middleware(limit_body_size)  # the middleware added last runs first
    if is_public:  # on loopback, compression costs more time than it saves
        app.add_middleware(compress_static_files)
    app.add_middleware(AuthMiddleware, database, app.state.auth_mode, app.routes)
    app.add_middleware(apply_path_prefix, database.settings.prefix)
    return app


def create_local_app(database: Database) -> FastAPI:
    """Create the API without authentication, for in-process calls only. Never serve it on a socket."""
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    _add_api(app, database)
    # Only an invalid ID, such as "runs/ID", matches no route. The default 404 makes `Client` blame its URL.
    invalid_id_error = NotFoundError("There is no run or group with this ID.")
    app.add_exception_handler(404, lambda *_: exception_handlers.build_error_response(invalid_id_error))
    app.add_middleware(authenticate_as_local_admin)
    return app


def mount_dashboard(app: FastAPI, dashboard: ASGIApp) -> None:
    """Forward every unrouted HTTP request outside `/api` to `dashboard`."""
    not_found = app.router.default

    async def dispatch_unrouted(scope: Scope, receive: Receive, send: Send) -> None:
        is_page = scope["type"] == "http" and not f"{get_route_path(scope)}/".startswith("/api/")
        await (dashboard if is_page else not_found)(scope, receive, send)

    app.router.default = dispatch_unrouted


def _add_api(app: FastAPI, database: Database) -> None:
    app.state.database, app.state.queue = database, JobQueue(database)
    app.state.read_semaphore = asyncio.Semaphore(MAX_CONCURRENT_READERS)
    for module in (runs, families, groups, reports, views, weights, datasets, metadata):
        app.include_router(module.router, prefix="/api", dependencies=[Depends(BEARER_SCHEME)])
    for error_type in exception_handlers.HANDLED_EXCEPTIONS:
        app.add_exception_handler(error_type, lambda _, error: exception_handlers.build_error_response(error))


@asynccontextmanager
async def _run_maintenance(app: FastAPI) -> AsyncIterator[None]:
    async def repeat_maintenance() -> None:
        while True:
            try:
                # A new token must enable sign-in even if it is revoked before the next request.
                await asyncio.to_thread(app.state.auth_mode.refresh_required)
                await asyncio.to_thread(recover_orphaned_jobs, app.state.database)
            except (DBAPIError, PoolTimeout) as error:
                exception_handlers.log_database_outage(error)
            await asyncio.sleep(MAINTENANCE_INTERVAL_SECONDS)

    uploads.remove_stale_uploads(app.state.database.settings)
    task = asyncio.create_task(repeat_maintenance())
    yield
    task.cancel()
