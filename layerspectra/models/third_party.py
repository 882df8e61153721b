"""Image classifiers from torchvision and timm. Both libraries are slow to import, so they load lazily."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
lazy import timm
lazy from torchvision import models

from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.spec import ModelSpec

# These models are built without their auxiliary heads, which only add a loss term. Their pretrained weights
# expect pixels in [-1, 1]; torchvision's `transform_input` converts ImageNet-normalized inputs to that range.
INCEPTIONS = ("googlenet", "inception_v3")
AUXILIARY_PREFIXES = ("aux1.", "aux2.", "AuxLogits.")
# Keys in torchvision's published files, which torchvision renames on load.
LEGACY_KEY_PATTERNS = {
    r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2.",
    r"(encoder_layer_\d+\.mlp)\.linear_1\.": r"\1.0.",
    r"(encoder_layer_\d+\.mlp)\.linear_2\.": r"\1.3.",
}


class PretrainedConfig(NamedTuple):
    """A library's default configuration for a model."""

    checkpoint: str | None  # None if the library has no weights for it
    resolution: int
    mean: list[float]
    std: list[float]
    output_count: int  # 0 for weights without a head


def list_library_models() -> list[str]:
    return [
        *(f"torchvision:{name}" for name in models.list_models(models)),
        *(f"timm:{name}" for name in sorted({*timm.list_models(), *timm.list_pretrained()})),
    ]


def _create_unknown_model_error(spec: ModelSpec) -> LayerSpectraError:
    names = [name.partition(":")[2] for name in list_library_models() if name.startswith(spec.source)]
    suggestions = get_close_matches(spec.unprefixed_name.lower(), names, n=5, cutoff=0)
    message = format_unknown_name("model", spec.name, [f"{spec.source}:{name}" for name in suggestions])
    return LayerSpectraError(message.removesuffix(".") + f", or {len(names) - len(suggestions):,} more.")


def _get_torchvision_weights(spec: ModelSpec) -> Any:
    """Return the `WeightsEnum` member for the name's tag. Raise if the model or the tag is unknown."""
    name, _, tag = spec.unprefixed_name.partition(".")
    if name not in models.list_models(models):
        raise _create_unknown_model_error(spec)
    weights_by_tag = models.get_model_weights(name).__members__
    if (tag or "DEFAULT") not in weights_by_tag:
        raise LayerSpectraError(format_unknown_name(f"weights of {name}", tag, weights_by_tag))
    return weights_by_tag[tag or "DEFAULT"]


def _get_timm_name(spec: ModelSpec) -> str | None:
    return spec.architecture.checkpoint if spec.source == "zoo" else spec.unprefixed_name


def _get_timm_config(spec: ModelSpec) -> Any:
    name = f"{_get_timm_name(spec)}"
    if not timm.is_model(name):
        raise _create_unknown_model_error(spec)
    try:
        return timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:  # the tag is unknown
        raise _create_unknown_model_error(spec) from error


def get_pretrained_config(spec: ModelSpec) -> PretrainedConfig | None:
    """Return the library's configuration, or None for a model that neither library provides."""
    if spec.source == "torchvision":
        weights, name = _get_torchvision_weights(spec), spec.unprefixed_name.partition(".")[0]
        transforms = weights.transforms()
        mean, std = ([0.5] * 3, [0.5] * 3) if name in INCEPTIONS else (transforms.mean, transforms.std)
        checkpoint, output_count = f"torchvision/{name}.{weights.name}", len(weights.meta["categories"])
        return PretrainedConfig(checkpoint, transforms.crop_size[0], mean, std, output_count)
    if spec.source == "custom" or not _get_timm_name(spec):
        return None
    config = _get_timm_config(spec)
    name = ".".join(filter(None, [config.architecture, config.tag]))
    return PretrainedConfig(
        f"timm/{name}" if config.has_weights else None,
        config.input_size[-1],
        list(config.mean),
        list(config.std),
        config.num_classes,
    )


def _get_timm_size_options(spec: ModelSpec, resolution: int) -> dict[str, Any]:
    config = _get_timm_config(spec)
    needs_resize = config.fixed_input_size and tuple(config.input_size[1:]) != (resolution, resolution)
    return {"img_size": resolution} if needs_resize else {}


def build_timm(spec: ModelSpec, class_count: int, resolution: int) -> nn.Module:
    options = _get_timm_size_options(spec, resolution)
    return timm.create_model(spec.unprefixed_name, num_classes=class_count, **options)


def build_torchvision(spec: ModelSpec, class_count: int, resolution: int) -> nn.Module:
    _get_torchvision_weights(spec)  # validates the name and the tag
    name = spec.unprefixed_name.partition(".")[0]
    options: dict[str, Any] = {}
    if name in INCEPTIONS:
        options = {"aux_logits": False, "init_weights": True}
    elif name.startswith("vit_"):
        options = {"image_size": resolution}
    elif name.startswith("maxvit_"):
        options = {"input_size": (resolution, resolution)}
    model: nn.Module = models.get_model(name, num_classes=class_count, **options)
    return model


def fetch_pretrained_weights(spec: ModelSpec, resolution: int) -> dict[str, Tensor]:
    """Return the pretrained state dict from the library's cache, downloading it if necessary."""
    config = get_pretrained_config(spec)
    assert config
    try:
        with torch.random.fork_rng([]):
            if spec.source == "torchvision":
                name = spec.unprefixed_name.partition(".")[0]
                model = models.get_model(name, weights=_get_torchvision_weights(spec), progress=False)
            else:
                options = _get_timm_size_options(spec, resolution)
                model = timm.create_model(f"{_get_timm_name(spec)}", pretrained=True, **options)
    except Exception as error:  # the download clients raise many exception types
        reason = str(error).strip().partition("\n")[0]
        raise LayerSpectraError(f"The weights {config.checkpoint} could not be fetched: {reason}") from error
    return dict(model.state_dict())


def translate_keys(spec: ModelSpec, file_keys: Mapping[str, str]) -> dict[str, str]:
    """Drop auxiliary heads from a {model key: file key} mapping, and update torchvision's legacy keys."""
    if spec.source not in ("torchvision", "timm"):
        return dict(file_keys)
    translated = {
        key: file_key for key, file_key in file_keys.items() if not key.startswith(AUXILIARY_PREFIXES)
    }
    for pattern, replacement in LEGACY_KEY_PATTERNS.items():
        translated = {re.sub(pattern, replacement, key): file_key for key, file_key in translated.items()}
    return translated
