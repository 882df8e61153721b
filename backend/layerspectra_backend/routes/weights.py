"""Routes for uploaded weights."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from layerspectra.models.model_store import WeightsInfo
from layerspectra.schemas.api import MAX_WEIGHTS_BYTES, Identifier
from layerspectra.spec.base import Name
from layerspectra.subprocesses.weights_conversion import store_weights
from layerspectra_backend.routes.dependencies import DatabaseDependency, PrincipalDependency, ReadSession
from layerspectra_backend.routes.uploads import describe_request_body, receive_upload
from layerspectra_backend.store import runs
from layerspectra_backend.store.database import ConflictError, NotFoundError

router = APIRouter(prefix="/weights", tags=["weights"])


@router.post("", status_code=201, openapi_extra=describe_request_body("application/octet-stream"))
async def upload_weights(
    request: Request,
    name: Annotated[Name, Query(min_length=1)],
    database: DatabaseDependency,
    principal: PrincipalDependency,
) -> WeightsInfo:
    """Upload safetensors or a PyTorch checkpoint as the body. Duplicate tensors keep their ID and name."""
    settings = database.settings
    async with receive_upload(request, MAX_WEIGHTS_BYTES, settings) as path:
        return await store_weights(
            path, name, settings.model_store, settings.get_lock_path("weights"), principal.name
        )


@router.get("")
def list_weights(database: DatabaseDependency) -> list[WeightsInfo]:
    return database.settings.model_store.list_weights()


@router.delete("/{weights_id}", status_code=204)
def delete_weights(weights_id: Identifier, database: DatabaseDependency, session: ReadSession) -> None:
    """Delete uploaded weights. 409 while a queued or running run uses them; finished runs keep a copy."""
    model_store = database.settings.model_store
    if weights_id not in [weights.id for weights in model_store.list_weights()]:
        raise NotFoundError(f"There are no uploaded weights with the id {weights_id!r}.")
    for run in runs.list_pending_runs(session):
        if run.spec["model"]["weights"] == weights_id:
            raise ConflictError(
                f"Run {run.id} is {run.status} with these weights. Wait for it, or cancel it."
            )
    model_store.delete_weights(weights_id)
