"""The panel for one recommendation, shared by the form's preview and the run page."""

import dash_mantine_components as dmc
from dash import html

from layerspectra.reporting.formatting import COST_FORMATS, format_relative_change
from layerspectra.schemas.family import Cost
from layerspectra.schemas.results import Advice, Results
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

BASIS_BADGES = {
    "receptive fields": ("From receptive fields", "gray"),
    "measured": ("From measurements", "blue"),
}


def build_advice_panel(advice: Advice, results: Results, *actions: Component) -> Component:
    changes: dict[Cost, float] = {"parameters": advice.parameters_change, "compute": advice.compute_change}
    cells = {
        COST_FORMATS[cost].title: [
            format_relative_change(change),
            html.Small(
                " → ".join(
                    COST_FORMATS[cost].format_value(getattr(variant, cost)) for variant in (results, advice)
                )
            ),
        ]
        for cost, change in changes.items()
    }
    footer = html.Footer([common.build_stats(cells), dmc.Group(list(actions), gap="xs")])
    return common.build_panel(advice.title, None, BASIS_BADGES[advice.basis], html.P(advice.reason), footer)
