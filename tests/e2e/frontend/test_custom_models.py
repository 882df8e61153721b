"""Custom models and uploaded weights, from the form to a run."""

import pytest
import torch
from playwright.sync_api import expect

from layerspectra.client import ApiError
from tests.support.browser import select_file
from tests.support.installation import ALL_ANALYSES_DISABLED
from tests.support.page_queries import get_input

MODEL_SOURCE = """
from torch import nn
def build(classes, resolution):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4 * (resolution - 2) ** 2, classes))
"""


@pytest.fixture
def custom_model(running_server):
    (directory := running_server.home / "models").mkdir(exist_ok=True)
    (directory / "flat.py").write_text(MODEL_SOURCE)
    yield directory / "flat.py"
    (directory / "flat.py").unlink()


def test_uploaded_weights_reproduce_the_accuracy(open_page, running_server, custom_model, tmp_path):
    spec = {
        "model": {"name": "custom:flat"},
        "data": {"name": "digits", "resolution": 8},
        "analyses": ALL_ANALYSES_DISABLED,
    }
    trained = running_server.wait_for_results(
        running_server.client.submit(spec | {"training": {"epochs": 3, "learning_rate": 0.01}}).id
    )
    file = running_server.client.download_weights(trained.id, tmp_path / "<b>flat.safetensors")

    page = open_page("/new")
    for search, name in (("resnet18.a1", "timm:resnet18.a1_in1k"), ("flat", "custom:flat")):
        get_input(page, "Model").fill(search)
        page.get_by_role("option", name=name, exact=True).click()
    expect(get_input(page, "Width divisor")).to_have_value("1")
    select_file(page, page.get_by_role("button", name="Upload weights"), file)
    expect(page.locator("#preview")).to_contain_text("at 8 px")
    get_input(page, "Epochs").fill("0")
    page.get_by_role("button", name="Start run").click()
    page.wait_for_url("**/runs/*")
    evaluated = running_server.wait_for_results(page.url.rpartition("/")[2])
    assert evaluated.test_accuracy == trained.test_accuracy > 0.8
    assert evaluated.spec.name == "custom:flat (uploaded weights) on Digits, 8 px"


def test_invalid_model_is_rejected_by_field_and_source_edits_need_no_restart(
    running_server, custom_model, tmp_path
):
    state = {"0.weight": torch.ones(4, 3, 3, 3), "0.bias": torch.ones(4)}
    torch.save(state | {"2.weight": torch.ones(10, 144), "2.bias": torch.ones(10)}, tmp_path / "plain.pt")
    weights_id = running_server.client.upload_weights(tmp_path / "plain.pt").id
    for model, resolution, path in (
        ({"name": "custom:flat", "weights": weights_id}, 8, "model.mean"),
        ({"name": "timm:resnet_18"}, 32, "model.name"),
        ({"name": "timm:hf-hub:timm/resnet18"}, 32, "model.name"),
        ({"name": "custom:../flat"}, 32, "model.name"),
        ({"name": "external:Mine"}, 32, "model.name"),
        ({"name": "torchvision:alexnet"}, 32, "data.resolution"),
        ({"name": "custom:flat", "weights": "0" * 16}, 8, "model.weights"),
    ):
        with pytest.raises(ApiError) as error:
            running_server.client.submit(
                {"model": model, "data": {"name": "digits", "resolution": resolution}}
            )
        assert (error.value.status, list(error.value.fields)) == (422, [path])
    running_server.client.delete_weights(weights_id)
    assert running_server.client.preview({"name": "custom:flat"}, 8).main_layers[0].width == 4
    custom_model.write_text(MODEL_SOURCE.replace("4", "12"))
    assert running_server.client.preview({"name": "custom:flat"}, 8).main_layers[0].width == 12
