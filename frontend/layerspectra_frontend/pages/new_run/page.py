"""The page that starts runs, at `/new`. Validation is left to the spec."""

from base64 import b64decode
from time import time
from typing import Any
from urllib.parse import parse_qsl

import dash_mantine_components as dmc
from dash import ClientsideFunction, Dash, Input, Output, State, ctx, dcc, html, no_update

from layerspectra.client import ApiError, Client
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.schemas.api import Preset
from layerspectra.spec import Sweep
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms import constraints, controls, spec_import
from layerspectra_frontend.forms.controls import (
    OptionLabels,
    get_control_values,
    make_control_id,
    make_id_pattern,
)
from layerspectra_frontend.forms.fields import FormError, get_form_fields
from layerspectra_frontend.forms.state import (
    FORM_ID,
    FormState,
    count_runs,
    describe_dataset,
    format_augmentation_warning,
    format_run_count,
    parse_sweep_lists,
)
from layerspectra_frontend.pages.new_run import model_picker, preview, submission
from layerspectra_frontend.pages.new_run.form import build_body, build_other_lists

# A quarter-width VGG16 on digits needs no download, trains quickly, and has a border and a tail.
DEFAULT_SWEEP = Sweep(
    spec={
        "model": {"name": "vgg16", "width_divisor": constraints.DEFAULT_WIDTH_DIVISOR},
        "data": {"name": "digits"},
    }
)
CLONE_NOTE = "Every setting is copied from that run, including its seed."
ADVICE_NOTE = (
    "Every other setting is copied from that run. A run started here has no parent: for a verdict, use Try "
    "it on that run's page."
)
SCALE_LABELS = {"full": "Paper's settings", "reduced": "Reduced"}


def _fetch_datasets(client: Client) -> dict[str, DatasetInfo]:
    return {info.name: info for info in client.datasets()}


def _fetch_option_labels(client: Client, form: FormState) -> OptionLabels:
    return {
        **model_picker.get_option_labels(client, form),
        "data.name": {info.name: info.title for info in client.datasets()},
    }


def _build_form(client: Client, form: FormState) -> Component:
    # A new key makes React discard the previous form's input.
    return html.Div(build_body(form, _fetch_option_labels(client, form)), key=str(time()))


def _build_default_form(client: Client) -> Component:
    return _build_form(client, FormState.from_sweep(DEFAULT_SWEEP))


def _build_source_note(title: Component, description: str) -> Component:
    return [
        dmc.Text(title, size="sm", fw=600, mt="sm", className="wrap"),
        dmc.Text(description, size="sm", c="dimmed"),
    ]


def _build_load_error(title: str, error: Exception) -> Component:
    style = {"whiteSpace": "pre-line"}
    return dmc.Alert(str(error), title=title, color="red", mt="sm", className="wrap", style=style)


def _load_preset(client: Client, preset: Preset | None, scale: str) -> tuple[Component, Component]:
    """Return the description and the form for `preset`, or the default form if it is None."""
    if not preset:
        return None, _build_default_form(client)
    source_note = _build_source_note(f"{preset.source}, in the {preset.paper} paper", preset.description)
    return source_note, _build_form(client, FormState.from_sweep(getattr(preset, scale)))


def _load_clone(client: Client, run_id: str, advice_id: str | None) -> tuple[Component, Component]:
    try:
        run = client.run(run_id)
    except ApiError as error:
        return _build_load_error("Nothing was cloned", error), _build_default_form(client)
    if run.spec.model.source == "external":
        failure = LayerSpectraError(f"{run.name} is an external run, so the server cannot build its model.")
        return _build_load_error("Nothing was cloned", failure), _build_default_form(client)
    run_link = common.build_link(run.name, f"/runs/{run.id}", inherit=True)
    spec, source_note = run.spec, _build_source_note(["A clone of ", run_link], CLONE_NOTE)
    if missing_names := [
        name for name in spec.analyses.enabled if f"analyses.{name}.enabled" not in get_form_fields()
    ]:
        failure = LayerSpectraError(f"No installed plug-in provides {', '.join(missing_names)}.")
        source_note = [*source_note, _build_load_error("Some analyses were not cloned", failure)]
    if advice_id is not None:
        advice_by_id = {recommendation.id: recommendation for recommendation in client.results(run.id).advice}
        if recommendation := advice_by_id.get(advice_id):
            spec = recommendation.spec
            source_note = _build_source_note([f"{recommendation.title}: advice for ", run_link], ADVICE_NOTE)
        else:
            failure = LayerSpectraError("That run does not have this advice, so it was cloned unchanged.")
            source_note = [*source_note, _build_load_error("No advice was applied", failure)]
    return source_note, _build_form(client, spec_import.create_form_from_spec(spec, _fetch_datasets(client)))


