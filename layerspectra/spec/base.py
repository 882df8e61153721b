"""Base class, field types and validation errors shared by all request schemas."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Annotated, Any, NoReturn

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from layerspectra.errors import LayerSpectraError, format_unknown_name


def raise_validation_error(validation_errors: Mapping[str, str]) -> NoReturn:
    """Raise pydantic's `ValidationError` for messages keyed by dotted path, so all errors have one format."""
    raise ValidationError.from_exception_data(
        "RunSpec",
        [
            InitErrorDetails(
                type=PydanticCustomError("invalid", "{message}", {"message": message}),
                loc=tuple(path.split(".")),
                input=None,
            )
            for path, message in validation_errors.items()
        ],
    )


def get_field_errors(errors: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Return pydantic error messages by dotted field path. List indices are omitted from the path."""
    return {
        ".".join(part for part in error["loc"] if isinstance(part, str)) or "spec": error["msg"]
        for error in errors
    }


def parse_json(content: bytes) -> Any:
    """Parse JSON, rejecting duplicate keys: `json.loads` would silently keep the last value."""

    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if duplicates := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise LayerSpectraError(f"The key {duplicates[0][:64]!a} is given twice.")
        return dict(pairs)

    try:
        return json.loads(content, object_pairs_hook=reject_duplicate_keys)
    except LayerSpectraError:
        raise
    except (ValueError, RecursionError) as error:
        raise LayerSpectraError(f"Not valid JSON: {error}") from error


def drop_duplicates[Item: Hashable](items: list[Item]) -> list[Item]:
    """Return the first occurrence of each item, in order."""
    return list(dict.fromkeys(items))


def _reject_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticCustomError("invalid", "Input should be a number, not true or false")
    return value


def _reject_non_digits(value: Any) -> Any:
    """Reject separators in an integer string: pydantic would parse "10.000" as 10."""
    if isinstance(value, str) and not value.strip().lstrip("+-").isdecimal():
        raise PydanticCustomError("invalid", "Input should be a whole number, written with digits only")
    return value


def _reject_control_characters(name: str) -> str:
    if any(character < " " or "\x7f" <= character <= "\x9f" for character in name):
        raise PydanticCustomError("invalid", "A name must be one line of text, without control characters")
    return name


MAX_NAME_LENGTH = 200
# Field types are plain assignments: a `type` alias would hide them from the form's annotation introspection.
Name = Annotated[
    str, StringConstraints(max_length=MAX_NAME_LENGTH), AfterValidator(_reject_control_characters)
]
FloatField = Annotated[float, BeforeValidator(_reject_boolean)]
IntField = Annotated[int, BeforeValidator(_reject_boolean), BeforeValidator(_reject_non_digits)]


class RequestSchema(BaseModel):
    """Base class of request models. It rejects an unknown key and suggests the closest valid one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, value: Any) -> Any:
        if isinstance(value, dict):
            unknown_keys = [ascii(key)[1:-1][:64] for key in value if key not in cls.model_fields][:20]
            if unknown_keys:
                raise_validation_error(
                    {key: format_unknown_name("key", key, cls.model_fields) for key in unknown_keys}
                )
        elif not isinstance(value, cls):
            context = {"keys": ", ".join(cls.model_fields)}
            raise PydanticCustomError("invalid", "Input should be an object, with keys from: {keys}", context)
        return value
