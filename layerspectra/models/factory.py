"""Builds the model that a spec names. Built-in variants are rows of `spec.model_catalog.MODELS`."""

from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.trace import trace_graph
from layerspectra.models.autoencoder import build_autoencoder
from layerspectra.models.custom import build_custom
from layerspectra.models.densenet import build_densenet
from layerspectra.models.mlp import build_mlp
from layerspectra.models.model_store import ModelStore
from layerspectra.models.resnet import build_resnet
from layerspectra.models.third_party import build_timm, build_torchvision
from layerspectra.models.truncation import truncate_model
from layerspectra.models.vgg import build_vgg
from layerspectra.spec import ModelSpec


class ResolutionError(LayerSpectraError):
    """The model or its weights do not support the requested resolution."""


def build_model(
    spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None = None
) -> nn.Module:
    """Build an untrained model for RGB images, initialized from torch's global random generator."""
    return _apply_cut(_build_full_model(spec, class_count, resolution, model_store), spec, resolution)


def _apply_cut(model: nn.Module, spec: ModelSpec, resolution: int) -> nn.Module:
    """Truncate the full `model`, so that the retained layers have the same initial weights as in it."""
    if not spec.cut_after:
        return model
    try:
        graph = trace_graph(model, resolution)
    except LayerSpectraError as error:
        raise ResolutionError(f"{str(error).removesuffix('.')}.") from error
    return truncate_model(model, graph, spec.cut_after)


def _build_full_model(
    spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None = None
) -> nn.Module:
    if spec.source == "external":
        raise LayerSpectraError(f"{spec.title} was measured elsewhere, so it cannot be built here.")
    if spec.source == "custom":
        return build_custom(spec.name, class_count, resolution, model_store)
    if spec.source != "zoo":
        try:
            return (build_timm if spec.source == "timm" else build_torchvision)(spec, class_count, resolution)
        except LayerSpectraError:
            raise
        except (AssertionError, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise ResolutionError(f"{spec.name} cannot be built for {resolution} px ({error!r}).") from error
    match spec.architecture.family:
        case "vgg":
            return build_vgg(spec, class_count)
        case "resnet":
            return build_resnet(spec, class_count)
        case "densenet":
            return build_densenet(spec, class_count)
        case "mlp":
            return build_mlp(spec, class_count, 3 * resolution**2)
        case "autoencoder":
            return build_autoencoder(spec, resolution)


def _move_parameter_to_meta(_module: nn.Module, _name: str, parameter: nn.Parameter) -> Any:
    return parameter if parameter.is_meta else nn.Parameter(parameter.to("meta"), parameter.requires_grad)


def build_meta_model(
    spec: ModelSpec, class_count: int, resolution: int, model_store: ModelStore | None = None
) -> nn.Module:
    """Build the model on the `meta` device, without allocating weights. Fall back to `build_model`."""
    if spec.family:
        with torch.device("meta"):
            model = _build_full_model(spec, class_count, resolution)
        return _apply_cut(model, spec, resolution)
    if spec.source != "custom":
        # torchvision and timm compute widths and indices with real tensors, so only parameters can be meta.
        with suppress(ResolutionError):
            with register_module_parameter_registration_hook(_move_parameter_to_meta):
                model = _build_full_model(spec, class_count, resolution).to("meta")
            return _apply_cut(model, spec, resolution)
    return build_model(spec, class_count, resolution, model_store)
