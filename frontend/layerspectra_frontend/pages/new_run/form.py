"""The layout of the new-run form. Its fields come from `RunSpec`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from layerspectra.spec.registry import list_analyses
from layerspectra_frontend import idempotency
from layerspectra_frontend.components import common, modal
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import controls
from layerspectra_frontend.forms.controls import DESCRIPTION_BELOW_PROPS, OptionLabels
from layerspectra_frontend.forms.fields import (
    CUT_PATH,
    SPEC_SECTIONS,
    WIDTHS_PATH,
    get_analysis_section,
    get_form_field,
    get_form_fields,
)
from layerspectra_frontend.forms.state import FORM_ID, OVERRIDES_KEY, FormState, format_override
from layerspectra_frontend.pages.new_run import model_picker, preview

OVERRIDES_LABEL = "Settings for one model"
PRIMARY_PATHS = [
    "model.name",
    "model.width_divisor",
    "data.name",
    "data.resolution",
    "training.epochs",
    "training.device",
    CUT_PATH,
    WIDTHS_PATH,
]
INITIAL_WEIGHTS_PATHS = ["model.pretrained", "model.weights"]
BASIC_PATHS = [*PRIMARY_PATHS, "name", *INITIAL_WEIGHTS_PATHS]
COMMON_SWEEP_LISTS = {
    "model.name": ("Models", "Choose several"),
    "model.width_divisor": ("Width divisors", "Such as 1, 2, 4"),
    "data.resolution": ("Resolutions", "Such as 32, 64, 128"),
    "training.seed": ("Seeds", "Such as 0-4"),
}


def list_other_sweep_paths() -> list[str]:
    """Return the paths that a sweep can vary in the form, besides those in `COMMON_SWEEP_LISTS`."""
    excluded = ("name", *COMMON_SWEEP_LISTS)
    return [path for path, field in get_form_fields().items() if not field.is_list and path not in excluded]


def get_error_labels(error_paths: Iterable[str]) -> dict[str, str]:
    """Return the control's label for each path of a sweep whose error is displayed next to a control."""
    labels = {"name": "Group name"} | {
        f"spec.{path}": field.title for path, field in get_form_fields().items()
    }
    labels |= {f"vary.{path}": get_form_field(path).full_title for path in list_other_sweep_paths()}
    labels |= {f"vary.{path}": label for path, (label, _) in COMMON_SWEEP_LISTS.items()}
    return labels | {path: OVERRIDES_LABEL for path in error_paths if path.startswith(OVERRIDES_KEY)}


def build_other_lists(
    paths: list[str], lists: Mapping[str, Any], option_labels: OptionLabels
) -> list[Component]:
    def get_placeholder(path: str) -> str:
        if get_form_field(path).is_select:
            return "Choose several"
        return "A list" + (
            ", in which none means the default" if get_form_field(path).default is None else ""
        )

    return [
        controls.build_list_control(
            FORM_ID,
            path,
            lists.get(path),
            option_labels,
            get_form_field(path).full_title,
            get_placeholder(path),
        )
        for path in paths
    ]


def _build_sweep_card(form: FormState, option_labels: OptionLabels) -> Component:
    other_paths = [path for path in form.lists if path not in COMMON_SWEEP_LISTS]
    common_lists = [
        controls.build_list_control(FORM_ID, path, form.lists.get(path), option_labels, *label_and_hint)
        for path, label_and_hint in COMMON_SWEEP_LISTS.items()
    ]
    other_paths_select = dmc.MultiSelect(
        id="new-other-paths",
        label="Also vary",
        placeholder="Any other setting",
        data=[{"value": path, "label": get_form_field(path).full_title} for path in list_other_sweep_paths()],
        value=other_paths,
        searchable=True,
        nothingFoundMessage="No such setting",
    )
    name = dmc.TextInput(
        id="new-group",
        label="Group name",
        placeholder="From its first run",
        value=form.group_name,
        **DESCRIPTION_BELOW_PROPS,
    )
    chips = {json.dumps(override): format_override(override) for override in form.overrides}
    overrides = dmc.MultiSelect(
        id="new-overrides",
        label=OVERRIDES_LABEL,
        description="These override the form's values for that model.",
        data=[{"value": value, "label": label} for value, label in chips.items()],
        value=list(chips),
        hidePickedOptions=True,
        **DESCRIPTION_BELOW_PROPS,
    )
    other_lists = html.Div(
        build_other_lists(other_paths, form.lists, option_labels), id="new-lists", className="contents"
    )
    return common.build_titled_card(
        "Sweep",
        "Optional. A list replaces its setting, and every combination becomes a run in one group.",
        controls.build_columns([*common_lists, other_paths_select, name, other_lists], mt="xs"),
        dmc.Box(overrides, mt="md", display=common.get_display_style(chips)),
    )


def build_body(form: FormState, option_labels: OptionLabels) -> Component:
    def build_field_control(path: str) -> Component:
        return controls.build_control(FORM_ID, path, form.values[path], option_labels)

    advanced_paths = [path for path in get_form_fields() if path not in BASIC_PATHS]
    analysis_sections = [get_analysis_section(analysis) for analysis in list_analyses()]
    submit_controls = [
        dmc.Text(id="new-count", fw=600, **{"aria-live": "polite"}),
        dmc.Button("Export", id="new-export", variant="default"),
        dmc.Button("Start run", id="new-submit"),
    ]
    confirmation_buttons = [
        dmc.Button("No, go back", id="new-decline", variant="default", **{"data-autofocus": True}),
        dmc.Button("Yes, start them", id="new-confirm"),
    ]
    confirmation = [
        dmc.Text(id="new-cost", size="sm"),
        dmc.Group(confirmation_buttons, justify="end", gap="xs", mt="md"),
    ]
    sections = [
        common.build_card(
            controls.build_columns(
                [
                    *map(build_field_control, PRIMARY_PATHS),
                    html.Div(build_field_control("name"), className="full-width"),
                    dmc.Stack(list(map(build_field_control, INITIAL_WEIGHTS_PATHS))),
                    model_picker.build_weights_upload(),
                ]
            ),
            html.Div(id="new-constraint-notice"),
        ),
        preview.build_card(),
        _build_sweep_card(form, option_labels),
        controls.build_accordion(FORM_ID, SPEC_SECTIONS, advanced_paths, form.values, "new-spec-sections"),
        controls.build_accordion(FORM_ID, analysis_sections, advanced_paths, form.values, "new-analyses"),
    ]
    return dmc.Stack(
        [
            html.Div(sections, className="new-body"),
            html.Div(
                [
                    html.Div(id="new-error", className="hide-empty"),
                    dmc.Group(submit_controls, justify="end", gap="sm"),
                ],
                className="submit-bar",
            ),
            modal.build_modal("new-confirm-dialog", confirmation),
            dcc.Download(id="new-download"),
            dcc.Store(id="new-order", data=list(form.lists)),
            dcc.Store(id="new-replaced-values", data={}),  # `ConstraintResult.replaced_values`
            dcc.Store(id="new-confirmed"),
            idempotency.build_nonce_store("new-nonce"),
        ]
    )
