"""Class counts and thumbnails. They are computed from the decoded cache, so they match a model's input."""

from io import BytesIO

import numpy as np
from PIL import Image

from layerspectra.data.builtin import decode_builtin_dataset
from layerspectra.data.decoded_cache import ImageDataset, get_or_create_cache, is_cached, open_cache
from layerspectra.data.registry import DatasetRegistry
from layerspectra.spec.dataset_catalog import (
    THUMBNAILS_PER_ROW,
    ClassCount,
    DatasetDetail,
    DatasetInfo,
    ImportOptions,
)

THUMBNAIL_SIDE, THUMBNAIL_GAP = 128, 6  # pixels


def open_latest_cache(registry: DatasetRegistry, name: str) -> ImageDataset | None:
    """Open the most recent cache of any size, without listing, reading or downloading image files."""
    cache_root = registry.get_cache_root(name)
    if name == "digits":
        return get_or_create_cache(
            cache_root, lambda temp_directory: decode_builtin_dataset(name, temp_directory, lambda *_: None)
        )
    try:
        directories = filter(is_cached, [cache_root, *cache_root.glob("*/*px")])
        latest = max(directories, key=lambda directory: directory.stat().st_mtime_ns, default=None)
        return open_cache(latest) if latest else None
    except FileNotFoundError:  # concurrently replaced or deleted
        return None


def count_class_images(dataset: ImageDataset) -> list[ClassCount]:
    classes = dataset.summary.classes
    train_counts, test_counts = (
        np.bincount(labels, minlength=len(classes)) for labels in dataset.labels.values()
    )
    return [
        ClassCount(label=label, name=name, train_images=train_counts[label], test_images=test_counts[label])
        for label, name in enumerate(classes)
    ]


def describe_dataset(registry: DatasetRegistry, info: DatasetInfo) -> DatasetDetail:
    registration = registry.load_registrations().get(info.name)
    dataset = open_latest_cache(registry, info.name)
    if dataset:  # the directory may have changed since it was registered
        counts = {f"{split}_images": len(labels) for split, labels in dataset.labels.items()}
        info = info.model_copy(update=counts | {"classes": len(dataset.summary.classes)})
    return DatasetDetail(
        info=info,
        source="built-in" if registration is None else "uploaded" if registration.uploaded else "added",
        reading=registration.import_options if registration else ImportOptions(),
        layout=registration.description if registration else None,
        fingerprint=dataset.summary.fingerprint if dataset else None,
        classes=count_class_images(dataset) if dataset else [],
        repeated_images=(dataset and dataset.duplicate_count) or 0,
        owner=registration.owner if registration else None,
    )


def render_thumbnails(dataset: ImageDataset, label: int | None) -> bytes:
    """Render a PNG row of evenly spaced training images from class `label`, or from all classes if None."""
    labels = dataset.labels["train"]
    if label is not None:
        indices = np.flatnonzero(labels == label)
    elif len(first_indices := np.unique(labels, return_index=True)[1]) >= THUMBNAILS_PER_ROW:
        indices = first_indices
    else:
        indices = np.argsort(labels, kind="stable")
    stride = THUMBNAIL_SIDE + THUMBNAIL_GAP
    row = Image.new("RGBA", (THUMBNAILS_PER_ROW * stride - THUMBNAIL_GAP, THUMBNAIL_SIDE))
    selection = np.linspace(0, len(indices) - 1, min(THUMBNAILS_PER_ROW, len(indices))).astype(int)
    for column, index in enumerate(indices[selection]):
        pixels = dataset.images["train"][index]
        image = Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))
        resampling = Image.Resampling.NEAREST if image.width < THUMBNAIL_SIDE else Image.Resampling.BILINEAR
        row.paste(image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), resampling), (column * stride, 0))
    row.save(buffer := BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