def create_form_for_dataset(info: DatasetInfo) -> FormState:
    """Return the default form for a dataset, with the autoencoder if the dataset has no labels."""
    model = DEFAULT_SWEEP.spec["model"] if info.classes else {"name": "autoencoder"}
    form = FormState.from_sweep(Sweep(spec={"model": model, "data": {"name": info.name}}))
    form.values.update(constraints.apply_constraints(form.values, {}, info, new_model=False).values)
    return form


def _load_dataset(client: Client, name: str) -> tuple[Component, Component]:
    if not (info := (datasets := _fetch_datasets(client)).get(name)):
        failure = LayerSpectraError(format_unknown_name("dataset", name, datasets))
        return _build_load_error("No dataset was selected", failure), _build_default_form(client)
    return None, _build_form(client, create_form_for_dataset(info))


def build_layout(client: Client, search: str) -> Component:
    """Build the page for a query of `clone=ID[&advice=ID]`, `preset=NAME[&reduced=1]` or `data=NAME`."""
    query = dict(parse_qsl(search.removeprefix("?")))
    name = None if "clone" in query else query.get("preset")
    scale = "reduced" if query.get("reduced", "").lower() in ("1", "true") else "full"
    presets = {preset.name: preset for preset in client.presets()}
    papers: dict[str, list[dict[str, str]]] = {}
    for candidate in presets.values():
        papers.setdefault(f"The {candidate.paper} paper", []).append(
            {"value": candidate.name, "label": f"{candidate.title} · {candidate.source}"}
        )
    preset = presets.get(name or "")
    preset_select = dmc.Select(
        id="new-preset",
        label="Preset",
        placeholder="An experiment from the papers",
        data=[{"group": paper, "items": items} for paper, items in papers.items()],
        value=preset and preset.name,
        error=format_unknown_name("preset", name, presets) if name and not preset else None,
        searchable=True,
        nothingFoundMessage="No such preset",
        clearable=True,
        allowDeselect=False,
        clearButtonProps={"aria-label": "Clear the preset"},
        maxDropdownHeight=420,
        flex="1 1 300px",
    )
    scale_control = common.build_segmented_control(
        "new-scale", "Scale", SCALE_LABELS, scale, size="sm", disabled=not preset
    )
    if "clone" in query:
        source_note, form = _load_clone(client, query["clone"], query.get("advice"))
    elif "data" in query and not preset:
        source_note, form = _load_dataset(client, query["data"])
    else:
        source_note, form = _load_preset(client, preset, scale)
    subtitle = "Start from an experiment of the papers or a file, or choose a model and a dataset yourself."
    sources = [preset_select, scale_control, dmc.Button("Import a file", id="new-import", variant="default")]
    return dmc.Stack(
        [
            common.build_heading("New run", subtitle),
            common.build_card(
                dmc.Group(sources, align="end"),
                html.Div(source_note, id="new-source"),
                html.Div(id="new-load-alert"),
            ),
            html.Div(form, id="new-form"),
            dcc.Store(id="new-file"),
            dcc.Store(id="new-file-limit", data=spec_import.MAX_FILE_BYTES),
            dcc.Store(id="new-path"),
            model_picker.build_model_store(),
        ],
        className="new-page",
    )


def register_callbacks(app: Dash, client: Client) -> None:
    _register_load_callbacks(app, client)
    preview.register_callbacks(app, client)
    model_picker.register_callbacks(app, client)
    _register_dataset_callbacks(app, client)
    _register_sweep_callbacks(app, client)
    submission.register_callbacks(app, client)


