"""The list of saved views, at `/views`."""

from collections.abc import Mapping
from datetime import UTC, datetime
from http import HTTPStatus
from math import ceil
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, ctx, dcc, no_update

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import Principal, SavedView
from layerspectra.text import format_count
from layerspectra_frontend import request_context
from layerspectra_frontend.components import common, modal, permissions, run_grid
from layerspectra_frontend.components.common import Component

PAGE_SIZE = 20
MAX_LISTED_RUNS = 4
DEFAULT_TITLE = "Untitled view"
SUBTITLE = "Comparisons that were saved with Share. A link is read-only, and works until it is revoked."


def build_layout(client: Client) -> Component:
    cards, page_count = _build_page(client, 1)
    buttons = [
        dmc.Button(
            "No, keep it",
            id=modal.make_toggle_id("views-dialog", opened=False),
            variant="default",
            **{"data-autofocus": True},
        ),
        dmc.Button("Yes, revoke", id="views-revoke", color="red"),
    ]
    confirmation = [
        dmc.Text(id="views-confirmation", size="sm", className="wrap"),
        dmc.Group(buttons, justify="end", gap="xs", mt="md"),
    ]
    return dmc.Stack(
        [
            common.build_heading("Views", SUBTITLE),
            dmc.Stack(cards, id="views-list", gap="sm"),
            dmc.Pagination(id="views-page", total=page_count, value=1, hideWithOnePage=True, size="sm"),
            modal.build_modal("views-dialog", confirmation, title="Revoke this link?"),
            dcc.Store(id="views-token"),
        ]
    )


def _build_page(client: Client, page_number: int) -> tuple[list[Component], int]:
    """Return the cards of page `page_number`, clamped to the last page, and the page count."""
    if not (views := client.views()):
        message = dmc.Text("No saved views. Compare some runs, then click Share.", c="dimmed", ta="center")
        content = dmc.Stack(
            [message, common.build_link_button("Compare", "/compare")], align="center", py="xl"
        )
        return [common.build_card(content)], 1
    page_count = ceil(len(views) / PAGE_SIZE)
    start = (min(page_number, page_count) - 1) * PAGE_SIZE
    page_views = views[start : start + PAGE_SIZE]
    run_ids = list({run_id for view in page_views for run_id in view.runs})
    run_names = {run.id: run.name for run in run_grid.fetch_runs_in_order(client, run_ids)}
    principal, now = request_context.get_principal(client), datetime.now(UTC)
    return [build_view_card(view, run_names, principal, now) for view in page_views], page_count


def build_view_card(
    view: SavedView, run_names: Mapping[str, str], principal: Principal, now: datetime
) -> Component:
    """Build the card of one view. `run_names` maps the ID of each run that still exists to its name."""
    title, names = (
        view.title or DEFAULT_TITLE,
        [run_names[run_id] for run_id in view.runs if run_id in run_names],
    )
    listed_names = names[:MAX_LISTED_RUNS]
    if len(names) > MAX_LISTED_RUNS:
        listed_names.append(f"and {len(names) - MAX_LISTED_RUNS} more")
    deleted_count = len(view.runs) - len(names)
    metadata = [
        run_grid.format_age(view.created_at, now),
        permissions.format_owner(view.owner),
        format_count(len(view.runs), "run"),
        f"{deleted_count} deleted" if deleted_count else None,
    ]
    description = [
        dmc.Title(dmc.Anchor(title, href=view.url, inherit=True), order=2, size="h5"),
        dmc.Text(view.note, size="sm", lineClamp=4, style={"whiteSpace": "pre-line"}) if view.note else None,
        dmc.Text(" · ".join(listed_names), size="xs", c="dimmed"),
        dmc.Text(" · ".join(filter(None, metadata)), size="xs", c="dimmed"),
    ]
    button_props: dict[str, Any] = {"size": "xs", "variant": "default"}
    buttons = [
        dmc.CopyButton(
            "Copy link", id={"view-link": view.url}, value="", copiedChildren="Copied", **button_props
        )
    ]
    if principal.can_modify(view.owner):
        buttons.append(
            dmc.Button(
                "Revoke", id={"revoke": view.token}, **button_props, **{"aria-label": f"Revoke {title}"}
            )
        )
    row = [
        dmc.Stack(description, gap=4, flex="1 1 280px", miw=0, className="wrap"),
        dmc.Group(buttons, gap="xs"),
    ]
    return common.build_card(dmc.Group(row, align="start"))


def register_callbacks(app: Dash, client: Client) -> None:
    app.clientside_callback(
        "ids => ids.map(id => location.origin + id['view-link'])",
        Output({"view-link": ALL}, "value"),
        Input({"view-link": ALL}, "id"),
    )

    @app.callback(
        Output("views-confirmation", "children"),
        Output("views-token", "data"),
        Output("views-dialog", "opened", allow_duplicate=True),
        Input({"revoke": ALL}, "n_clicks"),
        prevent_initial_call=True,
    )
    def confirm_revocation(_clicks: list[int | None]) -> Any:
        if len(ctx.triggered) != 1 or not ctx.triggered[0]["value"]:
            return no_update
        token = ctx.triggered_id["revoke"]
        title = next((view.title for view in client.views() if view.token == token), "") or DEFAULT_TITLE
        return f"The link to “{title}” will stop working for everyone. Its runs are not deleted.", token, True

    @app.callback(
        Output("views-list", "children"),
        Output("views-page", "total"),
        Output("views-page", "value"),
        Output("views-dialog", "opened"),
        Input("views-page", "value"),
        Input("views-revoke", "n_clicks"),
        State("views-token", "data"),
        prevent_initial_call=True,
    )
    def update_list(
        page_number: int, _clicks: int | None, token: str | None
    ) -> tuple[list[Component], int, int, bool]:
        if token and ctx.triggered_id == "views-revoke":
            try:
                client.revoke_view(token)
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:  # 404 means that another window already revoked it
                    raise
        cards, page_count = _build_page(client, page_number)
        return cards, page_count, min(page_number, page_count), False
