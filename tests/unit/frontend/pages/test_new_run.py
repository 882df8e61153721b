"""The new-run form's controls and preview."""

import json

import pytest
from plotly.io.json import to_json_plotly

from layerspectra.spec import iter_spec_fields
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra_frontend.forms.state import FormState, validate_sweep
from layerspectra_frontend.pages.new_run import preview
from layerspectra_frontend.pages.new_run.form import build_body
from layerspectra_frontend.pages.new_run.page import DEFAULT_SWEEP, create_form_for_dataset
from tests.support.form_specs import AVAILABLE_DATASETS


def test_every_spec_field_has_one_control():
    page = to_json_plotly(build_body(FormState.from_sweep(DEFAULT_SWEEP), {}))
    for path, _ in iter_spec_fields():
        key = json.dumps(path.replace(".", "/"))
        assert (
            sum(json.dumps(json.loads(page)).count(f'"{kind}": {key}') for kind in ("field", "switch")) == 1
        )


def test_preview_lists_each_model_despite_unrelated_errors():
    lists = {"model.name": ["vgg11", "resnet18"], "training.seed": "0,5"}
    form = FormState(
        FormState.from_sweep(DEFAULT_SWEEP).values | {"training.epochs": "ten"},
        lists,
        [("vgg11", "model.head", "two-layer")],
    )
    assert {
        name: run.model.head for name, run in preview.get_preview_specs(form, AVAILABLE_DATASETS).items()
    } == {
        "VGG11 ÷4 on Digits, 32 px": "two-layer",
        "ResNet18 ÷4 on Digits, 32 px": "linear",
    }


@pytest.mark.parametrize(("classes", "model"), [(10, "vgg16"), (0, "autoencoder")])
def test_default_form_for_dataset_is_valid(classes, model):
    info = DATASETS["digits"].model_copy(update={"name": "mine", "classes": classes})
    (spec,) = validate_sweep(create_form_for_dataset(info).to_sweep(), {"mine": info})
    assert (spec.model.name, spec.data.name) == (model, "mine")
