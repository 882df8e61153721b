"""Commands that start jobs, in the foreground or on a server."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

from layerspectra.schemas.api import DEFAULT_URL, ExtensionRequest, Group, Run
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec import AnalysesSpec, RunSpec, Sweep
from layerspectra.text import format_count
from layerspectra_cli import options
from layerspectra_cli.output import console
from layerspectra_cli.output.results import print_group_outcome, print_run_outcome
from layerspectra_cli.signals import install_stop_handlers
lazy from layerspectra.client import Client
lazy from layerspectra_backend.store.database import Database
lazy from layerspectra_cli.local_client import create_local_client, is_group_id, open_database_with_notice
lazy from layerspectra_workers.foreground_runner import ForegroundRunner, open_foreground_runner
lazy from layerspectra_workers.pool import detect_device_names

SWEEP_KEYS = Sweep.model_fields.keys() - RunSpec.model_fields.keys()
SpecFileArgument = Annotated[
    typer.FileBinaryRead,
    typer.Argument(metavar="SPEC.json", help="A run spec or a sweep, or - for standard input."),
]
DeviceOption = Annotated[str, typer.Option(help="cpu, mps or cuda:N.")]


def run_spec(
    spec_file: SpecFileArgument, as_json: options.JsonOption = False, device: DeviceOption = "auto"
) -> None:
    """Train and measure a run or a sweep in the foreground, and store it."""
    request = _parse_request(options.read_json(spec_file))

    def submit_jobs(runner: ForegroundRunner) -> Run | Group:
        return runner.submit_group(request) if isinstance(request, Sweep) else runner.submit_run(request)

    _run_and_print(submit_jobs, device, as_json)


def add_analyses(
    run_or_group_id: options.RunOrGroupIdArgument,
    analyses_file: Annotated[
        typer.FileBinaryRead,
        typer.Argument(metavar="ANALYSES.json", help='Such as {"projection": {}}, or - for standard input.'),
    ],
    replace: Annotated[bool, typer.Option("--replace", help="Recompute analyses that exist.")] = False,
    as_json: options.JsonOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Add analyses to a succeeded run, or to each run of a group, without retraining."""
    analyses = AnalysesSpec.model_validate(options.read_json(analyses_file))

    def submit_jobs(runner: ForegroundRunner) -> Run | Group:
        if is_group_id(runner.database, run_or_group_id):
            return runner.add_group_analyses(run_or_group_id, analyses, replace)
        return runner.add_analyses(run_or_group_id, analyses, replace)

    _run_and_print(submit_jobs, device, as_json)


def submit_spec(
    spec_file: SpecFileArgument,
    wait: options.WaitOption = False,
    as_json: options.JsonOption = False,
    url: options.UrlOption = DEFAULT_URL,
    key: options.IdempotencyKeyOption = None,
) -> None:
    """Queue a run or a sweep on a running server, and print the run ID or group ID."""
    raw_request = options.read_json(spec_file)
    is_sweep = isinstance(_parse_request(raw_request), Sweep)
    with Client(url) as client:
        if is_sweep:
            _follow_group(client, client.submit_group(raw_request, key), wait, as_json)
        else:
            _follow_run(client, client.submit(raw_request, key), wait, as_json)


def extend_run(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="The ID of a succeeded run.")],
    epochs: Annotated[int, typer.Option(help="The number of additional epochs.")],
    foreground: options.ForegroundOption = False,
    device: options.ForegroundDeviceOption = None,
    wait: options.WaitOption = False,
    as_json: options.JsonOption = False,
    url: options.UrlOption = DEFAULT_URL,
    key: options.IdempotencyKeyOption = None,
) -> None:
    """Queue a new run that continues from a finished run's last epoch, and print its ID."""
    request = ExtensionRequest(epochs=epochs)
    if options.is_foreground_requested(foreground, device, key):
        _run_and_print(lambda runner: runner.extend_run(run_id, request.epochs), device, as_json)
    else:
        with Client(url) as client:
            _follow_run(client, client.extend(run_id, request.epochs, key), wait, as_json)


def run_foreground_jobs[ResponseT](
    submit_jobs: Callable[[ForegroundRunner], ResponseT], device: str | None
) -> tuple[Database, ResponseT, set[str]]:
    """Run the jobs that `submit_jobs` creates. Return the database, its response and the jobs' run IDs."""
    if (device := device or "auto") != "auto":
        (device,) = detect_device_names([device])  # validated first, so that a typo stores no failed run
    database = open_database_with_notice()
    with open_foreground_runner(database, device) as runner:
        stop_event, response = install_stop_handlers(), submit_jobs(runner)
        if isinstance(response, Group):
            console.print_status(f"Group {response.id}: {response.name}")
        for job_number, job_id in enumerate(runner.run_ids_by_job, 1):
            if stop_event.is_set():
                break
            with console.open_progress_bar() as update_bar:
                run = runner.run_job(
                    job_id,
                    stop_event,
                    lambda state: update_bar(state.phase, state.fraction, state.seconds_left),
                )
            if not isinstance(response, Run):
                outcome = f", {run.name}: {run.error or run.status}" if run else " was deleted."
                console.print_status(f"Run {job_number} of {len(runner.run_ids_by_job)}{outcome}")
    return database, response, set(runner.run_ids_by_job.values())


def _parse_request(raw_request: Any) -> RunSpec | Sweep:
    if not (isinstance(raw_request, dict) and raw_request.keys() & SWEEP_KEYS):
        return RunSpec.model_validate(raw_request)
    sweep = Sweep.model_validate(raw_request)
    console.print_status(f"This sweep makes {format_count(sweep.run_count, 'run')}.")
    return sweep


def _run_and_print(
    submit_jobs: Callable[[ForegroundRunner], Run | Group], device: str | None, as_json: bool
) -> None:
    database, response, run_ids = run_foreground_jobs(submit_jobs, device)
    with create_local_client(database) as client:
        if isinstance(response, Group):
            print_group_outcome(client.group_results(response.id), as_json, run_ids)
        else:
            print_run_outcome(client.results(response.id), as_json)


def _follow_run(client: Client, run: Run, wait: bool, as_json: bool) -> None:
    console.print_status(f"Queued: {client.url}/runs/{run.id}")
    if not wait:
        console.write_stdout(client.results(run.id).model_dump_json(indent=2) if as_json else run.id)
        return
    console.print_status("Ctrl-C stops waiting; the run continues. Cancel it on its page.")
    with console.open_progress_bar() as update_bar:
        client.wait(
            run.id, lambda state: update_bar(state.phase or "Queued", state.progress, state.seconds_left)
        )
    print_run_outcome(client.results(run.id), as_json)


def _follow_group(client: Client, group: Group, wait: bool, as_json: bool) -> None:
    console.print_status(f"Queued: {client.url}/groups/{group.id}")
    if not wait:
        console.write_stdout(
            client.group_results(group.id).model_dump_json(indent=2) if as_json else group.id
        )
        return
    console.print_status("Ctrl-C stops waiting; the runs continue. Cancel them on the group's page.")
    with console.open_progress_bar() as update_bar:

        def report_progress(state: Group) -> None:
            run_count = sum(state.counts.values())
            ended_count = run_count - sum(state.counts[status] for status in ACTIVE_STATUSES)
            update_bar(f"{ended_count} of {run_count} ended", ended_count / run_count, None)

        client.wait_group(group.id, report_progress)
    results = client.group_results(group.id)
    print_group_outcome(results, as_json, {run.id for run in results.runs})
