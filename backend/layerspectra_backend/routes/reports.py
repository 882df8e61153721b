"""Routes for runs that a user's script measures."""

import asyncio
from pathlib import Path

from fastapi import APIRouter, Request

from layerspectra.schemas.api import MAX_REPORT_BYTES, Principal, Run
from layerspectra.schemas.report import Report, ReportKey
from layerspectra_backend.routes.dependencies import (
    DatabaseDependency,
    PrincipalDependency,
    translate_validation_errors,
)
from layerspectra_backend.routes.uploads import describe_request_body, receive_upload
from layerspectra_backend.services.report_validation import validate_report
from layerspectra_backend.store import external_runs, run_queries
from layerspectra_backend.store.database import Database

router = APIRouter(prefix="/reports", tags=["reports"])


@router.post("", openapi_extra=describe_request_body("application/json"))
async def send_report(request: Request, database: DatabaseDependency, principal: PrincipalDependency) -> Run:
    """Store a `layerspectra.schemas.report.Report` as a run, or update the run with its key.

    409 if the stored run is newer than the report, or lacks the epochs that the report omits.
    """
    async with receive_upload(request, MAX_REPORT_BYTES, database.settings) as path:
        return await asyncio.to_thread(_store_report_file, database, path, principal)


@router.put("/{key}/heartbeat", status_code=204)
def record_heartbeat(key: ReportKey, database: DatabaseDependency) -> None:
    """Signal that the script is still training. A run fails after 60 s without a heartbeat or report."""
    with database.begin_write() as session:
        external_runs.record_heartbeat(session, key)


@router.delete("/{key}/heartbeat", status_code=204)
def stop_heartbeat(key: ReportKey, database: DatabaseDependency) -> None:
    """Signal that the script has exited. The run fails unless it was reported as finished."""
    with database.begin_write() as session:
        external_runs.fail_unfinished_run(session, key)


def _store_report_file(database: Database, path: Path, sender: Principal) -> Run:
    with translate_validation_errors():
        validate_report(report := Report.model_validate_json(path.read_bytes()))
    with database.begin_write() as session:
        return run_queries.describe_run(session, external_runs.store_report(session, report, sender))
