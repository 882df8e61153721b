"""The content of the manage-runs dialog: a confirmation or an edit form."""

from collections.abc import Callable, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from layerspectra.schemas.api import Principal, Run, SavedView
from layerspectra.text import format_count
from layerspectra_frontend.components import modal, permissions
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.dialogs.run_actions import RUN_ACTIONS, get_common_tags

MAX_LISTED_RUNS = 6  # in a confirmation
RUN_DELETED_MESSAGE = "This run no longer exists."
OWNERS_ONLY_MESSAGE = "Only a run's owner or an admin can change it."
# A dialog focuses the first control with these props.
AUTOFOCUS_PROPS: dict[str, Any] = {"data-autofocus": True}


def _build_footer(
    confirm_button: Component, pending_action: dict[str, Any], close_label: str = "Close"
) -> list[Component]:
    close_button = dmc.Button(
        close_label,
        id=modal.make_toggle_id("manage-dialog", opened=False),
        variant="default",
        **AUTOFOCUS_PROPS,
    )
    return [
        html.Div(id="manage-error", className="hide-empty"),
        dmc.Group([close_button, confirm_button], justify="end", gap="xs"),
        dcc.Store(id="manage-pending-action", data=pending_action),
    ]


def build_no_action_content(action: str, reason: str) -> tuple[str, list[Component]]:
    return f"Nothing to {action}", [dmc.Text(reason, size="sm"), *_build_footer(None, {})]


def build_forbidden_content(
    action: str, principal: Principal, runs: Sequence[Run]
) -> tuple[str, list[Component]]:
    """Return the title and body for `runs` of which `principal` may change none."""
    return build_no_action_content(
        action,
        permissions.get_denial_message(principal, runs[0].owner) if len(runs) == 1 else OWNERS_ONLY_MESSAGE,
    )


def build_skipped_alert(count: int) -> Component:
    return (
        dmc.Alert(f"{OWNERS_ONLY_MESSAGE} {format_count(count, 'run')} will be skipped.", py="xs")
        if count
        else None
    )


def _describe_checkpoint(run: Run) -> str:
    completed, epochs = run.checkpoint_epochs, run.spec.training.epochs
    return (
        " · no checkpoint"
        if completed is None
        else f" · checkpoint after {completed:,} of {format_count(epochs, 'epoch')}"
    )


def _build_restart_options() -> Component:
    options = [
        dmc.Radio(value="checkpoint", label="Resume from the checkpoint"),
        dmc.Radio(
            value="restart",
            label="Start over",
            description="For a corrupt checkpoint or changed data. Existing results are replaced.",
        ),
    ]
    label_props: dict[str, Any] = {"aria-label": "Where to start"}
    return dmc.RadioGroup(
        dmc.Stack(options, gap="xs"), id={"edited": "start"}, value="checkpoint", **label_props
    )


def _build_run_list(runs: Sequence[Run], get_suffix: Callable[[Run], str] = lambda _: "") -> Component:
    names = [html.Li([run.name, " ", html.Small(run.id + get_suffix(run))]) for run in runs[:MAX_LISTED_RUNS]]
    overflow = [html.Li(f"and {len(runs) - MAX_LISTED_RUNS:,} more")] if len(runs) > MAX_LISTED_RUNS else []
    return html.Ul(names + overflow, className="manage-list")


def _build_affected_links(views: Sequence[SavedView], runs: Sequence[Run]) -> Component:
    if not views:
        return dmc.Text("No shared link is affected.", size="sm")
    deleted_ids, items = {run.id for run in runs}, []
    for view in views:
        lost_count = len(set(view.runs) & deleted_ids)
        effect = (
            f"will lose {lost_count} of its {format_count(len(view.runs), 'run')}"
            if lost_count < len(view.runs)
            else "will show nothing"
        )
        items.append(html.Li([html.A(view.title or view.url, href=view.url, target="_blank"), f" {effect}"]))
    title = f"This affects {format_count(len(views), 'shared link')}"
    return dmc.Alert(html.Ul(items, className="manage-list"), title=title, color="yellow")


