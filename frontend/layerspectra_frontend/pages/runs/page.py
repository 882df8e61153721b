"""The home page: the groups and all runs, filtered, sorted and paginated by the server."""

from datetime import UTC, datetime
from math import ceil
from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update

from layerspectra.client import Client
from layerspectra.schemas.api import MAX_COMPARED_RUNS, Group, Run, RunQuery, SortColumn
from layerspectra.schemas.results import ACTIVE_STATUSES, Status
from layerspectra.spec import get_model_title
from layerspectra.spec.model_catalog import MODELS
from layerspectra.text import format_count
from layerspectra_frontend import request_context
from layerspectra_frontend.comparison.query_string import build_compare_path
from layerspectra_frontend.components import common, permissions, queue_status, run_grid
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.dialogs import import_run, manage_runs
from layerspectra_frontend.pages.runs import filters
from layerspectra_frontend.pages.runs.filters import PAGE_SIZE

LATEST_RUN_COUNT = 3
GROUP_PAGE_SIZE = 5


def build_layout(client: Client, search: str = "") -> Component:
    recent = client.runs(limit=PAGE_SIZE)
    latest = [run for run in recent if run.status not in ("failed", "cancelled")][:LATEST_RUN_COUNT][::-1]
    if not recent:
        welcome_text = [
            dmc.Title("See what each layer of a network does", order=1, size="h2", ta="center"),
            dmc.Text(
                "Train a model, and find the layers that do no work. The defaults take under a minute.",
                c="dimmed",
                ta="center",
            ),
        ]
        actions = dmc.Group(
            [common.build_link_button("Start your first run", "/new"), import_run.build_button()]
        )
        return dmc.Stack([*welcome_text, actions, dcc.Store(id="manage-done")], align="center", py=100)
    query, invalid_keys = filters.parse_query(search)
    page, direction = filters.get_page_number(query), "desc" if query.descending else "asc"
    columns = run_grid.build_columns(
        after=[run_grid.build_column("Submitted", 120, field="submitted", colId="created_at")]
    )
    sort_directions = {key: direction if key == query.sort else None for key in get_args(SortColumn)}
    invalid_message = f"The URL has invalid values, which were ignored: {', '.join(invalid_keys)}."
    footer = [
        dmc.Text(id="runs-total", size="sm", c="dimmed", **{"aria-live": "polite"}),
        run_grid.build_pagination("runs-page", page, page),
    ]
    return dmc.Stack(
        [
            common.build_heading("Runs", None, import_run.build_button()),
            dmc.Alert(invalid_message, color="yellow") if invalid_keys else None,
            html.Div(id="runs-stalled", className="hide-empty"),
            _build_compare_prompt(latest) if len(latest) > 1 else None,
            common.build_card(
                html.Div(id="runs-groups"),
                dmc.Button("Older groups", id="runs-more", variant="subtle", size="xs", display="none"),
                id="runs-groups-card",
                display="none",
            ),
            common.build_card(
                _build_filters(client, query, recent),
                manage_runs.build_toolbar(
                    dmc.Button("Compare selected", id="runs-compare", size="xs", disabled=True)
                ),
                run_grid.build_grid("runs-table", columns, "No run matches.", sort_directions),
                dmc.Group(footer, justify="space-between", mt="sm"),
            ),
            manage_runs.build_dialog(),
            dcc.Store(id="runs-sort", data=query.model_dump(include=set(filters.SORT_KEYS))),
            dcc.Store(id="runs-path"),
            dcc.Store(id="runs-groups-state"),
            dcc.Interval(id="runs-poll", interval=2 * common.POLL_MILLISECONDS),
        ]
    )


def _build_filters(client: Client, query: RunQuery, recent: list[Run]) -> Component:
    """Build the filters.

    The menus list the built-in models, this server's datasets, and those of `recent`.
    """

    def build_filter(component_type: Any, key: str, label: str, **props: Any) -> Component:
        props |= {"aria-label": label, "value": getattr(query, key)}
        return component_type(id={"filter": key}, placeholder=label, **props)

    def build_menu(key: str, label: str, labels: dict[str, str]) -> Component:
        value = getattr(query, key)
        is_multiple = isinstance(value, list)
        # A value from the URL is listed even if no run has it, or the filter could not be cleared.
        labels = labels | {
            option: labels.get(option, option) for option in (value if is_multiple else [value]) if option
        }
        return build_filter(
            dmc.MultiSelect if is_multiple else dmc.Select,
            key,
            label,
            data=[{"value": option, "label": title} for option, title in labels.items()],
            searchable=True,
            clearable=not is_multiple,
            clearButtonProps={"aria-label": f"Clear {label.lower()}"},
            nothingFoundMessage="None",
        )

    models = [*MODELS, *(run.spec.model.name for run in recent)]
    datasets = {info.name: info.title for info in client.datasets()}
    external_datasets = {
        run.spec.data.name: run.spec.data.name for run in recent if run.spec.data.name not in datasets
    }
    controls = [
        build_filter(dmc.TextInput, "search", "Search", debounce=250, inputProps={"maxLength": 200}),
        build_menu("status", "Status", {status: status.capitalize() for status in get_args(Status)}),
        build_menu("model", "Model", {name: get_model_title(name) for name in models}),
        build_menu("dataset", "Dataset", datasets | external_datasets),
        build_menu("tags", "Tags", {tag: tag for tag in client.tags()}),
        build_menu("group", "Group", {group.id: group.name for group in client.groups()}),
    ]
    return html.Div(controls, className="run-filters", role="search")


