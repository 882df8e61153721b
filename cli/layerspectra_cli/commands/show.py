"""The `show` command, which prints or exports a stored run or group."""

import csv
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.seed_tests import build_projection_tables
from layerspectra.record import Embedding, ImageStrip
from layerspectra.reporting.projection_export import (
    escape_spreadsheet_formula,
    format_projection_csv,
    format_projection_latex,
)
from layerspectra.text import format_count
from layerspectra_cli.options import JsonOption, RunOrGroupIdArgument
from layerspectra_cli.output import console
from layerspectra_cli.output.results import print_group, print_run
lazy from layerspectra_cli.local_client import create_local_client, is_group_id, open_database_with_notice


def show_results(
    run_or_group_id: RunOrGroupIdArgument,
    as_json: JsonOption = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print the projection's t-tests as CSV.")] = False,
    as_latex: Annotated[bool, typer.Option("--latex", help="Print them as LaTeX.")] = False,
    save: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Write a run's pictures and t-SNE points there.")
    ] = None,
) -> None:
    """Show a stored run or group. This needs no server."""
    if as_json + as_csv + as_latex > 1:
        raise LayerSpectraError("Choose one of --json, --csv and --latex.")
    database = open_database_with_notice()
    with create_local_client(database) as client:
        if is_group_id(database, run_or_group_id):
            if save:
                raise LayerSpectraError(f"--save takes one run, and {run_or_group_id} is a group.")
            group_results = client.group_results(run_or_group_id)
            if not (as_csv or as_latex):
                return print_group(group_results, as_json)
            tables = group_results.projection
        else:
            run, results = client.run(run_or_group_id), client.results(run_or_group_id)
            if save:
                _save_images_and_points(save, client.pictures(run.id), client.embeddings(run.id))
            if not (as_csv or as_latex):
                print_run(results, as_json)
                return console.print_status(
                    " ".join(filter(None, [f"Status: {run.status}.", run.phase, run.error]))
                )
            tables = build_projection_tables([run], {run.id: results.projection})
    if not tables:
        raise LayerSpectraError(
            f"{run_or_group_id} has no projection to export. `layerspectra add-analyses` can add one."
        )
    return console.write_stdout(
        (format_projection_csv if as_csv else format_projection_latex)(tables), end=""
    )


def _save_images_and_points(
    output_directory: Path, pictures: Sequence[ImageStrip], embeddings: Sequence[Embedding]
) -> None:
    if not (pictures or embeddings):
        raise LayerSpectraError(
            "This run has nothing to save. Pictures come from an autoencoder, and t-SNE points from the "
            "embedding analysis."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    for picture in pictures:
        parts = picture.model_dump(exclude={"png"}, exclude_none=True).values()
        (output_directory / f"{'-'.join(map(str, parts))}.png").write_bytes(b64decode(picture.png))
    if embeddings:
        with (output_directory / "tsne.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["layer", "class", "image", "x", "y"])
            writer.writerows(
                [escape_spreadsheet_formula(embedding.layer), escape_spreadsheet_formula(name), image, *point]
                for embedding in embeddings
                for name, points in embedding.points.items()
                for image, point in enumerate(points)
            )
    saved = [format_count(len(pictures), "picture")] if pictures else []
    if embeddings:
        saved.append("tsne.csv")
    console.print_status(f"Saved {' and '.join(saved)} in {output_directory}.")
