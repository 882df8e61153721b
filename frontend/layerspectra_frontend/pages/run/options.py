"""The options of the run page, which are stored in its query string."""

from contextlib import suppress
from typing import Literal
from urllib.parse import parse_qsl

from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc
from pydantic import BaseModel, ValidationError

from layerspectra.record import Split
from layerspectra.schemas.view import MeasureKey, SpectralMeasureKey
from layerspectra.spec.analyses import Delta
from layerspectra_frontend.components.common import Component

type ColorKey = MeasureKey | Literal["ceiling", "centered", "parameters", "compute"]


class RunOptions(BaseModel):
    """Each field's name is its key in the query string."""

    delta: Delta | None = None  # default: the run's own
    colour: ColorKey = "saturation"
    layer: str | None = None  # the layer that is open in the drawer
    split: Split = "train"
    heat: SpectralMeasureKey = "saturation"  # the metric of the heat map by epoch
    reading: SpectralMeasureKey = "participation_ratio"
    centered: bool = False
    history: Literal["curves", "map"] = "curves"
    history_centered: bool = False
    quantity: Literal["accuracy", "loss"] | None = None  # default: the first that the model has


def parse_options(search: str) -> RunOptions:
    """Parse the query string. Invalid values are replaced by their defaults."""
    options = RunOptions()
    for key, value in parse_qsl(search.removeprefix("?")):
        with suppress(ValidationError):
            options = RunOptions.model_validate(dict(options) | {key: value})
    return options


def build_stores(options: RunOptions, defaults: RunOptions) -> list[Component]:
    return [
        dcc.Store(id="run-options", data=options.model_dump()),
        dcc.Store(id="run-defaults", data=defaults.model_dump()),
    ]


def register_callbacks(app: Dash) -> None:
    app.clientside_callback(
        ClientsideFunction("run", "updateQueryString"),
        Output("run-options", "data"),
        Input({"option": ALL}, "value"),
        Input({"toggle": ALL}, "checked"),
        Input("run-delta", "data"),
        Input("run-color", "value"),
        Input("detail-drawer", "opened"),
        Input("detail-request", "data"),
        State("run-options", "data"),
        State("run-defaults", "data"),
        State("run-id", "data"),
    )
