"""The route from which `assets/compare.plots.js` fetches the layer-by-layer plots.

These plots follow the sliders. A Dash callback would double each redraw's time, since Dash traverses the
whole page for it.
"""

from collections.abc import Collection, Sequence
from hashlib import blake2b
from http import HTTPStatus
from typing import Any

from dash import Dash, dcc, html
from flask import request
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from layerspectra.client import ApiError, Client
from layerspectra.errors import LayerSpectraError
from layerspectra.reporting.figures import style
from layerspectra.schemas.view import ALLOW_UNKNOWN_METRICS, View
from layerspectra_frontend.comparison.plots import Plot, build_layer_plots
from layerspectra_frontend.comparison.run_data import load_displayed_runs
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.components.common import Component, ResultsLoader


class PlotRequest(BaseModel):
    view: View
    cached_digests: set[str] = Field(set(), description="Digests of the traces that the browser has cached.")


def build_container() -> Component:
    return html.Div(
        [
            html.Div(id="compare-across-error", role="alert", className="hide-empty"),
            html.Div(id="compare-across-plots", className="loads-content"),
            html.Div(dcc.Graph(), id="compare-loader", hidden=True),  # makes Dash load Plotly
        ]
    )


def serialize_plots(plots: Sequence[Plot], cached_digests: Collection[str]) -> dict[str, Any]:
    """Refer to traces by digest, and include only the traces that are not in `cached_digests`."""
    traces: dict[str, style.Figure] = {}
    serialized_plots = []
    for plot in plots:
        digests = [blake2b(to_json(trace), digest_size=8).hexdigest() for trace in plot.figure["data"]]
        traces |= dict(zip(digests, plot.figure["data"], strict=True))
        heading = plot.series and {
            "title": plot.title,
            "color": plot.series.color,
            "isDashed": plot.series.is_dashed,
        }
        section = {"heading": heading, "height": plot.height, "legendEntryCount": plot.legend_entry_count}
        serialized_plots.append({"section": section, "layout": plot.figure["layout"], "traces": digests})
    new_traces = {digest: trace for digest, trace in traces.items() if digest not in cached_digests}
    return {"plots": serialized_plots, "traces": new_traces, "config": style.CONFIG}


def register_route(app: Dash, client: Client, results_at: ResultsLoader) -> None:
    def get_layer_plots() -> tuple[bytes, int, dict[str, str]]:
        status: int = HTTPStatus.OK
        try:
            plot_request = PlotRequest.model_validate_json(request.get_data(), context=ALLOW_UNKNOWN_METRICS)
            displayed_runs = load_displayed_runs(client, results_at, view := plot_request.view)
            plots = build_layer_plots(build_series(displayed_runs, view), view)
            body = serialize_plots(plots, plot_request.cached_digests)
            body["revisions"] = [displayed.run.revision for displayed in displayed_runs]
        except (ValidationError, LayerSpectraError) as error:
            body = {"detail": str(error)}
            status = error.status if isinstance(error, ApiError) else HTTPStatus.UNPROCESSABLE_ENTITY
        return to_json(body), status, {"Content-Type": "application/json"}

    app.server.add_url_rule("/compare/plots", view_func=get_layer_plots, methods=["POST"])
