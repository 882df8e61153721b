"""Size limits for archives and uploads."""

from typing import NamedTuple


class ArchiveLimits(NamedTuple):
    max_entries: int
    max_bytes: int  # after extraction
    allow_links: bool
    hint: str = "If you trust it, unpack it yourself and add the directory with `layerspectra datasets add`."


# The largest supported archive, iNaturalist 2021's training split, has 2.7 million entries and 240 GB.
LOCAL_LIMITS = ArchiveLimits(max_entries=5_000_000, max_bytes=10**12, allow_links=True)
# Allows two entries per image, because macOS adds a metadata entry for each file.
UPLOAD_LIMITS = ArchiveLimits(max_entries=500_000, max_bytes=50 * 2**30, allow_links=False)
MAX_UPLOAD_BYTES = 20 * 2**30
MAX_UPLOAD_IMAGES = 200_000
MAX_UPLOAD_PIXELS = 120 * 10**6  # per image

# Protection against decompression bombs: a base limit plus a multiple of the archive's size.
# Image files barely compress, so real datasets stay far below these ratios.
BASE_ENTRY_LIMIT, ARCHIVE_BYTES_PER_ENTRY = 20_000, 40
BASE_BYTE_LIMIT, MAX_EXPANSION = 10**9, 100
BASE_PIXEL_LIMIT, PIXELS_PER_BYTE = 10**10, 1_000
MAX_DEPTH = 64  # directory levels
