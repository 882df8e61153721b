import hashlib
import json
import shutil
import tracemalloc
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from layerspectra.data import decoding, loading
from layerspectra.data.archive_cache import remove_dataset
from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from tests.support import published_datasets

PETS_FINGERPRINT = "a3d7f332c83fa894"  # computed by release 0.1.0


def ignore_progress(*_):
    pass


@pytest.fixture
def pets(tmp_path):
    for index, name in enumerate(["cat"] * 5 + ["dog"] * 5):
        (tmp_path / "pets" / name).mkdir(parents=True, exist_ok=True)
        (tmp_path / f"pets/{name}/{index}.ppm").write_bytes(b"P6 4 4 255 " + bytes([index, 0, 9] * 16))
    return tmp_path / "pets"


def write_legacy_registration(registry, name, path):
    counts = {"side": 4, "classes": 2, "train_images": 8, "test_images": 2}
    info = {"name": name, "title": name, **counts, "augmentation": ["crop", "flip"]}
    registry.root.mkdir()
    (registry.root / f"{name}.json").write_text(json.dumps({"info": info, "path": str(path)}))


@pytest.mark.parametrize("name", ["pets", "cifar100", "imagenette", "imagenet"])
def test_existing_registration_shadows_builtin_name(registry, mirror, pets, name):
    write_legacy_registration(registry, name, pets)
    info, dataset = registry.list_datasets()[name], open_dataset(registry, name, 32, ignore_progress)
    assert (info.title, info.classes, info.needs_copy, info.wordnet_ids) == (name, 2, False, None)
    assert (dataset.summary.classes, dataset.summary.fingerprint) == (["cat", "dog"], PETS_FINGERPRINT)
    assert dataset.images["test"][:, 0, 0, 0].tolist() == [0, 5]
    assert add_dataset(registry, name, pets, ignore_progress)[0] == info.model_copy(
        update={"wordnet_ids": False}
    )


def test_cache_key_is_stable_for_images_outside_home(pets, tmp_path):
    (registry := DatasetRegistry(tmp_path / "home/datasets")).root.parent.mkdir()
    write_legacy_registration(registry, "cifar100", pets)
    dataset, digest = open_dataset(registry, "cifar100", 32, ignore_progress), hashlib.sha256()
    for index in [*dataset.images["train"][:, 0, 0, 0], *dataset.images["test"][:, 0, 0, 0]]:
        stat = (file := next(pets.glob(f"*/{index}.ppm"))).stat()
        digest.update(f"{file}\0{stat.st_size}\0{stat.st_ctime_ns}\0{stat.st_mtime_ns}".encode())
    assert (registry.root / f"cache/cifar100/{digest.hexdigest()[:16]}/4px/train-images.npy").exists()


def test_disk_space_is_checked_before_decoding(registry, pets, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10 * 4 * 4 * 3 - 1))
    activities = []
    with pytest.raises(LayerSpectraError, match=r"10 images at 4 px needs.*Lower the resolution"):
        add_dataset(registry, "pets", pets, lambda activity, _: activities.append(activity))
    assert (activities, registry.load_registrations()) == (["Finding images"], {})


def test_decoding_buffers_only_one_block(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_BYTES", 2**20)
    (directory := tmp_path / "photos").mkdir()
    Image.new("RGB", (200, 200), "red").save(directory / "0.jpg")
    for index in range(1, 300):
        (directory / f"{index}.jpg").hardlink_to(directory / "0.jpg")
    Image.init()  # load Pillow's plugins before measuring
    tracemalloc.start()
    add_dataset(registry, "photos", directory, ignore_progress)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    images = open_dataset(registry, "photos", 200, ignore_progress).images["train"]
    assert isinstance(images, np.memmap)
    assert peak < images.nbytes / 3


@pytest.fixture
def large_dataset(registry, tmp_path, monkeypatch):
    """Return the root of a dataset that exceeds `MAX_EAGER_IMAGES` and has been opened once."""
    monkeypatch.setattr(loading, "MAX_EAGER_IMAGES", 5)
    published_datasets.build_kaggle_imagenet(root := tmp_path / "copy")
    assert (
        "first run at each resolution decodes" in add_dataset(registry, "imagenet", root, ignore_progress)[1]
    )
    assert list(registry.root.rglob("*.npy")) == []
    open_dataset(registry, "imagenet", 64, ignore_progress)
    return root


def test_large_dataset_reopens_from_cache(registry, large_dataset):
    activities = []
    dataset = open_dataset(registry, "imagenet", 64, lambda activity, _: activities.append(activity))
    published_datasets.assert_dataset_matches(dataset, published_datasets.IMAGENET_CLASSES)
    assert activities == ["Finding images"]
    assert open_dataset(registry, "imagenet", 72, ignore_progress).images["test"].shape == (4, 72, 72, 3)


def add_class(root):
    published_datasets.write_image(root / "ILSVRC/Data/CLS-LOC/train/n03888257/0.JPEG", 0, "train")


def remove_image(root):
    max(root.glob("*/*/*/train/*/*")).unlink()


def rewrite_image(root):
    published_datasets.write_image(min(root.glob("*/*/*/train/*/*")), 1, "train")


def change_labels(root):
    labels_file = root / "LOC_val_solution.csv"
    labels_file.write_text(
        labels_file.read_text().replace(published_datasets.WORDNET_IDS[1], published_datasets.WORDNET_IDS[0])
    )


@pytest.mark.parametrize("modify", [add_class, remove_image, rewrite_image, change_labels])
def test_changed_large_dataset_is_decoded_again(registry, large_dataset, modify):
    before = open_dataset(registry, "imagenet", 64, ignore_progress).summary.fingerprint
    modify(large_dataset)
    assert open_dataset(registry, "imagenet", 64, ignore_progress).summary.fingerprint != before
    assert len(list(registry.root.rglob("summary.json"))) == 1


def test_adding_large_dataset_again_detects_changed_file(registry, large_dataset):
    published_datasets.write_image(sorted(large_dataset.glob("*/*/*/train/*/*"))[1], 2, "train")
    add_dataset(registry, "imagenet", large_dataset, ignore_progress)
    assert open_dataset(registry, "imagenet", 64, ignore_progress).images["train"][1, 0, 0, 0] > 190


def test_moved_home_reuses_cache(pets, tmp_path):
    registry = DatasetRegistry(tmp_path / "home/datasets")
    add_dataset(registry, "pets", Path(shutil.make_archive(pets, "zip", pets)), ignore_progress)
    caches = [path.name for path in registry.get_cache_root("pets").iterdir()]
    moved = DatasetRegistry((tmp_path / "home").rename(tmp_path / "mounted") / "datasets")
    assert open_dataset(moved, "pets", 32, ignore_progress).summary.fingerprint == PETS_FINGERPRINT
    assert [path.name for path in moved.get_cache_root("pets").iterdir()] == caches


def test_ownership_is_checked_under_dataset_lock(registry, pets):
    archive = Path(shutil.make_archive(pets, "zip", pets))
    upload = partial(add_dataset, registry, "pets", archive, ignore_progress, replace=True, uploaded=True)
    upload(owner="member-1")
    with pytest.raises(LayerSpectraError, match="Another user has just added"):
        upload(owner="member-2")
    with pytest.raises(LayerSpectraError, match="already being added or removed"):
        remove_dataset(registry, "pets", partial(upload, owner="member-1"))
    assert registry.load_registrations()["pets"].owner == "member-1"
