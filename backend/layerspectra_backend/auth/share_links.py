"""Guest access through a share link: one view and its runs, with private fields redacted."""

import json
from typing import Any, NamedTuple

from starlette.datastructures import MutableHeaders, QueryParams
from starlette.types import Message, Send

from layerspectra_backend.auth.policy import AccessLevel, RouteMatch

GUEST_FORBIDDEN_MESSAGE = (
    "This link shows one comparison and its runs. Sign in to see or change anything else."
)
REDACTED_ROUTES = ("GET /api/runs", "GET /api/runs/{run_id}", "GET /api/runs/{run_id}/results")
REDACTED_FIELDS: dict[str, Any] = {
    "note": "",
    "tags": [],
    "owner": None,
    "group_id": None,
    "queue_place": None,
}
REDACTED_ERROR_MESSAGE = "Sign in to see the cause."  # errors may name server files and hosts


class ShareLink(NamedTuple):
    token: str
    run_ids: list[str]

    def allows_request(self, route_match: RouteMatch, query: QueryParams) -> bool:
        params = route_match.path_params
        if route_match.access_level is not AccessLevel.LINK or params.get("token", self.token) != self.token:
            return False
        if route_match.route != "GET /api/runs":
            requested_ids = [params["run_id"], *query.getlist("other")] if "run_id" in params else []
            return {*requested_ids} <= {*self.run_ids}
        # Any other filter would reveal redacted fields; `search`, for example, matches notes.
        filters = {name for name, value in query.multi_items() if value}
        return (
            "id" in filters
            and filters <= {"id", "limit", "offset"}
            and {*query.getlist("id")} <= {*self.run_ids}
        )

    def redact_run(self, run: Any) -> Any:
        """Redact a run, a list of runs or a results document. `parent_id` stays if the view contains it."""
        if isinstance(run, list):
            return [self.redact_run(item) for item in run]
        redacted_fields = (
            REDACTED_FIELDS if run.get("parent_id") in self.run_ids else REDACTED_FIELDS | {"parent_id": None}
        )
        error = REDACTED_ERROR_MESSAGE if run["error"] and run["status"] != "succeeded" else None
        return run | {key: value for key, value in redacted_fields.items() if key in run} | {"error": error}


def redact_response(send: Send, link: ShareLink) -> Send:
    """Wrap `send` to buffer a JSON response and apply `link.redact_run` to it."""
    start_message: Message = {}
    body = bytearray()

    async def send_redacted(message: Message) -> None:
        if message["type"] == "http.response.start":
            return start_message.update(message)
        body.extend(message.get("body", b""))
        if message.get("more_body"):
            return None
        content = bytes(body)
        if start_message["status"] == 200 and content:
            content = json.dumps(link.redact_run(json.loads(content)), separators=(",", ":")).encode()
            MutableHeaders(scope=start_message)["Content-Length"] = str(len(content))
        await send(start_message)
        return await send({"type": "http.response.body", "body": content})

    return send_redacted
