"""The callbacks of the form's Start and Export buttons."""

from collections.abc import Mapping, Sequence
from typing import Any

from dash import Dash, Input, Output, State, ctx, no_update, set_props
from pydantic import ValidationError

from layerspectra.client import ApiError, Client
from layerspectra.spec import RunSpec, get_field_errors
from layerspectra.text import format_count
from layerspectra_frontend import idempotency
from layerspectra_frontend.forms import controls, spec_import
from layerspectra_frontend.forms.controls import get_control_values
from layerspectra_frontend.forms.fields import FormError
from layerspectra_frontend.forms.state import (
    FORM_ID,
    OVERRIDES_KEY,
    FormState,
    convert_to_sweep_errors,
    count_runs,
    format_run_count,
    get_single_spec,
    validate_sweep,
)
from layerspectra_frontend.pages.new_run.form import BASIC_PATHS, get_error_labels

MAX_UNCONFIRMED_RUNS = 50  # a larger sweep requires confirmation


def describe_cost(runs: Sequence[RunSpec]) -> str:
    epochs = sum(run.training.epochs for run in runs)
    return (
        f"They train for {format_count(epochs, 'epoch')} in total, and each keeps its weights on disk. "
        "Later runs queue behind them. The group's page can cancel the remaining runs."
    )


def submit_sweep(client: Client, sweep: Mapping[str, Any], nonce: str) -> str:
    """Submit `sweep` and return the path of the new run or group. Error paths are relative to the sweep."""
    key = idempotency.compute_idempotency_key(nonce, sweep)
    if count_runs(sweep["vary"]) > 1:
        return f"/groups/{client.submit_group(sweep, key=key).id}"
    try:
        return f"/runs/{client.submit(get_single_spec(sweep), key=key).id}"
    except ApiError as error:
        raise ApiError(str(error), error.status, convert_to_sweep_errors(error.fields, sweep)) from error


def _validate_form(client: Client, sweep: Mapping[str, Any]) -> list[RunSpec]:
    try:
        return validate_sweep(sweep, {info.name: info for info in client.datasets()})
    except ValidationError as error:
        raise FormError(get_field_errors(error.errors())) from error


def _handle_trigger(client: Client, sweep: Mapping[str, Any], trigger_id: str, nonce: str) -> str | None:
    """Export, ask for confirmation or submit, by `trigger_id`.

    Return the destination path if runs started.
    """
    if trigger_id == "new-export":
        _validate_form(client, sweep)
        name, text = spec_import.export_sweep(sweep)
        set_props("new-download", {"data": {"filename": name, "content": text, "type": "application/json"}})
    elif trigger_id == "new-submit" and count_runs(sweep["vary"]) > MAX_UNCONFIRMED_RUNS:
        set_props("new-cost", {"children": describe_cost(_validate_form(client, sweep))})
        set_props(
            "new-confirm-dialog", {"opened": True, "title": f"Start {format_run_count(sweep['vary'])}?"}
        )
    else:
        return submit_sweep(client, sweep, nonce)
    return None


def register_callbacks(app: Dash, client: Client) -> None:
    # The delay lets a collapsed section expand first.
    app.clientside_callback(
        """alert => {
            const findFirstError = () => document.querySelector("#new-form .mantine-InputWrapper-error");
            if (alert) setTimeout(() => findFirstError()?.scrollIntoView({block: "center"}), 400);
        }""",
        Input("new-error", "children"),
    )
    app.clientside_callback(
        """() => [false, dash_clientside.callback_context.triggered_id === "new-confirm"
            ? Date.now() : dash_clientside.no_update]""",
        Output("new-confirm-dialog", "opened"),
        Output("new-confirmed", "data"),
        Input("new-confirm", "n_clicks"),
        Input("new-decline", "n_clicks"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Output("new-error", "children"),
        *controls.make_error_outputs(FORM_ID, "field", "switch"),
        *controls.make_error_outputs(FORM_ID, "list", allow_duplicate=True),
        Output("new-group", "error"),
        Output("new-overrides", "error"),
        Output("new-spec-sections", "value"),
        Output("new-analyses", "value"),
        Input("new-submit", "n_clicks"),
        Input("new-export", "n_clicks"),
        Input("new-confirmed", "data"),
        State("new-nonce", "data"),
        State("new-order", "data"),
        State("new-overrides", "value"),
        State("new-group", "value"),
        State("new-spec-sections", "value"),
        State("new-analyses", "value"),
        *controls.make_value_states(FORM_ID, "field", "switch", "list"),
        running=[(Output("new-submit", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def submit_form(
        submit_clicks: int | None,
        export_clicks: int | None,
        _confirmed_at: int | None,
        nonce: str,
        list_order: list[str],
        overrides: list[str],
        name: str,
        spec_sections: list[str],
        analysis_sections: list[str],
        *_: list[Any],
    ) -> Any:
        if not (submit_clicks or export_clicks):
            return no_update
        values, lists = get_control_values("field", "switch"), get_control_values("list")
        lists = {path: lists[path] for path in [*list_order, *lists] if path in lists}
        form = FormState(values, lists, controls.parse_overrides(overrides), name)
        destination, alert, field_errors = None, None, {}
        try:
            destination = _handle_trigger(client, form.to_sweep(), ctx.triggered_id, nonce)
        except (ApiError, FormError) as error:
            field_errors = error.fields
            outcome = f"Nothing was {'exported' if ctx.triggered_id == 'new-export' else 'started'}."
            alert = controls.build_error_alert(
                outcome, field_errors, get_error_labels(field_errors), str(error)
            )
        collapsed_paths = [
            path for path in values if f"spec.{path}" in field_errors and path not in BASIC_PATHS
        ]
        return (
            destination or no_update,
            alert,
            controls.get_control_errors("field", field_errors, "spec."),
            controls.get_control_errors("switch", field_errors, "spec."),
            controls.get_control_errors("list", field_errors, "vary."),
            field_errors.get("name"),
            " ".join(message for path, message in field_errors.items() if path.startswith(OVERRIDES_KEY))
            or None,
            controls.get_sections_to_open(spec_sections, collapsed_paths),
            controls.get_sections_to_open(analysis_sections, collapsed_paths),
        )
