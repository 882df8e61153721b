"""Form values that depend on the selected model and dataset."""

import pytest

from layerspectra.presets import get_presets
from layerspectra_frontend.forms import constraints
from layerspectra_frontend.forms.state import FormState
from layerspectra_frontend.pages.new_run.page import DEFAULT_SWEEP
from tests.support.form_specs import AVAILABLE_DATASETS, resolve_form


def apply_edits(sweep, *changes):
    """Return the form's values and constraint messages after applying `changes` in order."""
    values, replaced_values, reasons = FormState.from_sweep(sweep).values, {}, []
    for path, value in changes:
        values = values | {path: value}
        if path in constraints.TRIGGER_PATHS:
            result = constraints.apply_constraints(
                values, replaced_values, AVAILABLE_DATASETS[values["data.name"]], path == "model.name"
            )
            values, replaced_values, reasons = values | result.values, result.replaced_values, result.reasons
    return values, reasons


@pytest.mark.parametrize(
    ("changes", "divisor"),
    [
        ([("model.pretrained", True)], 1),
        ([("model.pretrained", True), ("model.pretrained", False)], 4),
        ([("model.name", "autoencoder"), ("data.name", "mnist")], 1),
        ([("model.name", "autoencoder"), ("model.name", "vgg11")], 4),
        ([("model.width_divisor", "2"), ("model.name", "autoencoder")], 2),
        ([("model.name", "autoencoder"), ("model.width_divisor", "4"), ("data.name", "mnist")], 4),
    ],
)
def test_width_divisor_is_reset_for_models_that_require_full_width(changes, divisor):
    values, reasons = apply_edits(DEFAULT_SWEEP, *changes)
    assert resolve_form(FormState(values))[0].model.width_divisor == divisor
    assert bool(reasons) == (divisor == 1)


def test_image_counts_are_cleared_for_small_dataset_and_restored():
    reduced = get_presets()["stem"].reduced
    values, reasons = apply_edits(reduced, ("data.name", "digits"))
    assert resolve_form(FormState(values))[0].data.train_images is None
    assert reasons[0] == "All 1,437 training images of Digits are used, instead of 10,000."
    values, reasons = apply_edits(reduced, ("data.name", "digits"), ("data.name", "mnist"))
    assert (values["data.train_images"], values["data.test_images"], reasons) == ("10000", "5000", [])
