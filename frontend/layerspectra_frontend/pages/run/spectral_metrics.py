"""The run page's controls that select among the metrics computed from eigenvalues."""

from collections.abc import Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, html

from layerspectra.reporting.figures.metric_axes import get_measure_axis
from layerspectra.schemas.view import list_spectral_measure_keys
from layerspectra_frontend.components.common import Component


def _build_menu(option: str, keys: list[str], initial_options: Mapping[str, Any], label: str) -> Component:
    return dmc.Select(
        id={"option": option},
        data=[{"value": key, "label": get_measure_axis(key).title} for key in keys],
        value=initial_options[option] if initial_options[option] in keys else keys[0],
        allowDeselect=False,
        size="xs",
        w=150,
        display="block" if keys[1:] else "none",
        **{"aria-label": label},
    )


def get_card_content(initial_options: Mapping[str, Any]) -> tuple[Component, ...]:
    """Return the card's title, description and control."""
    description = html.Span(id="run-spectral-description")
    keys = [key for key in list_spectral_measure_keys() if key != "saturation"]
    return (
        "Spectral metrics",
        description,
        _build_menu("reading", keys, initial_options, "Spectral metric"),
    )


def build_epochs_title(initial_options: Mapping[str, Any]) -> Component:
    return html.Span(f"{get_measure_axis(initial_options['heat']).title} by epoch", id="run-heat-title")


def build_epochs_menu(initial_options: Mapping[str, Any], has_spectra: bool) -> Component:
    return _build_menu(
        "heat",
        list(list_spectral_measure_keys()) if has_spectra else ["saturation"],
        initial_options,
        "Measure by epoch",
    )


def register_callbacks(app: Dash) -> None:
    @app.callback(Output("run-spectral-description", "children"), Input({"option": "reading"}, "value"))
    def describe_metric(metric: str) -> str:
        return f"{get_measure_axis(metric).description} From the frozen pass."

    @app.callback(Output("run-heat-title", "children"), Input({"option": "heat"}, "value"))
    def update_heatmap_title(metric: str) -> str:
        return f"{get_measure_axis(metric).title} by epoch"
