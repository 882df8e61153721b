import hashlib
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from layerspectra.data import download
from layerspectra.data.loading import open_dataset
from layerspectra.data.published_layouts import PUBLISHED_LAYOUTS
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support import published_datasets

DOWNLOADABLE_DATASETS = {
    "tiny-imagenet": (published_datasets.build_tiny_imagenet, "zip", published_datasets.IMAGENET_CLASSES),
    "imagenette": (published_datasets.build_imagenette, "gztar", published_datasets.IMAGENET_CLASSES),
    "imagewoof": (published_datasets.build_imagewoof, "gztar", published_datasets.DOG_CLASSES),
    "food101": (published_datasets.build_food101, "gztar", published_datasets.FOOD_CLASSES),
}


@pytest.fixture
def publish(mirror, tmp_path, monkeypatch):
    def publish_dataset(name):
        (build_dataset, archive_format, _), layout = DOWNLOADABLE_DATASETS[name], PUBLISHED_LAYOUTS[name]
        build_dataset(tmp_path / "copy")
        archive = Path(shutil.make_archive(tmp_path / "archive", archive_format, tmp_path / "copy"))
        source = layout.download._replace(md5=hashlib.md5(archive.read_bytes()).hexdigest())
        monkeypatch.setitem(PUBLISHED_LAYOUTS, name, layout._replace(download=source))
        monkeypatch.setitem(DATASETS, name, DATASETS[name].model_copy(update={"train_images": 7}))
        return archive.rename(mirror / source.url.rpartition("/")[2])

    return publish_dataset


def open_with_progress(registry, name, resolution):
    """Return the dataset, and the last progress fraction reported for each activity."""
    progress = {}
    dataset = open_dataset(
        registry,
        name,
        resolution,
        lambda activity_name, fraction: progress.update({activity_name.split()[0]: fraction}),
    )
    return dataset, progress


@pytest.mark.parametrize("name", DOWNLOADABLE_DATASETS)
def test_dataset_is_downloaded_once_and_decoded_once_per_size(registry, publish, name):
    archive = publish(name)
    dataset, progress = open_with_progress(registry, name, 64)
    published_datasets.assert_dataset_matches(dataset, DOWNLOADABLE_DATASETS[name][2])
    assert progress == {"Downloading": 1, "Unpacking": 1, "Finding": 0, "Decoding": 1}
    archive.unlink()
    assert open_with_progress(registry, name, 64)[1] == {"Finding": 0}
    larger, progress = open_with_progress(registry, name, 72)
    assert larger.images["train"].shape[1] == (64 if name == "tiny-imagenet" else 72)
    assert larger.summary.fingerprint == dataset.summary.fingerprint
    assert "Unpacking" not in progress


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("truncate", "connection closed after"),
        ("stall", "timed out"),
        ("damaged", "MD5 checksum is"),
        ("absent", "404"),
        ("oversized", "larger than"),
    ],
)
def test_failed_download_reports_reason_and_leaves_no_files(registry, publish, monkeypatch, fault, message):
    archive = publish("food101")
    content = archive.read_bytes()
    with monkeypatch.context() as patch:
        (fault_file := archive.with_name(fault)).touch()
        if fault == "stall":
            patch.setattr(download, "READ_TIMEOUT_SECONDS", 0.2)
        if fault == "damaged":
            archive.write_bytes(content[::-1])
        if fault == "absent":
            archive.unlink()
        if fault == "oversized":
            patch.setattr(download, "MAX_DOWNLOAD_BYTES", 100)
        with pytest.raises(LayerSpectraError, match=f"Food-101 could not be .*{message}.*add food101 PATH"):
            open_with_progress(registry, "food101", 64)
    assert {path.name for path in registry.root.rglob("*")} <= {"downloads", "food101.lock"}
    fault_file.unlink()
    archive.write_bytes(content)
    published_datasets.assert_dataset_matches(
        open_with_progress(registry, "food101", 64)[0], published_datasets.FOOD_CLASSES
    )


@pytest.mark.parametrize("activity", ["Downloading", "Unpacking", "Decoding"])
def test_interruption_leaves_no_partial_files(registry, publish, activity):
    def raise_interrupt(activity_name, fraction):
        if activity_name.startswith(activity) and fraction > 0:
            raise KeyboardInterrupt

    publish("imagenette")
    with pytest.raises(KeyboardInterrupt):
        open_dataset(registry, "imagenette", 64, raise_interrupt)
    assert [*registry.root.rglob("*partial*"), *registry.root.rglob("*.npy")] == []
    published_datasets.assert_dataset_matches(
        open_with_progress(registry, "imagenette", 64)[0], published_datasets.IMAGENET_CLASSES
    )


def test_download_is_skipped_if_decoded_cache_would_not_fit(registry, mirror, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=9e9))
    with pytest.raises(LayerSpectraError, match=r"101,000 images at 224 px needs 15\.2 GB.* 9\.0 GB free"):
        open_with_progress(registry, "food101", 224)
