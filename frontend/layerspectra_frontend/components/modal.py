"""Modal dialogs, and the one callback that opens and closes them."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input

from layerspectra_frontend.components.common import Component


def build_modal(dialog_id: str, content: Component, **props: Any) -> Component:
    return dmc.Modal(content, id=dialog_id, closeButtonProps={"aria-label": "Close"}, **props)


def make_toggle_id(dialog_id: str, opened: bool = True) -> dict[str, Any]:
    """Return the ID of a button that opens the dialog `dialog_id`, or closes it if `opened` is false."""
    return {"dialog": dialog_id, "opened": opened}


def register_callbacks(app: Dash) -> None:
    app.clientside_callback(
        ClientsideFunction("modal", "toggle"),
        Input({"dialog": ALL, "opened": ALL}, "n_clicks"),
        prevent_initial_call=True,
    )
