"""Controls generated from the spec's fields. `form_id` distinguishes the controls of different forms."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import dash_mantine_components as dmc
from dash import ALL, Output, State, ctx, html

from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms.fields import (
    CUT_PATH,
    MODEL_PATH,
    WEIGHTS_PATH,
    FormField,
    get_form_field,
    get_form_fields,
    get_section_title,
)
from layerspectra_frontend.forms.parsing import NONE_TEXT, format_list
from layerspectra_frontend.forms.state import Override

type OptionLabels = Mapping[str, Mapping[str, str]]  # for each path in CATALOG_PATHS, the label of each value
DESCRIPTION_BELOW_PROPS = {"inputWrapperOrder": ["label", "input", "error", "description"]}
# Rendering only the first 100 matches keeps a menu with thousands of options responsive.
SEARCHABLE_PROPS = {
    "searchable": True,
    "limit": 100,
    "className": "model-picker",
    "styles": {"option": {"overflowWrap": "anywhere"}},
}
WEIGHTS_DESCRIPTION = "An uploaded file to start from."
VALUE_PROPERTIES = {"field": "value", "switch": "checked", "list": "value"}


def make_control_id(form_id: str, path: str, kind: str | None = None) -> dict[str, str]:
    kind = kind or ("switch" if get_form_field(path).kind == "boolean" else "field")
    return {"form": form_id, kind: path.replace(".", "/")}  # Dash does not allow dots in IDs


def get_value_property(path: str) -> str:
    return "checked" if get_form_field(path).kind == "boolean" else "value"


def parse_overrides(chips: list[str]) -> list[Override]:
    return [tuple(json.loads(chip)) for chip in chips]


def get_control_path(control_id: Mapping[str, str]) -> str:
    return next(value for key, value in control_id.items() if key != "form").replace("/", ".")


def make_id_pattern(form_id: str, kind: str) -> dict[str, Any]:
    return {"form": form_id, kind: ALL}


def make_value_states(form_id: str, *kinds: str) -> list[State]:
    return [State(make_id_pattern(form_id, kind), VALUE_PROPERTIES[kind]) for kind in kinds]


def make_error_outputs(form_id: str, *kinds: str, **options: Any) -> list[Output]:
    return [Output(make_id_pattern(form_id, kind), "error", **options) for kind in kinds]


def get_control_values(*kinds: str) -> dict[str, Any]:
    """Return the values, by path, that the current callback received for all controls of these `kinds`."""
    groups = [group for group in [*ctx.inputs_list, *ctx.states_list] if isinstance(group, list)]
    controls = [control for group in groups for control in group if control["id"].keys() & set(kinds)]
    return {get_control_path(control["id"]): control.get("value") for control in controls}


def get_control_errors(kind: str, field_errors: Mapping[str, str], prefix: str = "") -> list[str | None]:
    """Return the values for `make_error_outputs(form_id, kind)`. The callback must receive those controls."""
    return [field_errors.get(prefix + path) for path in get_control_values(kind)]


def _build_options(field: FormField, option_labels: OptionLabels) -> list[dict[str, str]]:
    labels = option_labels.get(field.path) or {option: option for option in field.options}
    return [{"value": value, "label": label} for value, label in labels.items()]


def build_control(form_id: str, path: str, value: Any, option_labels: OptionLabels) -> Component:
    field = get_form_field(path)
    props: dict[str, Any] = {
        "id": make_control_id(form_id, path),
        "label": field.title,
        "description": field.description,
    }
    if field.kind == "boolean":
        return dmc.Switch(checked=value, className="full-width", **props)
    props |= DESCRIPTION_BELOW_PROPS | {"value": value}
    if path == MODEL_PATH:
        props |= SEARCHABLE_PROPS | {"description": "Type to search torchvision, timm and custom models."}
    if path == WEIGHTS_PATH:
        props |= {"value": value or None, "placeholder": "None", "clearable": True}
        props |= {"clearButtonProps": {"aria-label": "Use no uploaded file"}}
        props |= {
            "description": WEIGHTS_DESCRIPTION,
            "nothingFoundMessage": "None uploaded yet",
        }
    if path == CUT_PATH:  # the preview sets its options, and the placeholder of the widths
        props |= {"value": value or None, "placeholder": "Not cut", "nothingFoundMessage": "No such point"}
        props |= {"searchable": True, "clearable": True, "clearButtonProps": {"aria-label": "Do not cut"}}
        return dmc.Select(data=[value] if value else [], renderOption={"function": "renderCutPoint"}, **props)
    if field.kind in ("widths", "json"):
        return dmc.Textarea(autosize=True, maxRows=6, spellCheck=False, **props)
    if field.is_select and not field.is_list:
        return dmc.Select(data=_build_options(field, option_labels), allowDeselect=False, **props)
    default = format_list(field.default) if isinstance(field.default, list) else field.default
    props["placeholder"] = "Default" if default is None else str(default) or "None"
    if field.is_select:
        return dmc.MultiSelect(data=_build_options(field, option_labels), **props)
    if path == "training.compressed_layer":  # the preview sets its options
        return dmc.Autocomplete(data=[], clearable=True, clearButtonProps={"aria-label": "Clear"}, **props)
    # Numbers use text inputs too. A number input silently drops characters: 1e-3 would become 13.
    input_mode = "text" if field.kind == "string" or field.is_list else "decimal"
    return dmc.TextInput(inputProps={"inputMode": input_mode}, **props)


def build_list_control(
    form_id: str, path: str, value: Any, option_labels: OptionLabels, label: str, placeholder: str
) -> Component:
    """Build a control for the sweep's list of values of the scalar field at `path`."""
    field = get_form_field(path)
    props: dict[str, Any] = DESCRIPTION_BELOW_PROPS | {
        "id": make_control_id(form_id, path, "list"),
        "label": label,
        "placeholder": placeholder,
    }
    if field.is_select:
        options = _build_options(field, option_labels) + (
            [{"value": NONE_TEXT, "label": NONE_TEXT}] if path == WEIGHTS_PATH else []
        )
        return dmc.MultiSelect(
            data=options, value=value or [], **props, **SEARCHABLE_PROPS if path == MODEL_PATH else {}
        )
    return dmc.TextInput(value=value or "", **props)


