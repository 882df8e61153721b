"""The dialog that edits, cancels, retries and deletes runs, and the controls that open it."""

from collections.abc import Callable
from time import time
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update, set_props

from layerspectra.client import Client
from layerspectra.reporting.origins import CANNOT_CLONE_MESSAGE
from layerspectra.schemas.api import Principal, Run
from layerspectra.text import format_count
from layerspectra_frontend import request_context
from layerspectra_frontend.components import modal, permissions, run_grid
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.dialogs.manage_runs_content import (
    MAX_LISTED_RUNS,
    build_confirmation,
    build_editor,
    build_forbidden_content,
    build_no_action_content,
    build_skipped_alert,
)
from layerspectra_frontend.dialogs.run_actions import RUN_ACTIONS, apply_to_runs, compute_changed_fields

SELECTED_RUNS = ""  # as a run ID: the runs in the store `manage-selected`


def make_action_id(action: str, run_id: str = SELECTED_RUNS, location: str = "page") -> dict[str, str]:
    """Return the ID of a button that requests `action`.

    `location` distinguishes two buttons for one action.
    """
    return {"manage": action, "run": run_id, "location": location}


def build_dialog(is_run_page: bool = False) -> Component:
    """Build the dialog.

    After a change, a run page reloads, and other pages listen to the store `manage-done`.
    """
    return html.Div(
        [
            modal.build_modal("manage-dialog", html.Div(id="manage-body"), size="lg"),
            dcc.Store(id="manage-is-run-page", data=is_run_page),
            dcc.Store(id="manage-selected", data=[]),
            dcc.Store(id="manage-request"),  # the action, its runs, and optionally a group to cancel
            dcc.Store(id="manage-done"),
        ],
        className="contents",
    )


def _build_menu_items(run: Run, principal: Principal) -> list[Component]:
    clone = (
        [dmc.MenuItem("Clone", href=request_context.add_prefix(run_grid.get_clone_path(run.id)))]
        if run.origin == "server"
        else []
    )
    if reason := permissions.get_denial_message(principal, run.owner):
        return [*clone, dmc.MenuLabel(reason, maw=240, className="wrap")]
    action_items = [
        dmc.MenuItem(run_action.verb, id=make_action_id(action, run.id, "menu"), color=run_action.color)
        for action, run_action in RUN_ACTIONS.items()
        if run_action.is_applicable(run)
    ]
    return [
        dmc.MenuItem("Edit name, tags and note", id=make_action_id("edit", run.id, "menu")),
        *clone,
        *action_items,
    ]


def build_actions_menu(run: Run, principal: Principal) -> Component:
    """Build the Manage menu of the run page, with its dialog."""
    menu = dmc.Menu(
        [
            dmc.MenuTarget(dmc.Button("Manage", id="manage-open", variant="default")),
            dmc.MenuDropdown(_build_menu_items(run, principal), id="manage-items"),
        ],
        position="bottom-end",
    )
    menu_state = dcc.Store(id="manage-menu-state", data={"run": run.id, "status": run.status})
    return html.Div([menu, menu_state, build_dialog(is_run_page=True)], className="contents")


def build_toolbar(compare_button: Component) -> Component:
    """Build the toolbar of actions on the runs that are selected in the grid."""
    button_props: dict[str, Any] = {"size": "xs", "variant": "default"}
    buttons = [
        dmc.Button("Edit", id=make_action_id("edit"), **button_props),
        dmc.Button("Clone", id="manage-clone", **button_props),
        *(
            dmc.Button(run_action.verb, id=make_action_id(action), **button_props)
            for action, run_action in RUN_ACTIONS.items()
        ),
        dmc.Button("Deselect", id="manage-clear", size="xs", variant="subtle"),
        dmc.Text(id="manage-denial", size="xs", c="dimmed", my="auto", **{"aria-live": "polite"}),
    ]
    return html.Div(
        [
            dmc.Text(id="manage-count", size="sm", c="dimmed", **{"aria-live": "polite"}),
            html.Fieldset(buttons, id="manage-buttons", disabled=True),
            compare_button,
        ],
        className="manage-bar",
    )


def register_callbacks(app: Dash, client: Client) -> None:
    _register_control_callbacks(app, client)
    _register_dialog_callback(app, client)
    _register_action_callback(app, client)


