"""Validation and default resolution of `RunSpec`."""

import pytest
from pydantic import ValidationError

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import AnalysesSpec, RunSpec, get_field_errors, parse_json
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra.spec.sweep import apply_settings

KNOWN_DATASETS = DATASETS | {
    "photos": DATASETS["cifar10"].model_copy(update={"title": "photos", "classes": 0, "side": 100})
}


def resolve_spec(**settings):
    values = {"model.name": "vgg16", "data.name": "digits"} | settings
    return RunSpec.model_validate(apply_settings({}, values)).resolve_defaults(KNOWN_DATASETS)


@pytest.mark.parametrize(
    ("name", "augmentation"), [("digits", []), ("mnist", []), ("cifar10", ["crop", "flip"])]
)
def test_dataset_supplies_defaults_for_minimal_spec(name, augmentation):
    spec = resolve_spec(**{"data.name": name})
    assert (spec.data.resolution, spec.data.augmentation) == (32, augmentation)
    assert spec.analyses.enabled == ["saturation", "effective_dimension", "probes", "similarity", "advice"]
    assert RunSpec.model_validate_json(spec.model_dump_json()).resolve_defaults(DATASETS) == spec


def test_augmentation_can_be_disabled():
    assert resolve_spec(**{"data.name": "cifar10", "data.augmentation": []}).data.augmentation == []


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("model.name", "VGG-16", "Did you mean 'vgg16'"),
        ("data.name", "cifar-10", "Did you mean 'cifar10'"),
        ("training.epoch", 3, "Did you mean 'epochs'"),
        ("analysis", 1, "Did you mean 'analyses'"),
        ("data.resolution", 31, "31 px is too small for VGG16"),
        ("data.resolution", 5000, "less than or equal to 1024"),
        ("model.width_divisor", 32, "up to 16"),
        ("data.train_images", 2000, "only 1,437"),
        ("data.test_images", 5, "each of the 10 classes"),
        ("data.train_images", "1.000", "digits only"),
        ("data.augmentation", ["rotate"], "'rotation' or 'flip'"),
        ("training.epochs", True, "not true or false"),
        ("training.learning_rate", float("nan"), "finite"),
        ("analyses.saturation.delta", 99, "less than or equal to 1"),
        ("training", "fast", "an object, with keys from: epochs"),
        ("model.skips", False, "only a ResNet"),
        ("model.widths", {"conv14": 8}, "Did you mean 'conv4'"),
        ("model.widths", {"conv1": 0}, "conv1 takes a width from 1 to 64"),
        ("model.widths", {"conv1": 65}, "conv1 takes a width from 1 to 64"),
        ("model.cut_after", " ", "at least 1"),
        ("analyses.projection.layers", ["encoding"], "Only the autoencoder"),
        ("analyses.projection.deltas", [0.9, 99], "less than or equal to 1"),
        ("analyses.probe_ablation.sizes", [], "at least 1 item"),
        ("analyses.embedding.images_per_class", 5000, "up to 10,000 images"),
        ("data.name", "imagenet", "datasets add imagenet PATH"),
        ("name", "two\nlines", "one line"),
    ],
)
def test_validation_error_names_field_and_reason(path, value, message):
    with pytest.raises(ValidationError) as error_info:
        resolve_spec(**{path: value})
    field_errors = get_field_errors(error_info.value.errors())
    assert list(field_errors) == [path]
    assert message in field_errors[path]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parse_json_detects_encoding(encoding):
    assert parse_json('{\r\n\t"name": "café"}\r\n'.encode(encoding)) == {"name": "café"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": 1, "a": 2}', "'a' is given twice"),
        (b'{\n"a": 1,}', "line 2"),
        (b"[" * 100_000, "Not valid JSON"),
    ],
    ids=["repeated key", "trailing comma", "too deep"],
)
def test_parse_json_rejects_duplicate_keys_and_invalid_json(content, message):
    with pytest.raises(LayerSpectraError, match=message):
        parse_json(content)


AUTOENCODER = {"model.name": "autoencoder", "data.name": "photos"}
PRETRAINED = {"model.pretrained": True, "training.epochs": 0}


