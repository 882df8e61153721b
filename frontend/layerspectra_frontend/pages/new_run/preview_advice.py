"""The preview's input to the form: advice to apply, and options for the controls that name layers."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Dash, Input, Output, State, ctx, dcc, html, no_update, set_props

from layerspectra.reporting.formatting import format_count
from layerspectra.schemas.results import Advice, Results
from layerspectra.spec import ModelSpec
from layerspectra.spec.widths import format_widths, get_width_groups
from layerspectra_frontend.components import advice_card
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import controls
from layerspectra_frontend.forms.controls import make_control_id
from layerspectra_frontend.forms.fields import get_form_field
from layerspectra_frontend.forms.state import FORM_ID

HYPOTHESIS_NOTE = (
    "A hypothesis until trained. For a verdict, start the run unchanged: its page updates this advice from "
    "the measurements and offers Try it."
)
SWEEP_NOTE = " It is for one of the sweep's models, so it cannot be applied to the whole form."


def build_section(results: Results, is_swept: bool) -> Component:
    """Build the advice section.

    `is_swept` means that a sweep varies the model, so advice cannot be applied.
    """

    def build_apply_button(recommendation: Advice) -> Component:
        control_values = {
            path: get_form_field(path).to_control_value(value)
            for path, value in recommendation.changes.items()
        }
        apply_button = dmc.Button("Apply", id={"apply": recommendation.id}, variant="light")
        return html.Div([apply_button, dcc.Store(id={"applied": recommendation.id}, data=control_values)])

    panels = [
        advice_card.build_advice_panel(
            recommendation, results, None if is_swept else build_apply_button(recommendation)
        )
        for recommendation in results.advice
    ]
    summary = (HYPOTHESIS_NOTE + (SWEEP_NOTE if is_swept else "")) if panels else results.advice_summary
    if not summary:
        return None
    header = [dmc.Title("Advice", order=3, size="h6"), dmc.Text(summary, size="xs", c="dimmed")]
    return dmc.Box([*header, html.Div(panels, className="panels")], my="sm")


def build_cut_options(results: Results | None, selected: str | None) -> list[dict[str, str]]:
    """Return the cut points.

    `selected` is included even if invalid, or the control would silently drop it.
    """
    costs = {
        point.layer: f"{format_count(point.parameters)} parameters, "
        f"{format_count(point.compute)} multiply-adds"
        for point in (results.cut_points if results else [])
    }
    unknown = (
        {selected: "Not a cut point of this model" if results else ""}
        if selected and selected not in costs
        else {}
    )
    return [
        {"value": layer, "label": layer, "costs": description}
        for layer, description in (costs | unknown).items()
    ]


def format_widths_example(model: ModelSpec, results: Results) -> str:
    """Return a placeholder that halves the last resizable main layer, to show how layers are named."""
    narrowable = {name for tied in get_width_groups(model) for name in tied.layers}
    halved = [
        {layer.name: max((layer.width or 0) // 2, 1)}
        for layer in results.main_layers
        if layer.name in narrowable
    ]
    return f"Such as {format_widths(halved[-1])}" if halved else "This model's widths are fixed"


def register_callbacks(app: Dash) -> None:
    @app.callback(
        Output("new-spec-sections", "value", allow_duplicate=True),
        Input({"apply": ALL}, "n_clicks"),
        State({"applied": ALL}, "data"),
        State("new-spec-sections", "value"),
        prevent_initial_call=True,
    )
    def apply_advice(
        _clicks: list[int | None], changes: list[dict[str, Any]], open_sections: list[str]
    ) -> Any:
        if not (ctx.triggered_id and ctx.triggered[0]["value"]):  # triggered by a re-render, not by a click
            return no_update
        control_values = changes[[button["id"] for button in ctx.inputs_list[0]].index(ctx.triggered_id)]
        for path, value in control_values.items():
            set_props(make_control_id(FORM_ID, path), {controls.get_value_property(path): value})
        return controls.get_sections_to_open(
            open_sections, [path for path in control_values if path == "model.stem_downsampling"]
        )
