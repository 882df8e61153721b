"""The compare page's card for CKA between two runs' layers."""

from collections.abc import Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import html

from layerspectra.client import Client
from layerspectra.reporting.figures.similarity import TITLE
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.comparison.series import Series, list_members
from layerspectra_frontend.comparison.similarity import load_similarity_pair, plot_similarity_pair
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

SELECT_LABELS = {"cka_rows": "Rows", "cka_columns": "Columns"}


def build_card(view: ViewOptions) -> Component:
    """Build the card. An empty select shows the default run as its placeholder, so the URL omits it."""
    selects = [
        dmc.Select(
            id=f"compare-{key}",
            label=label,
            data=[{"value": run_id, "label": ""}] if (run_id := getattr(view, key)) else [],
            value=run_id,
            allowDeselect=False,
            size="xs",
        )
        for key, label in SELECT_LABELS.items()
    ]
    return common.build_titled_card(
        TITLE,
        None,
        dmc.SimpleGrid(selects, cols={"base": 1, "sm": 2}, spacing="xs", verticalSpacing=4, mb="xs"),
        html.Div(id="compare-cka"),
        className="cka-card",
    )


def build_updates(
    client: Client, all_series: Sequence[Series], view: ViewOptions
) -> list[tuple[str, dict[str, Any]]]:
    """Return the card's content as (component ID, properties) pairs."""
    if not all_series:
        return []
    pair = load_similarity_pair(client, all_series, view)
    caption, figure = plot_similarity_pair(pair, view)
    if figure:
        graph = common.build_graph("compare-cka-plot", figure["layout"].pop("height"), figure)
        body = [html.Div(graph, className="cka"), dmc.Text(caption, size="xs", c="dimmed")]
    else:
        body = [dmc.Text(caption, size="sm", className="wrap")]
    options = [{"value": member.run.id, "label": member.label} for member in list_members(all_series)]
    return [
        ("compare-cka_rows", {"data": options, "placeholder": pair.rows.label}),
        ("compare-cka_columns", {"data": options, "placeholder": pair.columns.label}),
        ("compare-cka", {"children": body}),
    ]
