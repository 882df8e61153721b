"""Resolution of a model's initial weights, and of the head, normalization and resolution that they imply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from safetensors.torch import load_file
from torch import Tensor, nn

from layerspectra.data.file_index import format_truncated_list
from layerspectra.data.wordnet import find_imagenet_rows
from layerspectra.errors import LayerSpectraError
from layerspectra.models import third_party
from layerspectra.models.custom import compute_code_digest
from layerspectra.models.factory import ResolutionError, build_meta_model
from layerspectra.models.model_store import ModelStore
from layerspectra.models.state_dict_matching import (
    describe_mismatch,
    find_key_prefixes,
    find_shape_mismatches,
    get_shapes,
)
from layerspectra.models.truncation import CUT_HEAD_NAME
from layerspectra.models.weight_files import Provenance, Shapes, read_header
from layerspectra.record import WEIGHTS_FILE
from layerspectra.spec import ModelSpec

IMAGENET_CLASSES = 1000
_PLACEHOLDER_CLASS_COUNT = 3  # for meta models whose head size is irrelevant

type Normalization = tuple[list[float], list[float]]  # per-channel mean and standard deviation


class WeightsError(LayerSpectraError):
    """The weights do not match the model."""


class NormalizationError(WeightsError):
    """The weights match the model, but their input normalization is unknown."""


@dataclass(frozen=True)
class InitialWeights:
    """Weights whose shapes match their model. No tensor is read or downloaded until `load_into` is called."""

    spec: ModelSpec
    resolution: int
    title: str
    output_count: int  # the head's size; 0 if there is no head
    head_keys: list[str]  # the tensors whose first axis is the class axis
    classes: list[str] | None  # one per row of the head; empty if it is untrained, None if unknown
    normalization: Normalization | None
    file: Path | None = None  # None for a library's pretrained weights
    file_keys: dict[str, str] = field(default_factory=dict)  # by the model's key
    omission_notes: Sequence[str] = ()  # describe the file's tensors that are not loaded
    needs_new_head: bool = False  # the model is truncated earlier than `spec`

    def find_head_rows(self, classes: Sequence[str]) -> list[int] | None:
        """Return the head's row for each of `classes`, or None if any has no row."""
        if self.classes is not None:
            rows = {name: row for row, name in enumerate(self.classes[: self.output_count])}
            return [rows[name] for name in classes] if rows.keys() >= set(classes) else None
        if self._matches_by_position(classes):
            return list(range(self.output_count))
        return find_imagenet_rows(classes) if self.output_count == IMAGENET_CLASSES else None

    def _matches_by_position(self, classes: Sequence[str]) -> bool:
        return self.classes is None and self.file is not None and self.output_count == len(classes)

    def list_warnings(self, classes: Sequence[str]) -> list[str]:
        if not self._matches_by_position(classes):
            return []
        return [
            "The weights do not name their classes, so their head is assumed to use the dataset's order: "
            f"{format_truncated_list(classes, 20)}. With any other order, the accuracy is wrong."
        ]

    def load_into(self, model: nn.Module, head_rows: Sequence[int] | None) -> None:
        """Copy the weights into `model`. Its head receives `head_rows`, or is unchanged if that is None."""
        targets = model.state_dict()
        if self.needs_new_head:
            targets = _exclude_cut_head(targets)
        state_dict = self._read_state_dict(targets)
        for key, target in targets.items():
            if key not in self.head_keys and key in state_dict:
                target.copy_(state_dict[key])
            elif key in self.head_keys and head_rows is not None:
                target.copy_(state_dict[key][list(head_rows)])

    def _read_state_dict(self, targets: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Load or download the tensors, under the model's keys."""
        if self.file:
            tensors = load_file(self.file)
            return {key: tensors[file_key] for key, file_key in self.file_keys.items()}
        state_dict = third_party.fetch_pretrained_weights(self.spec, self.resolution)
        if self.spec.family:
            # Built-in models match timm's by position. timm's VGG stores its linear layers as convolutions.
            shapes = _compute_shapes(self.spec, _PLACEHOLDER_CLASS_COUNT, self.resolution, None)
            return {
                key: tensor if key in self.head_keys else tensor.view(shape)
                for (key, shape), tensor in zip(shapes.items(), state_dict.values(), strict=True)
            }
        expected_shapes = {
            key: shape for key, shape in get_shapes(targets).items() if key not in self.head_keys
        }
        actual_shapes = get_shapes({key: state_dict[key] for key in expected_shapes if key in state_dict})
        if mismatch := describe_mismatch(expected_shapes, actual_shapes):
            raise WeightsError(f"The weights {self.title} do not fit {self.spec.name}. {mismatch}")
        return state_dict


def _exclude_cut_head[T](values_by_key: Mapping[str, T]) -> dict[str, T]:
    return {key: value for key, value in values_by_key.items() if not key.startswith(f"{CUT_HEAD_NAME}.")}


def _compute_shapes(
    spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None
) -> Shapes:
    return get_shapes(build_meta_model(spec, class_count, resolution, model_store).state_dict())


def _find_head_keys(
    spec: ModelSpec, resolution: int, model_store: ModelStore | None
) -> tuple[Shapes, list[str]]:
    """Return the shapes for a placeholder class count, and the keys whose first axis depends on it."""
    shapes = _compute_shapes(spec, _PLACEHOLDER_CLASS_COUNT, resolution, model_store)
    wider_shapes = _compute_shapes(spec, _PLACEHOLDER_CLASS_COUNT + 1, resolution, model_store)
    changed_keys = find_shape_mismatches(shapes, wider_shapes)
    return shapes, [key for key in changed_keys if shapes[key][1:] == wider_shapes[key][1:]]


def _resolve_pretrained_weights(spec: ModelSpec, resolution: int) -> InitialWeights:
    config = third_party.get_pretrained_config(spec)
    if not (config and config.checkpoint):
        raise WeightsError(f"{spec.name} has no published weights.")
    shapes, head_keys = _find_head_keys(spec, resolution, None)
    if resolution != config.resolution:
        native_shapes = _compute_shapes(spec, _PLACEHOLDER_CLASS_COUNT, config.resolution, None)
        resampled_keys = {"pos_embed"} if spec.source == "timm" else set()  # timm resamples it on load
        if set(find_shape_mismatches(shapes, native_shapes)) - resampled_keys:
            raise ResolutionError(f"The weights {config.checkpoint} do not fit images of {resolution} px.")
    if config.output_count == IMAGENET_CLASSES:
        # Some self-supervised checkpoints have a default 1,000-class head that was never trained.
        has_trained_head = "1k" in config.checkpoint.lower()
    else:
        has_trained_head = config.output_count > 0
    classes: list[str] | None = None if has_trained_head else []
    return InitialWeights(
        spec,
        resolution,
        config.checkpoint,
        config.output_count,
        head_keys,
        classes,
        (config.mean, config.std),
    )


def _get_default_normalization(spec: ModelSpec, output_count: int, class_count: int) -> Normalization | None:
    """Return the normalization for a file without provenance. None selects the dataset's statistics."""
    has_imagenet_head = output_count == IMAGENET_CLASSES != class_count
    if spec.family and not (spec.pretrained or has_imagenet_head):
        return None
    config = third_party.get_pretrained_config(spec)
    return (config.mean, config.std) if config else None


def _describe_provenance(provenance: Provenance) -> str:
    settings = provenance.model.model_dump_json(
        exclude_defaults=True, exclude={"weights", "mean", "deviation"}
    )
    return f"They come from a run of the model {settings} at {provenance.resolution} px."


def match_weights_file(
    file: Path, title: str, spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None
) -> InitialWeights:
    """Match the header of a safetensors `file` to the model. Raise `WeightsError` on a mismatch."""
    file_shapes, provenance = read_header(file)
    model_shapes, head_keys = _find_head_keys(spec, resolution, model_store)
    prefixes = find_key_prefixes(file_shapes, model_shapes)
    if len(prefixes) > 1:
        patterns = format_truncated_list(f"{prefix}*" for prefix in prefixes)
        raise WeightsError(
            f"The weights {title} contain several matching models, under {patterns}. Save only one."
        )
    [prefix] = prefixes
    omitted_keys = format_truncated_list(key[:100] for key in file_shapes if not key.startswith(prefix))
    notes = (
        [f"The weights are the file's {prefix}* tensors. Left out: {omitted_keys}."] if omitted_keys else []
    )
    file_keys = third_party.translate_keys(
        spec, {key.removeprefix(prefix): key for key in file_shapes if key.startswith(prefix)}
    )
    actual_shapes = {key: file_shapes[file_key] for key, file_key in file_keys.items()}
    output_count = next((actual_shapes[key][0] for key in head_keys if actual_shapes.get(key)), class_count)
    expected_shapes = model_shapes | {key: (output_count, *model_shapes[key][1:]) for key in head_keys}
    mismatch = describe_mismatch(expected_shapes, actual_shapes)
    if not mismatch and provenance and provenance.model.stem_downsampling != spec.stem_downsampling:
        mismatch = "Their stem downsampling differs."
    if mismatch:
        model_title = spec.model_copy(update={"weights": None}).title
        origin = [_describe_provenance(provenance)] if provenance else []
        raise WeightsError(
            " ".join([f"The weights {title} do not fit {model_title}.", *origin, *notes, mismatch])
        )
    normalization: Normalization | None
    if provenance:
        classes, normalization = provenance.classes, (provenance.mean, provenance.deviation)
    elif spec.source == "custom" and not spec.mean:
        raise NormalizationError(
            f"{title} does not record its input normalization. Specify the model's pixel mean and deviation: "
            "0 and 1 if it was trained on unnormalized pixels in [0, 1]."
        )
    else:
        classes, normalization = None, _get_default_normalization(spec, output_count, class_count)
    return InitialWeights(
        spec, resolution, title, output_count, head_keys, classes, normalization, file, file_keys, notes
    )


def resolve_run_weights(
    spec: ModelSpec, class_count: int, resolution: int, run_directory: Path, model_store: ModelStore | None
) -> InitialWeights:
    """Return the weights that a run saved. Raise if its custom model's code has changed since."""
    file = run_directory / WEIGHTS_FILE
    provenance = read_header(file)[1]
    saved_digest = provenance.code if provenance else None
    if saved_digest and saved_digest != compute_code_digest(spec.name, class_count, resolution, model_store):
        raise LayerSpectraError(
            f"The code of {spec.name} has changed since this run was trained, in its file or one that it "
            "imports, so new results would be inconsistent with the existing ones. Restore the code, or "
            "upload this run's weights and start a new run."
        )
    return match_weights_file(file, "of this run", spec, class_count, resolution, model_store)


def _find_upload(weights_id: str, model_store: ModelStore | None) -> tuple[Path, str]:
    """Return the file and the title of uploaded weights."""
    if model_store:
        for info in model_store.list_weights():
            if info.id == weights_id:
                return model_store.get_weights_file(weights_id), f"{info.name} ({info.id})"
    raise WeightsError(f"There are no uploaded weights with the id {weights_id}. They may have been deleted.")


def resolve_initial_weights(
    spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None
) -> InitialWeights | None:
    """Return the uploaded or pretrained weights of `spec`, or None for random initialization.

    A truncated model also accepts the weights of the full model, or of one that was truncated later.
    """
    if spec.weights:
        file, title = _find_upload(spec.weights, model_store)
        source_spec = spec.model_copy(update={"cut_after": spec.cut_after and _infer_file_cut(file, spec)})
        weights = match_weights_file(file, title, source_spec, class_count, resolution, model_store)
    elif spec.pretrained:
        source_spec = spec.model_copy(update={"cut_after": None})
        weights = _resolve_pretrained_weights(source_spec, resolution)
    else:
        return None
    if source_spec.cut_after == spec.cut_after:
        return weights
    if source_spec.cut_after:
        required, available = (
            _exclude_cut_head(_compute_shapes(model_spec, _PLACEHOLDER_CLASS_COUNT, resolution, model_store))
            for model_spec in (spec, source_spec)
        )
        if not required.keys() <= available.keys():
            raise WeightsError(
                f"The weights {weights.title} end after {source_spec.cut_after}, so they lack the layers "
                f"up to {spec.cut_after}. Cut there, or earlier."
            )
    return replace(weights, classes=[], needs_new_head=True)


def _infer_file_cut(file: Path, spec: ModelSpec) -> str | None:
    """Return the `cut_after` that `file` was saved with. Without provenance, assume that of `spec`."""
    file_shapes, provenance = read_header(file)
    if provenance and provenance.model.name == spec.name:
        return provenance.model.cut_after
    return spec.cut_after if any(f"{CUT_HEAD_NAME}." in key for key in file_shapes) else None


def get_trained_resolution(spec: ModelSpec, model_store: ModelStore | None) -> int | None:
    """Return the resolution at which the initial weights were trained, if it is known."""
    if spec.weights and (provenance := read_header(_find_upload(spec.weights, model_store)[0])[1]):
        return provenance.resolution
    config = third_party.get_pretrained_config(spec) if spec.pretrained else None
    return config.resolution if config else None