@pytest.mark.parametrize(
    ("base_settings", "path", "value", "message"),
    [
        (AUTOENCODER, "analyses.probes.enabled", True, "needs labels, and photos has none"),
        (AUTOENCODER, "analyses.embedding.enabled", True, "needs labels"),
        (AUTOENCODER, "model.name", "vgg16", "A classifier needs labels"),
        (AUTOENCODER, "data.resolution", 36, "a multiple of 8 px"),
        (AUTOENCODER, "model.pretrained", True, "no published weights"),
        (AUTOENCODER, "model.head", "two-layer", "only a VGG"),
        (PRETRAINED, "model.width_divisor", 2, "as it was published"),
        (PRETRAINED, "analyses.projection.enabled", True, "its WordNet ids"),
        (PRETRAINED, "analyses.dimension_by_epoch.enabled", True, "no training to follow"),
        (PRETRAINED, "training.compressed_layer", "conv1", "zero epochs"),
        ({"training.optimizer": "nesterov"}, "training.momentum", 0, "above 0"),
        ({"training.compressed_layer": "conv1"}, "training.batch_size", 8, "several images of a class"),
        ({"model.name": "mlp12"}, "analyses.probe_ablation.enabled", True, "no feature maps"),
        (
            {"training.compressed_layer": "fc", "training.compression_weight": 2},
            "training.compressed_layer",
            None,
            "without a layer",
        ),
        ({"model.name": "mlp12"}, "analyses.projection.layers", ["convolutions"], "no convolutions"),
    ],
)
def test_incompatible_settings_are_rejected(base_settings, path, value, message):
    resolve_spec(**base_settings)
    with pytest.raises(ValidationError) as error_info:
        resolve_spec(**base_settings | {path: value})
    assert message in get_field_errors(error_info.value.errors())[path]


def test_defaults_depend_on_model_and_dataset():
    spec = resolve_spec(**AUTOENCODER, **{"analyses.projection": {}, "training.optimizer": "adamw"})
    assert spec.analyses.enabled == ["saturation", "similarity", "advice", "projection"]
    assert spec.analyses.projection.layers == ["convolutions", "encoding"]
    assert (spec.data.resolution, spec.training.weight_decay) == (96, 0.01)
    assert RunSpec.model_validate_json(spec.model_dump_json()).resolve_defaults(KNOWN_DATASETS) == spec
    assert resolve_spec(**PRETRAINED).data.resolution == 224


def test_with_analyses_preserves_other_settings_and_requires_replace_flag():
    spec = resolve_spec(**{"analyses.probes.size": 2})
    added = spec.with_analyses(AnalysesSpec(projection={"deltas": [0.5]}), False, KNOWN_DATASETS)
    assert added == resolve_spec(**{"analyses.probes.size": 2, "analyses.projection.deltas": [0.5]})
    assert (
        spec.with_analyses(AnalysesSpec(probes={"size": 3}), True, KNOWN_DATASETS).analyses.probes.size == 3
    )
    for requested, message in (
        ({"probes": {}}, "already"),
        ({"dimension_by_epoch": {}}, "new run"),
        ({}, "Name an"),
    ):
        with pytest.raises(ValidationError, match=message):
            spec.with_analyses(AnalysesSpec(**requested), False, KNOWN_DATASETS)


@pytest.mark.parametrize(
    ("analyses", "expected"), [({}, []), ({"saturation": {}, "projection": {}}, ["saturation", "projection"])]
)
def test_requested_analyses_survive_a_json_round_trip(analyses, expected):
    spec = RunSpec(model={"name": "autoencoder"}, data={"name": "photos"}, analyses=analyses)
    parsed = RunSpec.model_validate_json(spec.model_dump_json())
    assert spec.analyses.requested == parsed.analyses.requested == expected
    assert parsed.resolve_defaults(KNOWN_DATASETS) == spec.resolve_defaults(KNOWN_DATASETS)


def test_json_of_resolved_and_external_specs_has_every_section():
    external = RunSpec(model={"name": "external:Net"}, data={"name": "mine"})
    for spec in (resolve_spec(), external):
        assert set(spec.model_dump(mode="json")["analyses"]) == set(AnalysesSpec.model_fields)
