"""The dataset list and the upload form, at `/data`."""

import dash_mantine_components as dmc
from dash import html

from layerspectra.client import Client
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.pages.datasets import detail as dataset_page
from layerspectra_frontend.pages.datasets import upload

ARCHIVE_LAYOUTS = {
    "Class directories, split": ("train/cat/…\ntrain/dog/…\ntest/cat/…", "With test/ or val/"),
    "Class directories": ("cat/…\ndog/…\nbird/…", "Split by the seed"),
    "A CSV of labels": ("images/…\nlabels.csv\n  file,label", "Split by column or seed"),
}


def build_layout(client: Client) -> Component:
    datasets = client.datasets()
    added_datasets = [info for info in datasets if info.title == info.name]
    examples = [
        html.Figure([html.Figcaption([title, html.Small(description)]), html.Pre(tree)])
        for title, (tree, description) in ARCHIVE_LAYOUTS.items()
    ]
    command_hint = [
        "A directory on the server needs no upload: ",
        dmc.Code("layerspectra datasets add NAME PATH"),
    ]
    guide = [html.Div(examples, className="data-layouts"), dmc.Text(command_hint, size="xs", c="dimmed")]
    cards = html.Div([_build_card(client, info) for info in added_datasets], className="data-cards")
    return dmc.Stack(
        [
            common.build_heading("Data", "The images that runs train on and are measured on."),
            common.build_titled_card(
                "Upload images",
                None,
                common.build_grid([upload.build_form(), dmc.Stack(guide, gap="sm")], spacing="xl", mt="xs"),
            ),
            *([dmc.Title("Added images", order=2, size="h5"), cards] if added_datasets else []),
            common.build_titled_card(
                "Built in", None, _build_table([info for info in datasets if info not in added_datasets])
            ),
        ]
    )


def _build_link(info: DatasetInfo) -> Component:
    return common.build_link(info.title, f"/data/{info.name}", inherit=True)


def _build_card(client: Client, info: DatasetInfo) -> Component:
    detail = client.dataset(info.name)
    info, small_class_count = detail.info, sum(bool(class_count.too_small) for class_count in detail.classes)
    classes = dataset_page.format_class_count(info.classes) if info.classes else "Unlabeled"
    summary = (
        f"{classes} · {dataset_page.format_split_sizes(info.train_images, info.test_images)} · {info.side} px"
    )
    badge = (
        dataset_page.build_warning_badge(f"{dataset_page.format_class_count(small_class_count)} too small")
        if small_class_count
        else None
    )
    badge = dataset_page.build_warning_badge("Splits overlap") if detail.repeated_images else badge
    return dataset_page.build_tile(_build_link(info), badge, summary, dataset_page.build_thumbnails(detail))


def _build_table(datasets: list[DatasetInfo]) -> Component:
    rows = [
        [
            [_build_link(info), html.Small("Needs your copy") if info.needs_copy else None],
            *(f"{count:,}" for count in (info.classes, info.train_images, info.test_images)),
            f"{info.side} px",
        ]
        for info in datasets
    ]
    return common.build_table(["Name", "Classes", "Training", "Test", "Size"], rows, "data-table")