def build_columns(children: Iterable[Component], **props: Any) -> Component:
    return dmc.SimpleGrid(list(children), cols={"base": 1, "xs": 2}, **props)


def build_accordion(
    form_id: str,
    sections: Iterable[str],
    paths: list[str],
    values: Mapping[str, Any],
    accordion_id: str,
    notes: Mapping[str, str] | None = None,
) -> Component:
    """Build an accordion of `paths` by section. An analysis's switch stays visible while it is collapsed."""
    items = []
    for section in sections:
        section_paths = [path for path in paths if get_form_field(path).section == section]
        if (switch_path := f"{section}.enabled") in section_paths:
            section_paths.remove(switch_path)
            toggle = dmc.AccordionControl(
                "Settings", **{"aria-label": f"{get_section_title(section)} settings"}
            )
            note = (notes or {}).get(section)
            note_text = note and dmc.Text(
                note, c="var(--mantine-color-teal-text)", size="xs", fw=700, ml=50, mt=2
            )
            switch_block = html.Div([build_control(form_id, switch_path, values[switch_path], {}), note_text])
            header = html.Div([switch_block, toggle], className="analysis")
        else:
            header = dmc.AccordionControl(get_section_title(section))
        panel = dmc.AccordionPanel(
            build_columns(build_control(form_id, path, values[path], {}) for path in section_paths)
        )
        items.append(dmc.AccordionItem([header, panel], value=section))
    return dmc.Accordion(
        items,
        id=accordion_id,
        multiple=True,
        value=[],
        variant="contained",
        bg="var(--mantine-color-body)",
        bdrs="md",
    )


def get_sections_to_open(open_sections: list[str], error_paths: Iterable[str]) -> list[str]:
    """Return `open_sections` plus the sections that must expand to make every error visible."""
    collapsed_paths = [
        path for path in error_paths if path in get_form_fields() and not path.endswith(".enabled")
    ]
    return list(dict.fromkeys([*open_sections, *(get_form_field(path).section for path in collapsed_paths)]))


def build_error_alert(
    outcome: str, field_errors: Mapping[str, str], error_labels: Mapping[str, str], message: str
) -> Component:
    """Build the alert for a rejected form.

    `error_labels` has the label of each control that displays its own error.
    """
    other_errors = (
        [error for path, error in field_errors.items() if path not in error_labels]
        if field_errors
        else [message]
    )
    labels = ", ".join(dict.fromkeys(error_labels[path] for path in field_errors if path in error_labels))
    hint = [f"Fix the marked fields: {labels}."] if labels else []
    return dmc.Alert(" ".join([outcome, *other_errors, *hint]), color="red", className="wrap")
