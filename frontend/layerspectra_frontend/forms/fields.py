"""The fields of `RunSpec` as form fields: their types, and conversion to and from control values."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import RunSpec, iter_spec_fields, parse_json
from layerspectra.spec.registry import Analysis, get_analysis_title, list_analyses
from layerspectra.spec.sweep import format_setting
from layerspectra.spec.widths import format_widths
from layerspectra_frontend.forms.parsing import NONE_TEXT, format_list, parse_list, parse_value, parse_widths

SPEC_SECTIONS = ("model", "data", "training")
SCALAR_KINDS = ("boolean", "integer", "number", "string")
BOOLEAN_OPTIONS = {"on": True, "off": False}
MODEL_PATH, WEIGHTS_PATH = "model.name", "model.weights"
CUT_PATH, WIDTHS_PATH = "model.cut_after", "model.widths"
CATALOG_PATHS = (MODEL_PATH, WEIGHTS_PATH, "data.name")  # their options come from the API


@dataclass(frozen=True)
class FormField:
    path: str
    title: str
    description: str | None
    default: Any
    kind: str  # one of SCALAR_KINDS (for a list, that of its items), "widths", or "json" for any other type
    options: tuple[str, ...]
    is_list: bool  # also true for "widths" and "json"; a sweep cannot vary such a field in the form

    @property
    def section(self) -> str:
        """`model`, `data`, `training` or `analyses.NAME`; empty for a top-level field."""
        return ".".join(self.path.split(".")[:-1][:2])

    @property
    def is_select(self) -> bool:
        """Whether values are selected from a menu rather than typed."""
        return bool(self.options) or self.path in CATALOG_PATHS

    @property
    def full_title(self) -> str:
        return f"{get_section_title(self.section)}: {self.title.lower()}" if self.section else self.title

    def get_label(self, paths: Iterable[str]) -> str:
        """Return the title, prefixed with its section if another field in `paths` has the same title."""
        is_ambiguous = any(get_form_field(path).title == self.title for path in paths if path != self.path)
        return self.full_title if is_ambiguous else self.title

    def format_value(self, value: Any) -> str:
        return format_setting(self.path, value).removeprefix(f"{self.title.lower()} ")

    def to_control_value(self, value: Any) -> Any:
        """Convert a spec value to the control's value."""
        if self.kind == "boolean":
            return value
        if self.kind == "widths":
            return format_widths(value or {})
        if self.kind == "json":
            return "" if value is None else json.dumps(value)
        if not self.is_list:
            return "" if value is None else str(value)
        if isinstance(value, int | float):  # one value for all channels
            return str(value)
        return [NONE_TEXT] if value == [] and self.is_select else self.to_control_list(value or [])

    def parse_value(self, control_value: Any) -> Any:
        """Convert the control's value to a spec value.

        An empty control gives None, so that the default applies.
        """
        if self.kind == "boolean":
            return bool(control_value)
        if self.kind == "widths":
            return parse_widths(control_value or "") or None
        if self.kind == "json" or not self.is_list:
            if not (text := (control_value or "").strip()):
                return None
            return parse_json(text.encode()) if self.kind == "json" else parse_value(text, self.kind)
        if self.is_select and NONE_TEXT in (control_value or ()):
            if len(control_value) > 1:
                raise LayerSpectraError(f"Choose {NONE_TEXT}, or some of the others, but not both.")
            return []
        return self.parse_list(control_value) or None

    def to_control_list(self, values: list[Any]) -> Any:
        if self.kind == "boolean":
            return ["on" if value else "off" for value in values]
        return (
            [NONE_TEXT if value is None else str(value) for value in values]
            if self.is_select
            else format_list(values)
        )

    def parse_list(self, control_value: Any) -> list[Any]:
        if self.kind == "boolean":
            return [BOOLEAN_OPTIONS[option] for option in control_value or ()]
        if self.path == WEIGHTS_PATH:
            return [None if option == NONE_TEXT else option for option in control_value or ()]
        if self.is_select:
            return [parse_value(option, self.kind) for option in control_value or ()]
        return parse_list(control_value or "", self.kind)


def _resolve_schema(schema: Mapping[str, Any], definitions: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the first non-null alternative of a JSON schema, with its reference resolved."""
    alternative = next((item for item in schema.get("anyOf", ()) if item.get("type") != "null"), schema)
    reference = alternative.get("$ref")
    return definitions[reference.rpartition("/")[2]] if reference else alternative


def _create_form_field(path: str, field: FieldInfo) -> FormField:
    full_schema = TypeAdapter(field.annotation or Any).json_schema()
    definitions = full_schema.get("$defs", {})
    schema = _resolve_schema(full_schema, definitions)
    item = _resolve_schema(schema.get("items", schema), definitions)
    kind, is_list = item.get("type"), "items" in schema
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    title = str(field.title)
    # A switch has only two states, so it cannot represent a list of booleans or an optional one.
    if kind not in SCALAR_KINDS or (kind == "boolean" and full_schema.get("type") != "boolean"):
        kind, options, is_list = "widths" if path == WIDTHS_PATH else "json", [], True
    else:
        options = list(BOOLEAN_OPTIONS if kind == "boolean" else map(str, item.get("enum", ())))
    # An empty control means the default, so an explicitly empty list needs its own option.
    if options and is_list and default is None and "minItems" not in schema:
        options.append(NONE_TEXT)
    return FormField(
        path, title, field.description, to_jsonable_python(default), kind, tuple(options), is_list
    )


@lru_cache(maxsize=1)
def _create_form_fields(_registry_key: tuple[Analysis[Any], ...]) -> dict[str, FormField]:
    return {path: _create_form_field(path, field) for path, field in iter_spec_fields()}


def get_form_fields() -> Mapping[str, FormField]:
    """Return every field of a spec by its dotted path, including the fields of plug-in analyses."""
    return _create_form_fields(list_analyses())


def get_form_field(path: str) -> FormField:
    return get_form_fields()[path]


def get_analysis_section(analysis: Analysis[Any]) -> str:
    return f"analyses.{analysis.name}"


def get_section_title(section: str) -> str:
    if section in SPEC_SECTIONS:
        return str(RunSpec.model_fields[section].title)
    return get_analysis_title(section.removeprefix("analyses."))


class FormError(LayerSpectraError):
    """Input that could not be parsed. `fields` maps each path to its error message."""

    def __init__(self, fields: Mapping[str, str]) -> None:
        super().__init__(" ".join(fields.values()))
        self.fields = dict(fields)


def parse_control_values(
    control_values: Mapping[str, Any], parse: Callable[[FormField, Any], Any], prefix: str = ""
) -> dict[str, Any]:
    """Return the values of the non-empty controls by path. `prefix` is prepended to the paths of errors."""
    values, field_errors = {}, {}
    for path, value in control_values.items():
        try:
            values[path] = parse(get_form_field(path), value)
        except LayerSpectraError as error:
            field_errors[prefix + path] = str(error)
    if field_errors:
        raise FormError(field_errors)
    return {path: value for path, value in values.items() if value is not None}


def get_initial_values(spec: Mapping[str, Any]) -> dict[str, Any]:
    """Return each control's value for the nested `spec`, with defaults for omitted fields."""
    control_values = {}
    for path, field in get_form_fields().items():
        *sections, key = path.split(".")
        section_values: Any = spec
        for section in sections:
            section_values = None if section_values is None else section_values.get(section)
        # An analysis whose section is present is enabled by default.
        value = (
            field.default
            if section_values is None
            else section_values.get(key, key == "enabled" or field.default)
        )
        control_values[path] = field.to_control_value(value)
    return control_values
