"""The `model` section of a run spec."""

import json
import re
from collections.abc import Iterator
from typing import Annotated, Literal, Self, cast

from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic_core import PydanticCustomError

from layerspectra.errors import format_unknown_name
from layerspectra.spec.base import FloatField, IntField, Name, RequestSchema, raise_validation_error
from layerspectra.spec.model_catalog import MODELS, Architecture, ModelFamily
from layerspectra.spec.widths import format_widths, get_changed_widths, get_widths_error

ModelSource = Literal["zoo", "torchvision", "timm", "custom", "external"]
FILE_STEM_PATTERN = r"[^\W_][\w-]{0,79}"
LIBRARY_NAME_PATTERN = r"[A-Za-z0-9_]{1,80}(\.[A-Za-z0-9_-]{1,80})?"  # a suffix selects pretrained weights
# By source prefix: the pattern for the rest of the name, and its description in error messages.
NAME_RULES = {
    "torchvision": (LIBRARY_NAME_PATTERN, "a model name, as in torchvision:resnet18"),
    "timm": (LIBRARY_NAME_PATTERN, "a model name, as in timm:resnet18.a1_in1k"),
    "custom": (
        FILE_STEM_PATTERN,
        "the name of a file in the models directory, without .py: up to 80 letters, digits, '_' and '-', "
        "starting with a letter or digit",
    ),
    "external": (r"[^\x00-\x1f\x7f-\x9f]{1,191}", "one line of up to 191 characters"),
}
WEIGHTS_ID_PATTERN = r"[0-9a-f]{16}"
AUTOENCODER_STRIDE = 8
MAX_AUTOENCODER_RESOLUTION = 512  # at this size the dense layer has a billion weights
# By architecture option: the model families that support it, and the error message for the others.
FAMILY_OPTIONS = {
    "skips": ({"resnet"}, "has no residual connections to remove: only a ResNet does"),
    "stem_downsampling": (
        {"resnet", "densenet", "vgg"},
        "has no stem: only a ResNet, a DenseNet or a VGG does",
    ),
    "head": ({"vgg"}, "has a fixed head: only a VGG has this option"),
}


def _extract_file_stem(path: str) -> str | None:
    stem = path.rpartition("/")[2].removesuffix(".py")
    return stem if re.fullmatch(FILE_STEM_PATTERN, stem) else None


def get_model_name_error(name: str) -> str | None:
    """Return the validation error for a model name, or None.

    For a prefixed name this checks only the syntax. Existence is checked at submission, so that a stored
    spec stays valid after its model is removed.
    """
    source, colon, unprefixed_name = name.partition(":")
    if colon and source in NAME_RULES:
        pattern, expected = NAME_RULES[source]
        if re.fullmatch(pattern, unprefixed_name):
            return None
        stem = _extract_file_stem(unprefixed_name) if source == "custom" else None
        suggestion = f" Did you mean 'custom:{stem}'?" if stem else ""
        return f"The prefix {source}: must be followed by {expected}.{suggestion}"
    hint = " Or use torchvision:NAME, timm:NAME or custom:NAME."
    if stem := _extract_file_stem(name):
        hint += f" For {stem}.py in the models directory, that is custom:{stem}."
    return None if name in MODELS else format_unknown_name("model", name, MODELS) + hint


def get_model_title(name: str) -> str:
    return MODELS[name].title if name in MODELS else name.removeprefix("external:")


def _wrap_scalar(value: object) -> object:
    return [value] if isinstance(value, int | float) else value


