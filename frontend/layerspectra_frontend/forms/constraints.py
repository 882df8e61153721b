"""Replaces values that the selected model or dataset rules out, and restores them when it changes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra.spec.model_catalog import MODELS
from layerspectra.spec.registry import Capability, list_analyses
from layerspectra_frontend.forms.fields import get_analysis_section, get_form_field

type Violation = tuple[str, Any, str]  # (path, replacement value, message)

WIDTH_DIVISOR_PATH = "model.width_divisor"
DEFAULT_WIDTH_DIVISOR = 4
IMAGE_COUNT_PATHS = ("data.train_images", "data.test_images")
TRIGGER_PATHS = ("model.name", "model.pretrained", "data.name")


@dataclass(frozen=True)
class ConstraintResult:
    values: dict[str, Any]  # for `list_constrained_paths()`
    replaced_values: dict[str, tuple[Any, Any]]  # (original, replacement) by path
    reasons: list[str]


def list_label_dependent_switches() -> list[str]:
    return [
        f"{get_analysis_section(analysis)}.enabled" for analysis in list_analyses(Capability.CLASS_LABELS)
    ]


def list_constrained_paths() -> list[str]:
    return [WIDTH_DIVISOR_PATH, *IMAGE_COUNT_PATHS, *list_label_dependent_switches()]


def apply_constraints(
    values: Mapping[str, Any], replaced_values: Mapping[str, Any], info: DatasetInfo | None, new_model: bool
) -> ConstraintResult:
    """Return the constrained values.

    `replaced_values` comes from the previous call. A value that the user has edited since is not restored.
    """
    restored = {
        path: original
        for path, (original, replacement) in replaced_values.items()
        if values[path] == replacement
    }
    requested = {**values, **restored}
    violations = [
        *_check_width(requested, new_model or WIDTH_DIVISOR_PATH in restored),
        *(_check_dataset(requested, info) if info else ()),
    ]
    return ConstraintResult(
        {path: requested[path] for path in list_constrained_paths()}
        | {path: replacement for path, replacement, _ in violations},
        {path: (requested[path], replacement) for path, replacement, _ in violations},
        list(dict.fromkeys(reason for *_, reason in violations)),
    )


def _check_width(requested: Mapping[str, Any], is_default_width: bool) -> Iterator[Violation]:
    divisor = get_form_field(WIDTH_DIVISOR_PATH).parse_value(requested[WIDTH_DIVISOR_PATH])
    model = MODELS.get(requested["model.name"])
    if divisor in (None, 1):
        return
    if not model:
        reason = "only built-in models have one"
    elif requested["model.pretrained"] and model.checkpoint:
        reason = "pretrained weights need the full width"
    elif model.family == "autoencoder" and is_default_width and divisor == DEFAULT_WIDTH_DIVISOR:
        reason = "the autoencoder is narrow already"
    else:
        return
    yield WIDTH_DIVISOR_PATH, "1", f"The width divisor is now 1, not {divisor}: {reason}."


def _check_dataset(requested: Mapping[str, Any], info: DatasetInfo) -> Iterator[Violation]:
    for path in IMAGE_COUNT_PATHS:
        field = get_form_field(path)
        requested_count = field.parse_value(requested[path])
        available_count = getattr(info, path.removeprefix("data."))
        if isinstance(requested_count, int) and requested_count > available_count:
            images = f"{available_count:,} {field.title.lower()} of {info.title}"
            yield path, "", f"All {images} are used, instead of {requested_count:,}."
    for path in list_label_dependent_switches():
        if requested[path] and not info.classes:
            yield path, False, f"Analyses that need labels are switched off, since {info.title} has none."
