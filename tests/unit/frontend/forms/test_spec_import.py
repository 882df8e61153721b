"""Cloning runs, and importing and exporting spec files."""

import json

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.presets import get_presets
from layerspectra.spec import RunSpec, Sweep
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra_frontend.forms import spec_import
from layerspectra_frontend.forms.state import FormState, get_single_spec, validate_sweep
from tests.support.form_specs import (
    AVAILABLE_DATASETS,
    MINIMAL_SPEC,
    PHD_LAB_CONFIG,
    UNLABELED_SPEC,
    UNUSUAL_SPEC,
    resolve_form,
    resolve_spec,
)

EDITED_MODEL = {"name": "vgg16", "cut_after": "conv7", "widths": {"conv2": 8, "conv5": 24}}


def import_document(document):
    return spec_import.import_form(json.dumps(document).encode(), AVAILABLE_DATASETS)


def test_cut_and_widths_are_preserved_by_clone_and_sweep_import():
    spec = RunSpec(model=EDITED_MODEL, data={"name": "digits"}).resolve_defaults(DATASETS)
    form = spec_import.create_form_from_spec(spec, DATASETS)
    assert validate_sweep(form.to_sweep(), DATASETS) == [spec]
    swept = FormState(form.values, {"model.cut_after": "conv5, none", "training.seed": "0-1"}).to_sweep()
    runs = validate_sweep(spec_import.import_form(json.dumps(swept).encode(), DATASETS).to_sweep(), DATASETS)
    assert [(run.model.cut_after, run.model.widths) for run in runs] == [
        (cut, EDITED_MODEL["widths"]) for cut in ("conv5", "conv5", None, None)
    ]


def test_phd_lab_config_is_imported_only_if_it_has_one_sweep():
    runs = validate_sweep(
        spec_import.import_form(json.dumps(PHD_LAB_CONFIG).encode(), DATASETS).to_sweep(), DATASETS
    )
    assert [(run.model.name, run.model.width_divisor, run.model.head) for run in runs] == [
        ("vgg11", 4, "two-layer"),
        ("resnet18", 4, "linear"),
    ]
    with pytest.raises(LayerSpectraError, match="makes 2 sweeps"):
        spec_import.import_form(
            json.dumps(PHD_LAB_CONFIG | {"optimizer": ["lrs", "adam"]}).encode(), DATASETS
        )


def test_clone_resolves_to_the_original_spec():
    last_runs = [preset.reduced.expand_specs(AVAILABLE_DATASETS)[-1] for preset in get_presets().values()]
    for spec in [*map(resolve_spec, (MINIMAL_SPEC, UNLABELED_SPEC, UNUSUAL_SPEC)), *last_runs]:
        assert (
            resolve_spec(
                get_single_spec(spec_import.create_form_from_spec(spec, AVAILABLE_DATASETS).to_sweep())
            )
            == spec
        )


def test_clone_derives_name_and_augmentation_from_edits():
    values = spec_import.create_form_from_spec(resolve_spec(MINIMAL_SPEC), AVAILABLE_DATASETS).values
    (run,) = resolve_form(FormState(values | {"model.name": "vgg11", "data.name": "cifar10"}))
    assert (run.name, run.data.augmentation) == ("VGG11 on CIFAR-10, 32 px", ["crop", "flip"])


def test_clone_keeps_all_values_when_dataset_is_missing():
    spec = resolve_spec(UNLABELED_SPEC)
    assert resolve_spec(get_single_spec(spec_import.create_form_from_spec(spec, DATASETS).to_sweep())) == spec


@pytest.mark.parametrize("spec", [MINIMAL_SPEC, UNLABELED_SPEC, UNUSUAL_SPEC])
def test_spec_round_trips_through_import_and_export(spec):
    assert resolve_form(import_document(spec)) == [resolve_spec(spec)]
    name, text = spec_import.export_sweep(import_document(spec).to_sweep())
    assert (name, resolve_spec(json.loads(text))) == ("spec.json", resolve_spec(spec))


@pytest.mark.parametrize("name", ["tail-kinds", "downsampled-saturation", "stem", "imagenet"])
def test_sweep_round_trips_through_import_and_export(name):
    sweep = get_presets()[name].full
    form = spec_import.import_form(sweep.model_dump_json().encode(), DATASETS)
    file, text = spec_import.export_sweep(form.to_sweep())
    assert (
        resolve_form(form)
        == Sweep.model_validate_json(text).expand_specs(AVAILABLE_DATASETS)
        == sweep.expand_specs(AVAILABLE_DATASETS)
    )
    assert file == "sweep.json"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_import_accepts_windows_encodings_and_coerces_strings(encoding):
    spec = {"name": "größer", "model": {"name": " resnet18 ", "skips": "false"}, "data": {"name": "digits"}}
    text = json.dumps({"spec": spec, "vary": {"training.epochs": ["5", 6.0]}}, indent=2, ensure_ascii=False)
    runs = resolve_form(
        spec_import.import_form(text.replace("\n", "\r\n").encode(encoding), AVAILABLE_DATASETS)
    )
    assert [(run.name, run.model.skips) for run in runs] == [
        ("größer, epochs 5", False),
        ("größer, epochs 6", False),
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b" \n", "empty"),
        (b" " * 2**19 + b"{}", "over 512 KiB"),
        (b'{"model": {"name": "vgg11"},\n}', "Not valid JSON.*line"),
        (b'{"name": "a", "name": "b"}', "'name' is given twice"),
        ([MINIMAL_SPEC], "one JSON object"),
        (MINIMAL_SPEC | {"training": {"epoch": 3}}, "^training.epoch: .*Did you mean 'epochs'"),
        (MINIMAL_SPEC | {"data": {"name": "mine"}}, "^data.name: Unknown dataset 'mine'"),
        ({"spec": MINIMAL_SPEC, "vary": {"seed": [1]}}, "^vary: .*training.seed"),
        (
            {"spec": MINIMAL_SPEC, "vary": {"data.augmentation": [[], ["flip"]]}},
            "cannot vary data.augmentation",
        ),
        (
            {"spec": MINIMAL_SPEC, "per_model": {"resnet18": {"analyses.embedding.classes": 3}}},
            "cannot represent",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_is_rejected_with_a_specific_message(content, message):
    with pytest.raises(LayerSpectraError, match=message):
        spec_import.import_form(content, AVAILABLE_DATASETS) if isinstance(
            content, bytes
        ) else import_document(content)
