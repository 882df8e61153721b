"""Decoding of image files into square RGB uint8 arrays."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from math import prod
from pathlib import Path
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from layerspectra.data.decoded_cache import DatasetSource, DecodedSplit, ImageBlock
from layerspectra.data.disk import require_disk_space
from layerspectra.data.file_index import FileIndex, format_truncated_list
from layerspectra.data.limits import BASE_PIXEL_LIMIT, MAX_UPLOAD_IMAGES, MAX_UPLOAD_PIXELS, PIXELS_PER_BYTE
from layerspectra.data.progress import ProgressCallback
from layerspectra.data.wordnet import append_class_descriptions
from layerspectra.errors import LayerSpectraError

BLOCK_BYTES = 2**24
# Threads help only if decoding, which releases the GIL, takes longer than opening the file.
THREADED_FILE_BYTES = 8_000
MAX_SAMPLE_SIZE = 500  # images inspected to estimate a dataset's size and color


class UnreadableImageError(LayerSpectraError):
    def __init__(self, file: str, reason: str) -> None:
        super().__init__(f"{file} cannot be read as an image ({reason}). Fix or remove it.")
        self.file = file


@contextmanager
def _open_image(file: str) -> Iterator[Image.Image]:
    try:
        with Image.open(file) as image:
            yield image
    except UnidentifiedImageError as error:
        raise UnreadableImageError(file, "it is damaged, or of an unknown format") from error
    except Exception as error:  # Pillow's decoders raise many exception types on damaged files
        raise UnreadableImageError(file, str(error)) from error


@contextmanager
def report_all_unreadable_images(file_index: FileIndex, report_progress: ProgressCallback) -> Iterator[None]:
    """If one image is unreadable, check all the others and raise a single error that lists them."""
    try:
        yield
    except UnreadableImageError as first_error:
        other_files = []
        for index, file in enumerate(chain(*file_index.files.values())):
            report_progress("Looking for other unreadable images", index / len(file_index))
            try:
                read_image(file, 8)
            except UnreadableImageError:
                if file != first_error.file:
                    other_files.append(file)
        suffix = f" Also unreadable: {format_truncated_list(other_files, 50)}." if other_files else ""
        raise LayerSpectraError(f"{first_error}{suffix}") from first_error


def require_upload_limits(file_index: FileIndex, archive_bytes: int) -> None:
    """Check the image count and pixel counts of an upload, reading only the image headers."""
    if len(file_index) > MAX_UPLOAD_IMAGES:
        raise LayerSpectraError(
            f"An upload may contain at most {MAX_UPLOAD_IMAGES:,} images; got {len(file_index):,}."
        )
    total_pixels, oversized_files = 0, []
    for file in chain(*file_index.files.values()):
        try:
            with _open_image(file) as image:
                pixel_count, image_format = prod(image.size), image.format
        except UnreadableImageError as error:  # decoding reports every other kind of failure
            is_oversized = isinstance(error.__cause__, Image.DecompressionBombError)
            pixel_count, image_format = MAX_UPLOAD_PIXELS + 1 if is_oversized else 0, None
        if image_format == "EPS":  # Pillow would execute it with Ghostscript
            raise LayerSpectraError(f"{file} is a PostScript program. Upload it as PNG or JPEG.")
        total_pixels += pixel_count
        if pixel_count > MAX_UPLOAD_PIXELS:
            oversized_files.append(file)
    if oversized_files:
        raise LayerSpectraError(
            f"An uploaded image may have at most {MAX_UPLOAD_PIXELS // 10**6} megapixels. "
            f"Downscale {format_truncated_list(oversized_files)}."
        )
    pixel_limit = BASE_PIXEL_LIMIT + archive_bytes * PIXELS_PER_BYTE
    if total_pixels > pixel_limit:
        raise LayerSpectraError(
            f"The images have {total_pixels // 10**6:,} megapixels in total; the limit for this archive "
            f"is {pixel_limit // 10**6:,}. Downscale them."
        )


def read_image(file: str, side: int, apply_exif: bool = True) -> NDArray[np.uint8]:
    """Return the image's center crop, resized to shape (side, side, 3)."""
    with _open_image(file) as image:
        image.draft(None, (2 * side, 2 * side))  # a large JPEG decodes much faster at a reduced scale
        if apply_exif:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            image = _convert_to_8_bit(image)
        if image.has_transparency_data:  # composite on white, like an image viewer
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB")
        if image.size != (side, side):
            image = ImageOps.fit(image, (side, side), Image.Resampling.BILINEAR)
        return np.asarray(image)


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    """Rescale a 16-bit or float image. Pillow's `convert` would clip values above 255."""
    levels = np.asarray(image) / (1 if image.mode == "F" else 65535)
    if not 0 <= levels.min() <= levels.max() <= 1:
        raise ValueError("pixel values must be 16-bit integers or floats from 0 to 1")
    return Image.fromarray(np.round(levels * 255).astype(np.uint8))


def _sample_files(files: Sequence[str]) -> Sequence[str]:
    return files[:: len(files) // MAX_SAMPLE_SIZE + 1]


def estimate_median_side(files: Sequence[str]) -> int:
    """Return the median shorter side of up to `MAX_SAMPLE_SIZE` evenly spaced images."""
    sides = []
    for file in _sample_files(files):
        with _open_image(file) as image:
            sides.append(min(image.size))
    return median_low(sides)


def has_color(files: Sequence[str]) -> bool:
    """Return whether any of up to `MAX_SAMPLE_SIZE` evenly spaced images is not grayscale."""
    return any(np.ptp(read_image(file, 32, apply_exif=False), axis=2).any() for file in _sample_files(files))


def require_cache_space(directory: Path, image_count: int, side: int) -> None:
    activity = f"Decoding {image_count:,} images at {side} px"
    require_disk_space(
        directory, image_count * 3 * side**2, activity, "Lower the resolution, free some space"
    )


def decode_images(
    file_index: FileIndex, side: int, temp_directory: Path, report_progress: ProgressCallback
) -> DatasetSource:
    """Return a source that decodes lazily, one block at a time, in constant memory."""
    require_cache_space(temp_directory, len(file_index), side)
    # torchvision ignores EXIF orientation, and therefore so do published results and pretrained weights.
    read_file = partial(read_image, side=side, apply_exif=not file_index.is_published)
    decoded_count = 0

    def iterate_blocks(files: list[str]) -> Iterator[ImageBlock]:
        nonlocal decoded_count
        block_size = min(max(BLOCK_BYTES // (3 * side**2), 8), 1024)
        use_threads = side > 64 or Path(files[0]).stat().st_size > THREADED_FILE_BYTES
        with ThreadPoolExecutor() as pool:
            for start in range(0, len(files), block_size):
                block_files = files[start : start + block_size]
                images = np.stack(list((pool.map if use_threads else map)(read_file, block_files)))
                decoded_count += len(block_files)
                report_progress("Decoding images", decoded_count / len(file_index))
                yield ImageBlock(images, (Path(file).read_bytes() for file in block_files))

    splits = {
        split: DecodedSplit(iterate_blocks(files), file_index.labels[split])
        for split, files in file_index.files.items()
    }
    classes = append_class_descriptions(file_index.classes) if file_index.is_published else file_index.classes
    return DatasetSource(classes, splits)
