"""Creates the Dash app: its shell, its pages and their callbacks."""

from html import escape
from pathlib import Path

from dash import Dash, _dash_renderer
from dash.exceptions import DependencyException

from layerspectra.client import Client
from layerspectra_frontend import request_context
from layerspectra_frontend.cache import cache_by_revision
from layerspectra_frontend.components import layer_drawer, modal, theme
from layerspectra_frontend.dialogs import add_analyses, extend_run, import_run, manage_runs
from layerspectra_frontend.layout import header, shell
from layerspectra_frontend.pages import group, routes, views, workers
from layerspectra_frontend.pages.compare import page as compare_page
from layerspectra_frontend.pages.compare import sharing
from layerspectra_frontend.pages.datasets import detail as dataset_page
from layerspectra_frontend.pages.datasets import upload as dataset_upload
from layerspectra_frontend.pages.new_run import page as new_run_page
from layerspectra_frontend.pages.run import page as run_page
from layerspectra_frontend.pages.runs import page as runs_page

RESULTS_CACHE_SIZE = 128


def create_dashboard(client: Client, prefix: str = "") -> Dash:
    """Create a dashboard that calls the API through `client` and is served under the path `prefix`."""
    _dash_renderer._set_react_version("19.2.4")  # dash-mantine-components requires React 19
    app = Dash(
        __name__,
        title="LayerSpectra",
        update_title="",
        use_pages=True,
        pages_folder="",  # `routes` registers the pages; discovery would import each module a second time
        include_pages_meta=False,
        requests_pathname_prefix=f"{prefix}/",
        assets_folder=str(Path(__file__).with_name("assets")),
        suppress_callback_exceptions=True,  # a page's components exist only while it is displayed
        add_log_handler=False,
        on_error=shell.show_error_banner,
    )
    request_context.configure_server(app.server, client, prefix)
    with app.server.app_context():
        icon = f'<link rel="icon" href="{escape(request_context.add_prefix("/assets/logo.svg"))}">'
        app.layout = shell.build_layout()
    app.index_string = app.index_string.replace("<html>", '<html lang="en">').replace(
        "{%favicon%}", icon + "<!--{%favicon%}-->" + theme.build_html_head()
    )
    # Bundles need no authentication, and Dash would log a traceback for every request for a missing one.
    app.server.register_error_handler(DependencyException, lambda _: ("No such file.", 404))
    routes.register_pages()
    _register_callbacks(app, client)
    app.server.test_client().get("/")  # Dash registers its router and validates the app on the first request
    return app


def _register_callbacks(app: Dash, client: Client) -> None:
    for module in (shell, modal, dataset_upload):
        module.register_callbacks(app)
    dialogs = (add_analyses, extend_run, import_run, manage_runs)
    for module in (header, runs_page, new_run_page, group, views, dataset_page, workers, *dialogs):
        module.register_callbacks(app, client)
    load_results = cache_by_revision(client, RESULTS_CACHE_SIZE, client.results)
    for module in (run_page, compare_page, layer_drawer, sharing):
        module.register_callbacks(app, client, load_results)
