"""Routes to sign a browser in and out."""

import re
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import QueryParams

from layerspectra_backend.auth import origin_checks, signin_page
from layerspectra_backend.routes.dependencies import DatabaseDependency, ReadSession
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import tokens

router = APIRouter(include_in_schema=False)


async def _parse_form(request: Request) -> QueryParams:
    return QueryParams(await request.body())


@router.get("/signin")
def show_sign_in(
    request: Request,
    database: DatabaseDependency,
    session: ReadSession,
    next_path: Annotated[str, Query(alias="next")] = "",
) -> Response:
    settings = database.settings
    if "user" in request.scope or tokens.authenticate_session(
        session, request.cookies.get(settings.cookie_name, "")
    ):
        return _redirect_to_next(next_path, settings)
    return signin_page.render_form(settings.prefix, next_path=next_path)


@router.post("/signin")
def sign_in(
    request: Request, form: Annotated[QueryParams, Depends(_parse_form)], database: DatabaseDependency
) -> Response:
    settings, token, next_path = database.settings, form.get("token", ""), form.get("next", "")
    secret = None
    with database.begin_read() as session:  # an invalid token must not take the write lock
        principal = tokens.authenticate_token(session, token)
    if principal:
        with database.begin_write() as session:
            secret = tokens.create_session(session, token)
    if secret is None:
        return signin_page.render_form(settings.prefix, tokens.UNKNOWN_TOKEN_MESSAGE, 401, next_path)
    response, max_age = _redirect_to_next(next_path, settings), int(tokens.SESSION_LIFETIME.total_seconds())
    response.set_cookie(settings.cookie_name, secret, max_age, **_get_cookie_options(request, settings))
    return response


@router.post("/signout")
def sign_out(request: Request, database: DatabaseDependency) -> Response:
    settings, secret = database.settings, request.cookies.get(database.settings.cookie_name, "")
    with database.begin_read() as session:
        principal = tokens.authenticate_session(session, secret)
    if principal:
        with database.begin_write() as session:
            tokens.delete_session(session, secret)
    response = RedirectResponse(f"{settings.prefix}/signin", 303)
    response.delete_cookie(settings.cookie_name, **_get_cookie_options(request, settings))
    return response


def _get_cookie_options(request: Request, settings: Settings) -> dict[str, Any]:
    # With Lax, a run's link in an email opens without another sign-in. No GET route modifies state.
    secure = origin_checks.is_https(request.scope, settings.public_url)
    return {"path": settings.prefix or "/", "secure": secure, "httponly": True, "samesite": "lax"}


def _redirect_to_next(next_path: str, settings: Settings) -> RedirectResponse:
    """Redirect only within the prefix. Browsers parse //x and /\\x as hosts, and resolve /../ upward."""
    is_local_path = re.fullmatch(rf"{re.escape(settings.prefix)}/(?!/)[^\\\x00-\x20]*", next_path)
    has_dot_segment = re.search(r"/(\.|%2e){1,2}(/|$)", next_path.partition("?")[0], re.IGNORECASE)
    return RedirectResponse(
        next_path if is_local_path and not has_dot_segment else f"{settings.prefix}/", 303
    )
