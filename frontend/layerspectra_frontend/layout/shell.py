"""The shell around every page: the header, the error banners and the stores that all pages share."""

import logging

import dash_mantine_components as dmc
from dash import Dash, Input, Output, dcc, html, page_container, set_props

from layerspectra.errors import LayerSpectraError
from layerspectra_frontend.components import theme
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.layout import header

UNEXPECTED_ERROR_MESSAGE = (
    "This page may be incomplete or out of date. Reloading may help; the server's log has details."
)
PAGE_CONTENT_ID = "page-content"  # a callback may replace its children with a message page
logger = logging.getLogger(__name__)


def build_layout() -> Component:
    banners = [
        html.Div(
            "The server is not responding, so this page may be out of date.", id="offline", role="status"
        ),
        dmc.Alert(
            id="error-banner",
            title="Something went wrong",
            color="red",
            radius=0,
            hide=True,
            withCloseButton=True,
            closeButtonLabel="Dismiss",
            className="wrap",
        ),
    ]
    return dmc.MantineProvider(
        [
            dcc.Location(id="location", refresh=False),
            dcc.Store(id="destination"),  # a page writes a path here to navigate to it
            dcc.Store(id="window-focus"),  # changes when the window regains focus
            html.Button("Skip to the content", id="skip", className="skip"),
            header.build_layout(),
            html.Div(banners, className="banners"),
            html.Main(page_container, id="page", className="column", tabIndex="-1"),
        ],
        theme=theme.MANTINE_THEME,
        defaultColorScheme="auto",
    )


def get_error_message(error: Exception) -> str:
    """Return the message of a `LayerSpectraError`. Log any other error, and return a generic message."""
    if isinstance(error, LayerSpectraError):
        return str(error)
    logger.error("The dashboard failed", exc_info=error)
    return UNEXPECTED_ERROR_MESSAGE


def show_error_banner(error: Exception) -> None:
    """Display the error of a failed callback, which would otherwise leave no trace on the page."""
    set_props("error-banner", {"children": get_error_message(error), "hide": False})


def register_callbacks(app: Dash) -> None:
    # A link to #page would trigger the router, which would rebuild the page.
    app.clientside_callback(
        "() => { document.getElementById('page').focus(); }",
        Input("skip", "n_clicks"),
        prevent_initial_call=True,
    )
    app.clientside_callback(
        "path => { location.assign(site.addPathPrefix(path)); }",
        Input("destination", "data"),
        prevent_initial_call=True,
    )
    app.clientside_callback(
        "() => true", Output("error-banner", "hide"), Input("location", "pathname"), prevent_initial_call=True
    )
