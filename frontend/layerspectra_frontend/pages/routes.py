"""Registers the pages with Dash Pages.

Dash's page registry is global to the process. The registered layouts therefore hold no state: each gets the
client from the Flask app that handles the request, so several dashboards can share the registry.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any
from urllib.parse import urlencode

from dash import html, register_page

from layerspectra.client import ApiError, Client
from layerspectra_frontend import request_context
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.layout import shell
from layerspectra_frontend.pages import group, views, workers
from layerspectra_frontend.pages.compare import page as compare_page
from layerspectra_frontend.pages.datasets import detail as dataset_page
from layerspectra_frontend.pages.datasets import page as datasets_page
from layerspectra_frontend.pages.new_run import page as new_run_page
from layerspectra_frontend.pages.run import page as run_page
from layerspectra_frontend.pages.runs import page as runs_page

type LayoutBuilder = Callable[..., Component]  # (client, *path variables, query string)

UNKNOWN_PATH_MESSAGE = "There is no page at this address."
# Dash passes path variables and query parameters in one namespace, in which the query takes precedence.
VARIABLE_PREFIX = "_path_"
# In matching order: a variable also matches slashes, so a longer template precedes its own prefix.
ROUTES: dict[str, LayoutBuilder] = {
    "/": runs_page.build_layout,
    "/runs": runs_page.build_layout,
    "/runs/<run_id>": run_page.build_layout,
    "/new": new_run_page.build_layout,
    "/groups/<group_id>": lambda client, group_id, _search: group.build_layout(client, group_id),
    "/compare": compare_page.build_layout,
    "/views": lambda client, _search: views.build_layout(client),
    "/data": lambda client, _search: datasets_page.build_layout(client),
    "/data/<name>": lambda client, name, _search: dataset_page.build_layout(client, name),
    "/workers": lambda client, _search: workers.build_layout(client),
    "/v/<token>/runs/<run_id>": run_page.build_shared_layout,
    "/v/<token>": compare_page.build_shared_layout,
}


def _build_not_found(client: Client, message: str = UNKNOWN_PATH_MESSAGE) -> Component:
    home_path = request_context.get_home_path(request_context.get_principal(client))
    return common.build_message_page("Not found", message, home_path)


def _build_content(build_layout: LayoutBuilder, variables: list[str], search: str) -> Component:
    """Call `build_layout`, and turn any error into a message page."""
    client = request_context.get_client()
    if any("/" in variable for variable in variables):
        return _build_not_found(client)
    try:
        return build_layout(client, *variables, search)
    except Exception as error:
        if isinstance(error, ApiError) and error.status < 500:
            return _build_not_found(client, UNKNOWN_PATH_MESSAGE if error.fields else str(error))
        return common.build_message_page("This page could not be shown", shell.get_error_message(error), None)


def _render_page(template: str, build_layout: LayoutBuilder, /, **parameters: Any) -> Component:
    names = [VARIABLE_PREFIX + part.strip("<>") for part in template.split("/") if part.startswith("<")]
    variables = [str(parameters.pop(name, "")) for name in names]
    search = f"?{urlencode(parameters, doseq=True)}" if parameters else ""
    # The key makes React remount the page, instead of reusing the state of one with the same structure.
    key = "/".join([template, *variables, search])
    content = html.Div(_build_content(build_layout, variables, search), id=shell.PAGE_CONTENT_ID)
    return html.Div(content, key=key)


@cache
def register_pages() -> None:
    """Register every page, once per process. Dash requires that an app exists already."""
    for order, (template, build_layout) in enumerate(ROUTES.items()):
        layout = partial(_render_page, template, build_layout)
        if "<" in template:
            path_template = template.replace("<", f"<{VARIABLE_PREFIX}")
            register_page(template, path_template=path_template, layout=layout, order=order)
        else:
            register_page(template, path=template, layout=layout, order=order)
    not_found = partial(_render_page, "/404", lambda client, _search: _build_not_found(client))
    register_page("not_found_404", path="/404", layout=not_found)  # Dash looks for this module name
