"""One group, at `/groups/ID`: the progress of its runs and their aggregate findings."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import ceil
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.schemas.api import MAX_COMPARED_RUNS, Device, Group, Principal, Run
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec.sweep import get_setting
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison.query_string import build_compare_path
from layerspectra_frontend.components import common, group_cards, permissions, queue_status, run_grid
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.dialogs import add_analyses, manage_runs
from layerspectra_frontend.forms.fields import get_form_field, get_form_fields
from layerspectra_frontend.forms.state import format_run_count

PAGE_SIZE = 12


def get_varied_paths(group: Group) -> list[str]:
    """Return the paths with several values, omitting the settings of plug-ins that are not installed."""
    return [
        path for path, values in group.sweep.vary.items() if len(values) > 1 and path in get_form_fields()
    ]


def build_rows(
    group: Group, runs: Sequence[Run], principal: Principal, devices: Sequence[Device]
) -> list[dict[str, Any]]:
    return [
        run_grid.build_row(run, principal, devices, datetime.now(UTC))
        | {
            path: get_form_field(path).format_value(get_setting(run.spec, path))
            for path in get_varied_paths(group)
        }
        for run in runs
    ]


def get_compare_button_state(run_ids: list[str], selected_ids: list[str]) -> tuple[str, list[str]]:
    """Return the Compare button's label and the run IDs to compare: none if the selection is invalid."""
    if not selected_ids and len(run_ids) <= MAX_COMPARED_RUNS:
        return f"Compare all {len(run_ids)}", run_ids
    if not 0 < len(selected_ids) <= MAX_COMPARED_RUNS:
        return f"Select up to {MAX_COMPARED_RUNS} to compare", []
    return f"Compare {len(selected_ids)} selected", [run_id for run_id in run_ids if run_id in selected_ids]


def build_layout(client: Client, group_id: str) -> Component:
    group_results = client.group_results(group_id)
    group, run_ids = group_results.group, [run.id for run in group_results.runs]
    varied = ", ".join(
        get_form_field(path).get_label(get_varied_paths(group)).lower() for path in get_varied_paths(group)
    )
    run_count = sum(group.counts.values())
    size = format_run_count(group.sweep.vary) + (
        f", {group.sweep.run_count - run_count:,} deleted" if run_count < group.sweep.run_count else ""
    )
    subtitle = " · ".join(
        filter(None, [size, varied and f"varying {varied}", group.id, permissions.format_owner(group.owner)])
    )
    actions = [
        dmc.Button("Cancel the rest", id="group-cancel", color="red", variant="light", display="none"),
        add_analyses.build_button("group"),
        common.build_api_link("Results as JSON", "groups", group.id, "results"),
    ]
    varied_columns = [
        run_grid.build_column(get_form_field(path).get_label(get_varied_paths(group)), field=path)
        for path in get_varied_paths(group)
    ]
    return dmc.Stack(
        [
            common.build_heading(group.name, subtitle, *actions),
            common.build_titled_card(
                "Runs",
                None,
                dmc.Box(id="group-progress", my="sm"),
                html.Div(id="group-stalled"),
                manage_runs.build_toolbar(dmc.Button("Compare", id="group-compare", size="xs")),
                run_grid.build_grid(
                    "group-runs", run_grid.build_columns(before=varied_columns), "Its runs have been deleted."
                ),
                dmc.Group(
                    run_grid.build_pagination("group-page", 1, ceil(len(run_ids) / PAGE_SIZE)),
                    justify="end",
                    mt="xs",
                ),
            ),
            dmc.Stack(id="group-findings", className="hide-empty"),
            common.build_card(
                common.build_collapsible("Sweep", html.Pre(group.sweep.model_dump_json(indent=2)))
            ),
            add_analyses.build_dialog("group", group.id),
            manage_runs.build_dialog(),
            dcc.Store(id="group-id", data=group.id),
            dcc.Store(id="group-run-ids", data=run_ids),
            dcc.Store(id="group-revision"),
            dcc.Store(id="group-digest"),
            dcc.Interval(id="group-poll", interval=2 * common.POLL_MILLISECONDS),
        ]
    )


