"""An autoencoder's reconstructions, as rows of images."""

from collections.abc import Sequence
from typing import NamedTuple

from dash import html

from layerspectra.record import ImageStrip
from layerspectra.reporting.tables import format_projection_label
from layerspectra.schemas.results import Results
from layerspectra.text import LOSS_FORMAT
from layerspectra_frontend.components.common import Component


class ImageRow(NamedTuple):
    title: str
    caption: str
    png: str


def group_image_rows(images: Sequence[ImageStrip], results: Results) -> dict[str, list[ImageRow]]:
    """Return the rows for each projection method: originals, unprojected, then deltas in descending order."""
    loss = "" if results.test_loss is None else f"loss {results.test_loss:{LOSS_FORMAT}}"
    baseline_rows = [
        ImageRow(title, caption, image.png)
        for kind, title, caption in (("original", "Original", ""), ("reconstructed", "Unprojected", loss))
        for image in images
        if image.kind == kind
    ]
    by_projection = {(image.method, image.layers, image.delta): image.png for image in images}
    rows_by_method: dict[str, list[ImageRow]] = {}
    for projection in sorted(results.projection, key=lambda projection: -projection.delta):
        if png := by_projection.get((projection.method, projection.layers, projection.delta)):
            caption = f"loss {projection.test_loss:{LOSS_FORMAT}}\n{projection.dimensions:,} dimensions"
            rows = rows_by_method.setdefault(
                format_projection_label(projection.method, projection.layers), list(baseline_rows)
            )
            rows.append(ImageRow(f"Delta {projection.delta:.12g}", caption, png))
    return rows_by_method or ({"Without projection": baseline_rows} if baseline_rows else {})


def build_gallery(images: Sequence[ImageStrip], results: Results) -> list[Component]:
    def build_row(row: ImageRow) -> Component:
        image = html.Img(src=f"data:image/png;base64,{row.png}", alt=f"Test images: {row.title.lower()}")
        return html.Figure([html.Figcaption([row.title, html.Small(row.caption)]), image])

    return [
        html.Div([html.H3(method), *map(build_row, rows)], className="reconstructions")
        for method, rows in group_image_rows(images, results).items()
    ]
