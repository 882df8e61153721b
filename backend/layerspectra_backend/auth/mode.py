"""Tracks whether the server requires authentication."""

from layerspectra_backend.store import tokens
from layerspectra_backend.store.database import Database


class AuthMode:
    """The first token enables sign-in until a restart, so revoking the last one does not open the server."""

    def __init__(self, database: Database, required: bool) -> None:
        self._database, self.required = database, required

    def refresh_required(self) -> bool:
        """Check the database for tokens, and return whether sign-in is required."""
        if not self.required:
            with self._database.begin_read() as session:
                if tokens.has_tokens(session):
                    self.required = True
        return self.required
