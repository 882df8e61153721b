"""Commands for advice, variants, verdicts, layer similarity and network export."""

from pathlib import Path
from time import sleep
from typing import Annotated

import typer

from layerspectra.schemas.api import DEFAULT_URL, VariantRequest, VariantResponse
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra_cli import options
from layerspectra_cli.commands.jobs import run_foreground_jobs
from layerspectra_cli.output import advice, console
lazy from layerspectra.client import Client
lazy from layerspectra.client.connection import POLL_INTERVAL_SECONDS
lazy from layerspectra_cli.local_client import create_local_client


def show_advice(
    run_id: options.RunIdArgument, as_json: options.JsonOption = False, url: options.OptionalUrlOption = None
) -> None:
    """Show the variants that may improve on a run's network."""
    with options.open_client(url) as client:
        results = client.results(run_id)
    if as_json:
        console.write_stdout(
            results.model_dump_json(indent=2, include={"advice", "advice_summary", "latency"})
        )
    else:
        advice.print_advice(results)


def try_advice(
    run_id: options.RunIdArgument,
    advice_id: Annotated[
        str, typer.Argument(metavar="ADVICE", help="An ID from `advice`, such as truncate.")
    ],
    seeds: Annotated[
        int | None, typer.Option(help="The number of seeds. Default: the run's seed and its siblings' seeds.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would be trained.")] = False,
    foreground: options.ForegroundOption = False,
    device: options.ForegroundDeviceOption = None,
    wait: options.WaitOption = False,
    as_json: options.JsonOption = False,
    url: options.UrlOption = DEFAULT_URL,
    key: options.IdempotencyKeyOption = None,
) -> None:
    """Queue the advised variant for each seed, and print the variants' IDs."""
    request = VariantRequest(advice=advice_id, seeds=seeds, dry_run=dry_run)

    def print_plan(response: VariantResponse) -> VariantResponse:
        console.print_status(advice.format_variant_plan(response, dry_run))
        return response

    if options.is_foreground_requested(foreground, device, key):
        database, response, _ = run_foreground_jobs(
            lambda runner: print_plan(runner.submit_variants(run_id, request)), device
        )
        if dry_run:
            return _print_variants(response, dry_run, as_json)
        with create_local_client(database) as client:
            return advice.print_variant_outcome(client.family(run_id), response, as_json)
    with Client(url) as client:
        response = print_plan(client.try_advice(run_id, request.advice, seeds, dry_run, key))
        if dry_run or not wait:
            return _print_variants(response, dry_run, as_json)
        _wait_for_runs(client, [*response.parents, *response.variants])
        return advice.print_variant_outcome(client.family(run_id), response, as_json)


def show_verdicts(
    run_id: options.RunIdArgument, as_json: options.JsonOption = False, url: options.OptionalUrlOption = None
) -> None:
    """Compare each variant in a run's family with its parent, and show accuracy against cost."""
    with options.open_client(url) as client:
        advice.print_family(client.family(run_id), as_json)


def show_similarity(
    run_id: options.RunIdArgument,
    other: Annotated[str | None, typer.Argument(help="A run on the same images. Default: RUN.")] = None,
    as_json: options.JsonOption = False,
    url: options.OptionalUrlOption = None,
) -> None:
    """Show the linear CKA between a run's layers (rows) and another run's layers (columns)."""
    with options.open_client(url) as client:
        similarity = client.similarity(run_id, other)
    if as_json:
        console.write_stdout(similarity.model_dump_json(indent=2))
    else:
        advice.print_similarity(similarity)


def save_network(
    run_id: options.RunIdArgument,
    file: Annotated[Path | None, typer.Argument(help="Default: run-RUN.pt2.")] = None,
    overwrite: options.OverwriteOption = False,
    url: options.OptionalUrlOption = None,
) -> None:
    """Save a run's trained network as a file that torch.export.load opens without LayerSpectra."""
    output_path = options.check_output_path(file or Path(f"run-{run_id}.pt2"), overwrite)
    with options.open_client(url) as client:
        console.print_status(f"Saved {client.download_network(run_id, output_path)}.")


def _print_variants(response: VariantResponse, dry_run: bool, as_json: bool) -> None:
    if as_json:
        console.write_stdout(response.model_dump_json(indent=2))
    elif not dry_run:
        console.write_stdout("\n".join(response.variants))


def _wait_for_runs(client: Client, run_ids: list[str]) -> None:
    console.print_status("Ctrl-C stops waiting; the runs continue. `layerspectra verdict` shows the outcome.")
    with console.open_progress_bar() as update_bar:
        while active_count := sum(
            run.status in ACTIVE_STATUSES for run in client.runs(run_ids, len(run_ids))
        ):
            ended_count = len(run_ids) - active_count
            update_bar(f"{ended_count} of {len(run_ids)} ended", ended_count / len(run_ids), None)
            sleep(POLL_INTERVAL_SECONDS)
