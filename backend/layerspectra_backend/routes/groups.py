"""Routes for sweeps and their combined results."""

from fastapi import APIRouter, Depends, Response

from layerspectra.reporting.projection_export import format_projection_csv, format_projection_latex
from layerspectra.schemas.api import Group, GroupResults, Identifier
from layerspectra.spec import AnalysesSpec, Sweep
from layerspectra_backend.routes.dependencies import (
    GroupDependency,
    LimitQuery,
    OffsetQuery,
    QueueDependency,
    ReadSession,
    ReplaceQuery,
    require_strict_json,
    translate_validation_errors,
)
from layerspectra_backend.routes.idempotency import RequestContextDependency
from layerspectra_backend.store import groups

router = APIRouter(prefix="/groups", tags=["groups"])


@router.post("", status_code=201, dependencies=[Depends(require_strict_json)])
def submit_group(sweep: Sweep, queue: QueueDependency, context: RequestContextDependency) -> Group:
    """Queue a run for each combination of the sweep's values, or none if one is invalid."""
    with translate_validation_errors():
        return context.execute_once(queue.database, Group, lambda: queue.submit_group(sweep, context))


@router.get("")
def list_groups(session: ReadSession, limit: LimitQuery = 100, offset: OffsetQuery = 0) -> list[Group]:
    """List groups, newest first."""
    return [groups.describe_group(session, group) for group in groups.list_groups(session, limit, offset)]


@router.get("/{group_id}")
def get_group(group: GroupDependency, session: ReadSession) -> Group:
    return groups.describe_group(session, group)


@router.post("/{group_id}/cancel")
def cancel_group(group_id: Identifier, queue: QueueDependency) -> Group:
    """Cancel the group's queued and running runs."""
    return queue.cancel_group(group_id)


@router.post("/{group_id}/analyses", status_code=202, dependencies=[Depends(require_strict_json)])
def add_group_analyses(
    group_id: Identifier,
    analyses: AnalysesSpec,
    queue: QueueDependency,
    context: RequestContextDependency,
    replace: ReplaceQuery = False,
) -> Group:
    """Queue the analyses in the body on all succeeded runs, or on none if one run rejects them."""
    with translate_validation_errors():
        return context.execute_once(
            queue.database, Group, lambda: queue.add_group_analyses(group_id, analyses, replace, context)
        )


@router.get("/{group_id}/results")
def get_group_results(group: GroupDependency, session: ReadSession) -> GroupResults:
    """Return the runs, the projection t-tests across seeds, and drop-off against training accuracy."""
    return groups.load_group_results(session, group)


@router.get("/{group_id}/projection.csv", response_class=Response)
def get_projection_csv(group: GroupDependency, session: ReadSession) -> Response:
    text = format_projection_csv(groups.load_group_results(session, group).projection)
    return _build_attachment_response(text, f"projection-{group.id}.csv", "text/csv")


@router.get("/{group_id}/projection.tex", response_class=Response)
def get_projection_latex(group: GroupDependency, session: ReadSession) -> Response:
    text = format_projection_latex(groups.load_group_results(session, group).projection)
    return _build_attachment_response(text, f"projection-{group.id}.tex", "text/x-tex")


def _build_attachment_response(text: str, name: str, media_type: str) -> Response:
    return Response(text, 200, {"Content-Disposition": f'attachment; filename="{name}"'}, media_type)
