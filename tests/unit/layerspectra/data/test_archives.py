import gzip
import io
import tarfile
import warnings
import zipfile

import numpy as np
import pytest
from PIL import Image

from layerspectra.data import archive_cache, archives, decoding
from layerspectra.data.loading import add_dataset
from layerspectra.errors import LayerSpectraError


def assert_rejected(registry, archive, message, uploaded=False):
    with pytest.raises(LayerSpectraError, match=message):
        add_dataset(registry, "mine", archive, lambda *_: None, uploaded=uploaded)
    assert [path.name for path in registry.root.rglob("*")] == ["unpacked"]


def make_zip(names, content=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive, warnings.catch_warnings(action="ignore"):
        for name in names:
            archive.writestr(zipfile.ZipInfo(name, (2020, 1, 1, 0, 0, 0)), content)
    return buffer.getvalue()


def make_tar(names, content=b""):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name in names:
            (entry := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


NOISE = np.random.default_rng(0).bytes(20_480)
THREE_ENTRY_TAR, SECOND_HEADER_OFFSET = make_tar(["a.png", "b.png", "c.png"], NOISE), 512 + len(NOISE)
STORED_GZIP = gzip.compress(THREE_ENTRY_TAR, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_tar(["../escaped.png"]), "outside the destination"),
        (make_zip(["a/1.png", "a/../../escaped.png"]), "outside the destination"),
        (make_zip(["/escaped.png"]), "outside the destination"),
        (make_zip(["a/" * 70 + "1.png"]), "too deep"),
        (THREE_ENTRY_TAR[:SECOND_HEADER_OFFSET], "truncated or damaged after entry 1"),
        (
            THREE_ENTRY_TAR[:SECOND_HEADER_OFFSET] + b"?" + THREE_ENTRY_TAR[SECOND_HEADER_OFFSET + 1 :],
            "truncated or damaged after entry 1",
        ),
        (THREE_ENTRY_TAR[: SECOND_HEADER_OFFSET + 999], "unexpected end"),
        (STORED_GZIP.replace(NOISE[:8], b"12345678"), "CRC"),
        (b"PK\3\4 and no more", "not a zip file"),
        (b"", "empty file"),
    ],
    ids=[
        "escaping",
        "escaping zip",
        "absolute",
        "deep",
        "truncated at header",
        "bad header",
        "truncated in file",
        "bad gzip",
        "truncated zip",
        "empty",
    ],
)
def test_invalid_archive_is_rejected_and_leaves_no_files(registry, tmp_path, content, message):
    (tmp_path / "archive").write_bytes(content)
    assert_rejected(registry, tmp_path / "archive", f"cannot be unpacked.*{message}")


def test_oversized_entry_is_rejected_from_its_header(registry, tmp_path):
    (entry := tarfile.TarInfo("a.png")).size = 2 * 10**9
    (tmp_path / "a.tgz").write_bytes(gzip.compress(entry.tobuf()))
    assert_rejected(registry, tmp_path / "a.tgz", r"more than 1\.0 GB")


def test_entry_count_is_limited_relative_to_archive_size(registry, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "BASE_ENTRY_LIMIT", 10)
    (tmp_path / "a.tgz").write_bytes(gzip.compress(make_tar(["a.png"] * 200)))
    assert_rejected(registry, tmp_path / "a.tgz", r"more than \d\d entries")


@pytest.mark.parametrize(
    ("limit", "value", "message"), [("max_entries", 2, "2 entries"), ("max_bytes", 5e4, "50.0 kB")]
)
def test_absolute_limits_apply_to_zip_and_tar(registry, tmp_path, monkeypatch, limit, value, message):
    monkeypatch.setattr(archive_cache, "LOCAL_LIMITS", archive_cache.LOCAL_LIMITS._replace(**{limit: value}))
    (tmp_path / "a.tar").write_bytes(THREE_ENTRY_TAR)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "abc":
            archive.writestr(name, NOISE)
    for name in ("a.tar", "a.zip"):
        assert_rejected(registry, tmp_path / name, f"more than .*{message}")


def test_zip_with_duplicate_entry_is_rejected(registry, tmp_path):
    (tmp_path / "a.zip").write_bytes(make_zip(["a/1.png", "a/1.png"]))
    assert_rejected(registry, tmp_path / "a.zip", "'a/1.png' twice")


def test_upload_with_link_is_rejected(registry, tmp_path):
    (entry := tarfile.TarInfo("again")).type, entry.linkname = tarfile.SYMTYPE, "."
    (tmp_path / "a.tar").write_bytes(entry.tobuf() + bytes(1024))
    assert_rejected(registry, tmp_path / "a.tar", "contains a link", uploaded=True)


def test_image_list_cannot_reference_paths_outside_archive(registry, tmp_path):
    (tmp_path / "a.zip").write_bytes(make_zip(["images/a/1.jpg", "meta/train.txt"], b"../../other/a/1"))
    assert_rejected(registry, tmp_path / "a.zip", "outside its directory", uploaded=True)


SIX_IMAGE_NAMES = [f"{name}/{index}.pbm" for name in "ab" for index in range(3)]
Image.new("L", (1, 1)).save(POSTSCRIPT := io.BytesIO(), "EPS")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"P4 11000 11000\n", r"at most 120 megapixels\. Downscale .*a\.zip/a/\d\.pbm"),
        (b"P4 90000 90000\n", "at most 120 megapixels"),
        (POSTSCRIPT.getvalue(), "is a PostScript program"),
    ],
    ids=["large", "decompression bomb", "postscript"],
)
def test_oversized_or_postscript_upload_is_rejected_from_its_header(registry, tmp_path, header, message):
    (tmp_path / "a.zip").write_bytes(make_zip(SIX_IMAGE_NAMES, header))
    assert_rejected(registry, tmp_path / "a.zip", message, uploaded=True)


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_UPLOAD_IMAGES", "5 images; got 6"), ("BASE_PIXEL_LIMIT", "6 megapixels in total")],
)
def test_upload_limits_total_image_and_pixel_counts(registry, tmp_path, monkeypatch, limit, message):
    monkeypatch.setattr(decoding, limit, 5)
    (tmp_path / "a.zip").write_bytes(make_zip(SIX_IMAGE_NAMES, b"P4 1000 1000\n"))
    assert_rejected(registry, tmp_path / "a.zip", message, uploaded=True)
