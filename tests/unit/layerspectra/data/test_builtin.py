import gzip
import hashlib
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits
from torchvision import datasets

from layerspectra.data.loading import add_dataset, open_dataset
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support.installation import require_dependency

FASHION_MNIST_DIRECTORY = Path("/usr/share/datasets/fashion-mnist")
LABELS = [5, 0, 4, 1, 9, 2]  # MNIST's first training labels


def load_dataset(registry, name):
    return open_dataset(registry, name, 32, lambda *_: None)


def compute_md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


@pytest.fixture
def small_mnist(mirror, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(6, 28, 28), dtype=np.uint8)
    for prefix in ("train", "t10k"):
        images = struct.pack(">4I", 2051, 6, 28, 28) + pixels.tobytes()
        (mirror / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        labels = struct.pack(">2I", 2049, 6) + bytes(LABELS)
        (mirror / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    monkeypatch.setattr(
        datasets.MNIST, "resources", [(path.name, compute_md5(path)) for path in mirror.iterdir()]
    )
    return "mnist", pixels[..., None]


@pytest.fixture
def small_cifar(mirror, tmp_path, monkeypatch):
    planes = np.random.default_rng(0).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
    (directory := tmp_path / "cifar-10-batches-py").mkdir()
    for name, attribute in (("data_batch_1", "train_list"), ("test_batch", "test_list")):
        (directory / name).write_bytes(pickle.dumps({"data": planes.reshape(6, -1), "labels": LABELS}))
        monkeypatch.setattr(datasets.CIFAR10, attribute, [[name, compute_md5(directory / name)]])
    (directory / "batches.meta").write_bytes(pickle.dumps({"label_names": list("abcdefghij")}))
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", compute_md5(directory / "batches.meta"))
    archive = shutil.make_archive(mirror / "cifar-10-python", "gztar", tmp_path, directory.name)
    monkeypatch.setattr(datasets.CIFAR10, "tgz_md5", compute_md5(Path(archive)))
    return "cifar10", planes.transpose(0, 2, 3, 1)


@pytest.fixture
def small_cifar100(mirror, tmp_path, monkeypatch):
    planes = np.random.default_rng(1).integers(256, size=(6, 3, 32, 32), dtype=np.uint8)
    batch = {"data": planes.reshape(6, -1), "fine_labels": LABELS, "coarse_labels": [1] * 6}
    (directory := tmp_path / "cifar-100-python").mkdir()
    for name in ("train", "test"):
        (directory / name).write_bytes(pickle.dumps(batch))
        monkeypatch.setattr(datasets.CIFAR100, f"{name}_list", [[name, compute_md5(directory / name)]])
    names = {"fine_label_names": list("abcdefghij"), "coarse_label_names": ["x", "y"]}
    (directory / "meta").write_bytes(pickle.dumps(names))
    monkeypatch.setitem(datasets.CIFAR100.meta, "md5", compute_md5(directory / "meta"))
    archive = shutil.make_archive(mirror / "cifar-100-python", "gztar", tmp_path, directory.name)
    monkeypatch.setattr(datasets.CIFAR100, "tgz_md5", compute_md5(Path(archive)))
    return "cifar100", planes.transpose(0, 2, 3, 1)


@pytest.mark.parametrize("relative_path", ["cifar-100-python", "mirror/cifar-100-python.tar.gz"])
def test_cifar100_from_directory_or_archive_uses_fine_labels(
    registry, tmp_path, small_cifar100, relative_path
):
    (registry.get_cache_root("cifar100") / "of-a-removed-registration").mkdir(parents=True)
    add_dataset(registry, "cifar100", tmp_path / relative_path, lambda *_: None)
    dataset = load_dataset(registry, "cifar100")
    np.testing.assert_array_equal(dataset.images["train"], small_cifar100[1])
    assert dataset.summary.classes == list("abcdefghij")


@pytest.mark.parametrize("source", ["small_mnist", "small_cifar", "small_cifar100"])
@pytest.mark.parametrize("on_disk", [False, True])
def test_dataset_is_cached_after_download_or_local_import(registry, mirror, source, on_disk, request):
    name, pixels = request.getfixturevalue(source)
    if on_disk:
        add_dataset(registry, name, mirror, lambda *_: None)
    else:
        load_dataset(registry, name)
    shutil.rmtree(mirror)
    dataset = load_dataset(registry, name)
    for split in ("train", "test"):
        np.testing.assert_array_equal(dataset.images[split], pixels)
        assert dataset.labels[split].tolist() == LABELS


def test_uncompressed_idx_files_are_accepted(registry, mirror, small_mnist):
    for archive in list(mirror.iterdir()):
        (mirror / archive.stem.replace("-idx", ".idx")).write_bytes(gzip.decompress(archive.read_bytes()))
        archive.unlink()
    add_dataset(registry, "mnist", mirror, lambda *_: None)
    np.testing.assert_array_equal(load_dataset(registry, "mnist").images["test"], small_mnist[1])


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "cifar10", "cifar100"])
def test_failed_download_reports_reason_and_leaves_no_files(registry, mirror, name):
    with pytest.raises(LayerSpectraError, match=rf"could not be downloaded.*404.*datasets add {name} PATH"):
        load_dataset(registry, name)
    assert not any(path.is_dir() for path in registry.get_cache_root(name).parent.iterdir())


def test_real_fashion_mnist_has_published_counts_and_statistics(registry):
    require_dependency(FASHION_MNIST_DIRECTORY.exists(), "dataset-fashion-mnist")
    with pytest.raises(LayerSpectraError, match=r"not contain the original MNIST files"):
        add_dataset(registry, "mnist", FASHION_MNIST_DIRECTORY, lambda *_: None)
    info, _ = add_dataset(registry, "fashion-mnist", FASHION_MNIST_DIRECTORY, lambda *_: None)
    dataset = load_dataset(registry, "fashion-mnist")
    assert (len(dataset.labels["train"]), len(dataset.labels["test"])) == (
        info.train_images,
        info.test_images,
    )
    assert dataset.summary.classes[dataset.labels["train"][0]] == "Ankle boot"
    assert dataset.summary.mean + dataset.summary.deviation == pytest.approx(
        [0.2860] * 3 + [0.3530] * 3, abs=1e-4
    )


def test_digits_match_scikit_learn_exactly(registry):
    dataset, info, digits = load_dataset(registry, "digits"), DATASETS["digits"], load_digits()
    assert (len(dataset.labels["train"]), len(dataset.labels["test"])) == (
        info.train_images,
        info.test_images,
    )
    rows = [
        np.column_stack([dataset.images[s].reshape(-1, 64) / 15, dataset.labels[s]])
        for s in ("train", "test")
    ]
    assert sorted(np.vstack(rows).tolist()) == sorted(np.column_stack([digits.data, digits.target]).tolist())
