"""Commands that import phd-lab configs and delve logs."""

from pathlib import Path
from typing import Annotated

import typer

from layerspectra.errors import LayerSpectraError
from layerspectra.importers import delve, phd_lab
from layerspectra.importers.delve_log import MAX_BYTES
from layerspectra.schemas.api import DEFAULT_URL
from layerspectra.text import format_count
from layerspectra_cli.options import UrlOption, read_json
from layerspectra_cli.output import console
lazy from layerspectra.client import Client


def import_phd_lab(
    config: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="CONFIG.json", help="phd-lab's config, or - for stdin.")
    ],
    part: Annotated[
        int | None, typer.Option(min=1, help="The sweep's number, if the config makes several.")
    ] = None,
    submit: Annotated[bool, typer.Option("--submit", help="Queue the sweeps on a running server.")] = False,
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Print a phd-lab config as a sweep, for `run -` or `submit -`, or queue it."""
    name = Path(config.name).stem if config.name != "<stdin>" else None
    sweeps, notes = phd_lab.convert_config(read_json(config), name)
    descriptions = [f"{number}: {phd_lab.describe_sweep(sweep)}" for number, sweep in enumerate(sweeps, 1)]
    if (part or 0) > len(sweeps) or (sweeps[1:] and not (part or submit)):
        hint = "Choose one with --part, or queue all with --submit."
        raise LayerSpectraError("\n".join([f"This config makes these sweeps. {hint}", *descriptions]))
    selected = sweeps[part - 1 : part] if part else sweeps
    for note in [
        f"This makes {format_count(sum(sweep.run_count for sweep in selected), 'run')}.",
        *notes,
    ]:
        console.print_status(note)
    if not submit:
        return console.write_stdout(selected[0].model_dump_json(indent=2))
    with Client(url) as client:
        for group in phd_lab.submit_sweeps(client, selected):
            console.print_status(f"Queued: {client.url}/groups/{group.id}")
            console.write_stdout(group.id)
    return None


def import_delve(
    log: Annotated[
        typer.FileBinaryRead, typer.Argument(metavar="LOG.csv", help="A CSV log from delve's tracker.")
    ],
    name: Annotated[str | None, typer.Option(help="The run's name. Default: the file's.")] = None,
    delta: Annotated[float, typer.Option(help="The tracker's sat_threshold.")] = delve.DEFAULT_DELTA,
    widths: Annotated[str, typer.Option(help="The layers' widths, in order, if the log lacks them.")] = "",
    url: UrlOption = DEFAULT_URL,
) -> None:
    """Store a delve log as a run on a running server, and print its ID."""
    content = log.read(MAX_BYTES + 1)
    report, notes = delve.convert_log(content, name or Path(log.name).stem, delta, delve.parse_widths(widths))
    with Client(url) as client:
        run = client.send(report)
        for note in [*notes, f"Imported: {client.url}/runs/{run.id}"]:
            console.print_status(note)
    console.write_stdout(run.id)