def _register_load_callbacks(app: Dash, client: Client) -> None:
    app.clientside_callback(
        ClientsideFunction("newRun", "selectFile"),
        Input("new-import", "n_clicks"),
        State("new-file-limit", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("new-source", "children"),
        Output("new-form", "children"),
        Output("new-load-alert", "children"),
        Output("new-preset", "value"),
        Output("new-preset", "error"),
        Output("new-scale", "disabled"),
        Output("new-path", "data"),
        Input("new-preset", "value"),
        Input("new-scale", "value"),
        Input("new-file", "data"),
        prevent_initial_call=True,
    )
    def load_form(name: str | None, scale: str, file: dict[str, str]) -> tuple[Any, ...]:
        if ctx.triggered_id != "new-file":
            preset = next((preset for preset in client.presets() if preset.name == name), None)
            path = f"/new?preset={name}" + ("&reduced=1" if scale == "reduced" else "") if preset else "/new"
            return *_load_preset(client, preset, scale), None, no_update, None, not preset, path
        try:
            form = spec_import.import_form(b64decode(file["content"]), _fetch_datasets(client))
        except LayerSpectraError as error:
            return (
                no_update,
                no_update,
                _build_load_error(f"{file['name']} was not imported", error),
                *[no_update] * 4,
            )
        source_note = _build_source_note(f"From {file['name']}", "Nothing has started yet.")
        return source_note, _build_form(client, form), None, None, None, True, "/new"

    app.clientside_callback(
        ClientsideFunction("navigation", "replacePath"),
        Input("new-path", "data"),
        prevent_initial_call=True,
    )


def _register_dataset_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output(make_control_id(FORM_ID, "data.name"), "description"),
        Output(make_control_id(FORM_ID, "data.resolution"), "placeholder"),
        Output(make_control_id(FORM_ID, "data.augmentation"), "placeholder"),
        Input(make_control_id(FORM_ID, "data.name"), "value"),
        Input(make_control_id(FORM_ID, "data.augmentation"), "value"),
        Input(make_control_id(FORM_ID, "model.pretrained"), "checked"),
        Input(make_control_id(FORM_ID, "model.weights"), "value"),
        Input(make_control_id(FORM_ID, "model.name"), "value"),
    )
    def update_dataset_hints(
        name: str, augmentation: list[str], pretrained: bool, weights: str | None, model: str
    ) -> Any:
        for info in client.datasets():
            if info.name == name:
                return (
                    describe_dataset(info) + format_augmentation_warning(info, augmentation),
                    "Default" if pretrained or weights or ":" in model else str(info.default_resolution),
                    ", ".join(info.augmentation) or "none",
                )
        return no_update

    trigger_controls = {
        path: (make_control_id(FORM_ID, path), controls.get_value_property(path))
        for path in constraints.TRIGGER_PATHS
    }
    constrained_controls = {
        path: (make_control_id(FORM_ID, path), controls.get_value_property(path))
        for path in constraints.list_constrained_paths()
    }

    @app.callback(
        Output("new-replaced-values", "data"),
        Output("new-constraint-notice", "children"),
        *(Output(*control) for control in constrained_controls.values()),
        *(Input(*control) for control in trigger_controls.values()),
        *(State(*control) for control in constrained_controls.values()),
        State("new-replaced-values", "data"),
        prevent_initial_call=True,
    )
    def constrain_values(*arguments: Any) -> tuple[Any, ...]:
        values = dict(zip([*trigger_controls, *constrained_controls], arguments[:-1], strict=True))
        new_model = ctx.triggered_id == make_control_id(FORM_ID, "model.name")
        result = constraints.apply_constraints(
            values, arguments[-1], _fetch_datasets(client).get(values["data.name"]), new_model
        )
        notice = dmc.Alert(" ".join(result.reasons), mt="md", p="xs") if result.reasons else None
        return (
            result.replaced_values,
            notice,
            *(
                no_update if new_value == values[path] else new_value
                for path, new_value in result.values.items()
            ),
        )


def _register_sweep_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("new-lists", "children"),
        Input("new-other-paths", "value"),
        *controls.make_value_states(FORM_ID, "list"),
        prevent_initial_call=True,
    )
    def render_other_lists(paths: list[str], _: list[Any]) -> list[Component]:
        lists = get_control_values("list")
        return build_other_lists(paths, lists, _fetch_option_labels(client, FormState({}, lists)))

    @app.callback(
        Output("new-count", "children"),
        Output("new-submit", "children"),
        *controls.make_error_outputs(FORM_ID, "list"),
        Output(make_id_pattern(FORM_ID, "field"), "disabled"),
        Output(make_id_pattern(FORM_ID, "switch"), "disabled"),
        Input(make_id_pattern(FORM_ID, "list"), "value"),
        *controls.make_value_states(FORM_ID, "field", "switch"),
    )
    def update_run_count(*_: list[Any]) -> tuple[Any, ...]:
        lists, field_errors = get_control_values("list"), {}
        try:
            vary = parse_sweep_lists(lists)
            labels = format_run_count(vary), "Start runs" if count_runs(vary) > 1 else "Start run"
        except FormError as error:
            labels, field_errors = ("A list is invalid", "Start runs"), error.fields
        swept_paths = {
            path for path, control_value in lists.items() if control_value and str(control_value).strip(" ,;")
        }
        disabled_flags = [
            [path in swept_paths for path in get_control_values(kind)] for kind in ("field", "switch")
        ]
        return *labels, controls.get_control_errors("list", field_errors, "vary."), *disabled_flags
