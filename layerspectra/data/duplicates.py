"""Detection of test images that are also training images, which inflate test scores."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from layerspectra.data.file_index import FileIndex


def count_duplicates(file_index: FileIndex) -> int:
    """Count the test files that are byte-identical to a training file. Only files of equal size are read."""
    train_sizes, test_sizes = (
        {file: os.stat(file).st_size for file in file_index.files[split]}  # noqa: PTH116  (Path is slow)
        for split in ("train", "test")
    )
    common_sizes = set(train_sizes.values()) & set(test_sizes.values())

    def iterate_digests(sizes: dict[str, int]) -> Iterator[bytes]:
        for file, size in sizes.items():
            if size in common_sizes:
                yield hashlib.sha256(Path(file).read_bytes()).digest()

    train_digests = set(iterate_digests(train_sizes))
    return sum(digest in train_digests for digest in iterate_digests(test_sizes))