def _register_control_callbacks(app: Dash, client: Client) -> None:
    app.clientside_callback(
        ClientsideFunction("runGrid", "requestAction"),
        Input({"manage": ALL, "run": ALL, "location": ALL}, "n_clicks"),
        State("manage-selected", "data"),
        prevent_initial_call=True,
    )
    app.clientside_callback(
        ClientsideFunction("runGrid", "renderSelection"),
        Output("manage-count", "children"),
        Output("manage-buttons", "disabled"),
        Output("manage-clone", "disabled"),
        Output("manage-denial", "children"),
        *(Output(make_action_id(action), "disabled") for action in ("edit", *RUN_ACTIONS)),
        Input("manage-selected", "data"),
    )
    app.clientside_callback(
        "() => []",
        Output("manage-selected", "data"),
        Input("manage-clear", "n_clicks"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Input("manage-clone", "n_clicks"),
        State("manage-selected", "data"),
        prevent_initial_call=True,
    )
    def clone_run(clicks: int | None, selected_ids: list[str]) -> Any:
        if clicks and any(run.origin != "server" for run in client.runs(selected_ids[:1])):
            set_props(
                "manage-request", {"data": {"action": "clone", "runs": selected_ids, "timestamp": time()}}
            )
            return no_update
        return run_grid.get_clone_path(selected_ids[0]) if clicks else no_update

    @app.callback(
        Output("manage-items", "children"),
        Output("manage-menu-state", "data"),
        Input("manage-open", "n_clicks"),  # dmc.Menu has no event for opening
        State("manage-menu-state", "data"),
        prevent_initial_call=True,
    )
    def refresh_menu(_: int, menu_state: dict[str, str]) -> Any:
        for run in client.runs([menu_state["run"]]):
            if run.status != menu_state["status"]:
                items = _build_menu_items(run, request_context.get_principal(client))
                return items, menu_state | {"status": run.status}
        return no_update


def _register_dialog_callback(app: Dash, client: Client) -> None:
    @app.callback(
        Output("manage-dialog", "title"),
        Output("manage-body", "children"),
        Output("manage-dialog", "opened"),
        Input("manage-request", "data"),
        prevent_initial_call=True,
    )
    def open_dialog(request: dict[str, Any]) -> tuple[str, Component, bool]:
        action, requested_runs = request["action"], run_grid.fetch_runs_in_order(client, request["runs"])
        principal = request_context.get_principal(client)
        runs = [run for run in requested_runs if principal.can_modify(run.owner)]
        if action == "clone":
            title, body = build_no_action_content(action, CANNOT_CLONE_MESSAGE)
        elif requested_runs and not runs:
            title, body = build_forbidden_content(action, principal, requested_runs)
        elif action == "edit":
            title, body = build_editor(runs, client.tags())
        else:
            deleted_runs = runs if action == "delete" else []
            views = {view.token: view for run in deleted_runs for view in client.views_of(run.id)}
            title, body = build_confirmation(action, runs, list(views.values()), request.get("group"))
        skipped_alert = build_skipped_alert(len(requested_runs) - len(runs)) if runs else None
        return title, html.Div(dmc.Stack([skipped_alert, *body], gap="sm"), key=str(time())), True


def _register_action_callback(app: Dash, client: Client) -> None:
    @app.callback(
        Output("manage-dialog", "opened", allow_duplicate=True),
        Output("manage-error", "children"),
        Output("manage-pending-action", "data"),
        Input("manage-confirm", "n_clicks"),
        State("manage-pending-action", "data"),
        State("manage-is-run-page", "data"),
        State("manage-selected", "data"),
        State({"edited": ALL}, "value"),
        running=[(Output("manage-confirm", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def apply_action(
        clicks: int | None, pending_action: dict[str, Any], is_run_page: bool, selected_ids: list[str], _: Any
    ) -> Any:
        if not clicks:
            return no_update
        form_values = {control["id"]["edited"]: control["value"] for control in ctx.states_list[-1]}
        handlers: dict[str, Callable[[Run], object]] = {
            "edit": lambda run: client.update_run(
                run.id, **compute_changed_fields(run, form_values, pending_action["initial_values"])
            ),
            "cancel": lambda run: client.cancel(run.id),
            "retry": lambda run: client.retry(run.id, restart=form_values.get("start") == "restart"),
            "delete": lambda run: client.delete_run(run.id),
        }
        runs = run_grid.fetch_runs_in_order(client, pending_action["runs"])
        is_deletion = pending_action["action"] == "delete"
        # One request, so that a freed worker cannot start the group's next run.
        if pending_action.get("group"):
            client.cancel_group(pending_action["group"])
            runs = []
        error_messages = apply_to_runs(
            sorted(runs, key=lambda run: run.status == "running"), handlers[pending_action["action"]]
        )
        if is_deletion:
            deleted_ids = set(pending_action["runs"]) - error_messages.keys()
            set_props(
                "manage-selected", {"data": [run_id for run_id in selected_ids if run_id not in deleted_ids]}
            )
        set_props("manage-done", {"data": time()})
        if not error_messages:
            if is_run_page:  # an empty path reloads the page with its query string
                set_props("destination", {"data": "/" if is_deletion else ""})
            return False, None, no_update
        error_list = html.Ul(
            [html.Li(message) for message in list(error_messages.values())[:MAX_LISTED_RUNS]],
            className="manage-list",
        )
        title = (
            f"{len(error_messages):,} of {format_count(len(runs), 'run')} did not change"
            if len(runs) > 1
            else "Nothing changed"
        )
        # A second attempt applies only to the failed runs, so that no note is appended twice.
        return (
            True,
            dmc.Alert(error_list, title=title, color="red"),
            pending_action | {"runs": list(error_messages)},
        )
