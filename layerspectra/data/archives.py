"""Extraction of zip and tar archives, with limits on size, entry count and entry paths."""

import lzma
import os
import tarfile
import zlib
from pathlib import Path
from typing import BinaryIO
from zipfile import BadZipFile, ZipFile, ZipInfo

from humanize import naturalsize

from layerspectra.data.disk import require_disk_space
from layerspectra.data.limits import (
    ARCHIVE_BYTES_PER_ENTRY,
    BASE_BYTE_LIMIT,
    BASE_ENTRY_LIMIT,
    LOCAL_LIMITS,
    MAX_DEPTH,
    MAX_EXPANSION,
    ArchiveLimits,
)
from layerspectra.data.progress import ProgressCallback
from layerspectra.errors import LayerSpectraError

UTF8_FLAG, UNIX_SYSTEM = 0x800, 3  # values in a zip entry's header
_EXTRACTION_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    UnicodeError,
    tarfile.TarError,
    BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def extract_archive(
    archive: Path,
    output_directory: Path,
    report_progress: ProgressCallback,
    limits: ArchiveLimits = LOCAL_LIMITS,
) -> None:
    """Extract `archive` into `output_directory`, which the caller must delete on failure."""
    activity = f"Unpacking {archive.name}"
    try:
        with archive.open("rb") as file:
            # Check the magic number: `zipfile.is_zipfile` also accepts a tar whose last member is a zip.
            extract = _extract_zip if file.peek(4).startswith(b"PK\3\4") else _extract_tar
            extract(archive, file, output_directory, activity, report_progress, limits)
    except _EXTRACTION_ERRORS as error:
        reason = " ".join(str(error).split())
        if reason.startswith("file could not be opened"):  # tarfile appends each decompressor's error
            is_empty = not archive.stat().st_size
            reason = "it is an empty file." if is_empty else "the format is unknown or the header is damaged."
        raise LayerSpectraError(f"{archive} cannot be unpacked as a zip or tar archive: {reason}") from error
    report_progress(activity, 1)


def _extract_zip(
    archive: Path,
    file: BinaryIO,
    output_directory: Path,
    activity: str,
    report_progress: ProgressCallback,
    limits: ArchiveLimits,
) -> None:
    """Validate all entries, then extract them."""
    with ZipFile(file) as zip_file:
        entries, archive_bytes = zip_file.infolist(), archive.stat().st_size
        extracted_bytes = sum(entry.file_size for entry in entries)  # zipfile enforces the declared sizes
        _check_entry_count(archive, len(entries), archive_bytes, limits)
        _check_extracted_size(archive, extracted_bytes, archive_bytes, limits)
        seen_names = set()
        for entry in entries:
            entry.filename = _decode_entry_name(entry)
            _check_entry_path(archive, entry.filename)
            if entry.filename in seen_names and not entry.is_dir():
                raise LayerSpectraError(f"{archive} contains {entry.filename[:300]!r} twice. Remove one.")
            seen_names.add(entry.filename)
        require_disk_space(output_directory, extracted_bytes, activity)
        for index, entry in enumerate(entries):
            if index % 1000 == 0:
                report_progress(activity, index / len(entries))
            zip_file.extract(entry, output_directory)


def _decode_entry_name(entry: ZipInfo) -> str:
    """Return the entry's path. Unix and macOS store raw bytes, which zipfile wrongly decodes as CP437."""
    if entry.create_system == UNIX_SYSTEM and not entry.flag_bits & UTF8_FLAG:
        return os.fsdecode(entry.orig_filename.encode("cp437"))
    return entry.filename.replace("\\", "/")  # Windows PowerShell writes backslashes


def _extract_tar(
    archive: Path,
    file: BinaryIO,
    output_directory: Path,
    activity: str,
    report_progress: ProgressCallback,
    limits: ArchiveLimits,
) -> None:
    """Validate each entry just before extracting it, because a tar has no index."""
    archive_bytes = archive.stat().st_size
    entry_count, extracted_bytes, reported_permille = 0, 0, -1
    require_disk_space(output_directory, archive_bytes, activity)
    with tarfile.open(fileobj=file) as tar_file:
        while entry := tar_file.next():
            entry_count += 1
            extracted_bytes += entry.size
            _check_entry_count(archive, entry_count, file.tell(), limits)
            _check_extracted_size(archive, extracted_bytes, archive_bytes, limits)
            _check_entry_path(archive, entry.name)
            if not (limits.allow_links or entry.isfile() or entry.isdir()):
                raise LayerSpectraError(
                    f"{archive} contains a link, {entry.name[:300]!r}. Replace it with the linked file."
                )
            if (permille := 1000 * file.tell() // archive_bytes) > reported_permille:
                reported_permille = permille
                report_progress(activity, permille / 1000)
            tar_file.extract(entry, output_directory, filter="data")
            tar_file.members.clear()  # type: ignore[attr-defined]  # tarfile would retain millions of headers
        # tarfile treats a truncated or damaged header as the end, and stops before gzip's checksum.
        trailer = tar_file.fileobj.read(2**24)
        if tar_file.fileobj.tell() < tar_file.offset + tarfile.BLOCKSIZE or trailer.strip(b"\0"):
            raise EOFError(f"it is truncated or damaged after entry {entry_count:,}")


def _check_entry_path(archive: Path, name: str) -> None:
    parts = name.split("/")
    if ".." in parts or (name.startswith("/") and any(parts)):
        raise LayerSpectraError(f"{archive} cannot be unpacked: {name[:300]!r} is outside the destination.")
    if len(parts) > MAX_DEPTH or "\0" in name:
        raise LayerSpectraError(
            f"{archive} cannot be unpacked: {name[:300]!r} is too deep (over {MAX_DEPTH} levels) or "
            "contains a null byte."
        )


def _check_entry_count(archive: Path, entry_count: int, archive_bytes: int, limits: ArchiveLimits) -> None:
    limit = min(limits.max_entries, BASE_ENTRY_LIMIT + archive_bytes // ARCHIVE_BYTES_PER_ENTRY)
    if entry_count > limit:
        raise _create_limit_error(archive, f"{limit:,} entries", limits)


def _check_extracted_size(
    archive: Path, extracted_bytes: int, archive_bytes: int, limits: ArchiveLimits
) -> None:
    limit = min(limits.max_bytes, BASE_BYTE_LIMIT + archive_bytes * MAX_EXPANSION)
    if extracted_bytes > limit:
        raise _create_limit_error(archive, naturalsize(limit), limits)


def _create_limit_error(archive: Path, limit: str, limits: ArchiveLimits) -> LayerSpectraError:
    return LayerSpectraError(
        f"{archive} unpacks to more than {limit}, the limit for an archive of its size. {limits.hint}"
    )
