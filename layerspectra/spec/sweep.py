"""Sweeps: lists of setting values that expand into a group of runs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from itertools import product
from math import prod
from typing import Any, NoReturn, Self

from pydantic import Field, ValidationError, ValidationInfo, model_validator

from layerspectra.errors import format_unknown_name
from layerspectra.spec.base import (
    MAX_NAME_LENGTH,
    Name,
    RequestSchema,
    get_field_errors,
    raise_validation_error,
)
from layerspectra.spec.dataset_catalog import DatasetInfo
from layerspectra.spec.model import get_model_name_error
from layerspectra.spec.run import RunSpec, get_spec_fields
from layerspectra.spec.widths import format_widths

MAX_RUNS = 1000
PATHS_IN_DEFAULT_NAME = {
    "data.name",
    "data.resolution",
    "model.name",
    "model.width_divisor",
    "model.skips",
    "model.stem_downsampling",
    "model.pretrained",
    "model.cut_after",
}


class Sweep(RequestSchema):
    """A group of runs, with one run for each combination of the values in `vary`."""

    name: Name | None = Field(None, description="The group's name. Default: derived from its first run.")
    spec: dict[str, Any] = Field({}, description="The shared spec, without the settings in `vary`.")
    vary: dict[str, list[Any]] = Field(
        {},
        description="Lists of values, keyed by the setting's dotted path.",
        examples=[{"model.name": ["vgg11", "vgg16"], "training.seed": [0, 1, 2]}],
    )
    per_model: dict[str, dict[str, Any]] = Field(
        {},
        description="Settings that override `spec`, keyed by model name.",
        examples=[{"vgg16": {"training.batch_size": 16}}],
    )

    @model_validator(mode="after")
    def _validate_settings(self, info: ValidationInfo) -> Self:
        if (info.context or {}).get("is_stored_sweep"):
            return self
        if validation_errors := dict(self._iter_validation_errors()):
            raise_validation_error(validation_errors)
        return self

    @classmethod
    def parse_stored(cls, value: Any) -> Self:
        """Parse a sweep that was validated at submission. Its settings may belong to a missing plug-in."""
        return cls.model_validate(value, context={"is_stored_sweep": True})

    def _iter_validation_errors(self) -> Iterator[tuple[str, str]]:
        # A setting that no run uses escapes `RunSpec` validation, but is still stored with the group.
        sections = {"spec": self.spec, "vary": self.vary, "per_model": self.per_model}
        if keys := _find_unserializable_path(sections):
            yield (
                "spec",
                f"The setting {'.'.join(keys)[:100]!a} is not a finite number, or is not valid text.",
            )
        for path, values in self.vary.items():
            if path not in get_spec_fields():
                yield "vary", format_unknown_setting(path)
            elif not values:
                yield f"vary.{path}", "Specify at least one value."
        for model_name, settings in self.per_model.items():
            if name_error := get_model_name_error(model_name):
                yield "per_model", name_error
            for path in settings:
                if path not in get_spec_fields():
                    yield "per_model", format_unknown_setting(path)
                elif path in self.vary or path == "model.name":
                    yield "per_model", f"{path} cannot be set per model, because the sweep selects its value."
        if self.run_count > MAX_RUNS:
            factors = " × ".join(f"{len(values):,}" for values in self.vary.values())
            breakdown = f" ({factors})" if len(self.vary) > 1 else ""
            yield "vary", f"The sweep has {self.run_count:,} runs{breakdown}; the limit is {MAX_RUNS:,}."

    @property
    def run_count(self) -> int:
        return prod(map(len, self.vary.values()))

    def expand_specs(self, datasets: Mapping[str, DatasetInfo]) -> list[RunSpec]:
        """Return each run's resolved spec, with the last list in `vary` varying fastest.

        Raises:
            ValidationError: If any run is invalid, or two runs are equivalent.
        """
        specs: dict[tuple[object, ...], RunSpec] = {}
        for values in product(*self.vary.values()):
            spec = self._build_spec(dict(zip(self.vary, values, strict=True)), datasets)
            analyses_json = spec.analyses.model_dump_json(include=set(spec.analyses.enabled))
            identity = spec.get_training_identity(), analyses_json
            if identity in specs:
                _raise_duplicate_error(spec, specs[identity], self.vary)
            specs[identity] = spec
        return list(specs.values())

    def get_group_name(self, runs: list[RunSpec]) -> str:
        suffix = f", and {len(runs) - 1:,} more" if len(runs) > 1 else ""
        return self.name or f"{runs[0].name}"[: MAX_NAME_LENGTH - len(suffix)] + suffix

    def _build_spec(self, combination: Mapping[str, Any], datasets: Mapping[str, DatasetInfo]) -> RunSpec:
        raw_spec = apply_settings(self.spec, combination)
        model = raw_spec.get("model")
        overrides = self.per_model.get(str(model.get("name")).strip(), {}) if isinstance(model, dict) else {}
        try:
            requested = RunSpec.model_validate(apply_settings(raw_spec, overrides))
            spec = requested.resolve_defaults(datasets)
        except ValidationError as error:
            field_errors = get_field_errors(error.errors())
            raise_validation_error(
                {self._get_sweep_path(path, overrides): message for path, message in field_errors.items()}
            )
        paths_in_name = {"name"} | (set() if requested.name else PATHS_IN_DEFAULT_NAME)
        suffix = "".join(
            f", {format_setting(path, get_setting(spec, path))}"
            for path, values in self.vary.items()
            if len(values) > 1 and path not in paths_in_name
        )[: MAX_NAME_LENGTH // 2]
        spec.name = f"{spec.name}"[: MAX_NAME_LENGTH - len(suffix)] + suffix
        return spec

    def _get_sweep_path(self, path: str, overrides: Mapping[str, Any]) -> str:
        """Prefix a run's setting `path` with the sweep field that supplied the value."""
        return f"{'vary' if path in self.vary else 'per_model' if path in overrides else 'spec'}.{path}"


