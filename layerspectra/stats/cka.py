"""Linear CKA from stored Gram matrices (Nguyen, Raghu and Kornblith, arXiv 2010.15327, equations 2 and 3).

Unbiased HSIC is the dot product of two U-centered Gram matrices, divided by n (n - 3). With each layer's
batches concatenated into one vector, minibatch CKA is therefore a cosine similarity.
"""

from base64 import b64decode, b64encode
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from layerspectra.errors import LayerSpectraError
from layerspectra.record import GramMatrices
from layerspectra.schemas.similarity import Similarity

MIN_BATCH_SIZE = 4
STORED_DTYPE = np.dtype("<f2")  # rounding errors average out over a layer's thousands of entries
type GramEntries = NDArray[np.float64]


def encode_entries(entries: GramEntries) -> str:
    """Encode a layer's entries for `GramMatrices.entries`, rescaled to fit float16. CKA ignores scale."""
    largest = np.abs(entries).max()
    return b64encode((entries / (largest or 1) * 2**15).astype(STORED_DTYPE).tobytes()).decode()


def decode_entries(text: str) -> GramEntries:
    return np.frombuffer(b64decode(text, validate=True), STORED_DTYPE).astype(np.float64)


def get_grams_error(grams: GramMatrices) -> str | None:
    """Return the validation error for Gram matrices from an external source, or None."""
    batch_size = grams.batch_size
    if batch_size < MIN_BATCH_SIZE or grams.images < batch_size or grams.images % batch_size:
        return (
            f"{grams.images} images do not form whole batches of {batch_size}, with a batch size of at "
            f"least {MIN_BATCH_SIZE}"
        )
    try:
        entries = decode_entries(grams.entries)
    except ValueError:
        return "the entries are not 16-bit floats in base64"
    if len(entries) != grams.images * (batch_size - 1) // 2 or not np.isfinite(entries).all():
        return "the entries must be one finite number for each pair of images in a batch"
    return None


def compute_cosines(rows: GramEntries, columns: GramEntries) -> GramEntries:
    """Return pairwise cosine similarities of two (layers, entries) arrays, with NaN for a zero vector."""
    with np.errstate(invalid="ignore"):
        left, right = (array / np.linalg.norm(array, axis=1, keepdims=True) for array in (rows, columns))
    products: GramEntries = left @ right.T
    return products.clip(-1, 1)


def compute_similarity(
    grams: Sequence[GramMatrices],
    others: Sequence[GramMatrices],
    names: tuple[str, str] = ("This run", "the other"),
) -> Similarity:
    """Return the CKA of each layer in `grams` with each in `others`. `names` label the runs in errors."""
    for run_grams, name in zip((grams, others), names, strict=True):
        if not run_grams:
            raise LayerSpectraError(
                f"{name} has no layer similarity. It is measured at the end of a run that has the analysis "
                "enabled and at least four test images, and can be added to a finished run."
            )
    first, second = grams[0], others[0]
    if mismatch := _describe_sample_mismatch(first, second):
        raise LayerSpectraError(f"CKA needs the same images, but {names[0]} and {names[1]} {mismatch}")
    rows = _stack_entries(grams)
    values = compute_cosines(rows, rows if others is grams else _stack_entries(others))
    return Similarity(
        rows=[layer_grams.layer for layer_grams in grams],
        columns=[layer_grams.layer for layer_grams in others],
        values=np.where(np.isnan(values), None, values.round(5)).tolist(),  # type: ignore[call-overload]
        taps=(first.tap, second.tap),
        images=first.images,
        batch_size=first.batch_size,
    )


def _stack_entries(grams: Sequence[GramMatrices]) -> GramEntries:
    return np.stack([decode_entries(layer_grams.entries) for layer_grams in grams])


def _describe_sample_mismatch(first: GramMatrices, second: GramMatrices) -> str | None:
    if first.fingerprint != second.fingerprint:
        return "were measured on different data."
    if first.seed != second.seed:
        return f"sampled different images: their data.subset_seed is {first.seed} and {second.seed}."
    if (first.images, first.batch_size) != (second.images, second.batch_size):
        return (
            f"were measured on {first.images:,} test images in batches of {first.batch_size}, and on "
            f"{second.images:,} in batches of {second.batch_size}. Add the analysis to both again, with the "
            "same batch size and with no more images than the smaller test set has."
        )
    return None
