"""Commands that list stored runs and model names."""

from typing import Annotated

import typer

from layerspectra.schemas.api import MAX_PAGE_SIZE, RunQuery, SortColumn
from layerspectra.text import format_count
from layerspectra_cli.options import JsonOption
from layerspectra_cli.output import console, results
lazy from layerspectra.subprocesses.inspector import list_model_names
lazy from layerspectra_backend.settings import Settings
lazy from layerspectra_cli.local_client import create_local_client, open_database_with_notice

FilterOption = Annotated[
    list[str] | None, typer.Option(help="Match this value. Repeat it to match any of several.")
]


def list_runs(
    search_terms: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WORDS]...",
            help="Each must occur in the name, ID, model, dataset, origin, tags or note.",
        ),
    ] = None,
    status: FilterOption = None,
    model: FilterOption = None,
    dataset: FilterOption = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", help="Runs with this tag. Repeat it to require several.")
    ] = None,
    group: Annotated[str | None, typer.Option(metavar="ID", help="A sweep's runs.")] = None,
    sort: Annotated[SortColumn, typer.Option(help="Runs without the value come last.")] = "created_at",
    ascending: Annotated[bool, typer.Option("--ascending", help="Sort in ascending order.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=MAX_PAGE_SIZE, help="The maximum number of runs.")] = 50,
    offset: Annotated[int, typer.Option(min=0, help="The number of runs to skip.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """List stored runs, newest first. This needs no server."""
    filters = {"status": status, "model": model, "dataset": dataset, "tags": tags, "group": group}
    order = {"sort": sort, "descending": not ascending, "limit": limit, "offset": offset}
    query = RunQuery.model_validate({"search": " ".join(search_terms or ()), **filters, **order})
    with create_local_client(open_database_with_notice()) as client:
        if group:
            client.group(group)  # raises for an unknown ID, which would otherwise list nothing
        page = client.search_runs(query)
    if as_json:
        return console.write_stdout(page.model_dump_json(indent=2))
    results.print_runs(page.runs)
    listed_count, total_text = len(page.runs), format_count(page.total, "run")
    partial_text = f"{listed_count:,} of {total_text}. --limit and --offset give the others."
    return console.print_status(partial_text if listed_count < page.total else f"{total_text}.")


def list_models(
    search_terms: Annotated[
        list[str] | None,
        typer.Argument(metavar="[WORDS]...", help="Each must occur in the name, as in timm convnext."),
    ] = None,
) -> None:
    """List the names that a spec may give its model. This needs no server."""
    folded_terms = [term.casefold() for term in search_terms or ()]
    matches = [
        name
        for name in list_model_names(Settings().model_store)
        if all(term in name.casefold() for term in folded_terms)
    ]
    if not matches:
        console.exit_with_error(f"No model name contains {' and '.join(folded_terms)}.")
    console.write_stdout("\n".join(matches))
