"""The actions on stored runs, and the runs to which each applies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from layerspectra.client import ApiError
from layerspectra.schemas.api import MAX_TAG_LENGTH, MAX_TAGS, Run
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.schemas.view import MAX_NOTE_LENGTH
from layerspectra.spec.base import MAX_NAME_LENGTH

FIELD_ERROR_MESSAGES = {
    "name": f"A name is one line of 1 to {MAX_NAME_LENGTH} characters.",
    "tags": f"A run takes up to {MAX_TAGS} tags, each one line of up to {MAX_TAG_LENGTH} characters.",
    "note": f"A note is text of up to {MAX_NOTE_LENGTH:,} characters.",
}


@dataclass(frozen=True)
class RunAction:
    """An action that takes a confirmation and no other input."""

    verb: str
    color: str
    consequence: str
    is_applicable: Callable[[Run], bool] = lambda _: True
    inapplicable_message: str = ""  # displayed if `is_applicable` is false for a selected run


RUN_ACTIONS = {
    "cancel": RunAction(
        "Cancel",
        "red",
        "Existing results are kept. A retry resumes from the last completed epoch.",
        lambda run: run.status in ACTIVE_STATUSES and run.origin == "server",
        "Only a run that is queued or running on this server can be cancelled.",
    ),
    "retry": RunAction(
        "Retry",
        "blue",
        "The run resumes from its last checkpoint with the same spec, and keeps the results up to that "
        "epoch. Without a checkpoint it restarts from the beginning.",
        lambda run: run.status in ("failed", "cancelled") and run.origin == "server",
        "Only a failed or cancelled run of this server can be retried.",
    ),
    "delete": RunAction("Delete", "red", "Results, weights and logs are removed. This cannot be undone."),
}


def get_common_tags(runs: Sequence[Run]) -> list[str]:
    return [tag for tag in runs[0].tags if all(tag in run.tags for run in runs)]


def compute_changed_fields(
    run: Run, form_values: Mapping[str, Any], initial_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the fields of `run` that the form changes. Values equal to `initial_values` are left alone."""
    changes = {
        key: form_values[key] for key in ("name", "note") if form_values.get(key) != initial_values.get(key)
    }
    if form_values.get("find"):
        changes["name"] = run.name.replace(form_values["find"], form_values["replace"])
    if form_values.get("addition", "").strip():
        changes["note"] = f"{run.note}\n{form_values['addition']}".strip()
    retained_tags = [
        tag for tag in run.tags if tag in form_values["tags"] or tag not in initial_values["tags"]
    ]
    changes["tags"] = list(dict.fromkeys([*retained_tags, *form_values["tags"]]))
    return {key: value for key, value in changes.items() if value != getattr(run, key)}


def apply_to_runs(runs: Sequence[Run], action: Callable[[Run], object]) -> dict[str, str]:
    """Call `action` on every run, and return the error messages of the rejected calls by run ID."""
    error_messages = {}
    for run in runs:
        try:
            action(run)
        except ApiError as error:
            message = " ".join(
                FIELD_ERROR_MESSAGES.get(key, field_error) for key, field_error in error.fields.items()
            ) or str(error)
            error_messages[run.id] = f"{run.name}: {message}" if len(runs) > 1 else message
    return error_messages
