"""The page header: navigation, theme toggle and account menu."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, html

from layerspectra.client import Client
from layerspectra.schemas.api import Principal
from layerspectra_frontend import request_context
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

NAVIGATION_LINKS = {
    "/": "Runs",
    "/compare": "Compare",
    "/views": "Views",
    "/data": "Data",
    "/workers": "Workers",
}


def _build_brand() -> list[Component]:
    return [html.Img(src=request_context.add_prefix("/assets/logo.svg"), alt=""), "LayerSpectra"]


def build_layout() -> Component:
    """Build the static part of the header. A callback adds the parts that depend on the principal."""
    label_props: dict[str, Any] = {"aria-label": "Switch between the light and dark themes"}
    toggle = dmc.ColorSchemeToggle(
        id="scheme",
        lightIcon=html.Span(className="scheme-icon moon"),
        darkIcon=html.Span(className="scheme-icon sun"),
        variant="default",
        size=36,
        **label_props,
    )
    row = [
        html.Div(html.Span(_build_brand(), className="brand"), id="header-navigation", className="contents"),
        html.Div([toggle, html.Div(id="header-account", className="contents")], className="header-actions"),
    ]
    return html.Header(html.Div(row, className="column"), className="site-header")


def _build_account_menu(principal: Principal) -> Component:
    if not principal.name:
        return None
    # For arrow-key navigation.
    menu_item_props: dict[str, Any] = {"role": "menuitem", "data-menu-item": "true"}
    sign_out_form = html.Form(
        html.Button("Sign out", type="submit", className="sign-out", **menu_item_props),
        action=request_context.add_prefix("/signout"),
        method="post",
    )
    label = [html.Span(principal.name[0], className="initial"), html.Span(principal.name, className="name")]
    label_props: dict[str, Any] = {"aria-label": f"Signed in as {principal.name}"}
    description = f"Signed in as {principal.name}" + (" (admin)" if principal.role == "admin" else "")
    return dmc.Menu(
        [
            dmc.MenuTarget(html.Button(label, className="account", **label_props)),
            dmc.MenuDropdown([dmc.MenuLabel(description, className="wrap"), sign_out_form]),
        ],
        position="bottom-end",
        shadow="md",
        width=240,
    )


def build_navigation(principal: Principal) -> tuple[list[Component], list[Component]]:
    """Return the components before and after the theme toggle."""
    brand = common.build_link(
        _build_brand(), request_context.get_home_path(principal) or "/", className="brand"
    )
    if principal.role == "guest":
        sign_in_link = html.A(
            "Sign in", id="sign-in", href=request_context.add_prefix("/signin"), className="button quiet"
        )
        return [brand], [sign_in_link]
    links = [common.build_link(name, path, id={"section": path}) for path, name in NAVIGATION_LINKS.items()]
    nav = html.Nav([*links, html.A("API", href=request_context.add_prefix("/docs"), target="_blank")])
    return [brand, nav], [common.build_link_button("New run", "/new"), _build_account_menu(principal)]


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("header-navigation", "children"), Output("header-account", "children"), Input("page", "id")
    )
    def render_navigation(_: str) -> tuple[list[Component], list[Component]]:
        return build_navigation(request_context.get_principal(client))

    app.clientside_callback(
        """(_, links) => {
            const path = site.getPath();
            const section = /^\\/(runs|groups)\\b/.test(path) ? "/" : "/" + path.split("/")[1];
            return links.map(link => link.section === section ? "page" : "false");
        }""",
        Output({"section": ALL}, "aria-current"),
        Input("location", "pathname"),
        Input({"section": ALL}, "id"),
    )
