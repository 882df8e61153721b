"""Streaming of request bodies to temporary files."""

import asyncio
import shutil
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.requests import ClientDisconnect

from layerspectra_backend.routes.dependencies import DatabaseDependency
from layerspectra_backend.settings import Settings

STALE_SECONDS = 24 * 3600


@asynccontextmanager
async def receive_upload(request: Request, limit: int, settings: Settings) -> AsyncIterator[Path]:
    """Stream a body of up to `limit` bytes to a file in the home directory, deleted on exit unless moved."""
    _check_size(int(request.headers.get("content-length", 0)), limit)
    settings.uploads_directory.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=settings.uploads_directory) as directory:
        path = Path(directory) / "upload"
        try:
            with path.open("wb") as file:
                async for chunk in request.stream():
                    _check_size(file.tell() + len(chunk), limit)
                    await asyncio.to_thread(file.write, chunk)
        except ClientDisconnect as error:
            raise HTTPException(400, "The client disconnected during the upload.") from error
        except OSError as error:
            raise HTTPException(507, f"The server could not store the upload: {error.strerror}.") from error
        yield path


def _create_temporary_directory(database: DatabaseDependency) -> Iterator[Path]:
    database.settings.uploads_directory.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=database.settings.uploads_directory) as directory:
        yield Path(directory)


# Deleted after the response has been sent.
TemporaryDirectoryDependency = Annotated[Path, Depends(_create_temporary_directory)]


def describe_request_body(media_type: str) -> dict[str, Any]:
    """Return the OpenAPI description for a route that reads its body itself."""
    return {"requestBody": {"required": True, "content": {media_type: {}}}}


def remove_stale_uploads(settings: Settings) -> None:
    """Delete uploads that a killed server left. Recent ones may belong to another running server."""
    for directory in settings.uploads_directory.glob("*"):
        with suppress(FileNotFoundError):
            if directory.stat().st_mtime < time.time() - STALE_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        limit_text = f"{limit / 2**30:g} GiB" if limit >= 2**30 else f"{limit / 2**20:g} MiB"
        raise HTTPException(413, f"The upload is larger than the limit of {limit_text}.")
