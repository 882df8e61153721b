"""Client methods for saved views and their share links."""

from collections.abc import Sequence
from typing import Any

from layerspectra.client.connection import Connection
from layerspectra.schemas.api import SavedView, ShareLink
from layerspectra.schemas.view import ALLOW_UNKNOWN_METRICS, View


class ViewCalls(Connection):
    def share(self, runs: Sequence[str], **options: Any) -> ShareLink:
        """Save a comparison of runs as a view with a share link.

        Args:
            runs: The ids of up to 24 runs.
            **options: `title`, `note` and any field of `ViewOptions`, such as `delta`.

        Returns:
            The link's `token`, and its `url` as a path on the server.
        """
        return ShareLink.model_validate_json(
            self._send_request("POST", "views", json={"runs": runs, **options}).content
        )

    def view(self, token: str) -> View:
        """Return the runs and options of the view with this link `token`."""
        response = self._send_request("GET", "views", token)
        return View.model_validate_json(response.content, context=ALLOW_UNKNOWN_METRICS)

    def views(self) -> list[SavedView]:
        """Return the saved views, newest first."""
        return [SavedView.model_validate(view) for view in self._send_request("GET", "views").json()]

    def views_of(self, run_id: str) -> list[SavedView]:
        """Return the saved views that include the run."""
        body = self._send_request("GET", "views", params={"run": run_id}).json()
        return [SavedView.model_validate(view) for view in body]

    def revoke_view(self, token: str) -> None:
        """Delete the view with this link `token`, which revokes the link."""
        self._send_request("DELETE", "views", token)
