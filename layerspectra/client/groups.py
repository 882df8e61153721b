"""Client methods for sweeps and the groups of runs that they create."""

import time
from collections.abc import Callable, Mapping
from typing import Any, Literal

from layerspectra.client.connection import POLL_INTERVAL_SECONDS
from layerspectra.client.idempotent_requests import IdempotentCalls
from layerspectra.schemas.api import Group, GroupResults, Preset
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec import Sweep


class GroupCalls(IdempotentCalls):
    def presets(self) -> list[Preset]:
        """Return the papers' experiments, each with a full and a reduced sweep."""
        return [Preset.model_validate(preset) for preset in self._send_request("GET", "presets").json()]

    def submit_group(self, sweep: Sweep | Mapping[str, Any], key: str | None = None) -> Group:
        """Queue one run for each combination of a sweep's values.

        Args:
            sweep: A `Sweep`, or a mapping with its keys `name`, `spec`, `vary` and `per_model`.
            key: An idempotency key.

        Returns:
            The new group.

        Raises:
            ApiError: 422 if any run is invalid. No run is queued then.
        """
        body = sweep.model_dump(mode="json") if isinstance(sweep, Sweep) else sweep
        return Group.model_validate_json(self._post_idempotent("groups", json=body, key=key))

    def group(self, group_id: str) -> Group:
        """Return the group, with the number of its runs in each status."""
        return Group.model_validate_json(self._send_request("GET", "groups", group_id).content)

    def groups(self, limit: int = 100, offset: int = 0) -> list[Group]:
        """Return up to `limit` groups, newest first, skipping the first `offset`."""
        query = {"limit": limit, "offset": offset}
        return [
            Group.model_validate(group) for group in self._send_request("GET", "groups", params=query).json()
        ]

    def wait_group(self, group_id: str, watch: Callable[[Group], None] = lambda _: None) -> Group:
        """Block until none of the group's runs is queued or running.

        Args:
            group_id: The group's id.
            watch: Called with the group after each poll in which a run is still active.

        Returns:
            The final group. Failed runs raise no error; see `counts`.
        """
        group = self.group(group_id)
        while any(group.counts[status] for status in ACTIVE_STATUSES):
            watch(group)
            time.sleep(POLL_INTERVAL_SECONDS)
            group = self.group(group_id)
        return group

    def cancel_group(self, group_id: str) -> Group:
        """Cancel the group's queued and running runs, and return the group."""
        return Group.model_validate_json(self._send_request("POST", "groups", group_id, "cancel").content)

    def group_results(self, group_id: str) -> GroupResults:
        """Return the group's runs, projection t-tests and drop-off correlation."""
        return GroupResults.model_validate_json(
            self._send_request("GET", "groups", group_id, "results").content
        )

    def projection_export(self, group_id: str, form: Literal["csv", "tex"]) -> str:
        """Export the group's projection t-tests across seeds.

        Args:
            group_id: The group's id.
            form: "csv" for CSV, or "tex" for LaTeX tables.

        Returns:
            The file's content.
        """
        return self._send_request("GET", "groups", group_id, f"projection.{form}").text

    def add_group_analyses(
        self, group_id: str, analyses: Mapping[str, Any], replace: bool = False, key: str | None = None
    ) -> Group:
        """Queue analyses on all of the group's succeeded runs.

        Args:
            group_id: The group's id.
            analyses: A spec's `analyses` section, such as `{"projection": {}}`.
            replace: Whether to recompute an analysis that a run already has.
            key: An idempotency key.

        Returns:
            The updated group.

        Raises:
            ApiError: If any run rejects the analyses. Nothing is queued then.
        """
        response = self._post_idempotent(
            "groups", group_id, "analyses", json=analyses, params={"replace": replace}, key=key
        )
        return Group.model_validate_json(response)
