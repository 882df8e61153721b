"""Download of a published dataset file, with checksum verification."""

import hashlib
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.request import Request, urlopen

from humanize import naturalsize

from layerspectra.data.disk import require_disk_space
from layerspectra.data.progress import ProgressCallback
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import DatasetInfo

READ_TIMEOUT_SECONDS = 60
MAX_DOWNLOAD_BYTES = 20 * 10**9  # the largest download, Food-101, is 5 GB


class DownloadSource(NamedTuple):
    url: str
    md5: str


def download_file(
    source: DownloadSource, output_directory: Path, info: DatasetInfo, report_progress: ProgressCallback
) -> Path:
    """Download `source` into `output_directory`, which the caller must delete on failure."""
    output_file = output_directory / source.url.rpartition("/")[2]
    try:
        actual_md5 = _stream_to_file(source.url, output_file, f"Downloading {info.title}", report_progress)
        if actual_md5 != source.md5:
            raise OSError(f"its MD5 checksum is {actual_md5}, expected {source.md5}")
    except (OSError, HTTPException) as error:
        raise LayerSpectraError(
            f"{info.title} could not be downloaded from {source.url}: {error}. Check the connection and "
            f"retry, or download it manually and run `layerspectra datasets add {info.name} PATH`."
        ) from error
    return output_file


def _stream_to_file(url: str, output_file: Path, activity: str, report_progress: ProgressCallback) -> str:
    """Write the response body to `output_file` and return its MD5 digest."""
    digest = hashlib.md5(usedforsecurity=False)
    request = Request(url, headers={"User-Agent": "layerspectra"})
    with urlopen(request, timeout=READ_TIMEOUT_SECONDS) as response, output_file.open("wb") as file:
        total_bytes = response.length or 0  # Content-Length is optional
        require_disk_space(output_file.parent, total_bytes, activity)
        report_progress(activity, 0)
        while chunk := response.read(2**20):
            file.write(chunk)
            digest.update(chunk)
            if file.tell() > MAX_DOWNLOAD_BYTES:
                raise OSError(f"it is larger than {naturalsize(MAX_DOWNLOAD_BYTES)}")
            report_progress(activity, file.tell() / total_bytes if total_bytes else 0)
        if file.tell() < total_bytes:
            raise OSError(f"the connection closed after {file.tell():,} of {total_bytes:,} bytes")
    return digest.hexdigest()
