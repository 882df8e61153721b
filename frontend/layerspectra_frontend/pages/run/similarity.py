"""The run page's card for the CKA similarity between its layers."""

from typing import Any

from dash import Dash, Input, Output, State, html, no_update

from layerspectra.client import Client
from layerspectra.reporting.figures import similarity
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component, ResultsLoader


def build_card() -> Component:
    """Build the card, which is hidden until there is data.

    Side layers are omitted: they are off the main path.
    """
    plot = html.Div(common.build_graph("run-cka-plot"), className="cka")
    description = html.Span(id="run-cka-description")
    return common.build_titled_card(similarity.TITLE, description, plot, id="run-cka", display="none")


def register_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    @app.callback(
        Output("run-cka", "display"),
        Output("run-cka-description", "children"),
        Output("run-cka-plot", "figure"),
        Output("run-cka-plot", "style"),
        Input("run-revision", "data"),
        State("run-id", "data"),
    )
    def render_similarity(_revision: int, run_id: str) -> tuple[Any, ...]:
        results = load_results(client.run(run_id))
        if not (layer_similarity := results.similarity):
            return "none", no_update, no_update, no_update
        results = results.model_copy(
            update={"layers": [layer for layer in results.layers if layer.role != "side"]}
        )
        return (
            "block",
            similarity.format_similarity_caption(layer_similarity, results, results),
            similarity.plot_similarity(layer_similarity, results, results),
            {"height": similarity.get_similarity_height(results, results)},
        )
