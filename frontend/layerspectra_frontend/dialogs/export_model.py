"""The dialog that downloads a run's trained network, with a code snippet that loads it."""

import dash_mantine_components as dmc
from dash import html

from layerspectra.schemas.api import Run
from layerspectra_frontend.components import common, modal
from layerspectra_frontend.components.common import Component

DESCRIPTION = (
    "One file contains the trained network, its classes and its preprocessing. It loads with PyTorch alone, "
    "on the CPU and for any batch size."
)
EXPORT_DELAY_NOTE = "The export runs on request and takes a few seconds."
LOAD_SNIPPET = """\
import json
import torch

files = {{"about.json": ""}}
network = torch.export.load("{file}", extra_files=files).module()
about = json.loads(files["about.json"])

size = about["resolution"]
images = torch.rand(8, 3, size, size)  # yours: RGB, from 0 to 1
{use}"""
CLASSIFIER_SNIPPET = """\
mean = torch.tensor(about["mean"]).view(3, 1, 1)
deviation = torch.tensor(about["deviation"]).view(3, 1, 1)
logits = network((images - mean) / deviation)
print([about["classes"][index] for index in logits.argmax(1)])"""
AUTOENCODER_SNIPPET = "rebuilt = network(images)"


def can_export(run: Run) -> bool:
    """Return False for a run that only measured randomly initialized weights."""
    model = run.spec.model
    return bool(run.spec.training.epochs or model.pretrained or model.weights)


def build_control(run: Run) -> Component:
    """Build the Network button and its dialog, or None if the run has no trained weights."""
    if not can_export(run):
        return None
    file_name = f"run-{run.id}.pt2"
    snippet = LOAD_SNIPPET.format(
        file=file_name, use=CLASSIFIER_SNIPPET if run.spec.model.is_classifier else AUTOENCODER_SNIPPET
    )
    buttons = [
        dmc.CopyButton("Copy the code", value=snippet, copiedChildren="Copied", variant="default"),
        common.build_api_button(
            "Download", "runs", run.id, "network", name=file_name, error_id="network-error"
        ),
    ]
    body = [
        dmc.Text(f"{DESCRIPTION} {EXPORT_DELAY_NOTE}", size="sm"),
        html.Pre(snippet, className="snippet", tabIndex="0"),
        dmc.Alert(id="network-error", color="red", hide=True, className="wrap"),
        dmc.Group(buttons, justify="end", gap="xs"),
    ]
    dialog = modal.build_modal(
        "network-dialog",
        dmc.Stack(body, gap="sm"),
        title="Download the network",
        size=720,
    )
    return html.Div(
        [dmc.Button("Network", id=modal.make_toggle_id("network-dialog"), variant="default"), dialog],
        className="contents",
    )
