"""Matching of a file's tensors to a model's state dict, by key and shape."""

import re
from collections import Counter
from collections.abc import Collection, Mapping

from torch import Tensor

from layerspectra.data.file_index import format_truncated_list
from layerspectra.models.weight_files import STATE_DICT_KEYS, Shapes

MAX_LISTED_KEYS = 8  # per kind of mismatch in an error message
BATCH_COUNTER_KEY = "num_batches_tracked"  # optional: it does not affect outputs, and older files lack it


def get_shapes(state_dict: Mapping[str, Tensor]) -> Shapes:
    return {key: tuple(tensor.shape) for key, tensor in state_dict.items()}


def find_key_prefixes(file_keys: Collection[str], model_keys: Collection[str]) -> list[str]:
    """Return the prefix, such as "module." or "", under which the file has the most `model_keys`.

    Return several if each contains the entire model and none is in `STATE_DICT_KEYS`, as with a teacher and
    a student.
    """
    match_counts = Counter(
        key[:end]
        for key in file_keys
        for end in (0, *(dot.end() for dot in re.finditer(r"\.", key)))
        if key[end:] in model_keys and not key.endswith(BATCH_COUNTER_KEY)
    )
    max_count = max(match_counts.values(), default=0)
    best_prefixes = [prefix for prefix, count in match_counts.items() if count == max_count]
    for prefix in ("", *(f"{key}." for key in STATE_DICT_KEYS)):
        if prefix in best_prefixes:
            return [prefix]
    is_complete = max_count == sum(not key.endswith(BATCH_COUNTER_KEY) for key in model_keys)
    return best_prefixes if len(best_prefixes) == 1 or is_complete else [""]


def find_shape_mismatches(first: Shapes, second: Shapes) -> list[str]:
    """Return the common keys whose shapes differ."""
    return [key for key in first if key in second and first[key] != second[key]]


def _list_exclusive_tensors(shapes: Shapes, other_shapes: Shapes) -> list[str]:
    return [
        f"{key[:100]} {list(shape)}"
        for key, shape in shapes.items()
        if key not in other_shapes and not key.endswith(BATCH_COUNTER_KEY)
    ]


def describe_mismatch(model_shapes: Shapes, file_shapes: Shapes) -> str:
    """Describe the mismatched, missing and unexpected tensors. Return "" if there are none."""
    sections = {
        "Wrong shape": [
            f"{key} {list(file_shapes[key])} instead of {list(model_shapes[key])}"
            for key in find_shape_mismatches(model_shapes, file_shapes)
        ],
        "Missing from the file": _list_exclusive_tensors(model_shapes, file_shapes),
        "Not in the model": _list_exclusive_tensors(file_shapes, model_shapes),
    }
    return " ".join(
        f"{title}: {format_truncated_list(items, MAX_LISTED_KEYS)}."
        for title, items in sections.items()
        if items
    )
