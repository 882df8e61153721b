"""Models from torchvision and timm, without downloads."""

import pytest
import torch
import torchvision

from layerspectra.errors import LayerSpectraError
from layerspectra.models.factory import build_model
from layerspectra.models.initial_weights import resolve_initial_weights
from layerspectra.models.inspection import choose_default_resolution, inspect_model
from layerspectra.spec import ModelSpec, RunSpec
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support.custom_models import CUSTOM, upload_checkpoint


@pytest.mark.parametrize(
    ("model", "epochs", "title"),
    [
        ({"name": "timm:resnet18.a1_in1k"}, 0, "timm:resnet18.a1_in1k (untrained)"),
        ({"name": "timm:resnet18.a1_in1k"}, 1, "timm:resnet18.a1_in1k (from scratch)"),
        ({"name": "timm:resnet18", "pretrained": True}, 0, "timm:resnet18 (pretrained)"),
        (CUSTOM, 0, "custom:tiny (untrained)"),
        (CUSTOM, 1, "custom:tiny"),
    ],
)
def test_default_run_name_indicates_random_weights(model, epochs, title):
    assert (
        RunSpec(model=model, data={"name": "digits", "resolution": 8}, training={"epochs": epochs})
        .resolve_defaults(DATASETS)
        .name
        == f"{title} on Digits, 8 px"
    )


@pytest.mark.parametrize(
    ("model", "resolution", "message"),
    [
        ({"name": "timm:resnet_18"}, 32, "Did you mean 'timm:resnet18'"),
        ({"name": "timm:resnet18.a1_1k"}, 32, "Did you mean 'timm:resnet18.a1_in1k'"),
        ({"name": "torchvision:fasterrcnn_resnet50_fpn"}, 32, "Unknown model"),
        ({"name": "torchvision:alexnet"}, 32, "designed for 224 px"),
        ({"name": "torchvision:vit_b_32"}, 48, "cannot be built for 48 px"),
        ({"name": "torchvision:vit_b_32", "pretrained": True}, 64, "do not fit images of 64 px"),
        ({"name": "custom:tiny2"}, 32, "Did you mean 'custom:tiny'"),
    ],
)
def test_inspection_rejects_unknown_model_or_unsupported_resolution(model_store, model, resolution, message):
    with pytest.raises(LayerSpectraError, match=message):
        inspect_model(ModelSpec(**model), resolution, 10, model_store)


@pytest.mark.parametrize("name", ["torchvision:regnet_x_400mf", "timm:swinv2_cr_tiny_224"])
def test_model_that_computes_tensors_during_construction_can_be_inspected(name):
    assert inspect_model(ModelSpec(name=name), 224, 10).layers[-1].width == 10


def test_default_resolution_is_supported_by_model():
    models = [("torchvision:resnet18", False), ("torchvision:alexnet", False), ("timm:inception_v3", True)]
    sizes = [
        choose_default_resolution(ModelSpec(name=name, pretrained=pretrained), 32, 10)
        for name, pretrained in models
    ]
    assert sizes == [32, 224, 299]


@torch.no_grad()
def test_googlenet_without_auxiliary_heads_matches_torchvision(model_store):
    """The reference has random weights, but torchvision's pretrained configuration."""
    reference = torchvision.models.googlenet(init_weights=False, transform_input=True)
    pixels = torch.rand(4, 3, 64, 64)
    normalize = torchvision.transforms.functional.normalize
    images = normalize(pixels, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    torch.optim.swa_utils.update_bn([images], reference)
    spec = ModelSpec(
        name="torchvision:googlenet", weights=upload_checkpoint(model_store, reference.state_dict())
    )
    model, weights = build_model(spec, 2, 64), resolve_initial_weights(spec, 2, 64, model_store)
    weights.load_into(model, weights.find_head_rows(["n03877845", "n11939491"]))
    logits = model.eval()(normalize(pixels, *weights.normalization))
    torch.testing.assert_close(logits, reference.eval()(images)[:, [698, 985]], rtol=0, atol=1e-3)


@torch.no_grad()
def test_torchvision_weights_load_into_convolutional_head(monkeypatch):
    """Replaces the download with random weights."""
    reference, images = torchvision.models.squeezenet1_1().eval(), torch.randn(2, 3, 64, 64)
    monkeypatch.setattr(
        torchvision.models.WeightsEnum, "get_state_dict", lambda *_, **__: reference.state_dict()
    )
    spec = ModelSpec(name="torchvision:squeezenet1_1", pretrained=True)
    model, weights = build_model(spec, 3, 64).eval(), resolve_initial_weights(spec, 3, 64, None)
    weights.load_into(model, [7, 3, 999])
    torch.testing.assert_close(model(images), reference(images)[:, [7, 3, 999]])
    assert weights.title == "torchvision/squeezenet1_1.IMAGENET1K_V1"
    assert weights.normalization == ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
