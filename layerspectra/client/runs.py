"""Client methods for submitting, finding and managing runs."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from layerspectra.client.connection import POLL_INTERVAL_SECONDS, drop_none_values, to_request_body
from layerspectra.client.idempotent_requests import IdempotentCalls
from layerspectra.schemas.api import Device, Run, RunPage, RunQuery
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec import RunSpec


class RunCalls(IdempotentCalls):
    def submit(self, spec: RunSpec | Mapping[str, Any], key: str | None = None) -> Run:
        """Queue a run.

        Args:
            spec: A `RunSpec`, or a mapping with its keys.
            key: An idempotency key.

        Returns:
            The queued run.

        Raises:
            ApiError: 422 if the spec is invalid; `fields` has the message for each invalid setting.
        """
        return Run.model_validate_json(self._post_idempotent("runs", json=to_request_body(spec), key=key))

    def run(self, run_id: str) -> Run:
        """Return the run's status, spec and headline results."""
        return Run.model_validate_json(self._send_request("GET", "runs", run_id).content)

    def runs(
        self,
        ids: Sequence[str] = (),
        limit: int = 100,
        offset: int = 0,
        search: str = "",
        group: str | None = None,
    ) -> list[Run]:
        """Return runs, newest first.

        Args:
            ids: If not empty, only the runs with these ids.
            limit: The maximum number of runs, up to 1,000.
            offset: The number of runs to skip.
            search: Terms that must each occur in the name, id, model, dataset, origin, tags or note.
            group: Only the runs in the group with this id.
        """
        query = {"id": list(ids), "limit": limit, "offset": offset, "search": search}
        query |= {"group": group} if group else {}
        return [Run.model_validate(run) for run in self._send_request("GET", "runs", params=query).json()]

    def search_runs(self, query: RunQuery | Mapping[str, Any]) -> RunPage:
        """Filter, sort and paginate runs.

        Args:
            query: A `RunQuery`, or a mapping with any of `search`, `tags`, `status`, `model`, `dataset`,
                `group`, `sort`, `descending`, `limit` and `offset`.

        Returns:
            One page of `runs`, and the `total` number of matches.
        """
        parameters = {name: value for name, value in dict(query).items() if value not in (None, "")}
        return RunPage.model_validate_json(
            self._send_request("GET", "runs", "search", params=parameters).content
        )

    def tags(self) -> list[str]:
        """Return all tags in use."""
        return list(self._send_request("GET", "tags").json())

    def update_run(
        self, run_id: str, name: str | None = None, tags: Sequence[str] | None = None, note: str | None = None
    ) -> Run:
        """Update a run's metadata. An argument that is None leaves its field unchanged.

        Args:
            run_id: The run's id.
            name: The new name.
            tags: Up to 20 tags, which replace the run's tags.
            note: A note of up to 4,000 characters.

        Returns:
            The updated run.
        """
        response = self._send_request(
            "PATCH", "runs", run_id, json=drop_none_values(name=name, tags=tags, note=note)
        )
        return Run.model_validate_json(response.content)

    def retry(self, run_id: str, restart: bool = False, key: str | None = None) -> Run:
        """Queue a failed or cancelled run again, under the same id.

        Args:
            run_id: The run's id.
            restart: Whether to discard the partial results instead of resuming from the checkpoint.
            key: An idempotency key.

        Returns:
            The queued run.

        Raises:
            ApiError: 409 if the run has another status, or its model, weights or dataset was removed.
        """
        response = self._post_idempotent("runs", run_id, "retry", params={"restart": restart}, key=key)
        return Run.model_validate_json(response)

    def extend(self, run_id: str, epochs: int, key: str | None = None) -> Run:
        """Queue a new run that resumes training from this run's last epoch. This run is unchanged.

        Args:
            run_id: The id of a succeeded run.
            epochs: The number of additional epochs.
            key: An idempotency key.

        Returns:
            The new run, whose `parent_id` is `run_id`.

        Raises:
            ApiError: 409 unless the run succeeded and has a checkpoint.
        """
        return Run.model_validate_json(
            self._post_idempotent("runs", run_id, "extend", json={"epochs": epochs}, key=key)
        )

    def delete_run(self, run_id: str) -> None:
        """Stop the run, and permanently delete its results and files."""
        self._send_request("DELETE", "runs", run_id)

    def wait(self, run_id: str, watch: Callable[[Run], None] = lambda _: None) -> Run:
        """Block until the run has succeeded, failed or been cancelled.

        Args:
            run_id: The run's id.
            watch: Called with the run after each poll in which it is still active.

        Returns:
            The final run. A failure raises no error; see `status` and `error`.
        """
        while (run := self.run(run_id)).status in ACTIVE_STATUSES:
            watch(run)
            time.sleep(POLL_INTERVAL_SECONDS)
        return run

    def cancel(self, run_id: str) -> Run:
        """Cancel a queued or running run, and return it.

        Raises:
            ApiError: 409 if the run has succeeded or failed, or is external.
        """
        return Run.model_validate_json(self._send_request("POST", "runs", run_id, "cancel").content)

    def add_analyses(
        self, run_id: str, analyses: Mapping[str, Any], replace: bool = False, key: str | None = None
    ) -> Run:
        """Queue analyses on a succeeded run's saved weights.

        Args:
            run_id: The run's id.
            analyses: A spec's `analyses` section, such as `{"projection": {}}`.
            replace: Whether to recompute an analysis that the run already has.
            key: An idempotency key.

        Returns:
            The queued run. If the job fails, the run returns to `succeeded` with `error` set.

        Raises:
            ApiError: 409 unless the run succeeded and has its weights, or 422 for invalid `analyses`.
        """
        response = self._post_idempotent(
            "runs", run_id, "analyses", json=analyses, params={"replace": replace}, key=key
        )
        return Run.model_validate_json(response)

    def workers(self) -> list[str]:
        """Return the names of the live workers. Queued runs start only if there is one."""
        return list(self._send_request("GET", "workers").json())

    def devices(self) -> list[Device]:
        """Return every worker with a recent heartbeat, whether or not it is live."""
        return [Device.model_validate(device) for device in self._send_request("GET", "devices").json()]
