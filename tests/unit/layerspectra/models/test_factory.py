import pytest
import torch
import torchvision

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.trace import trace_graph
from layerspectra.models.factory import build_model
from layerspectra.models.inspection import inspect_model
from layerspectra.spec import ModelSpec
from layerspectra.spec.model_catalog import MODELS


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "vgg11", "vgg13", "vgg16", "vgg19"])
@torch.no_grad()
def test_resnet_and_vgg_outputs_match_torchvision(name):
    model, images = build_model(ModelSpec(name=name), 10, 32), torch.randn(3, 3, 32, 32)
    if name.startswith("resnet"):
        reference = torchvision.models.get_model(name, num_classes=10)
        reference.load_state_dict(model.state_dict())
    else:
        vgg = torchvision.models.vgg
        features = vgg.make_layers(vgg.cfgs[{"11": "A", "13": "B", "16": "D", "19": "E"}[name[3:]]], True)
        reference = torch.nn.Sequential(features, torch.nn.Flatten(), torch.nn.Linear(512, 10))
        reference.load_state_dict(dict(zip(reference.state_dict(), model.state_dict().values(), strict=True)))
    torch.testing.assert_close(model(images), reference(images))


@pytest.mark.parametrize(
    ("name", "border", "border_by_max"),
    [
        ("vgg11", "conv6", "conv6"),
        ("vgg13", "conv7", "conv7"),
        ("vgg16", "conv8", "conv8"),
        ("vgg19", "conv8", "conv8"),
        ("resnet18", "layer3.1.conv2", "layer1.1.conv2"),
        ("resnet34", "layer3.1.conv2", "layer1.1.conv2"),
        ("mlp12", None, None),
    ],
)
def test_border_layer_at_32_pixels(name, border, border_by_max):
    results = inspect_model(ModelSpec(name=name), 32, 10)
    assert (results.border_layer, results.border_layer_by_max) == (border, border_by_max)
    assert any("several paths" in note for note in results.notes) == name.startswith("resnet")


def test_border_requires_field_strictly_larger_than_image():
    borders = [inspect_model(ModelSpec(name="vgg16"), side, 10).border_layer for side in (43, 44, 224)]
    assert borders == ["conv8", "conv9", None]  # conv8 receives a field of 44


def test_minimum_field_shrinks_after_shortcut():
    layers_past_border = [
        layer.name for layer in inspect_model(ModelSpec(name="resnet18"), 32, 10).layers if layer.past_border
    ]
    assert layers_past_border == ["layer3.1.conv2", "layer4.0.conv2", "layer4.1.conv2"]


def test_layer_and_parameter_counts_match_papers():
    resnet = inspect_model(ModelSpec(name="resnet18"), 32, 10)
    assert (len(resnet.main_layers), sum(layer.width for layer in resnet.main_layers)) == (
        17,
        3904,
    )  # table 12
    assert {layer.saturation_ceiling for layer in resnet.layers if layer.role == "side"} == {0.5}
    assert inspect_model(ModelSpec(name="vgg16", width_divisor=4), 32, 10).parameters == 924_186
    assert [layer.width for layer in inspect_model(ModelSpec(name="mlp12"), 32, 10).main_layers] == [
        1000
    ] * 12


@pytest.mark.parametrize("name", MODELS)
def test_catalog_minimum_resolution_is_exact(name):
    entry = MODELS[name]
    spec = ModelSpec(name=name, width_divisor=entry.max_width_divisor)
    model = build_model(spec, 2, entry.min_resolution)
    assert trace_graph(model, entry.min_resolution).structure.layers[-1].width == (
        2 if spec.is_classifier else 3
    )
    with pytest.raises(LayerSpectraError):
        trace_graph(model, entry.min_resolution - 1)


@pytest.mark.parametrize(("name", "blocks"), [("densenet18", (4, 4, 4, 4)), ("densenet65", (6, 8, 12, 6))])
@torch.no_grad()
def test_densenet_outputs_match_torchvision(name, blocks):
    model, images = build_model(ModelSpec(name=name), 10, 32), torch.randn(3, 3, 32, 32)
    reference = torchvision.models.DenseNet(32, blocks, 64, num_classes=10)
    reference.load_state_dict(dict(zip(reference.state_dict(), model.state_dict().values(), strict=True)))
    torch.testing.assert_close(model(images), reference(images))


def test_densenet_without_stem_downsampling_accepts_8_pixels():
    spec = ModelSpec(name="densenet18", width_divisor=8, stem_downsampling=False)
    assert inspect_model(spec, 8, 10).main_layers[-1].shape == [4, 1, 1]
    assert "at least 8 px" in spec.get_resolution_error(7)


@torch.no_grad()
def test_resnet_without_skips_is_sequential():
    model, images = build_model(ModelSpec(name="resnet18", skips=False), 10, 32), torch.randn(3, 3, 32, 32)
    reference = torchvision.models.resnet18(num_classes=10)
    incompatible_keys = reference.load_state_dict(model.state_dict(), strict=False)
    assert not incompatible_keys.unexpected_keys
    assert all("downsample" in key for key in incompatible_keys.missing_keys)
    for block in reference.modules():
        if isinstance(block, torchvision.models.resnet.BasicBlock):
            block.downsample = None
            block.forward = lambda x, b=block: b.bn2(b.conv2(b.bn1(b.conv1(x)).relu())).relu()
    torch.testing.assert_close(model(images), reference(images))
    results = inspect_model(ModelSpec(name="resnet18", skips=False), 32, 10)
    assert results.sequential
    assert results.border_layer == "layer1.1.conv2"  # the longest path is now the only one


@torch.no_grad()
def test_stem_without_downsampling_has_stride_one_and_no_pool():
    model = build_model(ModelSpec(name="resnet50", stem_downsampling=False), 10, 32)
    reference, images = torchvision.models.resnet50(num_classes=10), torch.randn(2, 3, 16, 16)
    reference.conv1.stride, reference.maxpool = (1, 1), torch.nn.Identity()
    reference.load_state_dict(model.state_dict())
    torch.testing.assert_close(model(images), reference(images))


def test_two_layer_head_has_expected_widths_and_parameters():
    results = inspect_model(ModelSpec(name="vgg11", head="two-layer"), 32, 10)
    assert [(layer.name, layer.width) for layer in results.layers if layer.role == "head"] == [
        ("hidden", 256),
        ("fc", 10),
    ]
    norm_parameters, default_parameters = (
        2 * 512 + 2 * 256,
        inspect_model(ModelSpec(name="vgg11"), 32, 10).parameters,
    )
    assert results.parameters == default_parameters - 5130 + (512 * 256 + 256) + 2570 + norm_parameters


def test_autoencoder_matches_tables_5_and_8():
    results = inspect_model(ModelSpec(name="autoencoder"), 256, 10)
    assert [layer.shape for layer in results.main_layers] == [
        *([16, 256, 256], [8, 128, 128], [8, 64, 64], [8192]),
        *([8, 32, 32], [8, 64, 64], [16, 128, 128], [3, 256, 256]),
    ]
    assert results.layers[-1].role == "main"
    assert results.border_layer is None
