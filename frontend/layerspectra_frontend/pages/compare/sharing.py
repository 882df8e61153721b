"""The Share and Export controls of the compare page, which act on the view in the store `compare-view`."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, ctx, dcc, html, no_update
from pydantic import ValidationError

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import Principal
from layerspectra.schemas.view import MAX_NOTE_LENGTH
from layerspectra.spec import get_field_errors
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra_frontend.comparison.query_string import parse_view
from layerspectra_frontend.components import common, modal, run_grid
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.exports.dispatch import ALL_RUNS_DELETED_MESSAGE, export_view

EXPORT_FORMATS = {  # (label, description) by file extension
    "html": ("HTML file", "Opens offline, with interactive plots"),
    "csv": ("CSV", "A row for each run, layer and measure"),
    "json": ("JSON", "The same rows, with each run's spec and findings"),
}
# The (title, text) that says who can open a link, on a server without and with authentication.
LOCAL_ACCESS_NOTICE = (
    "The link works on this machine only",
    "This server listens on a loopback address, so a colleague needs an SSH tunnel to it.",
)
PUBLIC_ACCESS_NOTICE = (
    "Anyone with the link can open it",
    "If they can reach this server, they see these runs without signing in, and nothing else.",
)


def build_actions(is_saved: bool, principal: Principal) -> Component:
    """Build the Export menu, and the Share button unless the page shows a saved view."""
    items = [
        dmc.MenuItem(
            [label, dmc.Text(description, size="xs", c="dimmed")], id={"export": extension, "source": "menu"}
        )
        for extension, (label, description) in EXPORT_FORMATS.items()
    ]
    menu = dmc.Menu(
        [
            dmc.MenuTarget(dmc.Button("Export", id="export-open", variant="default")),
            dmc.MenuDropdown(
                [*items, dmc.MenuDivider(), dmc.MenuLabel("Each plot's toolbar saves SVG and PNG.")]
            ),
        ],
        position="bottom-end",
        shadow="md",
    )
    error_dialog = modal.build_modal("export-error", None, title="The export failed")
    share_controls = (
        [] if is_saved else [dmc.Button("Share", id="share-open"), _build_share_dialog(principal)]
    )
    return html.Div(
        [menu, *share_controls, error_dialog, dcc.Download(id="export-file")], className="contents"
    )


def _build_share_dialog(principal: Principal) -> Component:
    form = [
        dmc.TextInput(
            id="share-title",
            label="Title",
            placeholder="Optional",
            value="",
            inputProps={"maxLength": MAX_NAME_LENGTH, "data-autofocus": True},
        ),
        dmc.Textarea(
            id="share-note",
            label="Note",
            placeholder="What should the reader look at?",
            value="",
            autosize=True,
            minRows=3,
            maxRows=10,
            inputProps={"maxLength": MAX_NOTE_LENGTH},
        ),
        dmc.Group(dmc.Button("Create link", id="share-create"), justify="end"),
    ]
    link_controls = [
        dmc.TextInput(id="share-link", value="", readOnly=True, flex=1, **{"aria-label": "Link"}),
        dmc.CopyButton("Copy", id="share-copy", value="", copiedChildren="Copied"),
    ]
    result = [
        dmc.Group(link_controls, gap="xs"),
        dmc.Text(
            ["You can find or revoke it under ", common.build_link("Views", "/views", size="sm"), "."],
            size="sm",
        ),
    ]
    access_title, access_text = PUBLIC_ACCESS_NOTICE if principal.name else LOCAL_ACCESS_NOTICE
    access_notice = [
        dmc.Text(f"{access_text} The HTML file opens anywhere, even offline.", size="sm"),
        dmc.Button(
            "Download the HTML file",
            id={"export": "html", "source": "dialog"},
            variant="default",
            size="xs",
            mt="xs",
        ),
    ]
    body = [
        dmc.Text(
            "The link shows these runs with the current options, and is read-only.", size="sm", c="dimmed"
        ),
        dmc.Stack(form, id="share-form", gap="sm"),
        dmc.Stack(result, id="share-result", gap="xs", display="none"),
        html.Div(id="share-error", className="hide-empty"),
        dmc.Alert(access_notice, title=access_title),
        dcc.Store(id="share-path"),
    ]
    return modal.build_modal(
        "share-dialog", dmc.Stack(body, gap="sm"), title="Share this comparison", size="lg"
    )


def save_view(client: Client, view: dict[str, Any], title: str, note: str) -> str:
    """Save `view` without its deleted runs, which the page does not show either. Return the link's path."""
    run_ids = [run.id for run in run_grid.fetch_runs_in_order(client, view["runs"])]
    if not run_ids:
        raise LayerSpectraError(ALL_RUNS_DELETED_MESSAGE)
    return client.share(**view | {"runs": run_ids, "title": title, "note": note}).url


def register_callbacks(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    for button_id in ("share-open", "export-open"):
        app.clientside_callback(
            "view => !view?.runs?.length",
            Output(button_id, "disabled"),
            Input("compare-view", "data"),
            Input(button_id, "id"),
        )
    _register_share_callbacks(app, client)
    _register_export_callback(app, client, results_at)


def _register_share_callbacks(app: Dash, client: Client) -> None:
    # Opening the dialog clears the previous link, since the view may have changed.
    app.clientside_callback(
        "clicks => clicks ? [true, null, null] : dash_clientside.no_update",
        Output("share-dialog", "opened"),
        Output("share-path", "data", allow_duplicate=True),
        Output("share-error", "children", allow_duplicate=True),
        Input("share-open", "n_clicks"),
        prevent_initial_call=True,
    )
    # The browser adds the origin, because the server would have to trust the Host header for it.
    app.clientside_callback(
        """path => {
            const link = path ? location.origin + path : "";
            if (path) setTimeout(() => document.getElementById("share-link")?.select(), 100);
            return [link, link, path ? "none" : "flex", path ? "flex" : "none"];
        }""",
        Output("share-link", "value"),
        Output("share-copy", "value"),
        Output("share-form", "display"),
        Output("share-result", "display"),
        Input("share-path", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("share-path", "data"),
        Output("share-error", "children"),
        Input("share-create", "n_clicks"),
        Input("share-title", "n_submit"),
        State("compare-view", "data"),
        State("share-title", "value"),
        State("share-note", "value"),
        running=[(Output("share-create", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def create_link(
        click_count: int | None, submit_count: int | None, view: dict[str, Any], title: str, note: str
    ) -> Any:
        if not (click_count or submit_count):
            return no_update
        try:
            return save_view(client, view, title or "", note or ""), None
        except LayerSpectraError as error:
            return None, common.build_error_alert("The link was not created", str(error))


def _register_export_callback(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    @app.callback(
        Output("export-file", "data"),
        Output("export-error", "children"),
        Output("export-error", "opened"),
        Input({"export": ALL, "source": ALL}, "n_clicks"),
        State("compare-view", "data"),
        State("share-title", "value", allow_optional=True),
        State("share-note", "value", allow_optional=True),
        running=[(Output("export-open", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def download_export(
        _clicks: list[int | None], view: dict[str, Any], title: str | None, note: str | None
    ) -> Any:
        if len(ctx.triggered) != 1 or not ctx.triggered[0]["value"]:
            return no_update
        overrides = {key: text for key, text in (("title", title), ("note", note)) if text}
        try:
            file = export_view(client, results_at, parse_view(view | overrides), ctx.triggered_id["export"])
        except ValidationError as error:
            return no_update, " ".join(get_field_errors(error.errors()).values()), True
        except LayerSpectraError as error:
            return no_update, str(error), True
        return file._asdict(), no_update, no_update
