"""Administration commands: database migration, the worker health check, and export and import of runs."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
lazy from sqlalchemy.exc import DBAPIError

from layerspectra.errors import LayerSpectraError
from layerspectra.text import format_count
from layerspectra_cli.output import console
lazy from layerspectra_backend.settings import Settings
lazy from layerspectra_backend.store import ownership, tokens, workers
lazy from layerspectra_backend.store.database import Database
lazy from layerspectra_backend.store.migrations import list_revisions
lazy from layerspectra_backend.transfer import exporter, importer
lazy from layerspectra_cli.local_client import open_database_with_notice

HINTS_BY_SUFFIX = {
    ".json": "`submit` and `run` take a spec, and `import-phd-lab` a phd-lab config.",
    ".csv": "`import-delve` takes a delve log.",
}


def migrate_database(
    adopt_home: Annotated[
        bool, typer.Option("--adopt-home", help="Bind the database to this home directory.")
    ] = False,
) -> None:
    """Create or upgrade the database schema. Other commands also do this when they open the database."""
    database = Database(Settings())
    previous, latest = database.migrate(adopt_home), list_revisions()[0]
    outcome = {None: "was created", latest: "is up to date"}.get(previous, f"was upgraded from {previous}")
    console.print_status(f"The database {database.display_name} {outcome}: its schema is {latest}.")


def check_worker() -> None:
    """List this machine's live workers, and fail if it has none. For health checks."""
    database, host = Database(Settings()), socket.gethostname()  # a health check must not migrate
    with _translate_database_errors(), database.begin_read() as session:
        devices = [worker.device for worker in workers.list_devices(database, session) if worker.host == host]
    if not devices:
        raise LayerSpectraError(
            f"No worker on {host} has a current heartbeat in the database {database.display_name}."
        )
    console.write_stdout("\n".join(devices))


def export_runs(
    file: Annotated[Path, typer.Argument(metavar="FILE.zip", dir_okay=False, help="The file to write.")],
    ids: Annotated[list[str] | None, typer.Argument(help="Runs and groups. Default: all.")] = None,
    skip_active: Annotated[
        bool, typer.Option("--skip-active", help="Leave out queued and running runs.")
    ] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file.")] = False,
) -> None:
    """Write runs, with their files, groups and views, to one file for `import`."""
    if file.suffix.lower() != ".zip":
        raise LayerSpectraError(f"Name the file to write first, such as runs.zip, not {str(file)!r}.")
    if file.exists() and not replace:
        raise LayerSpectraError(f"{file} exists. Name another file, or add --replace.")
    with _translate_database_errors():
        summary = exporter.export_runs(open_database_with_notice(), file, ids or (), skip_active)
    if summary.active:
        console.print_status(f"Left out as queued or running: {', '.join(summary.active)}")
    console.print_status(
        f"Exported {_format_contents(summary.runs, summary.groups, summary.views)} to {file}."
    )


def import_runs(
    file: Annotated[
        Path, typer.Argument(metavar="FILE.zip", exists=True, dir_okay=False, help="A file from `export`.")
    ],
    owner: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Assign runs without an owner to this token name."),
    ] = None,
) -> None:
    """Import the runs of an export file that do not exist yet, and print their IDs."""
    if hint := HINTS_BY_SUFFIX.get(file.suffix.lower()):
        raise LayerSpectraError(f"{file} is not a zip that `layerspectra export` wrote. {hint}")
    with _translate_database_errors():
        with (database := open_database_with_notice()).begin_read() as session:
            has_members = tokens.has_tokens(session)
            if owner is not None:
                tokens.get_token(session, owner)
        with console.open_progress_bar() as update_bar:
            summary = importer.import_runs(
                database, file, lambda phase, fraction: update_bar(phase, fraction, None)
            )
        with database.begin_write() as session:
            assigned_count = (
                ownership.assign_unowned_runs(session, summary.runs + summary.present, owner) if owner else 0
            )
            owners = ownership.count_runs_by_owner(session, summary.runs + summary.present)
    if summary.present:
        exception = " except for a missing owner" if assigned_count else ""
        console.print_status(
            f"Already present, and left unchanged{exception}: {format_count(len(summary.present), 'run')}."
        )
    console.print_status(f"Imported {_format_contents(summary.runs, summary.groups, summary.views)}.")
    for name, count in owners.most_common():
        console.print_status(
            f"{f'Owned by {name}' if name else 'Without an owner'}: {format_count(count, 'run')}."
        )
    if owners[None] and has_members:
        console.print_status(
            "Only an admin can change a run without an owner. To assign one, repeat with --owner NAME."
        )
    for run_id in summary.runs:
        console.write_stdout(run_id)


@contextmanager
def _translate_database_errors() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise LayerSpectraError(f"The database failed: {' '.join(str(error.orig).split())}") from error


def _format_contents(run_ids: list[str], group_count: int, view_count: int) -> str:
    groups, views = format_count(group_count, "group"), format_count(view_count, "view")
    return f"{format_count(len(run_ids), 'run')}, {groups} and {views}"
