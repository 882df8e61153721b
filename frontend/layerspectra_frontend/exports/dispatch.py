"""Selection of the exporter and the file name for a view."""

import re
from typing import NamedTuple

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.view import View
from layerspectra_frontend.comparison.plots import build_view_figures
from layerspectra_frontend.comparison.run_data import load_displayed_runs
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.comparison.similarity import load_similarity_pair
from layerspectra_frontend.components.common import ResultsLoader
from layerspectra_frontend.exports.html import export_html
from layerspectra_frontend.exports.tabular import export_csv, export_json

MAX_STEM_LENGTH = 50  # characters of up to 4 bytes each, within the 255-byte limit on file names
ALL_RUNS_DELETED_MESSAGE = "These runs have all been deleted."


class ExportFile(NamedTuple):
    """The `data` property of `dcc.Download`."""

    filename: str
    content: str
    type: str


def build_file_name(title: str, extension: str) -> str:
    """Keep only the letters and digits of `title`, so that it cannot name a path or a hidden file."""
    stem = re.sub(r"[\W_]+", "-", title.lower()).strip("-")[:MAX_STEM_LENGTH].strip("-")
    return f"layerspectra_{stem or 'comparison'}.{extension}"


def export_view(client: Client, results_at: ResultsLoader, view: View, file_format: str) -> ExportFile:
    """Export `view` as "csv", "json" or "html"."""
    if not (displayed_runs := load_displayed_runs(client, results_at, view)):
        raise LayerSpectraError(ALL_RUNS_DELETED_MESSAGE)
    if file_format == "csv":
        content, media_type = export_csv(displayed_runs, view), "text/csv"
    elif file_format == "json":
        pair = load_similarity_pair(client, build_series(displayed_runs, view), view)
        content, media_type = export_json(displayed_runs, view, pair), "application/json"
    else:
        figures = build_view_figures(client, results_at, view)
        content, media_type = export_html(displayed_runs, view, figures), "text/html"
    return ExportFile(build_file_name(view.title, file_format), content, media_type)
