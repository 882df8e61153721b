"""Routes for the server's health, models, presets, workers and tags."""

from typing import Literal

from fastapi import APIRouter, Depends
from sqlalchemy import select

from layerspectra.presets import get_presets
from layerspectra.schemas.api import Device, Preset, PreviewRequest, Principal
from layerspectra.schemas.results import Results
from layerspectra.spec.model_catalog import MODELS, Architecture
from layerspectra.subprocesses import inspector
from layerspectra_backend.routes.dependencies import (
    DatabaseDependency,
    PrincipalDependency,
    ReadSession,
    require_strict_json,
    translate_validation_errors,
)
from layerspectra_backend.store import run_queries, workers

router = APIRouter(tags=["server"])


@router.get("/health")
def check_health(session: ReadSession) -> dict[str, Literal["ok"]]:
    session.execute(select(1))
    return {"status": "ok"}


@router.get("/me")
def get_current_principal(principal: PrincipalDependency) -> Principal:
    return principal


@router.get("/models")
def list_models() -> dict[str, Architecture]:
    return MODELS


@router.get("/models/names")
def list_model_names(database: DatabaseDependency) -> list[str]:
    """List every valid `model.name`: built-in, custom, torchvision and timm."""
    return inspector.list_model_names(database.settings.model_store)


@router.get("/presets")
def list_presets() -> list[Preset]:
    """List the papers' experiments, each as a full and a reduced sweep."""
    return list(get_presets().values())


@router.post("/previews", dependencies=[Depends(require_strict_json)])
def preview_model(preview_request: PreviewRequest, database: DatabaseDependency) -> Results:
    """Return a model's layers, receptive fields and border, without training or queueing."""
    with translate_validation_errors():
        return inspector.preview_model(preview_request, database.settings.model_store)


@router.get("/workers")
def list_workers(database: DatabaseDependency, session: ReadSession) -> list[str]:
    """List the live workers by host and device. Without one, runs stay queued."""
    return [workers.format_worker_name(device) for device in workers.list_devices(database, session)]


@router.get("/devices")
def list_devices(database: DatabaseDependency, session: ReadSession) -> list[Device]:
    """List each worker's hardware, job and last heartbeat. A dead worker stays a week, or until replaced."""
    return workers.list_devices(database, session, include_dead=True)


@router.get("/tags")
def list_tags(session: ReadSession) -> list[str]:
    return list(run_queries.list_tags(session))
