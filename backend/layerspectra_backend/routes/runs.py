"""Routes for runs and their results."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query
from fastapi.responses import FileResponse, PlainTextResponse

from layerspectra.record import Artifact, Embedding, ImageStrip, Split
from layerspectra.schemas.api import (
    MAX_PAGE_SIZE,
    Confusion,
    ExtensionRequest,
    Identifier,
    Run,
    RunChanges,
    RunPage,
    RunQuery,
    Spectrum,
)
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity
from layerspectra.spec import AnalysesSpec, RunSpec
from layerspectra_backend.auth.share_links import REDACTED_ERROR_MESSAGE
from layerspectra_backend.routes.dependencies import (
    DatabaseDependency,
    LimitQuery,
    OffsetQuery,
    QueueDependency,
    ReadSession,
    ReplaceQuery,
    RunDependency,
    ShareLinkDependency,
    TapQuery,
    require_strict_json,
    translate_validation_errors,
)
from layerspectra_backend.routes.idempotency import RequestContextDependency
from layerspectra_backend.routes.uploads import TemporaryDirectoryDependency
from layerspectra_backend.services import model_export
from layerspectra_backend.store import measurements, run_queries, runs, spectra

router = APIRouter(prefix="/runs", tags=["runs"])


@router.post("", status_code=201, dependencies=[Depends(require_strict_json)])
def submit_run(spec: RunSpec, queue: QueueDependency, context: RequestContextDependency) -> Run:
    """Queue a run. Only `model.name` and `data.name` are required."""
    with translate_validation_errors():
        return context.execute_once(queue.database, Run, lambda: queue.submit_run(spec, context))


@router.get("")
def list_runs(
    session: ReadSession,
    ids: Annotated[list[Identifier] | None, Query(alias="id", max_length=MAX_PAGE_SIZE)] = None,
    search: Annotated[str, Query(max_length=200, description="Terms in a run's name, tags or note.")] = "",
    group: Annotated[Identifier | None, Query(description="A group ID.")] = None,
    limit: LimitQuery = 100,
    offset: OffsetQuery = 0,
) -> list[Run]:
    """List runs, newest first."""
    query = RunQuery(search=search, group=group, limit=limit, offset=offset)
    return run_queries.list_runs(session, query, ids or ())


@router.get("/search")
def search_runs(query: Annotated[RunQuery, Query()], session: ReadSession) -> RunPage:
    """Return one page of the runs that match every filter, and their total count."""
    return run_queries.search_runs(session, query)


@router.get("/{run_id}")
def get_run(run: RunDependency, session: ReadSession) -> Run:
    return run_queries.describe_run(session, run)


@router.patch("/{run_id}", dependencies=[Depends(require_strict_json)])
def update_run(run_id: Identifier, changes: RunChanges, database: DatabaseDependency) -> Run:
    """Set the name, tags or note. Omitted fields are unchanged."""
    with database.begin_write() as session:
        return run_queries.describe_run(session, runs.update_labels(session, run_id, changes))


@router.delete("/{run_id}", status_code=204)
def delete_run(run_id: Identifier, database: DatabaseDependency) -> None:
    """Stop the run and permanently delete its results, weights and log. Its group and views stay."""
    runs.delete_run(database, run_id)


@router.post("/{run_id}/retry", status_code=202)
def retry_run(
    run_id: Identifier,
    queue: QueueDependency,
    context: RequestContextDependency,
    restart: Annotated[bool, Query(description="Discard the checkpoint and restart.")] = False,
) -> Run:
    """Requeue the run to resume from its checkpoint. 409 unless it failed or was cancelled."""
    return context.execute_once(queue.database, Run, lambda: queue.retry_run(run_id, restart, context))


@router.post("/{run_id}/extend", status_code=201, dependencies=[Depends(require_strict_json)])
def extend_run(
    run_id: Identifier, extension: ExtensionRequest, queue: QueueDependency, context: RequestContextDependency
) -> Run:
    """Queue a new run that resumes from this run's last epoch. 409 unless this run has succeeded."""
    with translate_validation_errors():
        return context.execute_once(
            queue.database, Run, lambda: queue.extend_run(run_id, extension.epochs, context)
        )


@router.post("/{run_id}/cancel")
def cancel_run(run_id: Identifier, database: DatabaseDependency) -> Run:
    """Cancel a queued or running run and keep its results so far. 409 if it has ended or is external."""
    with database.begin_write() as session:
        return run_queries.describe_run(session, runs.cancel_run(session, run_id))