def build_confirmation(
    action: str, runs: Sequence[Run], views: Sequence[SavedView], group: str | None = None
) -> tuple[str, list[Component]]:
    """Return the title and body of the confirmation.

    `views` are the saved views that include any of `runs`.
    """
    run_action = RUN_ACTIONS[action]
    applicable_runs = [run for run in runs if run_action.is_applicable(run)]
    if not applicable_runs:
        return build_no_action_content(
            action, run_action.inapplicable_message if runs else RUN_DELETED_MESSAGE
        )
    skipped_count = len(runs) - len(applicable_runs)
    only_analyses = action == "cancel" and all(run.adding for run in applicable_runs)
    target = "this run" if len(applicable_runs) == 1 else format_count(len(applicable_runs), "run")
    if only_analyses:
        target = "the added analysis"
    consequence = "The existing results are kept." if only_analyses else run_action.consequence
    body = [
        _build_run_list(applicable_runs, _describe_checkpoint)
        if action == "retry"
        else _build_run_list(applicable_runs),
        dmc.Text(consequence, size="sm"),
        _build_restart_options()
        if action == "retry" and any(run.checkpoint_epochs is not None for run in applicable_runs)
        else None,
        dmc.Text(
            f"{run_action.inapplicable_message} {format_count(skipped_count, 'run')} will be skipped.",
            size="sm",
        )
        if skipped_count
        else None,
        _build_affected_links(views, applicable_runs) if action == "delete" else None,
    ]
    confirm_button = dmc.Button(f"Yes, {action}", id="manage-confirm", color=run_action.color)
    pending_action = {"action": action, "runs": [run.id for run in applicable_runs], "group": group}
    return f"{run_action.verb} {target}?", body + _build_footer(confirm_button, pending_action, "No, go back")


def build_editor(runs: Sequence[Run], existing_tags: list[str]) -> tuple[str, list[Component]]:
    """Return the title and body of the edit form.

    For one run it edits the fields directly. For several it applies a change and preserves their differences.
    """
    if not runs:
        return build_no_action_content("edit", RUN_DELETED_MESSAGE)
    is_single = len(runs) == 1
    initial_values: dict[str, Any] = {"tags": get_common_tags(runs)}
    initial_values |= (
        {"name": runs[0].name, "note": runs[0].note}
        if is_single
        else {"find": "", "replace": "", "addition": ""}
    )

    def build_field(
        component_type: Callable[..., Component], key: str, label: str, **props: Any
    ) -> Component:
        return component_type(id={"edited": key}, label=label, value=initial_values[key], **props)

    tags_description = "Press Enter after each." + (
        " Tags that only some of these runs have are kept." if not is_single else ""
    )
    tags = build_field(dmc.TagsInput, "tags", "Tags", data=existing_tags, description=tags_description)
    textarea_props = {"autosize": True, "minRows": 3, "maxRows": 12}
    if is_single:
        body = [
            build_field(dmc.TextInput, "name", "Name", **AUTOFOCUS_PROPS),
            tags,
            build_field(dmc.Textarea, "note", "Note", **textarea_props),
        ]
    else:
        rename_fields = [
            build_field(dmc.TextInput, "find", "In each name, replace", **AUTOFOCUS_PROPS),
            build_field(dmc.TextInput, "replace", "With"),
        ]
        addition = build_field(dmc.Textarea, "addition", "Add to each note", **textarea_props)
        body = [
            _build_run_list(runs),
            dmc.SimpleGrid(rename_fields, cols={"base": 1, "xs": 2}),
            tags,
            addition,
        ]
    pending_action = {"action": "edit", "runs": [run.id for run in runs], "initial_values": initial_values}
    title = "Edit this run" if is_single else f"Edit {format_count(len(runs), 'run')}"
    return title, body + _build_footer(dmc.Button("Save", id="manage-confirm"), pending_action)
