"""The dialog that trains a finished run for more epochs, as a new run."""

from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, html, no_update
from pydantic import ValidationError

from layerspectra.client import ApiError, Client
from layerspectra.schemas.api import ExtensionRequest, Run
from layerspectra.spec import get_field_errors
from layerspectra.text import format_count
from layerspectra_frontend import idempotency
from layerspectra_frontend.components import common, modal
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.forms.parsing import parse_value


def can_extend(run: Run) -> bool:
    return run.status == "succeeded" and bool(run.checkpoint_epochs)


def describe_extension(run: Run) -> str:
    training = run.spec.training
    description = (
        f"A new run resumes from epoch {training.epochs:,} with this run's weights, optimizer and random "
        "state, and then repeats the analyses. This run and its links are not changed."
    )
    restart_note = (
        f" The cosine schedule has reached zero, so it restarts at {training.learning_rate:g} and decays "
        "over the added epochs."
    )
    return description + (restart_note if training.schedule == "cosine" else "")


def build_control(run: Run) -> Component:
    """Build the Extend button and its dialog. The button is hidden until the page displays `run-extend`."""
    epochs = dmc.TextInput(
        id="extend-epochs",
        label="More epochs",
        description=f"It has {format_count(run.spec.training.epochs, 'epoch')}.",
        value=str(run.spec.training.epochs),
        inputProps={"inputMode": "numeric", "data-autofocus": True},
    )
    body = [
        dmc.Text(describe_extension(run), size="sm"),
        epochs,
        dmc.Group(dmc.Button("Start the new run", id="extend-submit"), justify="end"),
    ]
    return html.Div(
        [
            dmc.Box(
                dmc.Button("Extend", id=modal.make_toggle_id("extend-dialog"), variant="default"),
                id="run-extend",
                display="none",
            ),
            modal.build_modal(
                "extend-dialog",
                dmc.Stack(body, gap="sm"),
                title="Train for more epochs",
            ),
            idempotency.build_nonce_store("extend-nonce"),
        ],
        className="contents",
    )


def build_parent_link(client: Client, run: Run) -> list[Component]:
    """Return the subtitle fragment that links an extension or a variant to its parent."""
    if not run.parent_id:
        return []
    parents = client.runs([run.parent_id])
    link = (
        common.build_link(parents[0].name, f"/runs/{run.parent_id}", inherit=True)
        if parents
        else "a deleted run"
    )
    return [" · a variant of " if run.variant else " · extends ", link]


def register_callbacks(app: Dash, client: Client) -> None:

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Output("extend-epochs", "error"),
        Input("extend-submit", "n_clicks"),
        Input("extend-epochs", "n_submit"),
        State("extend-epochs", "value"),
        State("extend-nonce", "data"),
        State("run-id", "data"),
        running=[(Output("extend-submit", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def submit_extension(
        clicks: int | None, submits: int | None, epochs_text: str, nonce: str, run_id: str
    ) -> Any:
        if not (clicks or submits):
            return no_update
        try:
            epochs = ExtensionRequest(epochs=parse_value(epochs_text.strip(), "integer")).epochs
            key = idempotency.compute_idempotency_key(nonce, epochs)
            return f"/runs/{client.extend(run_id, epochs, key=key).id}", None
        except ValidationError as error:
            return no_update, " ".join(get_field_errors(error.errors()).values())
        except ApiError as error:
            return no_update, " ".join(error.fields.values()) or str(error)
