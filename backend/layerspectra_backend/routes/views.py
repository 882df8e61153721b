"""Routes for saved comparisons and their share links."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from layerspectra.schemas.api import Identifier, SavedView, ShareLink
from layerspectra.schemas.view import View
from layerspectra_backend.routes.dependencies import (
    DatabaseDependency,
    PrincipalDependency,
    ReadSession,
    require_strict_json,
)
from layerspectra_backend.store import views

router = APIRouter(prefix="/views", tags=["views"])


@router.post("", status_code=201, dependencies=[Depends(require_strict_json)])
def share_view(view: View, database: DatabaseDependency, principal: PrincipalDependency) -> ShareLink:
    """Save a comparison under an unguessable link."""
    with database.begin_write() as session:
        token = views.create_view(session, view, principal.name)
    return ShareLink(token=token, url=views.get_view_path(token, database.settings.prefix))


@router.get("")
def list_views(
    database: DatabaseDependency,
    session: ReadSession,
    run: Annotated[Identifier | None, Query(description="Only views that contain this run.")] = None,
) -> list[SavedView]:
    """List views, newest first."""
    return views.list_views(session, run, database.settings.prefix)


@router.get("/{token}")
def get_view(token: str, session: ReadSession) -> View:
    return views.get_view(session, token)


@router.delete("/{token}", status_code=204)
def revoke_view(token: str, database: DatabaseDependency) -> None:
    """Delete the view, which invalidates its link. Its runs stay."""
    with database.begin_write() as session:
        views.revoke_view(session, token)
