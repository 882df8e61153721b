"""Streaming of request bodies to temporary files."""

import asyncio
import os

import pytest
from fastapi import HTTPException, Request

from layerspectra_backend.routes.uploads import receive_upload, remove_stale_uploads
from layerspectra_backend.settings import Settings

DISCONNECT = {"type": "http.disconnect"}


def build_chunk(content, more=True):
    return {"type": "http.request", "body": content, "more_body": more}


def receive_file(settings, messages, length=None):
    async def receive_message():
        return messages.pop(0)

    async def read_upload():
        headers = [(b"content-length", b"%d" % length)] if length else []
        async with receive_upload(
            Request({"type": "http", "headers": headers}, receive_message), 6, settings
        ) as file:
            return file.read_bytes()

    return asyncio.run(read_upload())


def test_body_at_limit_is_received_and_then_deleted(tmp_path):
    settings = Settings(home=tmp_path)
    assert receive_file(settings, [build_chunk(b"abc"), build_chunk(b"def", more=False)], 6) == b"abcdef"
    assert list(settings.uploads_directory.iterdir()) == []


@pytest.mark.parametrize(
    ("messages", "length", "status"),
    [
        ([], 7, 413),
        ([build_chunk(b"abcd"), build_chunk(b"efg")], None, 413),
        ([build_chunk(b"abc"), DISCONNECT], 6, 400),
    ],
)
def test_oversized_or_interrupted_body_is_rejected_and_deleted(tmp_path, messages, length, status):
    with pytest.raises(HTTPException) as raised:
        receive_file(Settings(home=tmp_path), messages, length)
    assert raised.value.status_code == status
    assert list(tmp_path.glob("uploads/*")) == []


def test_stale_uploads_are_removed_and_recent_ones_are_not(tmp_path):
    settings = Settings(home=tmp_path)
    for name in ("stale", "recent"):
        (settings.uploads_directory / name).mkdir(parents=True)
        (settings.uploads_directory / name / "upload").touch()
    os.utime(settings.uploads_directory / "stale", (0, 0))
    remove_stale_uploads(settings)
    assert [directory.name for directory in settings.uploads_directory.iterdir()] == ["recent"]
