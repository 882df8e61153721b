"""Routes to list, show, upload and delete datasets."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Path, Query, Request, Response
from pydantic import Field

from layerspectra.data import thumbnails
from layerspectra.data.archive_cache import remove_dataset
from layerspectra.data.limits import MAX_UPLOAD_BYTES
from layerspectra.data.registry import Registration
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.schemas.api import Principal
from layerspectra.spec.dataset_catalog import DATASET_NAME_PATTERN, DatasetDetail, DatasetInfo, ImportOptions
from layerspectra.subprocesses.dataset_import import DatasetImportRequest, import_uploaded_dataset
from layerspectra_backend.routes.dependencies import DatabaseDependency, PrincipalDependency
from layerspectra_backend.routes.uploads import describe_request_body, receive_upload
from layerspectra_backend.store.database import ConflictError, Database, NotFoundError
from layerspectra_backend.store.datasets import require_no_active_runs
from layerspectra_backend.store.ownership import require_owner

router = APIRouter(prefix="/datasets", tags=["datasets"])


class UploadOptions(ImportOptions, frozen=True):
    replace: bool = Field(
        False, description="Replace the uploaded dataset of this name, once the new one is decoded."
    )


def _get_dataset_info(name: str, database: DatabaseDependency) -> DatasetInfo:
    if name not in (datasets := database.settings.dataset_registry.list_datasets()):
        raise NotFoundError(format_unknown_name("dataset", name, datasets))
    return datasets[name]


DatasetDependency = Annotated[DatasetInfo, Depends(_get_dataset_info)]


@router.get("")
def list_datasets(database: DatabaseDependency) -> list[DatasetInfo]:
    return list(database.settings.dataset_registry.list_datasets().values())


@router.get("/{name}")
def get_dataset(info: DatasetDependency, database: DatabaseDependency) -> DatasetDetail:
    """Return the classes and their image counts, as of the last decoding."""
    return thumbnails.describe_dataset(database.settings.dataset_registry, info)


@router.get("/{name}/thumbnails", response_class=Response)
@router.get("/{name}/thumbnails/{label}", response_class=Response)
def get_thumbnails(
    info: DatasetDependency, database: DatabaseDependency, label: int | None = None
) -> Response:
    """Return a PNG row of training images, of class `label` or of several classes."""
    if (images := thumbnails.open_latest_cache(database.settings.dataset_registry, info.name)) is None:
        raise NotFoundError(f"The images of {info.title} are not decoded yet. The first run decodes them.")
    if label is not None and label not in range(len(images.summary.classes)):
        raise NotFoundError(f"{info.title} has no class {label}.")
    return Response(thumbnails.render_thumbnails(images, label), media_type="image/png")


@router.put("/{name}", status_code=201, openapi_extra=describe_request_body("application/zip"))
async def upload_dataset(
    name: Annotated[str, Path(pattern=f"^{DATASET_NAME_PATTERN}$")],
    options: Annotated[UploadOptions, Query()],
    request: Request,
    database: DatabaseDependency,
    principal: PrincipalDependency,
) -> DatasetDetail:
    """Upload a zip or tar archive of images as the body. Responds once every image is decoded."""
    registry, import_options = (
        database.settings.dataset_registry,
        ImportOptions(**options.model_dump(exclude={"replace"})),
    )
    authorize = partial(_authorize_upload, database, name, options.replace, principal)
    await asyncio.to_thread(authorize)
    async with receive_upload(request, MAX_UPLOAD_BYTES, database.settings) as archive:
        owner = await asyncio.to_thread(authorize)  # again, because the transfer may be slow
        try:
            await import_uploaded_dataset(
                DatasetImportRequest(
                    root=registry.root,
                    name=name,
                    archive=archive,
                    options=import_options,
                    replace=options.replace,
                    owner=owner,
                )
            )
        except LayerSpectraError as error:
            raise HTTPException(422, str(error)) from error
    return await asyncio.to_thread(lambda: get_dataset(_get_dataset_info(name, database), database))


@router.delete("/{name}", status_code=204)
def delete_dataset(
    info: DatasetDependency, database: DatabaseDependency, principal: PrincipalDependency
) -> None:
    """Delete an uploaded dataset's images. Its runs keep their results."""
    _require_modifiable(database, info.name)
    try:
        remove_dataset(
            database.settings.dataset_registry,
            info.name,
            partial(_authorize_upload, database, info.name, True, principal),
        )
    except LayerSpectraError as error:
        raise ConflictError(str(error)) from error


def _authorize_upload(database: Database, name: str, replace: bool, principal: Principal) -> str | None:
    """Check that `principal` may write `name`, and return its owner. A replacement keeps the owner."""
    if name not in database.settings.dataset_registry.list_datasets():
        return principal.name
    owner = _require_modifiable(database, name).owner
    if not replace:
        raise ConflictError(f"A dataset named {name!r} exists. Choose another name, or set `replace`.")
    require_owner(principal, "dataset", owner)
    return owner


def _require_modifiable(database: Database, name: str) -> Registration:
    registration = database.settings.dataset_registry.load_registrations().get(name)
    if not (registration and registration.uploaded):
        origin = "was added on the command line" if registration else "is built in"
        raise ConflictError(f"{name!r} {origin}. Only an uploaded dataset can be replaced or deleted here.")
    require_no_active_runs(database, name)
    return registration
