"""Extraction of the inputs and the class labels from a batch of a user's loader."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerspectra.errors import LayerSpectraError

type Unpack = Callable[[Any], Any]

INPUT_KEYS = ("pixel_values", "image", "images", "img", "input", "inputs", "x", "data", "features")
LABEL_KEYS = ("label", "labels", "y", "target", "targets", "class", "cls")
UNPACK_HINT = "Pass unpack=lambda batch: (inputs, labels), with None for no labels."


def split_batch(batch: Any) -> tuple[Tensor, Tensor | None]:
    """Return the inputs and the class indices on the CPU. The latter are None for other kinds of targets."""
    inputs, targets = _find_inputs_and_targets(batch)
    if not isinstance(inputs, Tensor | np.ndarray) or inputs.ndim < 2:
        actual = f"shape {tuple(inputs.shape)}" if hasattr(inputs, "shape") else f"a {type(inputs).__name__}"
        raise LayerSpectraError(
            f"A batch's inputs must be one tensor with a row for each sample; got {actual}. {UNPACK_HINT}"
        )
    labels = _convert_to_class_indices(targets)
    if labels is not None and len(labels) != len(inputs):
        raise LayerSpectraError(
            f"A batch has {len(inputs)} inputs and {len(labels)} labels. Samples must be on the first axis."
        )
    return torch.as_tensor(inputs).detach().cpu(), labels


def _find_inputs_and_targets(batch: Any) -> tuple[Any, Any]:
    if isinstance(batch, Mapping):
        input_keys, label_keys = ([key for key in keys if key in batch] for keys in (INPUT_KEYS, LABEL_KEYS))
        # Without a known label key, any other entry might contain the labels.
        if len(input_keys) != 1 or len(label_keys) != min(len(batch) - 1, 1):
            raise _create_ambiguity_error(", ".join(map(str, batch)))
        return batch[input_keys[0]], batch[label_keys[0]] if label_keys else None
    if isinstance(batch, tuple | list):
        if len(batch) not in (1, 2):
            raise _create_ambiguity_error(f"a batch's {len(batch)} parts")
        return batch[0], batch[1] if len(batch) == 2 else None
    return batch, None


def _create_ambiguity_error(candidates: str) -> LayerSpectraError:
    return LayerSpectraError(
        f"Cannot determine which of {candidates} are the inputs and labels. {UNPACK_HINT}"
    )


def _convert_to_class_indices(targets: Any) -> Tensor | None:
    try:
        labels = torch.as_tensor(targets).detach().cpu()
    except TypeError, ValueError, RuntimeError:  # None, strings or bounding boxes
        return None
    is_binary = bool(((labels == 0) | (labels == 1)).all())
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels.long().argmax(1) if is_binary and bool((labels.sum(1) == 1).all()) else None
    if labels.ndim not in (1, 2) or (labels.is_floating_point() and not is_binary):
        return None
    if len(labels) and (min_label := int(labels.long().min())) < 0:
        raise LayerSpectraError(f"Labels must be class indices from 0; got {min_label}. {UNPACK_HINT}")
    return labels.long().flatten()
