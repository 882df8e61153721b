"""The form that uploads an archive of images. `assets/datasets.js` builds the request URL from it."""

from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, html

from layerspectra.data.file_index import TEST_FRACTION
from layerspectra.data.limits import MAX_UPLOAD_BYTES, MAX_UPLOAD_IMAGES, MAX_UPLOAD_PIXELS, UPLOAD_LIMITS
from layerspectra.spec.dataset_catalog import (
    DATASET_NAME_PATTERN,
    DATASET_NAME_RULE,
    DatasetDetail,
    ImportOptions,
)
from layerspectra_frontend.components import common, upload
from layerspectra_frontend.components.common import Component

STORE_ID = "data-upload"
LIMITS_HINT = (
    f"Up to {upload.format_limit(MAX_UPLOAD_BYTES)} "
    f"({upload.format_limit(UPLOAD_LIMITS.max_bytes)} unpacked), {MAX_UPLOAD_IMAGES:,} images, "
    f"and {MAX_UPLOAD_PIXELS // 10**6} megapixels per image"
)


def build_form(replaced: DatasetDetail | None = None) -> Component:
    """Build the form for a new dataset, or to replace `replaced`, whose import options are the defaults."""
    import_options = replaced.reading if replaced else ImportOptions()
    name = dmc.TextInput(
        id="data-name",
        label="Name",
        placeholder="Default: the file's name",
        description="The data.name in specs",
    )
    options = [
        dmc.TextInput(
            id="data-column",
            label="Label column",
            description="The CSV column of the classes",
            placeholder="Detected from the header",
            value=import_options.label_column or "",
        ),
        dmc.NumberInput(
            id="data-seed",
            label="Split seed",
            description=f"Holds out {TEST_FRACTION:.0%} of an unsplit set",
            value=import_options.seed,
            min=0,
            max=2**32 - 1,
            allowDecimal=False,
            hideControls=True,
        ),
    ]
    ignore_csv = dmc.Checkbox(
        id="data-ignore", label="Ignore CSV files", checked=import_options.ignore_csv, mt="sm"
    )
    control = upload.build_control(
        STORE_ID,
        "Choose a zip or tar archive, or drop it here",
        ".zip,.tar,.gz,.tgz,.bz2,.xz",
        "/api/datasets/",
        "PUT",
        MAX_UPLOAD_BYTES,
        LIMITS_HINT,
    )
    data_attributes: dict[str, Any] = {"data-pattern": DATASET_NAME_PATTERN, "data-rule": DATASET_NAME_RULE}
    data_attributes |= {"data-replaces": replaced.info.name} if replaced else {}
    options_section = common.build_collapsible(
        "Labels and split", dmc.SimpleGrid(options, cols={"base": 1, "xs": 2}, mt="xs"), ignore_csv
    )
    return html.Div([None if replaced else name, options_section, control], id="data-form", **data_attributes)


def register_callbacks(app: Dash) -> None:
    app.clientside_callback(
        "dataset => { if (dataset) location.assign(site.addPathPrefix('/data/' + dataset.info.name)); }",
        Input(STORE_ID, "data"),
        prevent_initial_call=True,
    )