@router.post("/{run_id}/analyses", status_code=202, dependencies=[Depends(require_strict_json)])
def add_analyses(
    run_id: Identifier,
    analyses: AnalysesSpec,
    queue: QueueDependency,
    context: RequestContextDependency,
    replace: ReplaceQuery = False,
) -> Run:
    """Queue the analyses in the body on the saved weights. 409 unless the run has succeeded."""
    with translate_validation_errors():
        return context.execute_once(
            queue.database, Run, lambda: queue.add_analyses(run_id, analyses, replace, context)
        )


@router.get("/{run_id}/results")
def get_results(
    run: RunDependency, session: ReadSession, link: ShareLinkDependency, tap: TapQuery = None
) -> Results:
    """Return the results document with everything measured so far."""
    return measurements.load_results(session, run, tap, REDACTED_ERROR_MESSAGE if link else None)


@router.get("/{run_id}/eigenvalues")
def get_eigenvalues(
    run: RunDependency,
    session: ReadSession,
    split: Split = "train",
    epoch: Annotated[int | None, Query(ge=1, lt=2**31, description="Default: the frozen pass.")] = None,
) -> list[Spectrum]:
    """Return each layer's covariance spectrum, which determines its saturation at any delta."""
    return spectra.load_eigenvalues(session, run, split, epoch)


@router.get("/{run_id}/singular-values")
def get_singular_values(
    run: RunDependency, session: ReadSession, layer: str | None = None, tap: TapQuery = None
) -> list[Spectrum]:
    """Return each class's singular values, at one layer or at all layers."""
    return spectra.load_singular_values(session, run, layer, tap)


@router.get("/{run_id}/tracks/{index}")
def get_track(
    run: RunDependency,
    index: Annotated[int, Path(ge=1, le=10**6)],
    session: ReadSession,
    tap: TapQuery = None,
) -> dict[str, float | None]:
    """Return per layer the class mean of s_index / s_1, with `index` counted from 1."""
    return spectra.load_track(session, run, index, tap)


@router.get("/{run_id}/confusion")
def get_confusion(
    run: RunDependency, layer: str, session: ReadSession, tap: TapQuery = None
) -> Confusion | None:
    """Return the confusion matrix of a layer's probe on the test images, or null if none is stored."""
    return measurements.load_confusion(session, run, layer, tap)


@router.get("/{run_id}/embeddings")
def get_embeddings(run: RunDependency, session: ReadSession) -> list[Embedding]:
    """Return each layer's t-SNE points, in execution order."""
    return measurements.load_embeddings(session, run)


@router.get("/{run_id}/pictures")
def get_pictures(run: RunDependency, session: ReadSession) -> list[ImageStrip]:
    """Return an autoencoder's test images and their reconstructions."""
    return measurements.load_pictures(session, run)


@router.get("/{run_id}/artifacts")
def get_artifacts(run: RunDependency, session: ReadSession) -> list[Artifact]:
    """Return the arrays that the run's plug-in analyses stored."""
    return measurements.load_artifacts(session, run)


@router.get("/{run_id}/similarity")
def get_similarity(
    run: RunDependency,
    session: ReadSession,
    other: Annotated[Identifier | None, Query(description="A run ID. Default: this run.")] = None,
) -> Similarity:
    """Return linear CKA between the layers of two runs. 409 unless both measured the same images."""
    return measurements.load_similarity(session, run, runs.get_run(session, other) if other else run)


@router.get("/{run_id}/weights", response_class=FileResponse)
def get_weights(run: RunDependency, database: DatabaseDependency) -> FileResponse:
    """Return the trained model's state dict as safetensors."""
    path = model_export.get_weights_path(run, database.settings)
    return FileResponse(path, media_type="application/octet-stream", filename=f"run-{run.id}.safetensors")


@router.get("/{run_id}/network", response_class=FileResponse)
async def get_network(
    run_id: Identifier, database: DatabaseDependency, directory: TemporaryDirectoryDependency
) -> FileResponse:
    """Export the trained model for `torch.export.load`, which takes seconds. 409 if the export fails."""
    await model_export.export_model(database, run_id, path := directory / "network.pt2")
    return FileResponse(path, media_type="application/octet-stream", filename=f"run-{run_id}.pt2")


@router.get("/{run_id}/log", response_class=PlainTextResponse)
def get_log(run: RunDependency, database: DatabaseDependency) -> PlainTextResponse:
    if run.origin != "server":
        return PlainTextResponse("This run is measured elsewhere, so it has no log here.\n")
    path = database.settings.get_log_path(run.id)
    return PlainTextResponse(path.read_bytes() if path.exists() else "This run has not started.\n")
