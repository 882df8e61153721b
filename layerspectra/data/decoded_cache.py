"""On-disk cache of decoded datasets, stored as uint8 arrays and opened memory-mapped."""

import hashlib
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from layerspectra.data.disk import create_directory_once
from layerspectra.record import Split
from layerspectra.runtime.atomic_write import write_atomically

SUMMARY_FILE = "summary.json"
DUPLICATE_COUNT_FILE = "repeats.txt"
_SPLITS: tuple[Split, ...] = ("train", "test")


class ImageBlock(NamedTuple):
    images: NDArray[np.uint8]  # (n, side, side, 1 or 3)
    source_bytes: Iterable[bytes]  # the fingerprint's input, independent of the decoded size


class DecodedSplit(NamedTuple):
    """One split's images, as lazily decoded blocks, and all its labels."""

    blocks: Iterable[ImageBlock]
    labels: NDArray[np.int64]


class DatasetSource(NamedTuple):
    classes: list[str]
    splits: dict[Split, DecodedSplit]


class DatasetSummary(BaseModel):
    classes: list[str]  # empty for unlabeled images
    mean: list[float]  # per RGB channel of the training images, scaled to [0, 1]
    deviation: list[float]  # standard deviation, on the same scale
    fingerprint: str


@dataclass(frozen=True)
class ImageDataset:
    summary: DatasetSummary
    images: dict[Split, NDArray[np.uint8]]
    labels: dict[Split, NDArray[np.int64]]
    duplicate_count: int | None = None  # test images identical to a training image; None if not counted


def is_cached(cache_directory: Path) -> bool:
    return (cache_directory / SUMMARY_FILE).exists()


def get_or_create_cache(cache_directory: Path, decode: Callable[[Path], DatasetSource]) -> ImageDataset:
    """Open `cache_directory`, first creating it from `decode(temp_directory)` if necessary."""
    if cache_directory.exists() and not is_cached(cache_directory):
        shutil.rmtree(cache_directory)  # left by a deleted registration of the same name
    create_directory_once(
        cache_directory,
        lambda output_directory, temp_directory: _write_cache(output_directory, decode(temp_directory)),
    )
    return open_cache(cache_directory)


def open_cache(cache_directory: Path) -> ImageDataset:
    count_file = cache_directory / DUPLICATE_COUNT_FILE
    return ImageDataset(
        DatasetSummary.model_validate_json((cache_directory / SUMMARY_FILE).read_bytes()),
        {split: np.load(cache_directory / f"{split}-images.npy", mmap_mode="r") for split in _SPLITS},
        {split: np.load(cache_directory / f"{split}-labels.npy") for split in _SPLITS},
        int(count_file.read_text()) if count_file.exists() else None,
    )


def save_duplicate_count(cache_directory: Path, duplicate_count: int) -> None:
    """Store the count in a separate file, because it is computed after the cache has been created."""
    with write_atomically(cache_directory / DUPLICATE_COUNT_FILE) as file:
        file.write_text(str(duplicate_count))


def _write_cache(output_directory: Path, source: DatasetSource) -> None:
    """Stream each split into a .npy file, accumulating the fingerprint and the channel statistics."""
    digest = hashlib.sha256()
    histograms = np.zeros((3, 256))  # of the training images' byte values, per channel
    for split, (blocks, labels) in source.splits.items():
        np.save(output_directory / f"{split}-labels.npy", labels)
        digest.update(labels.astype("<i8").tobytes())
        with (output_directory / f"{split}-images.npy").open("wb") as file:
            for images, source_bytes in blocks:
                if file.tell() == 0:
                    header = {
                        "descr": "|u1",
                        "fortran_order": False,
                        "shape": (len(labels), *images.shape[1:]),
                    }
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(images.tobytes())
                if split == "train":
                    histograms += [
                        np.bincount(channel.ravel(), minlength=256) for channel in np.moveaxis(images, 3, 0)
                    ]
                for content in source_bytes:
                    digest.update(content)
    frequencies, levels = histograms / histograms.sum(1, keepdims=True), np.arange(256) / 255
    mean = frequencies @ levels
    std = np.sqrt((frequencies * (levels - mean[:, None]) ** 2).sum(1)).clip(min=1 / 255)
    summary = DatasetSummary(
        classes=source.classes,
        mean=mean.tolist(),
        deviation=std.tolist(),
        fingerprint=digest.hexdigest()[:16],
    )
    (output_directory / SUMMARY_FILE).write_text(summary.model_dump_json(), encoding="utf-8")
