"""Routes to queue advice variants and to compare them with their parents."""

from fastapi import APIRouter, Depends, Response

from layerspectra.schemas.api import Identifier, Run, VariantRequest, VariantResponse
from layerspectra.schemas.family import Family
from layerspectra_backend.routes.dependencies import (
    QueueDependency,
    ReadSession,
    RunDependency,
    ShareLinkDependency,
    require_strict_json,
    translate_validation_errors,
)
from layerspectra_backend.routes.idempotency import RequestContextDependency
from layerspectra_backend.store import families, run_queries

router = APIRouter(prefix="/runs", tags=["advice"])


@router.post("/{run_id}/variants", status_code=201, dependencies=[Depends(require_strict_json)])
def try_advice(
    run_id: Identifier,
    variant_request: VariantRequest,
    queue: QueueDependency,
    context: RequestContextDependency,
    response: Response,
) -> VariantResponse:
    """Queue the variant that an advice item proposes, for each seed that lacks it. 200 if none does."""
    with translate_validation_errors():
        variants = context.execute_once(
            queue.database, VariantResponse, lambda: queue.submit_variants(run_id, variant_request, context)
        )
    if variant_request.dry_run or not (variants.new_parents or variants.new_variants):
        response.status_code = 200
    return variants


@router.get("/{run_id}/family")
def get_family(run: RunDependency, session: ReadSession, link: ShareLinkDependency) -> Family:
    """Return the run's siblings, parents and variants, with verdicts and accuracy against cost."""
    members = run_queries.describe_runs(session, families.list_family_runs(session, run))
    if link:
        visible_runs = (member.model_dump() for member in members if member.id in link.run_ids)
        members = [Run.model_validate(link.redact_run(member)) for member in visible_runs]
    return families.evaluate_family(session, members)