def register_callbacks(app: Dash, client: Client) -> None:
    _register_poll_callbacks(app, client)
    _register_findings_callbacks(app, client)


def _register_poll_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("group-progress", "children"),
        Output("group-stalled", "children"),
        Output("group-runs", "rowData"),
        Output("group-run-ids", "data"),
        Output("group-page", "total"),
        Output("group-page", "value"),
        Output("group-revision", "data"),
        Output("group-poll", "disabled"),
        Output("group-cancel", "display"),
        Output("group-add", "display"),
        Input("group-poll", "n_intervals"),
        Input("group-page", "value"),
        Input("group-added", "data"),
        Input("manage-done", "data"),
        Input("window-focus", "data"),
        State("group-id", "data"),
        State("group-run-ids", "data"),
        State("group-revision", "data"),
    )
    def poll_group(
        _: int,
        page: int,
        _added: Any,
        _done: Any,
        _focus: Any,
        group_id: str,
        run_ids: list[str],
        rendered_revision: Any,
    ) -> Any:
        group = client.group(group_id)
        if has_deletions := sum(group.counts.values()) != len(run_ids):
            run_ids = [run.id for run in client.group_results(group_id).runs]
        page_count = max(ceil(len(run_ids) / PAGE_SIZE), 1)
        current_page = min(page, page_count)
        runs = run_grid.fetch_runs_in_order(
            client, run_ids[(current_page - 1) * PAGE_SIZE : current_page * PAGE_SIZE]
        )
        active_count = run_grid.count_active_runs(group)
        devices = client.devices()
        principal = request_context.get_principal(client)
        is_owner = principal.can_modify(group.owner)
        return (
            run_grid.build_group_progress(group),
            queue_status.build_stalled_alert(client, devices, group=group_id),
            build_rows(group, runs, principal, devices),
            run_ids if has_deletions else no_update,
            page_count,
            no_update if current_page == page else current_page,
            no_update if group.revision == rendered_revision else group.revision,
            not active_count,
            common.get_display_style(is_owner and active_count),
            common.get_display_style(is_owner and not active_count and group.counts.get("succeeded")),
        )

    @app.callback(
        Output("manage-request", "data"),
        Input("group-cancel", "n_clicks"),
        State("group-id", "data"),
        prevent_initial_call=True,
    )
    def request_cancellation(_: int, group_id: str) -> dict[str, Any]:
        active_ids = [run.id for run in client.group_results(group_id).runs if run.status in ACTIVE_STATUSES]
        return {"action": "cancel", "runs": active_ids, "group": group_id}


def _register_findings_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("group-findings", "children"),
        Output("group-digest", "data"),
        Input("group-revision", "data"),
        State("group-id", "data"),
        State("group-digest", "data"),
    )
    def render_findings(_: int, group_id: str, rendered_digest: str | None) -> Any:
        group_results = client.group_results(group_id)
        digest = group_cards.compute_digest(group_results.projection, group_results.drop_off)
        if digest == rendered_digest:
            return no_update
        cards = [
            *group_cards.build_seed_cards(group_id, group_results.projection),
            group_cards.build_drop_off_card(group_results.drop_off),
        ]
        return cards, digest

    @app.callback(
        Output("group-compare", "children"),
        Output("group-compare", "disabled"),
        Input("manage-selected", "data"),
        Input("group-run-ids", "data"),
    )
    def update_compare_button(selected_ids: list[str], run_ids: list[str]) -> tuple[str, bool]:
        label, compared_ids = get_compare_button_state(run_ids, selected_ids)
        return label, not compared_ids

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Input("group-compare", "n_clicks"),
        State("manage-selected", "data"),
        State("group-run-ids", "data"),
        prevent_initial_call=True,
    )
    def open_comparison(clicks: int | None, selected_ids: list[str], run_ids: list[str]) -> Any:
        return build_compare_path(get_compare_button_state(run_ids, selected_ids)[1]) if clicks else no_update
