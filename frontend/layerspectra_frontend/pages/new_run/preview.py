"""The form's preview of an untrained model: its layers, their receptive fields and the border."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import dash_mantine_components as dmc
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html
from pydantic import ValidationError

from layerspectra.client import ApiError, Client
from layerspectra.reporting.figures.layers import plot_receptive_fields
from layerspectra.reporting.tables import build_layer_table
from layerspectra.schemas.results import Results
from layerspectra.spec import ModelSpec, RunSpec, get_field_errors
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import controls
from layerspectra_frontend.forms.controls import get_control_values, make_control_id, make_id_pattern
from layerspectra_frontend.forms.fields import CUT_PATH, WIDTHS_PATH, FormError, get_form_fields
from layerspectra_frontend.forms.state import FORM_ID, FormState, validate_sweep
from layerspectra_frontend.pages.new_run import preview_advice

ARCHITECTURE_PATHS = [*(f"model.{key}" for key in ModelSpec.model_fields), "data.name", "data.resolution"]
DESCRIPTION = (
    "Before any training. The border is the first layer whose input already spans the whole image; "
    "in a sequential network, the layers from there on tend to add little."
)
PRETRAINED_HEAD_NOTE = (
    "The counts are for a head that fits the dataset. A run of 0 epochs may keep the weights' own."
)


def build_card() -> Component:
    model_select = dmc.Select(
        id="preview-model", label="Model to preview", allowDeselect=False, display="none", mt="xs"
    )
    placeholder = dmc.Group(
        [dmc.Loader(size="xs"), dmc.Text("Tracing the model", size="sm", c="dimmed")], py="md"
    )
    return common.build_titled_card(
        "Preview",
        DESCRIPTION,
        model_select,
        html.Div(placeholder, id="preview-body"),
        dcc.Store(id="preview-request"),
        id="preview",
    )


def _select_architecture_fields(form: FormState) -> FormState:
    return replace(
        form,
        values={path: form.values[path] for path in ARCHITECTURE_PATHS},
        lists={
            path: control_value for path, control_value in form.lists.items() if path in ARCHITECTURE_PATHS
        },
        overrides=[override for override in form.overrides if override[1] in ARCHITECTURE_PATHS],
    )


def get_preview_specs(form: FormState, datasets: Mapping[str, DatasetInfo]) -> dict[str, RunSpec]:
    """Return one spec for each model and resolution in the form, keyed by the run's default name."""
    return {
        f"{run.name}": run for run in validate_sweep(_select_architecture_fields(form).to_sweep(), datasets)
    }


def _is_swept(form: FormState) -> bool:
    sweep = _select_architecture_fields(form).to_sweep()
    return bool(sweep["vary"] or sweep["per_model"])


def _describe_border(results: Results) -> str:
    names = [layer.name for layer in results.main_layers]
    if not results.border_layer:
        longest_path_note = f" By the longest path alone, it is {results.border_layer_by_max}."
        return f"There is no border at {results.resolution} px." + (
            longest_path_note if results.border_layer_by_max else ""
        )
    return (
        f"The border is main layer {names.index(results.border_layer) + 1} of {len(names)}. The layers from "
        f"there on contain {results.get_parameter_fraction_from(results.border_layer):.0%} of the parameters."
    )


def build_body(results: Results, pretrained: bool, is_swept: bool = False) -> list[Component]:
    cells = {
        "Resolution": f"{results.resolution} px",
        "Main layers": len(results.main_layers),
        "Parameters": f"{results.parameters:,}",
        "Multiply-adds": f"{results.compute:,}",
        "Border": results.border_layer or "none",
    }
    has_local_fields = any(layer.receptive_field.kind == "local" for layer in results.main_layers)
    return [
        common.build_stats(cells),
        dmc.Text(_describe_border(results), size="sm"),
        common.build_graph(
            "preview-fields", 300 if results.sequential else 400, plot_receptive_fields(results)
        )
        if has_local_fields
        else None,
        preview_advice.build_section(results, is_swept),
        common.build_notes(results.notes + ([PRETRAINED_HEAD_NOTE] if pretrained else [])),
        common.build_collapsible(
            "Layers", common.build_table(*build_layer_table(results, brief=True), "dense")
        ),
    ]