def _find_unserializable_path(settings: Mapping[str, Any], max_depth: int = 4) -> list[str]:
    """Return the keys that lead to the first value that is not valid JSON, or an empty list."""
    for key, value in settings.items():
        try:
            json.dumps({key: value}, allow_nan=False, ensure_ascii=False).encode()
        except ValueError, TypeError:
            is_nested = isinstance(value, dict) and max_depth
            return [str(key), *(_find_unserializable_path(value, max_depth - 1) if is_nested else ())]
    return []


def _raise_duplicate_error(first: RunSpec, second: RunSpec, varied_paths: Iterable[str]) -> NoReturn:
    for path in varied_paths:
        if get_setting(first, path) != get_setting(second, path):
            raise_validation_error(
                {f"vary.{path}": "This has no effect with the other settings, so runs would be the same."}
            )
    raise_validation_error({"vary": f"A value is given twice, which would duplicate a run: {second.name}."})


def format_unknown_setting(path: str) -> str:
    """Return the error message for an unknown `path`, suggesting full paths that end with it."""
    full_paths = [full_path for full_path in get_spec_fields() if full_path.endswith(f".{path}")]
    return format_unknown_name("setting", path, full_paths or get_spec_fields())


def apply_settings(spec: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a deep copy of the nested `spec`, with `settings` assigned at their dotted paths."""
    updated = deepcopy(dict(spec))
    for path, value in settings.items():
        *parent_keys, key = path.split(".")
        section: Any = updated
        for parent_key in parent_keys:
            section = section.setdefault(parent_key, {}) if isinstance(section, dict) else None
        if isinstance(section, dict):  # validation reports a section that is not an object
            section[key] = value
    return updated


def get_setting(spec: RunSpec, path: str) -> Any:
    value: Any = spec
    for key in path.split("."):
        value = getattr(value, key)
    return value


def format_setting_value(path: str, value: Any, separator: str) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return separator.join(map(str, value)) or "none"
    if isinstance(value, dict):
        return format_widths(value, separator) or "none"
    if value is None:
        return "all" if path.endswith("_images") else "none"
    return str(value)


def format_setting(path: str, value: Any) -> str:
    """Return a short label for a setting and its value, such as "seed 3"."""
    field = get_spec_fields().get(path)  # None for a setting of a plug-in that is not installed
    title = field.title if field and field.title else path.rpartition(".")[2].replace("_", " ")
    return f"{title.lower()} {format_setting_value(path, value, ' + ')}"
