"""Spec validation that builds the model in the inspector subprocess."""

import pytest
from pydantic import ValidationError

from layerspectra.presets import get_presets
from layerspectra.spec import RunSpec, get_field_errors
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra.spec.sweep import apply_settings
from layerspectra.subprocesses.inspector import validate_models


def resolve_spec(**settings):
    values = {"model.name": "vgg16", "data.name": "digits"} | settings
    return RunSpec.model_validate(apply_settings({}, values)).resolve_defaults(DATASETS)


def test_cut_inside_residual_block_is_rejected_at_submission():
    spec = resolve_spec(**{"model.name": "resnet18", "model.cut_after": "layer1.0.conv1"})
    with pytest.raises(ValidationError) as error_info:
        validate_models([spec], None, DATASETS)
    assert (
        "Cut after conv1 or layer1.0.conv2" in get_field_errors(error_info.value.errors())["model.cut_after"]
    )


def test_unknown_layer_error_suggests_closest_name():
    validate_models(
        [resolve_spec(**{"training.compressed_layer": "conv13", "model.width_divisor": 4})], None, DATASETS
    )
    with pytest.raises(ValidationError, match=r"VGG16 layer 'conv_7'.*mean 'conv7'"):
        validate_models([resolve_spec(**{"training.compressed_layer": "conv_7"})], None, DATASETS)


def test_every_preset_passes_model_checks():
    datasets = {name: info.model_copy(update={"needs_copy": False}) for name, info in DATASETS.items()}
    for preset in get_presets().values():
        validate_models(
            [*preset.full.expand_specs(datasets), *preset.reduced.expand_specs(DATASETS)], None, DATASETS
        )
