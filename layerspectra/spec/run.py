"""The spec of one run, and the validation across its sections."""

import json
from collections.abc import Collection, Iterator, Mapping
from copy import copy
from functools import lru_cache
from typing import Any, Self

from pydantic import BaseModel, Field, SerializerFunctionWrapHandler, model_serializer, model_validator
from pydantic.fields import FieldInfo

from layerspectra.errors import format_unknown_name
from layerspectra.spec.analyses import MAX_EMBEDDED_IMAGES
from layerspectra.spec.analyses_section import TAP_ANALYSES, AnalysesSpec
from layerspectra.spec.base import (
    MAX_NAME_LENGTH,
    IntField,
    Name,
    RequestSchema,
    drop_duplicates,
    raise_validation_error,
)
from layerspectra.spec.dataset_catalog import Augmentation, DatasetInfo
from layerspectra.spec.model import ModelSpec
from layerspectra.spec.registry import Analysis, Capability, list_analyses, list_plugins
from layerspectra.spec.training import DEFAULT_COMPRESSION_WEIGHT, MAX_EPOCHS, Seed, TrainingSpec
from layerspectra.spec.widths import get_changed_widths

MAX_RESOLUTION = 1024
PRETRAINED_RESOLUTION = 224
EXTERNAL_RUN_FIELDS = {"model": {"name"}, "data": {"name", "resolution"}, "training": {"epochs"}}


class DataSpec(RequestSchema):
    name: str = Field(title="Dataset", description="Built in, or added by name.", examples=["digits"])
    resolution: IntField | None = Field(
        None,
        ge=1,
        le=MAX_RESOLUTION,
        title="Resolution",
        description="Side in pixels. Default: the weights' own, else the dataset's, within 32 to 224.",
    )
    train_images: IntField | None = Field(
        None, ge=2, title="Training images", description="Size of a stratified subset. Default: all."
    )
    test_images: IntField | None = Field(
        None, ge=2, title="Test images", description="Size of a stratified subset. Default: all."
    )
    subset_seed: Seed = Field(
        0, title="Subset seed", description="Selects the subsets and the measured images."
    )
    augmentation: list[Augmentation] | None = Field(
        None,
        max_length=8,
        title="Augmentation",
        description="Random changes to training images. Default: the dataset's own.",
    )


