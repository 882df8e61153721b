"""One dataset, at `/data/NAME`: its classes, with their image counts and thumbnails."""

from math import ceil
from typing import Any

import dash_mantine_components as dmc
from dash import Dash, Input, Output, State, ctx, dcc, html, no_update

from layerspectra.client import ApiError, Client
from layerspectra.spec.dataset_catalog import (
    MIN_CLASS_IMAGES,
    ClassCount,
    DatasetDetail,
    format_duplicate_warning,
)
from layerspectra.text import format_count, pluralize
from layerspectra_frontend import request_context
from layerspectra_frontend.components import common, modal, permissions
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.pages.datasets import upload

PAGE_SIZE = 24
SOURCE_LABELS = {"built-in": "Built in", "added": "Added on the command line", "uploaded": "Uploaded"}
SMALL_CLASS_WARNING = (
    f"Effective dimension cannot exceed a class's image count, so with fewer than {MIN_CLASS_IMAGES} images "
    "it says little about the network and lowers the mean over classes. A class with one image is excluded "
    "from that mean, and a class without test images does not count towards accuracy. These classes are "
    "listed first below."
)


def format_class_count(count: int) -> str:
    return format_count(count, "class", "classes")


def format_split_sizes(train: int, test: int) -> str:
    return f"{train:,} training, {test:,} test"


def build_warning_badge(label: str) -> Component:
    return html.Span(label, className="data-badge")


def build_thumbnails(detail: DatasetDetail, image_class: ClassCount | None = None) -> Component:
    if not detail.fingerprint:
        return None
    # The fingerprint invalidates the browser's cached thumbnails when the dataset is replaced.
    suffix = f"/{image_class.label}" if image_class else ""
    path = f"/api/datasets/{detail.info.name}/thumbnails{suffix}?v={detail.fingerprint}"
    return html.Img(
        src=request_context.add_prefix(path),
        alt=f"Training images of {image_class.name if image_class else detail.info.title}",
    )


def build_tile(title: Component, badge: Component, summary: str, thumbnails: Component) -> Component:
    header = html.Div([html.H3(title), badge], className="data-header")
    return common.build_card(header, html.Small(summary), thumbnails, className="data-tile")


def build_layout(client: Client, name: str) -> Component:
    detail = client.dataset(name)
    info, run_count = detail.info, client.search_runs({"dataset": [name], "limit": 1}).total
    stats = {
        "Classes": f"{info.classes:,}" if info.classes else "unlabeled",
        "Training images": f"{info.train_images:,}",
        "Test images": f"{info.test_images:,}",
        "Size": f"{info.side} px",
        "Augmentation": ", ".join(info.augmentation) or "none",
        "Runs": common.build_link(f"{run_count:,}", f"/?dataset={name}", inherit=True)
        if run_count
        else "none",
        "Fingerprint": detail.fingerprint or "–",
    }
    is_editable = detail.source == "uploaded" and request_context.get_principal(client).can_modify(
        detail.owner
    )
    small_class_count = sum(bool(class_count.too_small) for class_count in detail.classes)
    edit_buttons = [
        dmc.Button(verb, id=modal.make_toggle_id(f"data-{verb.lower()}-dialog"), variant="default")
        for verb in ("Replace", "Delete")
    ]
    new_run_button = (
        None if info.needs_copy else common.build_link_button("New run on this", f"/new?data={name}")
    )
    source = f"{SOURCE_LABELS[detail.source]} {permissions.format_owner(detail.owner)}".strip()
    subtitle = ": ".join(filter(None, [source, detail.layout])) + "."
    small_class_alert = dmc.Alert(
        SMALL_CLASS_WARNING,
        title=(
            f"{format_class_count(small_class_count)} {pluralize(small_class_count, 'is', 'are')} too small "
            "to measure"
        ),
        color="yellow",
        className="data-warning",
    )
    overlap_alert = dmc.Alert(
        f"{format_duplicate_warning(detail.repeated_images, info.test_images)}. Remove the copies from "
        "either split.",
        title="Training and test images overlap",
        color="yellow",
        className="data-warning",
    )
    return dmc.Stack(
        [
            common.build_heading(
                info.title,
                html.Span(subtitle, className="wrap"),
                *(edit_buttons if is_editable else []),
                new_run_button,
            ),
            common.build_card(common.build_stats(stats)),
            overlap_alert if detail.repeated_images else None,
            small_class_alert if small_class_count else None,
            *_build_image_section(detail),
            *(_build_dialogs(detail, run_count) if is_editable else []),
            dcc.Store(id="data-current-name", data=name),
        ]
    )


