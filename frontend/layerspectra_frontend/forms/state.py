"""The form's state, and its conversion to and from a sweep."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod
from typing import Any, Self

from layerspectra.spec import RunSpec, Sweep, get_model_title
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra.spec.sweep import MAX_RUNS, apply_settings, format_setting
from layerspectra.text import format_count
from layerspectra_frontend.forms.fields import (
    FormField,
    get_form_field,
    get_initial_values,
    parse_control_values,
)

type Override = tuple[str, str, Any]  # a model, a setting's path, and its value for that model
OVERRIDES_KEY = "per_model"
FORM_ID = "new"  # part of each control's ID


@dataclass(frozen=True)
class FormState:
    """The controls' raw values: text for numbers and lists, booleans for switches."""

    values: dict[str, Any]
    lists: dict[str, Any] = field(default_factory=dict)  # the last varies fastest
    overrides: list[Override] = field(default_factory=list)
    group_name: str = ""

    @classmethod
    def from_sweep(cls, sweep: Sweep) -> Self:
        first_values = {path: values[0] for path, values in sweep.vary.items()}
        return cls(
            get_initial_values(apply_settings(sweep.spec, first_values)),
            {path: get_form_field(path).to_control_list(values) for path, values in sweep.vary.items()},
            [
                (model, *setting)
                for model, model_settings in sweep.per_model.items()
                for setting in model_settings.items()
            ],
            sweep.name or "",
        )

    def to_sweep(self) -> dict[str, Any]:
        vary = parse_sweep_lists(self.lists)
        shared = {path: value for path, value in self.values.items() if path not in vary}
        per_model: dict[str, dict[str, Any]] = {}
        for model, path, value in self.overrides:
            per_model.setdefault(model, {})[path] = value
        return {
            "name": self.group_name.strip() or None,
            "spec": apply_settings({}, parse_control_values(shared, FormField.parse_value, "spec.")),
            "vary": vary,
            "per_model": per_model,
        }


def validate_sweep(sweep: Sweep | Mapping[str, Any], datasets: Mapping[str, DatasetInfo]) -> list[RunSpec]:
    """Return the sweep's resolved specs. Datasets with `needs_copy` are accepted, since no run is started."""
    available_datasets = {
        name: info.model_copy(update={"needs_copy": False}) for name, info in datasets.items()
    }
    return Sweep.model_validate(sweep).expand_specs(available_datasets)


def parse_sweep_lists(lists: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {
        path: values
        for path, values in parse_control_values(lists, FormField.parse_list, "vary.").items()
        if values
    }


def count_runs(vary: Mapping[str, list[Any]]) -> int:
    return prod(map(len, vary.values()))


def format_run_count(vary: Mapping[str, list[Any]]) -> str:
    count = count_runs(vary)
    factors = [f"{len(values):,}" for values in vary.values() if len(values) > 1]
    text = format_count(count, "run") + (f" ({' × '.join(factors)})" if len(factors) > 1 else "")
    return text + (f", but a sweep may have {MAX_RUNS:,}" if count > MAX_RUNS else "")


def get_single_spec(sweep: Mapping[str, Any]) -> dict[str, Any]:
    """Return the spec of a sweep that has exactly one run."""
    spec = apply_settings(sweep["spec"], {path: value for path, (value,) in sweep["vary"].items()})
    return apply_settings(spec, sweep["per_model"].get(spec["model"]["name"], {}))


def convert_to_sweep_errors(field_errors: Mapping[str, str], sweep: Mapping[str, Any]) -> dict[str, str]:
    """Map the validation errors of `get_single_spec(sweep)` to the corresponding paths in `sweep`."""
    model_settings = sweep["per_model"].get(get_single_spec(sweep)["model"]["name"], {})

    def get_sweep_key(path: str) -> str:
        return "vary" if path in sweep["vary"] else OVERRIDES_KEY if path in model_settings else "spec"

    return {f"{get_sweep_key(path)}.{path}": message for path, message in field_errors.items()}


def format_override(override: Override) -> str:
    model, path, value = override
    return f"{get_model_title(model)}: {format_setting(path, value)}"


def describe_dataset(info: DatasetInfo) -> str:
    if info.needs_copy:
        return f"It cannot be downloaded. Add your copy with: layerspectra datasets add {info.name} PATH"
    counts = f"{info.train_images:,} training and {info.test_images:,} test images of {info.side} px"
    if not info.classes:
        return f"{counts}, without labels. Only the autoencoder can train on them."
    return f"{counts}, in {info.classes:,} classes."


def format_augmentation_warning(info: DatasetInfo, selected: list[str]) -> str:
    """Warn if `selected` differs from the dataset's default.

    The selection persists when the dataset changes, and one dataset's augmentation can harm another.
    """
    dataset_default = get_form_field("data.augmentation").to_control_value(list(info.augmentation))
    if not selected or set(selected) == set(dataset_default):
        return ""
    return (
        f" Augmentation is set to {', '.join(selected)} under Data; this dataset's default is "
        f"{', '.join(dataset_default)}."
    )
