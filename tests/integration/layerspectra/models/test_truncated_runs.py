"""Saved and pretrained weights in models with `cut_after`."""

from copy import deepcopy

import pytest
import timm
import torch
from pydantic import ValidationError

from layerspectra.models.factory import build_model
from layerspectra.models.initial_weights import WeightsError, resolve_initial_weights
from layerspectra.models.inspection import describe_model
from layerspectra.models.model_store import ModelStore
from layerspectra.models.weight_files import store_upload
from layerspectra.record import WEIGHTS_FILE
from layerspectra.spec import ModelSpec, RunSpec
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support.experiments import DEVICES, run_added_analyses, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED

RESNET = {"name": "resnet18", "width_divisor": 8}


def make_spec(model, epochs):
    data = {"name": "digits", "resolution": 32, "train_images": 100, "test_images": 50}
    return {
        "model": model,
        "data": data,
        "training": {"epochs": epochs, "batch_size": 20},
        "analyses": ALL_ANALYSES_DISABLED,
    }


@pytest.mark.parametrize("device", DEVICES)
def test_run_weights_load_into_same_or_earlier_cut(tmp_path, device):
    model_store, model = (
        ModelStore(tmp_path / "models", tmp_path / "weights"),
        RESNET | {"cut_after": "layer2.0.conv2"},
    )
    trained, weights = run_spec(tmp_path, make_spec(model, 1), device)
    assert {key.partition(".")[0] for key in weights} == {"conv1", "bn1", "layer1", "layer2", "cut_head"}
    model |= {"weights": store_upload(tmp_path / WEIGHTS_FILE, "run", model_store).id}
    reloaded, _ = run_spec(tmp_path, make_spec(model, 0), device, model_store=model_store)
    assert reloaded.test_loss == pytest.approx(trained.test_loss, rel=1e-4)

    earlier_cut, earlier_weights = run_spec(
        tmp_path, make_spec(model | {"cut_after": "conv1"}, 0), device, model_store=model_store
    )
    assert torch.equal(earlier_weights["conv1.weight"], weights["conv1.weight"])
    assert (earlier_cut.test_accuracy, earlier_cut.test_loss) == (None, None)
    assert "new head, which has not been trained" in earlier_cut.setup.no_accuracy
    assert (
        run_added_analyses(tmp_path, earlier_cut, device, model_store, saturation={}).evaluation.test_accuracy
        is None
    )
    for layer, has_note in (("conv1", False), ("layer2.0.conv2", True)):
        notes = describe_model(ModelSpec(**model | {"cut_after": layer}), 32, 7, model_store, False)[0].notes
        assert ("The weights' head has 10 classes, not 7." in notes) == has_note
    for layer, message in (("layer3.0.conv2", "end after layer2.0.conv2"), (None, "cut_after")):
        with pytest.raises(WeightsError, match=message):
            resolve_initial_weights(ModelSpec(**model | {"cut_after": layer}), 10, 32, model_store)


@pytest.mark.parametrize("name", ["resnet18", "timm:resnet18.a1_in1k"])
def test_pretrained_weights_load_into_all_but_new_head(name):
    settings = {"name": name, "pretrained": True, "cut_after": "layer2.0.conv2"}
    model, weights = (
        build_model(ModelSpec(**settings), 10, 32),
        resolve_initial_weights(ModelSpec(**settings), 10, 32, None),
    )
    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    expected |= deepcopy(model.cut_head.state_dict(prefix="cut_head."))
    assert weights.find_head_rows(["n03877845 palace"]) is None  # although it is an ImageNet class
    weights.load_into(model, None)
    torch.testing.assert_close(model.state_dict(), {key: expected[key] for key in model.state_dict()})

    spec = make_spec(settings, 0) | {"analyses": {"projection": {}}}
    with pytest.raises(ValidationError, match="new head gives none"):
        RunSpec(**spec).resolve_defaults(DATASETS)
