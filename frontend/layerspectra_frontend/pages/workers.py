"""The workers, at `/workers`: the device, current run and last heartbeat of each."""

from collections.abc import Mapping
from datetime import timedelta

import dash_mantine_components as dmc
import humanize
from dash import Dash, Input, Output, dcc, html

from layerspectra.client import Client
from layerspectra.schemas.api import Device, Run
from layerspectra.text import format_count
from layerspectra_frontend.components import common, permissions, queue_status, run_grid
from layerspectra_frontend.components.common import Component

SUBTITLE = "A worker is one device of one machine, and executes one run at a time."


def build_layout(client: Client) -> Component:
    return dmc.Stack(
        [
            common.build_heading("Workers", SUBTITLE),
            dmc.Stack(_build_content(client), id="workers-list"),
            dcc.Interval(id="workers-poll", interval=2 * common.POLL_MILLISECONDS),
        ]
    )


def _build_content(client: Client) -> list[Component]:
    devices = sorted(client.devices(), key=lambda device: not device.live)
    if not devices:
        return [_build_empty_state()]
    run_ids = [device.run_id for device in devices if device.run_id]
    runs = {run.id: run for run in run_grid.fetch_runs_in_order(client, run_ids)}
    live_devices = [device for device in devices if device.live]
    totals = {
        "Live": len(live_devices),
        "Busy": sum(bool(device.run_id) for device in live_devices),
        "Unresponsive": len(devices) - len(live_devices),
        "Queued": common.build_link(
            format_count(client.search_runs({"status": ["queued"], "limit": 1}).total, "run"),
            "/?status=queued",
            inherit=True,
        ),
    }
    return [
        common.build_card(common.build_stats(totals)),
        queue_status.build_stalled_alert(client, devices) if live_devices else _build_empty_state(),
        html.Div([build_worker_card(device, runs) for device in devices], className="workers"),
    ]


def _build_empty_state() -> Component:
    content = [
        dmc.Title("No worker is running", order=2, size="h4"),
        dmc.Text(
            f"Runs wait until one starts. {queue_status.WORKER_ENVIRONMENT_NOTE} On the server's machine:",
            size="sm",
        ),
        dmc.Code(queue_status.WORKER_REQUIREMENTS["either"][1], block=True),
        dmc.Text(
            "On another machine, these must name a shared PostgreSQL database and directory. For each GPU:",
            size="sm",
        ),
        dmc.Code(queue_status.WORKER_REQUIREMENTS["gpu"][1], block=True),
    ]
    return common.build_card(dmc.Stack(content, gap="sm", maw=560, mx="auto", py="xl"))


def format_last_contact(seconds: float) -> str:
    return humanize.naturaltime(timedelta(seconds=seconds)) if seconds >= 1 else "just now"


def _build_memory_usage(device: Device) -> Component:
    if not device.memory_bytes or device.used_bytes is None:
        return humanize.naturalsize(device.memory_bytes) if device.memory_bytes else "Unknown"
    percent_used = 100 * device.used_bytes / device.memory_bytes
    bar = dmc.Progress(value=percent_used, size="sm", color="gray", mt=4, **{"aria-label": "Memory in use"})
    return [f"{humanize.naturalsize(device.used_bytes)} of {humanize.naturalsize(device.memory_bytes)}", bar]


def _build_current_run(device: Device, run: Run | None) -> Component:
    if not run:
        return "Idle" if device.live else "None"
    name = [
        common.build_link(run.name, f"/runs/{run.id}", inherit=True),
        f" {permissions.format_owner(run.owner)}",
    ]
    # An unresponsive worker's run may have been reassigned, so its progress may be another worker's.
    return [html.Div(name), dmc.Box(common.build_status(run), mt=4) if device.live else None]


def build_worker_card(device: Device, runs: Mapping[str, Run]) -> Component:
    state, color = ("live", "teal") if device.live else ("unresponsive", "red")
    stats = {
        "Run": _build_current_run(device, runs.get(device.run_id or "")),
        "Memory": _build_memory_usage(device),
        "Last contact": format_last_contact(device.silent_seconds),
    }
    return common.build_titled_card(
        f"{device.host} · {device.device}",
        f"{device.title} · LayerSpectra {device.version}",
        html.Dl([html.Div([html.Dt(name), html.Dd(value)]) for name, value in stats.items()]),
        control=dmc.Badge(state, color=color, variant="light", className="badge"),
    )


def register_callbacks(app: Dash, client: Client) -> None:
    @app.callback(
        Output("workers-list", "children"), Input("workers-poll", "n_intervals"), prevent_initial_call=True
    )
    def poll_workers(_: int) -> list[Component]:
        return _build_content(client)