def _broadcast_to_rgb(values: list[float]) -> list[float]:
    if len(values) not in (1, 3):
        raise PydanticCustomError("invalid", "Input should be one number, or three for red, green and blue")
    return values * (3 // len(values))


PixelMean = Annotated[
    list[Annotated[FloatField, Field(ge=-10, le=10)]],
    BeforeValidator(_wrap_scalar),
    AfterValidator(_broadcast_to_rgb),
]
PixelStd = Annotated[
    list[Annotated[FloatField, Field(ge=0.001, le=10)]],
    BeforeValidator(_wrap_scalar),
    AfterValidator(_broadcast_to_rgb),
]


class ModelSpec(RequestSchema):
    """A model's architecture, initial weights and input normalization. Only `name` is required."""

    name: str = Field(
        title="Model",
        description="Built in, or torchvision:NAME, timm:NAME or custom:NAME.",
        examples=["vgg16"],
    )
    width_divisor: IntField = Field(
        1, ge=1, title="Width divisor", description="Divides every layer's width: 4 gives a quarter."
    )
    skips: bool = Field(
        True,
        title="Skip connections",
        description="If off, a ResNet has no residual additions or shortcut projections.",
    )
    stem_downsampling: bool = Field(
        True,
        title="Stem downsampling",
        description="If off, a ResNet or DenseNet stem has stride 1 and no pooling, and a VGG omits its "
        "first two pooling layers.",
    )
    head: Literal["linear", "two-layer"] = Field(
        "linear", title="Head", description="A VGG's classifier. The saturation paper uses two layers."
    )
    widths: dict[str, IntField] = Field(
        {},
        title="Layer widths",
        description="Output widths by layer name. Layers in one residual sum share a width.",
        examples=[{"conv12": 32, "conv13": 32}],
    )
    cut_after: Name | None = Field(
        None,
        min_length=1,
        title="Cut after",
        description="The last main layer to keep; a new head follows it. Default: no cut.",
        examples=["conv7"],
    )
    pretrained: bool = Field(
        False, title="Pretrained", description="Start from the published weights, usually from ImageNet."
    )
    weights: str | None = Field(
        None, title="Weights", description="The id of uploaded weights to start from. Default: none."
    )
    mean: PixelMean | None = Field(
        None,
        title="Pixel mean",
        description="Subtracted from pixels in the range 0 to 1. Default: the weights' expected mean, "
        "else the dataset's.",
    )
    deviation: PixelStd | None = Field(
        None,
        title="Pixel deviation",
        description="Divides the centered pixels. One number, or three for red, green and blue.",
    )

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if name_error := get_model_name_error(self.name):
            raise_validation_error({"name": name_error})
        if validation_errors := dict(self._iter_validation_errors()):
            raise_validation_error(validation_errors)
        return self

    def _iter_validation_errors(self) -> Iterator[tuple[str, str]]:
        """Yield (field name, message). A later error for a field replaces an earlier one."""
        architecture, title = MODELS.get(self.name), get_model_title(self.name)
        for key in ("width_divisor", "widths", *FAMILY_OPTIONS):
            default = type(self).model_fields[key].default
            if getattr(self, key) == default:
                continue
            if not architecture:
                yield key, f"{title} has a fixed architecture: only a built-in model has this option."
            elif self.pretrained and architecture.checkpoint:
                yield (
                    key,
                    "Pretrained weights fit only the model as it was published, so set this to "
                    f"{json.dumps(default)}.",
                )
            elif key in FAMILY_OPTIONS and architecture.family not in FAMILY_OPTIONS[key][0]:
                yield key, f"{title} {FAMILY_OPTIONS[key][1]}."
            elif key == "width_divisor" and self.width_divisor > architecture.max_width_divisor:
                yield key, f"{title} takes a width divisor up to {architecture.max_width_divisor}."
            elif key == "widths" and (widths_error := get_widths_error(self)):
                yield key, widths_error
        if self.cut_after and not self.is_classifier:
            yield "cut_after", "The autoencoder cannot be cut: a cut appends a classification head."
        if self.cut_after and self.source == "external":
            yield "cut_after", f"{title} was measured elsewhere, so it cannot be cut on this server."
        if self.pretrained and architecture and not architecture.checkpoint:
            yield "pretrained", f"{title} has no published weights: only VGGs and ResNets do."
        if self.pretrained and self.source in ("custom", "external"):
            yield "pretrained", f"{title} has no published weights. Upload yours instead."
        if self.weights is not None and not re.fullmatch(WEIGHTS_ID_PATTERN, self.weights):
            yield "weights", "Expected the id of uploaded weights, not a file name or path."
        if (self.mean is None) != (self.deviation is None):
            yield "deviation" if self.mean else "mean", "Set the mean and the deviation together."
        elif self.mean and not self.is_classifier:
            yield "mean", "The autoencoder's inputs and outputs range from 0 to 1 and are never normalized."

    @property
    def source(self) -> ModelSource:
        return cast(ModelSource, self.name.partition(":")[0]) if ":" in self.name else "zoo"

    @property
    def unprefixed_name(self) -> str:
        """`name` without its source prefix."""
        return self.name.partition(":")[2] or self.name

    @property
    def architecture(self) -> Architecture:
        """The catalog entry. Only built-in models have one."""
        return MODELS[self.name]

    @property
    def family(self) -> ModelFamily | None:
        return self.architecture.family if self.source == "zoo" else None

    @property
    def is_classifier(self) -> bool:
        return self.family != "autoencoder"

    @property
    def title(self) -> str:
        """The display name, with the non-default options: "VGG16 ÷4 (cut after conv7)"."""
        widths = get_changed_widths(self)
        # Three or more widths are too long to list, and their sum still distinguishes most variants.
        widths_label = (
            format_widths(widths)
            if len(widths) < 3
            else f"{len(widths)} widths set to {sum(widths.values()):,} in all"
        )
        options = {
            "pretrained": self.pretrained and not self.weights,
            "uploaded weights": self.weights,
            "no skips": not self.skips,
            "no stem downsampling": not self.stem_downsampling,
            widths_label: widths,
            f"cut after {self.cut_after}": self.cut_after,
        }
        labels = ", ".join(label for label, is_set in options.items() if is_set)
        divisor_label = f" ÷{self.width_divisor}" if self.width_divisor > 1 else ""
        return get_model_title(self.name) + divisor_label + (f" ({labels})" if labels else "")

    def get_nearest_resolution(self, resolution: int) -> int:
        """Round a default `resolution` of at least 32 px down to a size that the model accepts."""
        return resolution if self.is_classifier else resolution - resolution % AUTOENCODER_STRIDE

    def get_resolution_error(self, resolution: int) -> str | None:
        """Return the validation error for `resolution`, or None. Other sources need a forward pass."""
        if self.source != "zoo":
            return None
        architecture = self.architecture
        minimum = architecture.min_resolution
        if not self.stem_downsampling:  # the stem would divide each side by 4, rounding up
            minimum = -(-minimum // 4)
        if resolution < minimum:
            return (
                f"{resolution} px is too small for {architecture.title}: its pooling would leave no pixels. "
                f"Use at least {minimum} px."
            )
        if not self.is_classifier and (
            resolution % AUTOENCODER_STRIDE or resolution > MAX_AUTOENCODER_RESOLUTION
        ):
            return (
                "The autoencoder downsamples and upsamples by 2 three times, so the resolution must be a "
                f"multiple of {AUTOENCODER_STRIDE} px, up to {MAX_AUTOENCODER_RESOLUTION}; got {resolution}."
            )
        return None
