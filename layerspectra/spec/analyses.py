"""The settings of the built-in analyses, and the base class of every analysis's settings."""

import json
from typing import Annotated, Literal, Self, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from layerspectra.spec.base import FloatField, IntField, RequestSchema, drop_duplicates

Item = TypeVar("Item")
UniqueList = Annotated[list[Item], Field(min_length=1, max_length=100), AfterValidator(drop_duplicates)]
Tap = Literal["output", "normalized", "activated", "block"]
Downsampling = Literal["pool", "nearest"]
Solver = Literal["validated", "saga"]
ProjectionMethod = Literal["centered", "uncentered", "random"]
ProjectedLayers = Literal["main", "all", "convolutions", "encoding"]
Delta = Annotated[FloatField, Field(gt=0, le=1)]
ProbeSize = Annotated[IntField, Field(ge=1, le=7)]
TapField = Annotated[
    Tap, Field(title="Tap", description="The point after each layer at which activations are taken.")
]
ImagesPerClass = Annotated[
    IntField,
    Field(ge=2, le=10_000, title="Images per class", description="At most this many training images."),
]
MAX_EMBEDDED_IMAGES = 10_000
MAX_SECTION_BYTES, MAX_SECTION_CONTAINERS = 2**16, 100


class AnalysisSpec(RequestSchema):
    """Base class of an analysis's settings. The form and the docs show each field's title and description."""

    enabled: bool = True


class UnavailableAnalysisSpec(BaseModel):
    """A stored plug-in section, kept verbatim because its plug-in is missing or rejects the settings."""

    model_config = ConfigDict(extra="allow")

    enabled: bool = True
    package: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")]

    @model_validator(mode="after")
    def _validate_storable(self) -> Self:
        try:
            text = json.dumps(self.model_extra, allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError, RecursionError) as error:
            raise ValueError("Settings must be JSON values, with finite numbers and valid text") from error
        if len(text) > MAX_SECTION_BYTES or text.count(b"{") + text.count(b"[") > MAX_SECTION_CONTAINERS:
            raise ValueError("The settings are too large or too deeply nested")
        if b"\\u0000" in text:
            raise ValueError("Settings must not contain a null character")
        return self


class SaturationSpec(AnalysisSpec):
    enabled: bool = Field(True, title="Measure saturation", description="Each epoch, and in a frozen pass.")
    delta: Delta = Field(0.99, title="Delta", description="The fraction of variance to explain.")
    batches: Literal["sampled", "all"] = Field(
        "sampled",
        title="Batches read",
        description="Applies during training. The frozen pass reads every batch.",
    )
    max_side: IntField | None = Field(
        None,
        ge=1,
        le=1024,
        title="Largest map side",
        description="Larger maps are downsampled to this, by nearest neighbor. Default: never.",
    )


class ClassSampleSpec(AnalysisSpec):
    """Settings of an analysis that samples training images by class."""

    tap: TapField = "normalized"
    images_per_class: ImagesPerClass = 1000
    classes: IntField = Field(
        10, ge=1, le=1000, title="Classes", description="With more classes than this, a seeded sample."
    )


class EffectiveDimensionSpec(ClassSampleSpec):
    enabled: bool = Field(
        True, title="Measure effective dimension", description="Per class, with singular-value tracks."
    )


class DimensionByEpochSpec(ClassSampleSpec):
    enabled: bool = Field(True, title="Track effective dimension", description="Before and during training.")
    images_per_class: ImagesPerClass = 100
    every: IntField = Field(
        1,
        ge=1,
        le=10_000,
        title="Every",
        description="Epochs between measurements. The last epoch is always measured.",
    )


class EmbeddingSpec(ClassSampleSpec):
    enabled: bool = Field(True, title="Draw a t-SNE", description="Of every layer, colored by class.")
    images_per_class: ImagesPerClass = 50
    perplexity: FloatField = Field(
        30, ge=1, le=1000, title="Perplexity", description="Capped at a third of the image count."
    )


class ProbingSpec(AnalysisSpec):
    """Settings of an analysis that fits probes."""

    tap: TapField = "output"
    solver: Solver = Field(
        "validated", title="Solver", description="SAGA is the paper's, and many times slower."
    )
    max_images: IntField = Field(
        100_000, ge=100, title="Image limit", description="Larger splits are reduced to a stratified subset."
    )


class ProbeSpec(ProbingSpec):
    enabled: bool = Field(True, title="Fit probes", description="A linear classifier on every layer.")
    size: ProbeSize = Field(4, title="Pooled size", description="Maps are reduced to this side.")
    downsampling: Downsampling = Field(
        "pool", title="Downsampling", description="Averages, or nearest neighbors."
    )


class ProbeAblationSpec(ProbingSpec):
    enabled: bool = Field(
        True, title="Compare probe sizes", description="Probes for each size and kind of downsampling."
    )
    sizes: UniqueList[ProbeSize] = Field(
        [1, 2, 3, 4, 5, 6, 7], title="Sizes", description="Sides, from 1 to 7."
    )
    downsampling: UniqueList[Downsampling] = Field(
        ["pool", "nearest"], title="Downsampling", description="Averages, nearest neighbors or both."
    )


class ProjectionSpec(AnalysisSpec):
    enabled: bool = Field(
        True,
        title="Project layers",
        description="Test the model with each layer projected onto its top directions.",
    )
    deltas: UniqueList[Delta] = Field(
        [0.9999, 0.999, 0.99, 0.95, 0.9], title="Deltas", description="The fractions of variance to keep."
    )
    methods: UniqueList[ProjectionMethod] = Field(
        ["centered"], title="Methods", description="Random directions are the control."
    )
    layers: UniqueList[ProjectedLayers] | None = Field(
        None,
        title="Layers",
        description="One test per set. Default: main, or an autoencoder's convolutions and encoding.",
    )


class TapsSpec(AnalysisSpec):
    enabled: bool = Field(
        True,
        title="Measure additional taps",
        description="The run's effective dimension and probes, at other taps too.",
    )
    taps: UniqueList[Tap] = Field(
        list(get_args(Tap)), title="Taps", description="The additional taps to measure."
    )


class AdviceSpec(AnalysisSpec):
    enabled: bool = Field(
        True, title="Give advice", description="Variants that may be better, and the model's latency."
    )
    max_images: IntField = Field(
        10_000, ge=100, title="Image limit", description="Per split, for the probes at cut points."
    )
    batch_size: IntField = Field(
        16, ge=1, le=1024, title="Batch size", description="The batch size for timing latency."
    )


class SimilaritySpec(AnalysisSpec):
    enabled: bool = Field(
        True, title="Measure layer similarity", description="Linear CKA, within this run and with others."
    )
    tap: TapField = "block"
    images: IntField = Field(
        1024, ge=4, le=10_000, title="Images", description="At most this many test images."
    )
    batch_size: IntField = Field(
        64, ge=4, le=256, title="Batch size", description="Images in each Gram matrix."
    )
