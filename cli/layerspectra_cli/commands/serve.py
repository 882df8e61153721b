"""Commands that run a server or workers until they are stopped."""

from collections.abc import Sequence
from typing import Annotated

import typer

from layerspectra.schemas.api import DEFAULT_HOST, DEFAULT_PORT
from layerspectra_cli.output import console
from layerspectra_cli.signals import install_stop_handlers
lazy from layerspectra_cli.demo import queue_demo_runs
lazy from layerspectra_cli.local_client import open_database
lazy from layerspectra_cli.web_server import ServerInfo, open_listener, run_web_server
lazy from layerspectra_workers.pool import detect_device_names, run_worker_pool

HostOption = Annotated[str, typer.Option(help="The address to listen on. Any but loopback requires sign-in.")]
PortOption = Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")]
DevicesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--device", help="cpu, cpu:N, mps or cuda:N; may be repeated. Default: every GPU, else the CPU."
    ),
]


def start_all(
    host: HostOption = DEFAULT_HOST,
    port: PortOption = DEFAULT_PORT,
    demo: Annotated[
        bool, typer.Option("--demo", help="On an empty database, queue three runs on digits.")
    ] = False,
    requested_devices: DevicesOption = None,
) -> None:
    """Start the API, the dashboard and a worker for each device."""
    with open_listener(host, port) as listener:
        devices, database = detect_device_names(requested_devices or ()), open_database()
        stop_event = install_stop_handlers()
        demo_run_ids = queue_demo_runs(database) if demo else []
        with run_web_server(database, listener) as server:
            _print_banner(server, devices, demo_run_ids)
            run_worker_pool(devices, stop_event)
            stop_event.wait()


def start_server(host: HostOption = DEFAULT_HOST, port: PortOption = DEFAULT_PORT) -> None:
    """Start the API and the dashboard, without a worker."""
    stop_event = install_stop_handlers()
    with open_listener(host, port) as listener, run_web_server(open_database(), listener) as server:
        _print_banner(server, [], [])
        stop_event.wait()


def start_workers(requested_devices: DevicesOption = None) -> None:
    """Process queued runs, one at a time on each device."""
    devices = detect_device_names(requested_devices or ())
    open_database().require_home_directory()
    stop_event = install_stop_handlers()
    console.print_status(f"Taking runs on {', '.join(devices)}. Ctrl-C stops.")
    run_worker_pool(devices, stop_event)
    if not stop_event.is_set():
        console.exit_with_error("No worker is left running.")


def _print_banner(server: ServerInfo, devices: Sequence[str], demo_run_ids: Sequence[str]) -> None:
    for notice in server.notices:
        console.print_status(notice)
    lines = [f"LayerSpectra is running at {server.url}"]
    if demo_run_ids:
        lines.append(f"Follow the demo runs at {server.url}/compare?runs={','.join(demo_run_ids)}")
    workers = f"Runs train on {', '.join(devices)}." if devices else "Runs wait for `layerspectra worker`."
    print(*lines, f"{workers} Ctrl-C stops.", sep="\n", flush=True)