class RunSpec(RequestSchema):
    """The definition of one run. Only `model.name` and `data.name` are required.

    Attributes:
        name: The run's display name. Defaults to the model, dataset and resolution.
        model: The architecture and its initial weights.
        data: The dataset, its subsets, the resolution and the augmentation.
        training: The optimizer, schedule, seed and device.
        analyses: The settings of each built-in and plug-in analysis.

    Raises:
        pydantic.ValidationError: If a key is unknown, a value is out of range, or two settings conflict.
    """

    name: Name | None = Field(None, title="Name", description="Default: the model, dataset and resolution.")
    model: ModelSpec = Field(title="Model")
    data: DataSpec = Field(title="Data")
    training: TrainingSpec = Field(default_factory=TrainingSpec, title="Training")
    analyses: AnalysesSpec = Field(default_factory=AnalysesSpec)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if errors := dict(self._iter_conflicts()):
            raise_validation_error(errors)
        if self.model.source == "external":  # it is stored without `resolve_defaults`
            self.analyses = self.analyses.with_all_sections_named()
        return self

    # A return annotation would replace the fields in the serialization JSON schema.
    @model_serializer(mode="wrap")
    def _omit_unknown_settings(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]  # noqa: ANN202
        """Omit an external run's default settings, which do not describe how its model was trained."""
        fields = serialize(self)
        if self.model.source == "external":
            for section in EXTERNAL_RUN_FIELDS.keys() & fields.keys():
                known_keys = EXTERNAL_RUN_FIELDS[section]
                fields[section] = {key: value for key, value in fields[section].items() if key in known_keys}
        return fields

    def _iter_conflicts(self) -> Iterator[tuple[str, str]]:
        training, analyses = self.training, self.analyses
        if self.data.resolution and (error_message := self.model.get_resolution_error(self.data.resolution)):
            yield "data.resolution", error_message
        if training.optimizer == "nesterov" and not training.momentum:
            yield "training.momentum", "Nesterov's method needs a momentum above 0. Without one, choose sgd."
        if training.restarts and training.schedule != "cosine":
            yield "training.restarts", "Only the cosine schedule restarts."
        elif any(epoch >= training.epochs for epoch in training.restarts):
            yield "training.restarts", f"A restart must come before the last epoch, {training.epochs:,}."
        if not training.epochs and training.compressed_layer:
            yield "training.compressed_layer", "A loss term does nothing in a run of zero epochs."
        if not training.compressed_layer and training.compression_weight not in (
            0,
            DEFAULT_COMPRESSION_WEIGHT,
        ):
            yield (
                "training.compressed_layer",
                "A compression weight does nothing without a layer to compress.",
            )
        for name in _select_requiring(analyses.enabled, Capability.FEATURE_MAPS):
            if self.model.family == "mlp":
                yield f"analyses.{name}.enabled", "An MLP has no feature maps, which this analysis needs."
        if not training.epochs and analyses.dimension_by_epoch.enabled:
            yield "analyses.dimension_by_epoch.enabled", "A run of zero epochs has no training to follow."
        if analyses.taps.enabled and not (analyses.effective_dimension.enabled or analyses.probes.enabled):
            yield "analyses.taps.enabled", "Additional taps need effective dimension or probes enabled."
        projected_layers = (analyses.projection.enabled and analyses.projection.layers) or ()
        if "encoding" in projected_layers and self.model.is_classifier:
            yield "analyses.projection.layers", "Only the autoencoder has an encoding layer."
        if "convolutions" in projected_layers and self.model.family == "mlp":
            yield "analyses.projection.layers", "An MLP has no convolutions."
        if analyses.embedding.enabled and (
            analyses.embedding.classes * analyses.embedding.images_per_class > MAX_EMBEDDED_IMAGES
        ):
            yield (
                "analyses.embedding.images_per_class",
                f"A t-SNE takes up to {MAX_EMBEDDED_IMAGES:,} images in all.",
            )

    def get_training_identity(self, *ignored_settings: str) -> tuple[str, int]:
        """Return the training settings as JSON, and the seed. Runs that share both have equal weights."""
        training = {
            key: value
            for key, value in self.training.get_effective_settings().items()
            if key not in ignored_settings
        }
        seed = training.pop("seed")
        if (self.model.pretrained or self.model.weights) and not self.training.epochs:
            training, seed = {}, 0
        data = self.data.model_dump(exclude=set() if self.training.epochs else {"augmentation"})
        model = self.model.model_dump() | {"widths": get_changed_widths(self.model)}
        return json.dumps([model, data, training]), seed

    def _iter_dataset_errors(self, info: DatasetInfo) -> Iterator[tuple[str, str]]:
        if info.needs_copy:
            command = f"layerspectra datasets add {info.name} PATH"
            yield "data.name", f"{info.title} cannot be downloaded. Add your copy with `{command}`."
        for field in ("train_images", "test_images"):
            requested_count, available_count = getattr(self.data, field), getattr(info, field)
            if requested_count and requested_count > available_count:
                yield (
                    f"data.{field}",
                    f"{info.title} has only {available_count:,} images in this split. Omit this to use all.",
                )
            if requested_count and requested_count < min(info.classes, available_count):
                yield f"data.{field}", f"Use at least one image for each of the {info.classes} classes."
        if not info.classes:
            missing_labels = f"needs labels, and {info.title} has none."
            if self.model.is_classifier:
                yield "model.name", f"A classifier {missing_labels} Choose the autoencoder."
            if self.training.compressed_layer:
                yield "training.compressed_layer", f"Effective dimension is per class, so it {missing_labels}"
            for name in _select_requiring(self.analyses.requested, Capability.CLASS_LABELS):
                yield f"analyses.{name}.enabled", f"This analysis {missing_labels} Turn it off."
        uses_published_weights = self.model.pretrained and not self.model.weights
        keeps_head = uses_published_weights and not self.training.epochs and info.wordnet_ids is False
        if (
            uses_published_weights
            and self.model.cut_after
            and not self.training.epochs
            and self.analyses.projection.enabled
        ):
            yield (
                "analyses.projection.enabled",
                "Projection compares accuracies, and a cut's new head gives none. Train it for an epoch.",
            )
        elif keeps_head and self.analyses.projection.enabled:
            yield (
                "analyses.projection.enabled",
                f"Projection compares accuracies, and ImageNet's head gives none on {info.title}, whose "
                "classes are not named by its WordNet ids. Train for at least one epoch, to fit a new head.",
            )
        if self.training.compressed_layer and self.training.batch_size <= info.classes:
            yield (
                "training.batch_size",
                "The loss term needs several images of a class in a batch, so use more images than the "
                f"{info.classes:,} classes.",
            )

    def resolve_defaults(self, datasets: Mapping[str, DatasetInfo]) -> Self:
        """Return a copy that can be run, with the defaults that depend on other settings filled in.

        Args:
            datasets: The available datasets, by name.

        Raises:
            pydantic.ValidationError: If the spec does not fit its dataset, or enables a missing plug-in.
        """
        if errors := _get_availability_errors(self.analyses):
            raise_validation_error(errors)
        return self._fill_defaults(datasets)

    def _fill_defaults(self, datasets: Mapping[str, DatasetInfo]) -> Self:
        if self.model.source == "external":
            raise_validation_error(
                {"model.name": f"{self.model.title} was measured elsewhere, so it cannot be run here."}
            )
        if self.data.name not in datasets:
            hint = " Register your own with `layerspectra datasets add NAME PATH`."
            raise_validation_error(
                {"data.name": format_unknown_name("dataset", self.data.name, datasets) + hint}
            )
        info, spec = datasets[self.data.name], self.model_copy(deep=True)
        if errors := dict(self._iter_dataset_errors(info)):
            raise_validation_error(errors)
        default = PRETRAINED_RESOLUTION if spec.model.pretrained else info.default_resolution
        spec.data.resolution = spec.data.resolution or spec.model.get_nearest_resolution(default)
        if self.data.resolution is None and (self.model.weights or not self.model.family):
            spec.data.model_fields_set.discard("resolution")  # `validate_models` then asks the model
        augmentation = info.augmentation if spec.data.augmentation is None else spec.data.augmentation
        spec.data.augmentation = sorted(set(augmentation))
        spec.training.weight_decay = spec.training.effective_weight_decay
        if not spec.analyses.projection.layers:
            spec.analyses.projection.layers = (
                ["main"] if spec.model.is_classifier else ["convolutions", "encoding"]
            )
        for name in () if info.classes else _select_requiring(spec.analyses.enabled, Capability.CLASS_LABELS):
            spec.analyses.get_section(name).enabled = False
        spec.analyses = spec.analyses.with_all_sections_named()
        suffix = f" on {info.title}, {spec.data.resolution} px"
        spec.name = spec.name or spec.model_title[: MAX_NAME_LENGTH - len(suffix)] + suffix
        return spec

    @property
    def model_title(self) -> str:
        """The model's title, marked if its weights are random although a library name suggests otherwise."""
        model = self.model
        if model.source in ("zoo", "external") or model.pretrained or model.weights:
            return model.title
        if not self.training.epochs:
            return f"{model.title} (untrained)"
        return f"{model.title} (from scratch)" if "." in model.name else model.title

    def with_resolution(self, resolution: int) -> Self:
        """Return a copy of a resolved spec with another resolution, also in its default name."""
        spec = self.model_copy(deep=True)
        spec.data.resolution = resolution
        spec.name = f"{spec.name}".replace(f", {self.data.resolution} px", f", {resolution} px")[
            :MAX_NAME_LENGTH
        ]
        return spec

    def with_extra_epochs(self, epochs: int) -> Self:
        """Return the spec that, run from the start, equals this run extended by `epochs`."""
        fields, completed_epochs = self.model_dump(), self.training.epochs
        if not completed_epochs:
            raise_validation_error(
                {"epochs": "A run of zero epochs has no training to extend. Clone it, and set its epochs."}
            )
        if completed_epochs + epochs > MAX_EPOCHS:
            raise_validation_error(
                {"epochs": f"A run has at most {MAX_EPOCHS:,} epochs, and this one has {completed_epochs:,}."}
            )
        fields["training"]["epochs"] += epochs
        if self.training.schedule == "cosine":
            fields["training"]["restarts"].append(completed_epochs)
        return self.model_validate(fields)

    def list_added_analyses(self, analyses: AnalysesSpec) -> list[str]:
        """Return what adding `analyses` measures. That includes `taps` if it repeats one of them."""
        repeats_taps = self.analyses.taps.enabled and set(TAP_ANALYSES) & set(analyses.requested)
        return drop_duplicates([*analyses.requested, "taps"]) if repeats_taps else analyses.requested

    def with_analyses(
        self, analyses: AnalysesSpec, replace: bool, datasets: Mapping[str, DatasetInfo]
    ) -> Self:
        """Return this finished run's spec with the analyses that `analyses` requests added or replaced."""
        errors = (
            {} if analyses.requested else {"analyses": 'Name an analysis to add, such as {"projection": {}}.'}
        )
        errors |= _get_availability_errors(analyses)
        for name in analyses.requested:
            if _select_requiring([name], Capability.TRAINING_LOOP):
                reason = "This is measured while a model trains, so it needs a new run."
            elif name in self.analyses.enabled and not replace:
                reason = "The run has this analysis already. To recompute it, replace it (`--replace`)."
            else:
                continue
            errors[f"analyses.{name}.enabled"] = reason
        if errors:
            raise_validation_error(errors)
        fields = self.model_dump()
        fields["analyses"] |= analyses.model_dump(include=set(analyses.requested))
        fields["analyses"]["saturation"]["batches"] = self.analyses.saturation.batches  # fixed by training
        return self.model_validate(fields)._fill_defaults(datasets)  # a missing plug-in's results are kept


