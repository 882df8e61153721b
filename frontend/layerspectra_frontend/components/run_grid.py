"""The grid of runs, and group progress bars. `assets/run_grid.js` renders the cells, always as text."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

import dash_ag_grid as dag  # type: ignore[import-untyped]
import dash_mantine_components as dmc
import humanize

from layerspectra.client import Client
from layerspectra.engine.progress import format_time_left
from layerspectra.reporting import origins
from layerspectra.schemas.api import Device, Group, Principal, Run
from layerspectra.schemas.results import ACTIVE_STATUSES, Status
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.components.queue_status import format_queue_position

type Column = dict[str, Any]  # as AG Grid defines one
PROGRESS_BAR_ORDER: tuple[Status, ...] = ("succeeded", "failed", "cancelled", "running", "queued")
FETCH_BATCH_SIZE = 100  # run IDs per request


def fetch_runs_in_order(client: Client, run_ids: list[str]) -> list[Run]:
    batches = (
        run_ids[start : start + FETCH_BATCH_SIZE] for start in range(0, len(run_ids), FETCH_BATCH_SIZE)
    )
    runs_by_id = {run.id: run for batch in batches for run in client.runs(batch)}
    return [runs_by_id[run_id] for run_id in run_ids if run_id in runs_by_id]


def get_clone_path(run_id: str) -> str:
    return f"/new?clone={run_id}"


def format_age(timestamp: datetime, now: datetime) -> str:
    """Format a relative time at a resolution of one minute, or the date after two days."""
    age = now - timestamp
    if age < timedelta(minutes=1):
        return "just now"
    return humanize.naturaltime(age) if age < timedelta(days=2) else timestamp.date().isoformat()


def _describe_activity(run: Run, devices: Sequence[Device]) -> str:
    segments = [
        f"Adding: {common.format_pending_analyses(run)}" if run.adding else None,
        format_queue_position(run, devices),
    ]
    if run.status == "running":
        segments += [run.phase or "Starting", format_time_left(run.seconds_left)]
    if run.error:
        segments.append(common.ANALYSIS_FAILED_TITLE if run.status == "succeeded" else run.error)
    return " · ".join(filter(None, segments))


def build_row(run: Run, principal: Principal, devices: Sequence[Device], now: datetime) -> dict[str, Any]:
    return {
        **run.model_dump(include={"id", "name", "tags", "note", "status", "progress"}),
        "origin": origins.ORIGIN_LABELS[run.origin],
        "readOnly": not principal.can_modify(run.owner),
        "summary": common.format_training_summary(run),
        "color": common.STATUS_COLORS[run.status],
        "activity": _describe_activity(run, devices),
        "submitted": format_age(run.created_at, now),
        **{header: format_value(run) for header, format_value in common.SUMMARY_FORMATTERS.items()},
    }


def build_column(header: str, min_width: int = 110, **options: Any) -> Column:
    return {"headerName": header, "field": header, "minWidth": min_width, "flex": min_width} | options


def build_columns(before: Iterable[Column] = (), after: Iterable[Column] = ()) -> list[Column]:
    """Return the columns, with `before` and `after` around the summary values.

    `colId` is the API's sort key.
    """
    # A cell re-renders only when its value changes, and these cells display several fields of the row.
    whole_row_value = {"valueGetter": {"function": "serializeRow(params)"}}
    fixed = {"flex": 0, "cellClass": "run-control"}
    sort_keys = {
        "Test accuracy": "test_accuracy",
        "Parameters": "parameters",
        "Border": "border_layer",
        "Tail": "tail_share",
    }
    widths = {"Test accuracy": 130, "Parameters": 120, "Tail": 230}
    return [
        build_column(
            "",
            36,
            width=36,
            cellRenderer="RunCheckbox",
            headerComponent="PageCheckbox",
            **fixed | whole_row_value,
        ),
        build_column("Run", 164, colId="name", cellRenderer="RunName", flex=420, **whole_row_value),
        build_column("Status", 132, colId="status", cellRenderer="RunStatus", flex=220, **whole_row_value),
        *before,
        *(
            build_column(header, widths.get(header, 130), colId=sort_keys.get(header, header))
            for header in common.SUMMARY_FORMATTERS
        ),
        *after,
        build_column("", 56, width=56, colId="edit", cellRenderer="RunEdit", **fixed | whole_row_value),
    ]


def build_grid(
    grid_id: str,
    columns: list[Column],
    empty_message: str,
    sort_directions: Mapping[str, str | None] | None = None,
) -> Component:
    """Build a grid for one page of runs, in the server's order.

    `sort_directions` maps each sortable column to its initial direction or None.
    """
    for column in columns:
        if sort_directions and (key := column.get("colId", "")) in sort_directions:
            column |= {"sortable": True, "initialSort": sort_directions[key]}
    return dag.AgGrid(
        id=grid_id,
        className="run-grid",
        columnDefs=columns,
        defaultColDef={
            "sortable": False,
            "sortingOrder": ["asc", "desc"],
            "resizable": False,
            "wrapText": True,
            "autoHeight": True,
            "cellDataType": False,
            "comparator": {"function": "keepOrder"},
            "suppressKeyboardEvent": {"function": "handleCellKey(params)"},
            "suppressHeaderKeyboardEvent": {"function": "handleHeaderKey(params)"},
        },
        getRowId="params.data.id",
        eventListeners={"sortChanged": ["sortOnServer(params)"]},
        dashGridOptions={
            "theme": {"function": "createRunTheme(themeQuartz)"},
            "domLayout": "autoHeight",
            "animateRows": False,
            "ensureDomOrder": True,
            "enableCellTextSelection": True,
            "suppressColumnVirtualisation": True,
            "suppressFieldDotNotation": True,
            "suppressMovableColumns": True,
            "suppressMultiSort": True,
            "tabToNextCell": {"function": "false"},  # Tab leaves the grid, and arrows move within it
            "tabToNextHeader": {"function": "false"},
            "localeText": {"noRowsToShow": empty_message},
        },
        style={"height": None},
    )


def build_pagination(pagination_id: str, page: int, page_count: int) -> Component:
    return dmc.Pagination(id=pagination_id, total=page_count, value=page, size="sm", hideWithOnePage=True)


def count_active_runs(group: Group) -> int:
    return sum(group.counts.get(status, 0) for status in ACTIVE_STATUSES)


def build_group_progress(group: Group) -> Component:
    counts = {status: count for status in PROGRESS_BAR_ORDER if (count := group.counts.get(status))}
    sections = [
        dmc.ProgressSection(
            value=100 * count / sum(counts.values()),
            color=common.STATUS_COLORS[status],
            **{"aria-label": status},
        )
        for status, count in counts.items()
        if status != "queued"
    ]
    summary = " · ".join(f"{count:,} {status}" for status, count in counts.items())
    return dmc.Stack([dmc.ProgressRoot(sections, size="sm"), dmc.Text(summary, size="xs", c="dimmed")], gap=3)
