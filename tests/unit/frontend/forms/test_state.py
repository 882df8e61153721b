"""Conversion between the form's state and sweeps."""

import json

import pytest

from layerspectra.presets import get_presets
from layerspectra.spec import RunSpec, Sweep
from layerspectra_frontend.forms.fields import FormError
from layerspectra_frontend.forms.state import (
    FormState,
    convert_to_sweep_errors,
    format_run_count,
    get_single_spec,
    parse_sweep_lists,
)
from layerspectra_frontend.pages.new_run.form import COMMON_SWEEP_LISTS, list_other_sweep_paths
from layerspectra_frontend.pages.new_run.page import DEFAULT_SWEEP
from tests.support.form_specs import AVAILABLE_DATASETS


def make_form(values, **options):
    return FormState(FormState.from_sweep(DEFAULT_SWEEP).values | values, **options)


@pytest.mark.parametrize("scale", ["full", "reduced"])
@pytest.mark.parametrize("name", get_presets())
def test_unedited_preset_submits_the_same_runs(name, scale):
    preset = getattr(get_presets()[name], scale)
    assert set(preset.vary) <= {*COMMON_SWEEP_LISTS, *list_other_sweep_paths()}
    submitted = json.loads(json.dumps(FormState.from_sweep(preset).to_sweep()))
    runs = preset.expand_specs(AVAILABLE_DATASETS)
    assert Sweep.model_validate(submitted).expand_specs(AVAILABLE_DATASETS) == runs
    assert submitted["name"] == preset.name
    if len(runs) == 1:
        assert [
            RunSpec.model_validate(get_single_spec(submitted)).resolve_defaults(AVAILABLE_DATASETS)
        ] == runs


def test_run_count_is_the_product_of_list_lengths():
    lists = {"model.name": ["vgg11", "vgg16"], "data.resolution": " ", "training.seed": "0-25"}
    assert format_run_count(parse_sweep_lists(lists)) == "52 runs (2 × 26)"
    assert format_run_count(parse_sweep_lists({})) == "1 run"
    assert format_run_count(parse_sweep_lists(lists | {"training.seed": "1-501"})).endswith(
        "but a sweep may have 1,000"
    )


def test_augmentation_is_default_empty_or_explicit():
    def submit_augmentation(control_value):
        return make_form({"data.augmentation": control_value}).to_sweep()["spec"]["data"].get("augmentation")

    assert [submit_augmentation([]), submit_augmentation(["none"]), submit_augmentation(["flip"])] == [
        None,
        [],
        ["flip"],
    ]
    with pytest.raises(FormError, match="not both"):
        submit_augmentation(["none", "flip"])


def test_single_spec_applies_lists_and_overrides_and_maps_errors_back():
    overrides = [("vgg11", "training.batch_size", 16), ("vgg16", "training.epochs", 1)]
    sweep = make_form({}, lists={"model.name": ["vgg11"]}, overrides=overrides).to_sweep()
    spec = RunSpec.model_validate(get_single_spec(sweep))
    assert (spec.model.name, spec.training.batch_size, spec.training.epochs) == ("vgg11", 16, 30)
    field_errors = dict.fromkeys(["model.name", "training.batch_size", "training.epochs"], "")
    assert list(convert_to_sweep_errors(field_errors, sweep)) == [
        "vary.model.name",
        "per_model.training.batch_size",
        "spec.training.epochs",
    ]


def test_scalar_normalization_fills_the_form():
    values = FormState.from_sweep(
        Sweep(spec={"model": {"name": "vgg11", "mean": 0, "deviation": 0.5}})
    ).values
    assert (values["model.mean"], values["model.deviation"]) == ("0", "0.5")