def _build_compare_prompt(latest: list[Run]) -> Component:
    titles = (run.spec.model_title if run.origin == "server" else run.name for run in latest)
    models = ", ".join(dict.fromkeys(titles))
    text_block = [
        dmc.Text(f"See {models} side by side", fw=600),
        dmc.Text("The plots fill in as the runs train.", size="sm", c="dimmed")
        if not common.are_all_finished(latest)
        else None,
    ]
    button = common.build_link_button(
        f"Compare the latest {len(latest)} runs", build_compare_path([run.id for run in latest])
    )
    return common.build_card(
        dmc.Group([dmc.Stack(text_block, gap=0), button], justify="space-between"),
        bg="var(--mantine-primary-color-light)",
    )


def _build_group_table(groups: list[Group], ages: list[str]) -> Component:
    rows = [
        [
            [
                common.build_link(group.name, f"/groups/{group.id}", size="sm"),
                html.Small(permissions.format_owner(group.owner)),
            ],
            run_grid.build_group_progress(group),
            submitted,
        ]
        for group, submitted in zip(groups, ages, strict=True)
    ]
    return common.build_table(["Group", "Runs", "Submitted"], rows)


def register_callbacks(app: Dash, client: Client) -> None:
    _register_run_callbacks(app, client)
    _register_group_callbacks(app, client)
    _register_compare_callbacks(app)


def _register_run_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("runs-table", "rowData"),
        Output("runs-total", "children"),
        Output("runs-page", "total"),
        Output("runs-page", "value"),
        Output("runs-path", "data"),
        Output("runs-stalled", "children"),
        Output("runs-poll", "disabled"),
        Input("runs-poll", "n_intervals"),
        Input("manage-done", "data"),
        Input("window-focus", "data"),  # polling stops once every run has finished
        Input("runs-page", "value"),
        Input("runs-sort", "data"),
        Input({"filter": ALL}, "value"),
        State("runs-path", "data"),
    )
    def poll_runs(
        _: int,
        _done: Any,
        _focus: Any,
        page: int,
        order: dict[str, Any],
        _filter_values: Any,
        previous_path: str | None,
    ) -> Any:
        values = {control["id"]["filter"]: control.get("value") for control in ctx.inputs_list[-1]} | order
        # Requested before the page, so that a run that finishes in between is still rendered as finished.
        active_count = client.search_runs({"status": list(ACTIVE_STATUSES), "limit": 1}).total
        query, run_page = filters.fetch_page(client, values, page, previous_path)
        devices = client.devices()
        path = filters.format_path(query)
        current_page = filters.get_page_number(query)
        range_text = (
            f"{query.offset + 1:,} to {query.offset + len(run_page.runs):,} of "
            if run_page.total > PAGE_SIZE
            else ""
        )
        return (
            [
                run_grid.build_row(run, request_context.get_principal(client), devices, datetime.now(UTC))
                for run in run_page.runs
            ],
            range_text + format_count(run_page.total, "run"),
            max(ceil(run_page.total / PAGE_SIZE), 1),
            no_update if current_page == page else current_page,
            no_update if path == previous_path else path,
            queue_status.build_stalled_alert(client, devices),
            not active_count,
        )

    app.clientside_callback(
        ClientsideFunction("navigation", "replacePath"),
        Input("runs-path", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output({"filter": "tags"}, "data"),
        Input("manage-done", "data"),
        State({"filter": "tags"}, "value"),
        prevent_initial_call=True,
    )
    def refresh_tag_options(_: Any, selected_tags: list[str]) -> list[str]:
        return list(dict.fromkeys([*client.tags(), *selected_tags]))


def _register_group_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("runs-groups", "children"),
        Output("runs-groups-state", "data"),
        Output("runs-groups-card", "display"),
        Output("runs-more", "display"),
        Input("runs-poll", "n_intervals"),
        Input("manage-done", "data"),
        Input("window-focus", "data"),
        Input("runs-more", "n_clicks"),
        State("runs-groups-state", "data"),
    )
    def poll_groups(
        _: int, _done: Any, _focus: Any, clicks: int | None, rendered_state: list[Any] | None
    ) -> Any:
        groups: list[Group] = []
        for page in range(1 + (clicks or 0)):
            fetched = client.groups(limit=GROUP_PAGE_SIZE + 1, offset=page * GROUP_PAGE_SIZE)
            groups += [group for group in fetched[:GROUP_PAGE_SIZE] if any(group.counts.values())]
        ages = [run_grid.format_age(group.created_at, datetime.now(UTC)) for group in groups]
        state = [ages, [[group.id, group.counts] for group in groups], len(fetched)]
        if state == rendered_state:
            return no_update
        has_more = len(fetched) > GROUP_PAGE_SIZE
        return (
            _build_group_table(groups, ages),
            state,
            common.get_display_style(groups or has_more),
            common.get_display_style(has_more),
        )


def _register_compare_callbacks(app: Dash) -> None:
    app.clientside_callback(
        f"""selected => selected.length > {MAX_COMPARED_RUNS}
            ? [true, "Compare up to {MAX_COMPARED_RUNS}"] : [!selected.length, "Compare selected"]""",
        Output("runs-compare", "disabled"),
        Output("runs-compare", "children"),
        Input("manage-selected", "data"),
    )

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Input("runs-compare", "n_clicks"),
        State("manage-selected", "data"),
        prevent_initial_call=True,
    )
    def open_comparison(clicks: int | None, selected_ids: list[str]) -> Any:
        return build_compare_path(selected_ids) if clicks else no_update
