"""The run list's dialog that imports a delve log or starts a phd-lab config."""

import zlib
from base64 import b64decode
from pathlib import PurePath
from time import time
from typing import Any

import dash_mantine_components as dmc
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update, set_props

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError
from layerspectra.importers import delve, phd_lab
from layerspectra.importers.delve_log import MAX_BYTES
from layerspectra.spec import Sweep, parse_json
from layerspectra.text import format_count
from layerspectra_frontend.components import common, modal
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import spec_import
from layerspectra_frontend.forms.controls import DESCRIPTION_BELOW_PROPS

MAX_COMPRESSED_BYTES = 700_000  # stays below the request size limit after base64 encoding
DESCRIPTION = (
    "A delve CSV log becomes a run. A phd-lab JSON config becomes sweeps, which you confirm before they "
    "start."
)


def build_button() -> Component:
    """Build the Import button and its dialog.

    The page must have the store `manage-done`, written on success.
    """
    log_inputs = [
        dmc.TextInput(
            id="import-delta",
            label="Delta",
            description="The tracker's sat_threshold, which a log does not record.",
            value=str(delve.DEFAULT_DELTA),
            **DESCRIPTION_BELOW_PROPS,
        ),
        dmc.TextInput(
            id="import-widths",
            label="Widths",
            description="The width of each layer, in order, if the log has only saturation.",
            placeholder="Such as 64, 128, 10",
            **DESCRIPTION_BELOW_PROPS,
        ),
    ]
    body = [
        dmc.Text(DESCRIPTION, size="sm"),
        dmc.Fieldset(dmc.SimpleGrid(log_inputs, cols={"base": 1, "xs": 2}), legend="For a log"),
        dmc.Group(dmc.Button("Choose a file", id="import-select"), justify="end"),
        html.Div(id="import-result", className="hide-empty", role="status"),
    ]
    return html.Div(
        [
            dmc.Button("Import", id=modal.make_toggle_id("import-dialog"), variant="default"),
            modal.build_modal(
                "import-dialog",
                dmc.Stack(body, gap="sm"),
                title="Import from delve or phd-lab",
                size=720,
            ),
            dcc.Store(id="import-file"),
            dcc.Store(id="import-limits", data={"file": MAX_BYTES, "compressed": MAX_COMPRESSED_BYTES}),
        ],
        className="contents",
    )


def _decompress_file(content: str) -> bytes:
    if len(compressed := b64decode(content)) > MAX_COMPRESSED_BYTES:
        raise LayerSpectraError("The file is too large to upload here. Use: layerspectra import-delve FILE")
    return zlib.decompressobj().decompress(compressed, MAX_BYTES + 1)


def _build_error_alert(title: str, error: Exception) -> Component:
    return dmc.Alert(str(error), title=title, color="red", className="wrap user-note")


def _import_log(client: Client, content: bytes, name: str, delta: str, widths: str) -> Component:
    report, notes = delve.convert_log(content, name, delta, delve.parse_widths(widths))
    run = client.send(report)
    set_props("manage-done", {"data": time()})
    link = dmc.Group(common.build_link_button("Open the run", f"/runs/{run.id}"), justify="end", mt="xs")
    return dmc.Alert(
        [common.build_notes(notes), link], title=f"Imported {run.name}", color="teal", className="wrap"
    )


def _preview_config(content: bytes, name: str) -> Component:
    sweeps, notes = phd_lab.convert_config(spec_import.parse_document(content), name)
    start_button = dmc.Button(
        f"Start {format_count(sum(sweep.run_count for sweep in sweeps), 'run')}", id="import-start"
    )
    body = [
        *(dmc.Text(f"{phd_lab.describe_sweep(sweep)}.", size="sm") for sweep in sweeps),
        common.build_notes(notes),
        dmc.Group(start_button, justify="end", mt="xs"),
        dcc.Store(id="import-sweeps", data=[sweep.model_dump(mode="json") for sweep in sweeps]),
    ]
    return dmc.Alert(body, title=f"{name}: nothing has started yet", className="wrap")


def register_callbacks(app: Dash, client: Client) -> None:
    app.clientside_callback(
        ClientsideFunction("importRun", "selectFile"),
        Input("import-select", "n_clicks"),
        State("import-limits", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("import-result", "children"),
        Input("import-file", "data"),
        State("import-delta", "value"),
        State("import-widths", "value"),
        running=[(Output("import-select", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def import_file(file: dict[str, str], delta: str, widths: str | None) -> Component:
        path = PurePath(file["name"])
        try:
            content = _decompress_file(file["content"])
            if path.suffix.lower() == ".json":
                return _preview_config(content, path.stem)
            return _import_log(client, content, path.stem, delta, widths or "")
        except LayerSpectraError as error:
            return _build_error_alert(f"{path.name} was not imported", error)

    @app.callback(
        Output("import-result", "children", allow_duplicate=True),
        Input("import-start", "n_clicks"),
        State("import-sweeps", "data"),
        running=[(Output("import-select", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def submit_sweeps(clicks: int | None, sweeps: list[dict[str, Any]]) -> Any:
        if clicks != 1:  # a second click would submit the sweeps again
            return no_update
        try:
            groups = phd_lab.submit_sweeps(client, list(map(Sweep.model_validate, sweeps)))
        except LayerSpectraError as error:
            return _build_error_alert("The runs were not started", error)
        set_props("manage-done", {"data": time()})
        links = [common.build_link(group.name, f"/groups/{group.id}", size="sm") for group in groups]
        return dmc.Alert(dmc.Stack(links, gap=2), title="Queued", color="teal", className="wrap")

    @app.callback(
        Output("new-load-alert", "children", allow_duplicate=True),
        Input("new-source", "children"),
        State("new-preset", "value"),
        State("new-file", "data"),
        prevent_initial_call=True,
    )
    def show_config_notes(source_note: Any, preset: str | None, file: dict[str, str] | None) -> Any:
        """Display the conversion notes if the new-run form was just filled from a phd-lab config."""
        if preset or not (
            source_note and file and phd_lab.is_config(document := parse_json(b64decode(file["content"])))
        ):
            return no_update
        notes = common.build_notes(phd_lab.convert_config(document).notes)
        return dmc.Alert(notes, title="How this differs from phd-lab", color="yellow", mt="sm")
