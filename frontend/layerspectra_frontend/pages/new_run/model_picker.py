"""The form's selectors for the model and for uploaded weights."""

from collections.abc import Iterable
from typing import Any

import humanize
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, no_update

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import MAX_WEIGHTS_BYTES
from layerspectra.spec import get_model_title
from layerspectra.spec.model_catalog import MODELS
from layerspectra_frontend.components import upload
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms.controls import WEIGHTS_DESCRIPTION, OptionLabels, make_control_id
from layerspectra_frontend.forms.fields import MODEL_PATH, WEIGHTS_PATH
from layerspectra_frontend.forms.parsing import NONE_TEXT
from layerspectra_frontend.forms.state import FORM_ID, FormState

UPLOAD_ID = "new-weights"


def _get_referenced_names(form: FormState, path: str) -> list[str]:
    return [
        name for name in (form.values.get(path), *(form.lists.get(path) or ())) if name and name != NONE_TEXT
    ]


def _fetch_weights_labels(client: Client, referenced_ids: Iterable[str] = ()) -> dict[str, str]:
    labels = {weights_id: f"{weights_id} (not on this server)" for weights_id in referenced_ids}
    for info in client.weights():
        labels[info.id] = " · ".join(
            filter(None, [info.name, info.model, humanize.naturalsize(info.bytes), info.id[:6]])
        )
    return labels


def get_option_labels(client: Client, form: FormState) -> OptionLabels:
    """Return the initial options.

    Library models are added after rendering, since listing them may load torch.
    """
    models = {name: get_model_title(name) for name in (*MODELS, *_get_referenced_names(form, MODEL_PATH))}
    return {
        MODEL_PATH: models,
        WEIGHTS_PATH: _fetch_weights_labels(client, _get_referenced_names(form, WEIGHTS_PATH)),
    }


def build_model_store() -> Component:
    return dcc.Store(id="new-models")


def build_weights_upload() -> Component:
    hint = "Safetensors or a PyTorch checkpoint"
    accept = ".safetensors,.pt,.pth,.ckpt,.bin,.tar"
    return upload.build_control(UPLOAD_ID, "Upload weights", accept, max_bytes=MAX_WEIGHTS_BYTES, hint=hint)


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(Output("new-models", "data"), Input("new-models", "id"))
    def list_models(_: str) -> dict[str, Any]:
        try:
            return {"names": client.model_names(), "emptyMessage": "No such model"}
        except ApiError as error:
            return {"names": [], "emptyMessage": str(error)}

    for picker in (make_control_id(FORM_ID, MODEL_PATH), make_control_id(FORM_ID, MODEL_PATH, "list")):
        app.clientside_callback(
            ClientsideFunction("newRun", "addModelOptions"),
            Output(picker, "data"),
            Output(picker, "nothingFoundMessage"),
            Input("new-models", "data"),
            State(picker, "data"),
        )

    @app.callback(
        Output(make_control_id(FORM_ID, WEIGHTS_PATH), "data"),
        Output(make_control_id(FORM_ID, WEIGHTS_PATH), "value"),
        Output(make_control_id(FORM_ID, WEIGHTS_PATH), "description"),
        Input(UPLOAD_ID, "data"),
        prevent_initial_call=True,
    )
    def select_uploaded_weights(uploaded: dict[str, Any] | None) -> Any:
        if not uploaded:
            return no_update
        options = [
            {"value": weights_id, "label": title}
            for weights_id, title in _fetch_weights_labels(client).items()
        ]
        ignored_note = (
            f" Ignored in {uploaded['name']}: {keys}." if (keys := uploaded.get("left_out")) else ""
        )
        return options, uploaded["id"], WEIGHTS_DESCRIPTION + ignored_note