def _build_image_section(detail: DatasetDetail) -> list[Component]:
    if not detail.fingerprint:
        message: list[Component] = ["Its classes and thumbnails appear once a run has decoded its images."]
        if detail.info.needs_copy:
            command = dmc.Code(f"layerspectra datasets add {detail.info.name} PATH")
            message = ["It cannot be downloaded. Add your copy with ", command]
        return [common.build_card(dmc.Text(message, c="dimmed", ta="center", py="xl"))]
    if not detail.classes:
        description = "Without labels, only the autoencoder can train on them."
        return [
            html.Div(
                build_tile("Images", None, description, build_thumbnails(detail)), className="data-cards"
            )
        ]
    tiles, page_count = build_class_tiles(detail, "", 1)
    search = dmc.TextInput(
        id="data-search", placeholder="Find a class", debounce=200, w=220, **{"aria-label": "Find a class"}
    )
    description = dmc.Text(
        "Training images, cropped to a square as the model receives them.", size="xs", c="dimmed"
    )
    return [
        dmc.Group(
            [html.Div([dmc.Title("Classes", order=2, size="h5"), description]), search],
            justify="space-between",
        ),
        html.Div(tiles, id="data-classes", className="data-cards"),
        dmc.Pagination(id="data-page", total=page_count, value=1, hideWithOnePage=True, size="sm"),
    ]


def build_class_tiles(detail: DatasetDetail, search: str, page: int) -> tuple[list[Component], int]:
    """Return the tiles on `page` of the classes whose names contain `search`, and the page count."""
    search_term = search.strip().casefold()
    matches = [image_class for image_class in detail.classes if search_term in image_class.name.casefold()]
    matches.sort(key=lambda image_class: not image_class.too_small)
    if not matches:
        return [dmc.Text("No class name matches the search.", c="dimmed")], 1
    page_classes = matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    tiles = [_build_class_tile(detail, image_class) for image_class in page_classes]
    return tiles, ceil(len(matches) / PAGE_SIZE)


def _build_class_tile(detail: DatasetDetail, image_class: ClassCount) -> Component:
    sizes = format_split_sizes(image_class.train_images, image_class.test_images)
    return build_tile(
        image_class.name,
        build_warning_badge("Too small") if image_class.too_small else None,
        " · ".join(filter(None, [sizes, image_class.too_small])),
        build_thumbnails(detail, image_class),
    )


def _build_dialogs(detail: DatasetDetail, run_count: int) -> list[Component]:
    info = detail.info
    images = f"Its {format_count(info.train_images + info.test_images, 'image')}"
    results_note = (
        f" The results of {format_count(run_count, 'run')} are kept, but further analyses need these images."
        if run_count
        else ""
    )
    buttons = [
        dmc.Button(
            "No, keep it",
            id=modal.make_toggle_id("data-delete-dialog", opened=False),
            variant="default",
            **{"data-autofocus": True},
        ),
        dmc.Button("Yes, delete", id="data-confirm", color="red"),
    ]
    delete_body = [
        dmc.Text(f"{images} will be deleted from the server permanently.{results_note}", size="sm"),
        html.Div(id="data-error", className="upload-error hide-empty", role="alert"),
        dmc.Group(buttons, justify="end", gap="xs"),
    ]
    replace_body = [
        dmc.Text(
            f"{images} will be deleted permanently, once the new ones are validated.{results_note}", size="sm"
        ),
        upload.build_form(detail),
    ]
    return [
        modal.build_modal(
            "data-delete-dialog", dmc.Stack(delete_body), title=f"Delete {info.name}?", className="wrap"
        ),
        modal.build_modal(
            "data-replace-dialog",
            dmc.Stack(replace_body),
            title=f"Replace {info.name}",
            size="lg",
            keepMounted=True,  # an upload continues if a stray click closes the dialog
            className="wrap",
        ),
    ]


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("data-classes", "children"),
        Output("data-page", "total"),
        Output("data-page", "value"),
        Input("data-search", "value"),
        Input("data-page", "value"),
        State("data-current-name", "data"),
        prevent_initial_call=True,
    )
    def render_classes(search: str | None, page: int, name: str) -> tuple[list[Component], int, int]:
        page = page if ctx.triggered_id == "data-page" else 1
        return *build_class_tiles(client.dataset(name), search or "", page), page

    @app.callback(
        Output("destination", "data", allow_duplicate=True),
        Output("data-error", "children"),
        Input("data-confirm", "n_clicks"),
        State("data-current-name", "data"),
        running=[(Output("data-confirm", "loading"), True, False)],
        prevent_initial_call=True,
    )
    def delete_dataset(clicks: int | None, name: str) -> Any:
        if not clicks:
            return no_update
        try:
            client.delete_dataset(name)
        except ApiError as error:
            if error.status != 404:  # already deleted, e.g. in another window
                return no_update, str(error)
        return "/data", None
