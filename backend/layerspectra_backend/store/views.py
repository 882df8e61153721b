"""Saved comparisons and their share tokens."""

from hashlib import sha256
from secrets import token_urlsafe

from sqlalchemy import String, cast, func, select
from sqlalchemy.orm import Session

from layerspectra.schemas.api import SavedView
from layerspectra.schemas.view import ALLOW_UNKNOWN_METRICS, View
from layerspectra_backend.store import runs
from layerspectra_backend.store.database import NotFoundError
from layerspectra_backend.store.tables import RevokedLinkRow, ViewRow

TOKEN_BYTES = 16
VIEW_NOT_FOUND_MESSAGE = (
    "This link leads to no view here. It was revoked, or is incomplete. Ask its sender for a new link."
)


def create_view(session: Session, view: View, owner: str | None = None) -> str:
    for run_id in view.runs:
        runs.get_run(session, run_id)
    row = ViewRow(token=token_urlsafe(TOKEN_BYTES), state=view.model_dump(mode="json"), owner=owner)
    session.add(row)
    return row.token


def get_view_path(token: str, prefix: str) -> str:
    return f"{prefix}/v/{token}"


def get_view(session: Session, token: str) -> View:
    return View.model_validate(_get_view_row(session, token).state, context=ALLOW_UNKNOWN_METRICS)


def list_views(session: Session, run_id: str | None, prefix: str = "") -> list[SavedView]:
    """Return all views, or those that contain `run_id`, newest first."""
    query = select(ViewRow).order_by(ViewRow.created_at.desc())
    if run_id:
        query = query.where(cast(ViewRow.state, String).contains(run_id, autoescape=True))
    return [
        SavedView.model_validate(
            row.state
            | {"url": get_view_path(row.token, prefix)}
            | {key: getattr(row, key) for key in ("token", "created_at", "owner")}
        )
        for row in session.scalars(query)
        if not run_id or run_id in row.state["runs"]
    ]


def count_views(session: Session, owner: str) -> int:
    return session.execute(select(func.count()).where(ViewRow.owner == owner)).scalar_one()


def revoke_view(session: Session, token: str) -> None:
    session.delete(_get_view_row(session, token, lock=True))
    session.merge(RevokedLinkRow(digest=_hash_token(token)))


def was_issued(session: Session, token: str) -> bool:
    """Return whether `token` is a current or revoked share token of this installation."""
    return bool(session.get(ViewRow, token) or session.get(RevokedLinkRow, _hash_token(token)))


def _hash_token(token: str) -> str:
    return sha256(token.encode()).hexdigest()


def _get_view_row(session: Session, token: str, lock: bool = False) -> ViewRow:
    if (row := session.get(ViewRow, token, with_for_update=lock)) is None:
        raise NotFoundError(VIEW_NOT_FOUND_MESSAGE)
    return row
