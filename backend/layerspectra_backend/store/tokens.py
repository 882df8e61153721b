"""Access tokens and browser sessions. Only their digests are stored."""

import re
from collections.abc import Sequence
from datetime import timedelta
from hashlib import sha256
from secrets import token_urlsafe

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from layerspectra.client.token_parsing import TOKEN_PREFIX, extract_token
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.schemas.api import Principal
from layerspectra_backend.store.database import ConflictError, NotFoundError
from layerspectra_backend.store.tables import SessionRow, TokenRow, utc_now

SECRET_BYTES = 32
SESSION_LIFETIME = timedelta(days=30)
NAME_PATTERN = r"\w([\w.@' -]{0,62}[\w.])?"
UNKNOWN_TOKEN_MESSAGE = "This token is not known here. It was revoked or replaced, or is incomplete."


def create_token(session: Session, name: str, admin: bool | None = None, replace: bool = False) -> str:
    """Create a token and return its secret. If `admin` is None, a replacement keeps its role."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise LayerSpectraError(
            f"{name[:80]!r} is not a valid token name. Use up to 64 letters and digits, with "
            ". _ - @ ' or spaces between them."
        )
    if existing := next(
        (row for row in list_tokens(session) if row.name.casefold() == name.casefold()), None
    ):
        if not replace:
            raise ConflictError(
                f"{existing.name} already has a token. Add --replace to revoke it and create a new one."
            )
        name, admin = existing.name, existing.admin if admin is None else admin
        revoke_token(session, name)
    token = TOKEN_PREFIX + token_urlsafe(SECRET_BYTES)
    session.add(TokenRow(name=name, digest=_hash_secret(token), admin=bool(admin)))
    return token


def list_tokens(session: Session) -> Sequence[TokenRow]:
    return session.scalars(select(TokenRow).order_by(TokenRow.name)).all()


def has_tokens(session: Session) -> bool:
    return session.scalar(select(TokenRow.name).limit(1)) is not None


def get_token(session: Session, name: str) -> TokenRow:
    rows = {row.name: row for row in list_tokens(session)}
    if extract_token(name).startswith(TOKEN_PREFIX) and name not in rows:
        raise NotFoundError("Pass the token's name, not its secret. See `layerspectra tokens list`.")
    if name not in rows:
        raise NotFoundError(format_unknown_name("token", name, rows) if rows else "There are no tokens.")
    return rows[name]


def revoke_token(session: Session, name: str) -> None:
    """Delete the token and, by cascade, its sessions."""
    session.delete(get_token(session, name))
    session.flush()


def authenticate_token(session: Session, token: str) -> Principal | None:
    row = session.scalar(select(TokenRow).filter_by(digest=_hash_secret(extract_token(token))))
    return row.principal if row else None


def create_session(session: Session, token: str) -> str | None:
    """Return the secret for a session cookie, or None if `token` is invalid."""
    # Without the lock, a token that is being replaced could open a session for its successor.
    row = session.scalar(
        select(TokenRow).filter_by(digest=_hash_secret(extract_token(token))).with_for_update()
    )
    if row is None:
        return None
    session.execute(delete(SessionRow).where(SessionRow.expires_at < utc_now()))
    secret = TOKEN_PREFIX + token_urlsafe(SECRET_BYTES)
    session.add(
        SessionRow(digest=_hash_secret(secret), name=row.name, expires_at=utc_now() + SESSION_LIFETIME)
    )
    return secret


def authenticate_session(session: Session, secret: str) -> Principal | None:
    conditions = SessionRow.digest == _hash_secret(secret), SessionRow.expires_at > utc_now()
    row = session.scalar(select(TokenRow).join(SessionRow).where(*conditions))
    return row.principal if row else None


def delete_session(session: Session, secret: str) -> None:
    session.execute(delete(SessionRow).filter_by(digest=_hash_secret(secret)))


def _hash_secret(secret: str) -> str:
    # A secret has 256 random bits, so it needs neither a salt nor a slow hash.
    return sha256(secret.encode()).hexdigest()
