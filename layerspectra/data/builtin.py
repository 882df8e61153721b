"""Built-in datasets that are distributed as arrays: scikit-learn's digits, MNIST and CIFAR."""

import gzip
import shutil
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from sklearn.datasets import load_digits
lazy from torchvision import datasets

from layerspectra.data.archives import extract_archive
from layerspectra.data.decoded_cache import DatasetSource, DecodedSplit, ImageBlock
from layerspectra.data.download import DownloadSource, download_file
from layerspectra.data.progress import ProgressCallback
from layerspectra.data.sampling import compute_holdout_mask
from layerspectra.errors import LayerSpectraError
from layerspectra.spec.dataset_catalog import DATASETS

TORCHVISION_DATASETS = {
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
}
# (mean, std) from the saturation paper (B.1.1). Other datasets use the statistics of their training images.
NORMALIZATION = {"cifar10": ([0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010])}
# These datasets use the same file names, so they are identified by their first training labels.
FIRST_LABELS = {"MNIST": bytes([5, 0, 4, 1, 9, 2]), "FashionMNIST": bytes([9, 0, 0, 3, 0, 2])}


def decode_builtin_dataset(
    name: str, temp_directory: Path, report_progress: ProgressCallback, source_path: Path | None = None
) -> DatasetSource:
    """Decode the dataset from `source_path`, or download it into `temp_directory` if that is None."""
    if name == "digits":
        return _decode_digits()
    dataset_class, info = getattr(datasets, TORCHVISION_DATASETS[name]), DATASETS[name]
    is_cifar = issubclass(dataset_class, datasets.CIFAR10)
    if source_path is None:
        source_path = temp_directory / "downloaded"
        source_path.mkdir()
        for source in (
            _list_cifar_downloads(dataset_class) if is_cifar else _list_idx_downloads(dataset_class)
        ):
            download_file(source, source_path, info, report_progress)
    try:
        if is_cifar:
            _copy_cifar_files(dataset_class, source_path, temp_directory, report_progress)
        else:
            _copy_idx_files(dataset_class, source_path, temp_directory)
        train, test = (dataset_class(temp_directory, train=is_train) for is_train in (True, False))
    except (OSError, EOFError, RuntimeError, ValueError, AssertionError, zlib.error) as error:
        reason = " ".join(str(error).partition(". You can use download=True")[0].split())
        raise LayerSpectraError(
            f"{source_path} does not contain the original {info.title} files: {reason}. To register other "
            f"images, use a different name, such as {name}-local."
        ) from error
    splits = [_create_split(np.asarray(dataset.data), dataset.targets) for dataset in (train, test)]
    return DatasetSource(list(train.classes), {"train": splits[0], "test": splits[1]})


def _create_split(images: NDArray[np.uint8], labels: Any) -> DecodedSplit:
    images = images.reshape(*images.shape[:3], -1)
    chunks = np.array_split(images, len(images) // 4096 + 1)
    blocks = (ImageBlock(chunk, [chunk.tobytes()]) for chunk in chunks)
    return DecodedSplit(blocks, np.asarray(labels).astype(np.int64))


def _decode_digits() -> DatasetSource:
    digits = load_digits()
    images = (digits.images * 15).astype(np.uint8)  # scales the levels 0 to 16 without rounding
    is_test = compute_holdout_mask(digits.target, 0.2)
    splits = [_create_split(images[mask], digits.target[mask]) for mask in (~is_test, is_test)]
    return DatasetSource([str(digit) for digit in range(10)], {"train": splits[0], "test": splits[1]})


def _list_cifar_downloads(dataset_class: Any) -> list[DownloadSource]:
    return [DownloadSource(dataset_class.url, dataset_class.tgz_md5)]


def _list_idx_downloads(dataset_class: Any) -> list[DownloadSource]:
    return [DownloadSource(dataset_class.mirrors[0] + name, md5) for name, md5 in dataset_class.resources]


def _copy_cifar_files(
    dataset_class: Any, source_path: Path, root: Path, report_progress: ProgressCallback
) -> None:
    """Put the batch files where torchvision expects them. It verifies their checksums on load."""
    batch_files = dataset_class.train_list + dataset_class.test_list
    names = [dataset_class.meta["filename"], *(name for name, _ in batch_files)]
    if metadata_files := sorted(filter(Path.is_file, source_path.rglob(names[0]))):
        (root / dataset_class.base_folder).mkdir()
        for name in names:
            shutil.copyfile(metadata_files[0].with_name(name), root / dataset_class.base_folder / name)
    elif archives := (
        [source_path] if source_path.is_file() else sorted(source_path.rglob(dataset_class.filename))
    ):
        extract_archive(archives[0], root, report_progress)
    else:
        raise FileNotFoundError(f"found neither {dataset_class.filename} nor {dataset_class.base_folder}")


def _copy_idx_files(dataset_class: Any, source_path: Path, root: Path) -> None:
    """Copy the four IDX files, gzipped or not. Checksums are skipped, because packagers recompress them."""
    raw_directory = root / dataset_class.__name__ / "raw"
    raw_directory.mkdir(parents=True)
    first_labels = FIRST_LABELS[dataset_class.__name__]
    for labels_file in sorted(source_path.rglob("train-labels?idx1-ubyte*")):
        if labels_file.is_file() and _read_idx_bytes(labels_file)[8:].startswith(first_labels):
            break
    else:
        raise FileNotFoundError("found no train-labels-idx1-ubyte with the expected labels")
    for archive_name, _ in dataset_class.resources:
        name = archive_name.removesuffix(".gz")
        pattern = name.replace("-idx", "?idx") + "*"
        matches = [path for path in labels_file.parent.glob(pattern) if path.is_file()]
        if not matches:
            raise FileNotFoundError(f"{name} is missing")
        (raw_directory / name).write_bytes(_read_idx_bytes(min(matches)))


def _read_idx_bytes(file: Path) -> bytes:
    return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
