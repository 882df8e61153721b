"""Views: the runs in a comparison, and the options that determine how they are plotted."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    StringConstraints,
    ValidationInfo,
    model_validator,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from layerspectra.errors import format_unknown_name
from layerspectra.spec.analyses import Delta, Tap
from layerspectra.spec.base import FloatField, IntField, Name, RequestSchema, drop_duplicates
from layerspectra.spec.registry import NAME_PATTERN, list_address_keys, list_metrics

MAX_COMPARED_RUNS = 24
MAX_NOTE_LENGTH = 4000
DEFAULT_MEASURES = ("saturation", "probes", "dimension")
NON_METRIC_MEASURES = ("tracks", "fields")  # a parameterized curve and a range, not per-layer scalars
DEFAULT_TRACK = "10"
# Validation context that accepts the metrics of plug-ins that are not installed, as a stored view requires.
ALLOW_UNKNOWN_METRICS = {"allow_unknown_metrics": True}


def list_measure_keys() -> tuple[str, ...]:
    """Return the valid values of `measures` and `diagram`, including those of installed plug-ins."""
    return (*list_address_keys(), *NON_METRIC_MEASURES)


def list_spectral_measure_keys() -> tuple[str, ...]:
    """Return the keys of the metrics that are computed from covariance eigenvalues in every epoch."""
    return tuple(metric.address_key for metric in list_metrics() if metric.spectral)


@dataclass(frozen=True)
class _RegisteredKey:
    """Constraint that a string is in `list_keys()`. It is evaluated at validation, after plug-ins load."""

    list_keys: Callable[[], tuple[str, ...]]
    is_extensible: bool = True  # whether plug-ins can add keys

    def validate_key(self, key: str, info: ValidationInfo) -> str:
        allows_unknown = self.is_extensible and (info.context or {}).get("allow_unknown_metrics")
        if key in self.list_keys() or (allows_unknown and re.fullmatch(NAME_PATTERN, key)):
            return key
        message = format_unknown_name("measure", key, self.list_keys())
        raise PydanticCustomError("invalid", "{message}", {"message": message})

    def __get_pydantic_core_schema__(self, source: type, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.with_info_after_validator_function(self.validate_key, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> JsonSchemaValue:
        return handler(schema) | {"enum": list(self.list_keys())}


def _validate_increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError(f"A range's lower bound must be below its upper bound; got {bounds}")
    return bounds


Identifier = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
MeasureKey = Annotated[str, _RegisteredKey(list_measure_keys)]
SpectralMeasureKey = Annotated[str, _RegisteredKey(list_spectral_measure_keys, is_extensible=False)]
AxisKey = Annotated[str, _RegisteredKey(lambda: ("x", *list_measure_keys()))]
Alignment = Literal["depth", "index", "field", "compute"]
Track = Annotated[
    str,
    StringConstraints(pattern=r"^[1-9][0-9]{0,4}$"),
    BeforeValidator(lambda index: str(index) if type(index) is int else index),
]
AxisRange = Annotated[tuple[FloatField, FloatField], AfterValidator(_validate_increasing)]


class ViewOptions(RequestSchema):
    """Plot options of a comparison. Each field name is also a key of the compare page's query string."""

    measures: Annotated[list[MeasureKey], Field(min_length=1), AfterValidator(drop_duplicates)] = Field(
        list(DEFAULT_MEASURES), description="One panel per measure, with a shared layer axis."
    )
    layout: Literal["overlay", "multiples"] = Field("overlay", description="One plot, or one per run.")
    axis: Alignment = Field(
        "depth", description="Relative depth, layer index, receptive field over resolution, or compute."
    )
    side: bool = Field(False, description="Show shortcut projections and gates.")
    head: bool = Field(True, description="Show the head's layers.")
    fold: bool = Field(True, description="Plot runs that differ only in their seed as a mean with a band.")
    delta: Delta | None = Field(None, description="For saturation and its tails. Default: each run's delta.")
    epoch: Annotated[IntField, Field(ge=1, le=1_000_000)] | None = Field(
        None, description="The epoch for saturation and the spectral metrics. Default: the frozen pass."
    )
    split: Literal["train", "test", "both"] = Field("train", description="The data split for saturation.")
    ceiling: bool = Field(False, description="Divide each layer's saturation by its ceiling.")
    tap: Tap | None = Field(None, description="For effective dimension and probes. Default: each run's tap.")
    centered: bool = Field(False, description="Plot the centered effective dimension.")
    classes: bool = Field(False, description="Also plot each class's effective dimension.")
    track: Track = Field(DEFAULT_TRACK, description="The 1-based index of the singular value to plot.")
    each: Literal["signature", "heat", "diagram"] = Field("signature", description="The per-run plot type.")
    diagram: MeasureKey = Field("saturation", description="The measure that colors architecture diagrams.")
    heat: SpectralMeasureKey = Field("saturation", description="The measure in the heat maps by epoch.")
    cka_rows: Identifier | None = Field(None, description="The run on the CKA rows. Default: the first.")
    cka_columns: Identifier | None = Field(None, description="The run on the CKA columns. Default: another.")
    zoom: dict[AxisKey, AxisRange] = Field(
        {}, description="Ranges of the layer axis (x) and of measures; on a log axis, as powers of ten."
    )
    colours: dict[Identifier, Annotated[IntField, Field(ge=0, lt=1000)]] = Field(
        {}, max_length=MAX_COMPARED_RUNS, description="Palette indices by run. Default: the first unused."
    )
    hidden: list[Identifier] = Field(
        [], max_length=MAX_COMPARED_RUNS, description="Runs that are toggled off in the legend."
    )
    layer: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{1,64}:.{1,200}$")] | None = Field(
        None, description="The layer whose spectrum is open, as RUN:LAYER."
    )

    @model_validator(mode="before")
    @classmethod
    def _show_selected_track(cls, raw_input: Any) -> Any:
        """Add the tracks panel if `track` is set but `measures` is not."""
        if isinstance(raw_input, dict) and "measures" not in raw_input and "track" in raw_input:
            return raw_input | {"measures": [*DEFAULT_MEASURES, *NON_METRIC_MEASURES]}
        return raw_input


class View(ViewOptions):
    """A comparison of runs that can be saved and shared."""

    runs: Annotated[
        list[Identifier], Field(min_length=1, max_length=MAX_COMPARED_RUNS), AfterValidator(drop_duplicates)
    ]
    title: Name = ""
    note: Annotated[str, StringConstraints(max_length=MAX_NOTE_LENGTH)] = ""
