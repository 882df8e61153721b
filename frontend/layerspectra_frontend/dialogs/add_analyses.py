"""The dialog that adds analyses to a finished run, or to every run of a group."""

from collections.abc import Mapping, Sequence
from time import time
from typing import Any, Literal

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, dcc, html, no_update, set_props

from layerspectra.client import ApiError, Client
from layerspectra.spec import RunSpec
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra.spec.registry import Capability, list_analyses
from layerspectra.spec.sweep import apply_settings
from layerspectra_frontend.components import modal
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import controls
from layerspectra_frontend.forms.fields import (
    FormError,
    FormField,
    get_analysis_section,
    get_form_field,
    get_form_fields,
    get_initial_values,
    get_section_title,
    parse_control_values,
)

type TargetKind = Literal["run", "group"]
FORM_ID = "add"


def list_addable_sections() -> list[str]:
    return [get_analysis_section(analysis) for analysis in list_analyses() if analysis.addable]


def build_button(kind: TargetKind) -> Component:
    """Build the button, which is hidden until the page sets the `display` of `{kind}-add`."""
    return dmc.Box(
        dmc.Button("Add analysis", id="add-open", variant="default"), id=f"{kind}-add", display="none"
    )


def build_dialog(kind: TargetKind, target_id: str) -> Component:
    """Build the dialog. It writes to the store `{kind}-added` after queuing, so that the page polls again."""
    title = "Add analysis" + (" to every run" if kind == "group" else "")
    return html.Div(
        [
            modal.build_modal(
                "add-dialog",
                html.Div(id="add-body"),
                title=title,
                size=720,
            ),
            dcc.Store(id="add-target", data=[kind, target_id]),
            dcc.Store(id=f"{kind}-added"),
        ]
    )


def describe_existing_analyses(specs: Sequence[RunSpec]) -> dict[str, str]:
    """Return a note for each section whose analysis is enabled in at least one of `specs`."""
    run_counts = {
        key: sum(key.removeprefix("analyses.") in spec.analyses.enabled for spec in specs)
        for key in list_addable_sections()
    }
    return {
        key: "Measured already" + (f" in {count:,} of {len(specs):,} runs" if len(specs) > 1 else "")
        for key, count in run_counts.items()
        if count
    }


def find_unsupported_analyses(specs: Sequence[RunSpec], datasets: Sequence[DatasetInfo]) -> dict[str, str]:
    """Return the reason for each section whose analysis at least one of `specs` does not support."""
    missing_capabilities = {}
    if any(spec.model.family == "mlp" for spec in specs):
        missing_capabilities[Capability.FEATURE_MAPS] = "an MLP has no feature maps"
    for info in datasets:
        if not info.classes and any(spec.data.name == info.name for spec in specs):
            missing_capabilities[Capability.CLASS_LABELS] = f"{info.title} has no labels"
    return {
        get_analysis_section(analysis): reason
        for analysis in list_analyses()
        for capability, reason in missing_capabilities.items()
        if analysis.addable and capability in analysis.requires
    }


def build_body(
    base_spec: Mapping[str, Any], specs: Sequence[RunSpec], datasets: Sequence[DatasetInfo]
) -> Component:
    """Build the form for the runs with `specs`: settings come from `base_spec`, and every analysis is off."""
    values = get_initial_values(base_spec) | {
        f"{section}.enabled": False for section in list_addable_sections()
    }
    reasons = find_unsupported_analyses(specs, datasets)
    supported_sections = [section for section in list_addable_sections() if section not in reasons]
    unsupported_notes = [
        f"Not offered, since {reason}: "
        f"{', '.join(get_section_title(key) for key in reasons if reasons[key] == reason)}."
        for reason in dict.fromkeys(reasons.values())
    ]
    replace_checkbox = dmc.Checkbox(
        id="add-replace",
        label="Replace an analysis that already exists",
        description="Its previous results are overwritten, also in shared links.",
        checked=False,
    )
    return dmc.Stack(
        [
            dmc.Text("The saved weights are analyzed again, without retraining.", size="sm", c="dimmed"),
            controls.build_accordion(
                FORM_ID,
                supported_sections,
                list(get_form_fields()),
                values,
                "add-sections",
                describe_existing_analyses(specs),
            ),
            *(dmc.Text(note, size="sm", c="dimmed") for note in unsupported_notes),
            replace_checkbox,
            html.Div(id="add-error", className="hide-empty"),
            dmc.Group(dmc.Button("Start analysis", id="add-submit"), justify="end"),
        ]
    )


def parse_analyses(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of the enabled analyses by name. Raise `FormError` if none is enabled."""
    enabled_values = {
        path: value for path, value in values.items() if values[f"{get_form_field(path).section}.enabled"]
    }
    if not enabled_values:
        raise FormError({"analyses": "Switch on at least one analysis."})
    return dict(apply_settings({}, parse_control_values(enabled_values, FormField.parse_value))["analyses"])


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("add-body", "children"),
        Output("add-dialog", "opened"),
        Input("add-open", "n_clicks"),
        State("add-target", "data"),
        prevent_initial_call=True,
    )
    def open_dialog(clicks: int, target: list[str]) -> tuple[Component, bool]:
        kind, target_id = target
        if kind == "run":
            specs = [client.run(target_id).spec]
            base_spec = specs[0].model_dump()
        else:
            group_results = client.group_results(target_id)
            specs = [run.spec for run in group_results.runs if run.status == "succeeded"]
            base_spec = group_results.group.sweep.spec
        return html.Div(build_body(base_spec, specs, client.datasets()), key=str(clicks)), True

    @app.callback(
        Output("add-dialog", "opened", allow_duplicate=True),
        Output("add-error", "children"),
        *controls.make_error_outputs(FORM_ID, "field", "switch"),
        Output("add-sections", "value"),
        Input("add-submit", "n_clicks"),
        State("add-target", "data"),
        State("add-replace", "checked"),
        State("add-sections", "value"),
        *controls.make_value_states(FORM_ID, "field", "switch"),
        running=[(Output("add-submit", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def submit_analyses(
        clicks: int | None,
        target: list[str],
        replace: bool,
        open_sections: list[str],
        *_: list[Any],
    ) -> Any:
        if not clicks:
            return no_update
        kind, target_id = target
        add_analyses = client.add_analyses if kind == "run" else client.add_group_analyses
        values, alert, field_errors = controls.get_control_values("field", "switch"), None, {}
        try:
            add_analyses(target_id, parse_analyses(values), replace=replace)
            set_props(f"{kind}-added", {"data": time()})
        except (ApiError, FormError) as error:
            field_errors = error.fields
            error_labels = {path: get_form_field(path).title for path in values}
            alert = controls.build_error_alert("Nothing was added.", field_errors, error_labels, str(error))
        return (
            alert is not None,
            alert,
            controls.get_control_errors("field", field_errors),
            controls.get_control_errors("switch", field_errors),
            controls.get_sections_to_open(open_sections, field_errors),
        )
