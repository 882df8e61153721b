"""Expansion and validation of sweeps, including the presets."""

import pytest
from pydantic import ValidationError

from layerspectra.presets import get_presets
from layerspectra.schemas.api import Group
from layerspectra.spec import Sweep, get_field_errors
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra.spec.sweep import format_setting
from tests.support.plugins import example_plugin  # noqa: F401

SHARED_SPEC = {"model": {"name": "vgg16"}, "data": {"name": "digits"}}
AVAILABLE_DATASETS = {name: info.model_copy(update={"needs_copy": False}) for name, info in DATASETS.items()}


def test_sweep_expands_to_cartesian_product():
    sweep = Sweep(
        spec={"data": {"name": "digits"}, "training": {"batch_size": 32}},
        vary={"model.name": ["vgg11", "resnet18"], "data.resolution": [32, 64], "training.seed": [0, 7]},
        per_model={"vgg11": {"training.batch_size": 16}},
    )
    runs = sweep.expand_specs(DATASETS)
    assert sweep.run_count == len(runs) == 8
    assert [(run.name, run.training.batch_size) for run in runs[3:5]] == [
        ("VGG11 on Digits, 64 px, seed 7", 16),
        ("ResNet18 on Digits, 32 px, seed 0", 32),
    ]
    assert sweep.get_group_name(runs) == "VGG11 on Digits, 32 px, seed 0, and 7 more"


def test_explicit_name_gets_suffix_within_length_limit():
    runs = Sweep(spec=SHARED_SPEC | {"name": "x" * 200}, vary={"model.width_divisor": [1, 2]}).expand_specs(
        DATASETS
    )
    assert [(len(run.name), run.name[-18:]) for run in runs] == [
        (200, f"x, width divisor {n}") for n in (1, 2)
    ]


@pytest.mark.parametrize(
    ("sweep", "path", "message"),
    [
        (
            {"vary": {"training.seed": [*range(77)], "data.resolution": [*range(32, 45)]}},
            "vary",
            "1,001 runs (77 × 13)",
        ),
        ({"vary": {"training.seeds": [0]}}, "vary", "Did you mean 'training.seed'"),
        ({"vary": {"seed": [0]}}, "vary", "Choose from: training.seed."),
        (
            {"vary": {"training.compression_weight": [0, 0.1]}},
            "vary.training.compression_weight",
            "no effect",
        ),
        ({"vary": {"training.step_factor": [0.1, 0.5]}}, "vary.training.step_factor", "no effect"),
        (
            {"vary": {"training.epochs": [0], "training.optimizer": ["adam", "sgd"]}},
            "vary.training.optimizer",
            "no effect",
        ),
        (
            {"vary": {"analyses.probes.enabled": [False], "analyses.probes.size": [1, 2]}},
            "vary.analyses.probes.size",
            "no effect",
        ),
        ({"vary": {"training.seed": []}}, "vary.training.seed", "at least one"),
        ({"vary": {"training.seed": [1, "1"]}}, "vary", "given twice"),
        ({"vary": {"data.resolution": [32, 16]}}, "vary.data.resolution", "16 px is too small for VGG16"),
        (
            {
                "spec": SHARED_SPEC | {"model": {"skips": False}},
                "vary": {"model.name": ["resnet18", "vgg11"]},
            },
            "spec.model.skips",
            "VGG11",
        ),
        (
            {"spec": SHARED_SPEC | {"training": 3}, "vary": {"training.seed": [0]}},
            "spec.training",
            "an object",
        ),
        ({"per_model": {"vgg16": {"training.epochs": -1}}}, "per_model.training.epochs", "greater than"),
        ({"per_model": {"vgg-16": {}}}, "per_model", "Did you mean 'vgg16'"),
    ],
)
def test_validation_error_has_sweep_field_path(sweep, path, message):
    with pytest.raises(ValidationError) as error_info:
        Sweep(**{"spec": SHARED_SPEC} | sweep).expand_specs(DATASETS)
    assert message in get_field_errors(error_info.value.errors())[path]


@pytest.mark.parametrize("name", get_presets())
def test_preset_expands_and_reduced_version_needs_no_local_dataset(name):
    full, reduced = get_presets()[name].full, get_presets()[name].reduced
    runs, reduced_runs = full.expand_specs(AVAILABLE_DATASETS), reduced.expand_specs(DATASETS)
    assert full.run_count == len(runs) >= len(reduced_runs) == reduced.run_count
    assert {run.analyses.enabled == runs[0].analyses.enabled for run in reduced_runs} == {True}


def test_presets_match_paper_settings():
    def expand_preset(name):
        return get_presets()[name].full.expand_specs(AVAILABLE_DATASETS)

    assert len(expand_preset("depth-and-width")) == 60  # B.1.4
    tables = [expand_preset(f"projection-{model}") for model in ("vgg11", "vgg13", "vgg19", "resnet18")]
    sizes = [(len(seeds), len(seeds[0].analyses.projection.deltas)) for seeds in tables]
    assert sizes == [(15, 27), (26, 24), (40, 23), (15, 24)]  # n and the rows of tables 9 to 12
    batches = {
        run.model.name: run.training.batch_size
        for run in expand_preset("vgg-collage") + expand_preset("resnet-collage")
    }
    assert batches == {"vgg11": 32, "vgg13": 32, "vgg16": 16, "vgg19": 16, "resnet18": 32, "resnet34": 16}
    assert [run.model.head for run in expand_preset("tail-kinds")] == ["two-layer", "linear", "linear"]
    training_spec = expand_preset("probe-ablation-32")[0].training
    assert (
        training_spec.optimizer,
        training_spec.epochs,
        training_spec.step_epochs,
        training_spec.step_factor,
    ) == ("sgd", 90, 30, 0.1)


def test_model_substituted_into_preset_gets_its_per_model_settings():
    sweep = get_presets()["projection-vgg13"].full.model_copy(
        update={"vary": {"model.name": ["vgg19", "resnet18"]}}
    )
    assert [run.model.head for run in sweep.expand_specs(DATASETS)] == ["two-layer", "linear"]


def test_non_finite_number_error_names_setting():
    with pytest.raises(ValueError, match=r"'spec\.training\.learning_rate' is not a finite number"):
        Sweep(spec={"training": {"learning_rate": float("nan")}})


@pytest.mark.usefixtures("example_plugin")
def test_sweep_can_vary_plugin_setting():
    runs = Sweep(spec=SHARED_SPEC, vary={"analyses.activation_norms.order": [1, 2]}).expand_specs(DATASETS)
    assert [run.analyses.activation_norms.order for run in runs] == [1, 2]
    assert len({run.name for run in runs}) == 2


def test_stored_group_opens_without_the_plugin_that_its_sweep_varies():
    path = "analyses.activation_norms.order"
    sweep = {"spec": SHARED_SPEC, "vary": {path: [1, 2]}}
    with pytest.raises(ValidationError, match="Unknown setting"):
        Sweep.model_validate(sweep)
    group = Group(id="a", name="a", sweep=sweep, created_at="2020-01-01T00:00:00", counts={}, revision=0)
    assert Group.model_validate_json(group.model_dump_json()).sweep.vary == {path: [1, 2]}
    assert format_setting(path, 2) == "order 2"