def _build_error_alert(field_errors: Mapping[str, str]) -> Component:
    def get_label_prefix(path: str) -> str:
        field = get_form_fields().get(path) or get_form_fields().get(path.partition(".")[2])
        return f"{field.title}: " if field else ""

    message = " ".join(get_label_prefix(path) + error for path, error in field_errors.items())
    return dmc.Alert(message, title="No preview", color="yellow", mt="sm", className="wrap")


def _fetch_preview(client: Client, spec: RunSpec, datasets: Mapping[str, DatasetInfo]) -> Results:
    classes, adapt = datasets[spec.data.name].classes, "resolution" not in spec.data.model_fields_set
    return client.preview(spec.model, spec.data.resolution or 0, classes, adapt, spec)


def _fetch_uncut_preview(
    client: Client, form: FormState, datasets: Mapping[str, DatasetInfo]
) -> Results | None:
    """Preview the form's first model without its cut, so that every cut point can be offered."""
    uncut_form = replace(form, values=form.values | {CUT_PATH: None}, lists=form.lists | {CUT_PATH: ""})
    with suppress(ValidationError, ApiError, FormError):
        first_spec, *_ = get_preview_specs(uncut_form, datasets).values()
        return _fetch_preview(client, first_spec, datasets)
    return None


def register_callbacks(app: Dash, client: Client) -> None:
    preview_advice.register_callbacks(app)
    app.clientside_callback(
        ClientsideFunction("newRun", "schedulePreview"),
        *(
            Input(make_control_id(FORM_ID, path), controls.get_value_property(path))
            for path in ARCHITECTURE_PATHS
        ),
        Input(make_id_pattern(FORM_ID, "list"), "value"),
        Input("new-overrides", "value"),
    )

    @app.callback(
        Output("preview-body", "children"),
        Output("preview-model", "data"),
        Output("preview-model", "value"),
        Output("preview-model", "display"),
        Output(make_control_id(FORM_ID, "training.compressed_layer"), "data"),
        Output(make_control_id(FORM_ID, CUT_PATH), "data"),
        Output(make_control_id(FORM_ID, WIDTHS_PATH), "placeholder"),
        Input("preview-request", "data"),
        Input("preview-model", "value"),
        State("new-overrides", "value"),
        *controls.make_value_states(FORM_ID, "field", "switch", "list"),
    )
    def render_preview(
        _: int, selected_name: str | None, overrides: list[str], *__: list[Any]
    ) -> tuple[Any, ...]:
        datasets = {info.name: info for info in client.datasets()}
        form = FormState(
            get_control_values("field", "switch"),
            get_control_values("list"),
            controls.parse_overrides(overrides),
        )

        def get_cut_options(results: Results | None = None) -> list[dict[str, str]]:
            uncut_results = (
                _fetch_uncut_preview(client, form, datasets)
                if form.values[CUT_PATH] or form.lists.get(CUT_PATH)
                else results
            )
            return preview_advice.build_cut_options(uncut_results, form.values[CUT_PATH])

        try:
            specs = get_preview_specs(form, datasets)
            selected_name = selected_name if selected_name in specs else next(iter(specs))
            results = _fetch_preview(client, spec := specs[selected_name], datasets)
        except (ValidationError, ApiError, FormError) as error:
            field_errors = (
                get_field_errors(error.errors()) if isinstance(error, ValidationError) else error.fields
            )
            alert = _build_error_alert(field_errors or {"": str(error)})
            return alert, [], None, "none", [], get_cut_options(), ""
        layers = [layer.name for layer in results.layers if layer.fan_in]
        widths_example = preview_advice.format_widths_example(spec.model, results)
        content = build_body(results, spec.model.pretrained or bool(spec.model.weights), _is_swept(form))
        return (
            content,
            list(specs),
            selected_name,
            common.get_display_style(len(specs) > 1),
            layers,
            get_cut_options(results),
            widths_example,
        )