def _select_requiring(names: Collection[str], capability: Capability) -> list[str]:
    return [analysis.name for analysis in list_analyses(capability) if analysis.name in names]


def _get_availability_errors(analyses: AnalysesSpec) -> dict[str, str]:
    return {
        f"analyses.{name}.enabled": message for name, message in analyses.get_availability_errors().items()
    }


def iter_spec_fields() -> Iterator[tuple[str, FieldInfo]]:
    """Yield every setting by its dotted path, with the default that applies if its section is omitted."""
    return iter(get_spec_fields().items())


def get_spec_fields() -> Mapping[str, FieldInfo]:
    """Return the settings of `iter_spec_fields` as a cached mapping."""
    return _collect_spec_fields(list_plugins())


@lru_cache(maxsize=1)
def _collect_spec_fields(plugins: tuple[Analysis[Any], ...]) -> dict[str, FieldInfo]:
    fields = dict(_iter_section_fields(RunSpec, "", None))
    for plugin in plugins:
        prefix = f"analyses.{plugin.name}."
        for path, field in _iter_section_fields(plugin.spec_type, prefix, plugin.spec_type(enabled=False)):
            key = path.rpartition(".")[2]
            default_title = f"Measure {plugin.title.lower()}" if key == "enabled" else key.replace("_", " ")
            field.title = field.title or default_title.capitalize()
            fields[path] = field
    return fields


def _iter_section_fields(
    section_type: type[BaseModel], prefix: str, defaults: object
) -> Iterator[tuple[str, FieldInfo]]:
    for key, field in section_type.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _iter_section_fields(field.annotation, f"{prefix}{key}.", field.default)
        else:
            field_copy = copy(field)
            field_copy.default = getattr(defaults, key, field.default)
            yield prefix + key, field_copy
