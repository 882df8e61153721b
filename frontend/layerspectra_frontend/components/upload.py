"""A control that uploads a file from the browser directly to the API, so that Dash never buffers it."""

from typing import Any

import humanize
from dash import dcc, html

from layerspectra_frontend.components.common import Component


def format_limit(max_bytes: int) -> str:
    return humanize.naturalsize(max_bytes, binary=True, format="%g")


def build_control(
    control_id: str,
    label: str,
    accept: str,
    path: str = "/api/weights?name={name}",
    method: str = "POST",
    max_bytes: int | None = None,
    hint: str = "",
) -> Component:
    """Build the control, which `assets/upload.js` drives. The API's response goes to the store `control_id`.

    `{name}` in `path` is replaced by the file name. A file larger than `max_bytes` is rejected before upload.
    """
    data_attributes: dict[str, Any] = {
        "data-store": control_id,
        "data-accept": accept,
        "data-path": path,
        "data-method": method,
    }
    if max_bytes:
        data_attributes |= {
            "data-limit": str(max_bytes),
            "data-limit-text": format_limit(max_bytes),
        }
    label_props: dict[str, Any] = {"aria-label": "Upload progress"}
    label_block = [html.Strong(label), html.Small(hint or "Choose a file, or drop it here")]
    progress_block = [
        html.Progress(**label_props),
        html.Span(className="upload-status", role="status"),
        html.Button("Cancel", type="button", className="upload-cancel"),
    ]
    return html.Div(
        [
            html.Button(label_block, id=f"{control_id}-select", type="button", className="upload-zone"),
            html.Div(progress_block, className="upload-sending"),
            html.Div(id=f"{control_id}-error", className="upload-error hide-empty wrap", role="alert"),
            dcc.Store(id=control_id),
        ],
        className="upload",
        **data_attributes,
    )
