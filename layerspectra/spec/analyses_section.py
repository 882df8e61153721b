"""The `analyses` section of a spec: one subsection for each registered analysis."""

from typing import Any, Literal, Self, get_args

from pydantic import (
    ConfigDict,
    Field,
    GetJsonSchemaHandler,
    ModelWrapValidatorHandler,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from layerspectra.errors import format_unknown_name
from layerspectra.spec import analyses as settings
from layerspectra.spec import builtin_analyses as builtin
from layerspectra.spec.analyses import AnalysisSpec, Tap, UnavailableAnalysisSpec
from layerspectra.spec.base import RequestSchema, get_field_errors, raise_validation_error
from layerspectra.spec.registry import (
    PACKAGE_KEY,
    Analysis,
    is_valid_plugin_name,
    list_analyses,
    list_plugins,
)

type Section = AnalysisSpec | UnavailableAnalysisSpec

TapAnalysis = Literal["effective_dimension", "probes"]

TAP_ANALYSES: tuple[TapAnalysis, ...] = get_args(TapAnalysis)  # those that `taps` repeats
MAX_UNKNOWN_KEYS = 20  # in one validation error
MAX_UNAVAILABLE_SECTIONS = 100


def _create_field(analysis: Analysis[Any]) -> Any:
    default = analysis.spec_type() if analysis.enabled_by_default else analysis.spec_type(enabled=False)
    return Field(default, title=analysis.title)


class AnalysesSpec(RequestSchema):
    """The settings of each analysis. Giving a section, even an empty one, enables that analysis."""

    # The fields give static types to the built-in sections. Plug-in sections are pydantic extras.
    model_config = ConfigDict(extra="allow")

    saturation: settings.SaturationSpec = _create_field(builtin.SATURATION)
    effective_dimension: settings.EffectiveDimensionSpec = _create_field(builtin.EFFECTIVE_DIMENSION)
    probes: settings.ProbeSpec = _create_field(builtin.PROBES)
    similarity: settings.SimilaritySpec = _create_field(builtin.SIMILARITY)
    advice: settings.AdviceSpec = _create_field(builtin.ADVICE)
    projection: settings.ProjectionSpec = _create_field(builtin.PROJECTION)
    probe_ablation: settings.ProbeAblationSpec = _create_field(builtin.PROBE_ABLATION)
    embedding: settings.EmbeddingSpec = _create_field(builtin.EMBEDDING)
    dimension_by_epoch: settings.DimensionByEpochSpec = _create_field(builtin.DIMENSION_BY_EPOCH)
    taps: settings.TapsSpec = _create_field(builtin.TAPS)

    @model_validator(mode="wrap")
    @classmethod
    def _validate_plugin_sections(cls, raw_input: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(raw_input, dict):
            return validate(raw_input)
        extras = {key: section for key, section in raw_input.items() if key not in cls.model_fields}
        sections = _parse_plugin_sections(extras)
        spec = validate({key: section for key, section in raw_input.items() if key not in extras})
        spec.__pydantic_extra__ = sections
        spec.model_fields_set.update(extras)
        return spec

    # A return annotation would replace the fields in the serialization JSON schema.
    @model_serializer(mode="wrap")
    def _serialize_sections(self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo):  # type: ignore[no-untyped-def]  # noqa: ANN202
        """Add each plug-in's package, which distinguishes its section from a misspelled key.

        JSON omits the default analyses that a request did not name, so `requested` survives a round trip.
        """
        sections = serialize(self)
        if info.mode_is_json():
            for name, field in type(self).model_fields.items():
                is_implicit = name not in self.model_fields_set and getattr(self, name) == field.default
                if is_implicit and field.default.enabled:
                    sections.pop(name, None)
        for plugin in list_plugins():
            if plugin.name not in sections:
                continue
            if info.exclude_unset and plugin.name not in self.model_fields_set:
                del sections[plugin.name]
            elif not info.exclude_unset:
                sections[plugin.name].setdefault(PACKAGE_KEY, plugin.package)
        return sections

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        json_schema = handler(schema)
        definition = handler.resolve_ref_schema(json_schema)
        for plugin in list_plugins():
            definition["properties"][plugin.name] = _build_plugin_schema(plugin)
        definition["additionalProperties"] = {
            "type": "object",
            "description": "The stored section of a plug-in that is not installed.",
            "required": [PACKAGE_KEY],
        }
        return json_schema

    def get_section(self, name: str) -> Section:
        """Return the settings of the built-in or plug-in analysis called `name`."""
        sections: dict[str, Section] = dict(self)
        return sections[name]

    def get_taps(self, name: TapAnalysis) -> list[Tap]:
        """Return the taps at which that analysis runs, its own first."""
        section: settings.EffectiveDimensionSpec | settings.ProbeSpec = getattr(self, name)
        extra_taps = self.taps.taps if self.taps.enabled else []
        return list(dict.fromkeys([section.tap, *extra_taps])) if section.enabled else []

    def get_availability_errors(self) -> dict[str, str]:
        """Return, by name, why this process cannot run each enabled section that is unavailable."""
        errors, plugins = {}, {plugin.name: plugin for plugin in list_plugins()}
        for name, section in self:
            if not (isinstance(section, UnavailableAnalysisSpec) and section.enabled):
                continue
            errors[name] = f"The analysis {name} needs the package {section.package}, which is not installed."
            if name in plugins:
                try:
                    plugins[name].spec_type.model_validate(section.model_dump(exclude={PACKAGE_KEY}))
                except ValidationError as error:
                    path, message = next(iter(get_field_errors(error.errors()).items()))
                    errors[name] = f"The installed {section.package} rejects {name}.{path}: {message}"
        return errors

    @property
    def enabled(self) -> list[str]:
        """The names of the enabled analyses."""
        return [name for name, section in self if section.enabled]

    @property
    def requested(self) -> list[str]:
        """The enabled analyses that the request named. A resolved or stored spec names all of them."""
        return [name for name in self.enabled if name in self.model_fields_set]

    def with_all_sections_named(self) -> Self:
        """Return a copy that names every section, as a stored spec must."""
        return self.model_copy(update=dict(self))

    def satisfies(self, request: AnalysesSpec) -> bool:
        """Return whether every analysis that `request` names is enabled here with the same settings."""
        requested = request.model_dump(include=set(request.requested), exclude_none=True)
        current = self.model_dump()
        return all(
            name in self.enabled and current[name] | section == current[name]
            for name, section in requested.items()
        )


def _parse_plugin_sections(raw_sections: dict[Any, Any]) -> dict[str, Section]:
    """Return a section for every installed plug-in, and for every other one that names its package."""
    plugins = {plugin.name: plugin for plugin in list_plugins()}
    sections: dict[str, Section] = {name: plugin.spec_type(enabled=False) for name, plugin in plugins.items()}
    unknown_keys = [
        key for key, raw in raw_sections.items() if key not in plugins and not _is_stored(key, raw)
    ]
    if unknown_keys:
        names = [analysis.name for analysis in list_analyses()]
        keys = [ascii(key)[1:-1][:64] for key in unknown_keys[:MAX_UNKNOWN_KEYS]]
        raise_validation_error({key: format_unknown_name("key", key, names) for key in keys})
    if len(raw_sections.keys() - plugins.keys()) > MAX_UNAVAILABLE_SECTIONS:
        raise ValueError(f"At most {MAX_UNAVAILABLE_SECTIONS} sections may belong to missing plug-ins")
    for name, raw_section in raw_sections.items():
        try:
            sections[name] = _parse_section(name, plugins.get(name), raw_section)
        except ValidationError as error:
            raise_validation_error(
                get_field_errors({**item, "loc": (name, *item["loc"])} for item in error.errors())
            )
    return sections


def _is_stored(name: object, raw_section: object) -> bool:
    """Return whether `raw_section` was serialized by a process that had its plug-in."""
    has_package = isinstance(raw_section, dict) and PACKAGE_KEY in raw_section
    return (
        (has_package or isinstance(raw_section, UnavailableAnalysisSpec))
        and isinstance(name, str)
        and is_valid_plugin_name(name)
    )


def _parse_section(name: str, plugin: Analysis[Any] | None, raw_section: Any) -> Section:
    if plugin is None or isinstance(raw_section, UnavailableAnalysisSpec):
        return UnavailableAnalysisSpec.model_validate(raw_section)
    spec_type: type[AnalysisSpec] = plugin.spec_type
    if not _is_stored(name, raw_section):
        return spec_type.model_validate(raw_section)
    try:
        return spec_type.model_validate({key: raw_section[key] for key in raw_section if key != PACKAGE_KEY})
    except ValidationError:  # another version of the plug-in stored it, and the run must still open
        return UnavailableAnalysisSpec.model_validate(raw_section)


def _build_plugin_schema(plugin: Analysis[Any]) -> JsonSchemaValue:
    """Return the JSON schema of a plug-in's section, with its `$defs` inlined."""
    schema = plugin.spec_type.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline_references(node: Any) -> Any:
        if isinstance(node, list):
            return [inline_references(item) for item in node]
        if not isinstance(node, dict):
            return node
        target = definitions[node["$ref"].rpartition("/")[2]] if "$ref" in node else {}
        return {key: inline_references(value) for key, value in (target | node).items() if key != "$ref"}

    schema["properties"][PACKAGE_KEY] = {"type": "string", "description": "Set when the spec is stored."}
    default = plugin.spec_type(enabled=False).model_dump(mode="json")
    return dict(inline_references(schema), title=plugin.title, default=default)
