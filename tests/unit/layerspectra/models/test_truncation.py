"""`model.cut_after`, compared with the full model in plain torch."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from layerspectra.graph.taps import ActivationHook, forward_with_hooks
from layerspectra.graph.trace import trace_graph
from layerspectra.models.factory import build_meta_model, build_model
from layerspectra.models.truncation import CutError, list_cut_points, truncate_model
from layerspectra.spec import ModelSpec

VGG = {"name": "vgg11", "width_divisor": 16}
RESNET = {"name": "resnet18", "width_divisor": 8}


def build_seeded_model(**settings):
    torch.manual_seed(0)
    return build_model(ModelSpec(**settings), 10, 32)


def average_positions(values):
    return values.mean((2, 3))


@pytest.mark.parametrize(
    ("model", "layer", "module", "pool"),
    [
        (VGG, "conv4", "relu4", average_positions),
        (RESNET, "layer2.0.conv2", "layer2.0", average_positions),
        (
            {"name": "densenet18", "width_divisor": 8},
            "transition1.conv",
            "transition1.conv",
            average_positions,
        ),
        ({"name": "mlp12", "width_divisor": 16}, "hidden3", "relu3", lambda values: values),
        ({"name": "torchvision:squeezenet1_1"}, "features.4.expand1x1", "features.4", average_positions),
        ({"name": "timm:test_resnet"}, "layer2.0.conv2", "layer2.0", average_positions),
        ({"name": "timm:test_convnext"}, "stages.1.blocks.0.mlp.fc2", "stages.1.blocks.0", average_positions),
        ({"name": "timm:test_vit"}, "blocks.1.mlp.fc2", "blocks.1", lambda tokens: tokens.mean(1)),
    ],
)
def test_truncated_model_equals_full_model_prefix_with_new_head(model, layer, module, pool):
    full_model, truncated = (
        build_seeded_model(**model),
        deepcopy(build_seeded_model(**model, cut_after=layer)),
    )
    images, outputs = torch.randn(3, 3, 32, 32), []
    full_model.get_submodule(module).register_forward_hook(lambda *call: outputs.append(pool(call[2])))
    for training in (False, True):
        full_model.train(training)(images)
        scores = truncated.train(training)(images)
        torch.testing.assert_close(scores, truncated.cut_head.fc(outputs[-1]))
    scores.sum().backward()
    assert all(parameter.grad is not None for parameter in truncated.parameters())
    retained = {key: item for key, item in truncated.state_dict().items() if not key.startswith("cut_head.")}
    torch.testing.assert_close(retained, {key: full_model.state_dict()[key] for key in retained})

    graph, cut_point = trace_graph(truncated, 32), list_cut_points(trace_graph(full_model, 32))[layer]
    assert cut_point.parameters == sum(parameter.numel() for parameter in truncated.parameters())
    assert cut_point.compute == sum(item.compute for item in graph.structure.layers)
    forward_with_hooks(
        truncated, images, graph, [ActivationHook([layer], "block", lambda _, values: outputs.append(values))]
    )
    torch.testing.assert_close(outputs[-1].reshape(3, cut_point.features, -1).mean(2), outputs[1])


class SharedLayerModel(nn.Module):
    """Adds its residuals directly in `forward`, and calls its second layer twice."""

    def __init__(self):
        super().__init__()
        self.first, self.shared, self.fc = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Linear(4, 10)
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        x = self.first(x)
        for _ in range(2):
            x = x + self.shared(x)
        return self.fc(x.mul_(2 * self.scale).mean((2, 3)))


@pytest.mark.parametrize(("layer", "residual_count"), [("first", 0), ("shared", 1), ("shared#2", 2)])
def test_cut_can_be_inside_module_forward(layer, residual_count):
    full_model, images = SharedLayerModel(), torch.randn(2, 3, 8, 8)
    truncated, values = (
        truncate_model(deepcopy(full_model), trace_graph(full_model, 8), layer),
        full_model.first(images),
    )
    for _ in range(residual_count):
        values = values + full_model.shared(values)
    torch.testing.assert_close(truncated(images), truncated.cut_head.fc(average_positions(values)))
    module_names = {key.partition(".")[0] for key in truncated.state_dict()}
    assert module_names == {"first", "cut_head", *["shared"] * residual_count}


def test_cut_size_matches_manual_calculation():
    point = list_cut_points(trace_graph(build_meta_model(ModelSpec(name="vgg11"), 10, 32), 32))["conv2"]
    assert point.parameters == (27 + 3) * 64 + (9 * 64 + 3) * 128 + 129 * 10
    assert point.compute == 27 * 64 * 32**2 + 9 * 64 * 128 * 16**2 + 128 * 10


def test_gated_block_can_be_cut_after_residual_sum():
    points = list_cut_points(trace_graph(build_meta_model(ModelSpec(name="timm:seresnet18"), 10, 32), 32))
    assert list(points) == ["conv1", *(f"layer{stage}.{n}.conv2" for stage in "1234" for n in "01")]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("layer2.0.conv1", "another path bypasses it. Cut after layer1.1.conv2 or layer2.0.conv2."),
        ("layer2.0.downsample.0", "not a main layer. Cut after layer2.0.conv2 or layer2.1.conv2."),
        ("fc", "not a main layer. Cut after layer4.1.conv2."),
        ("layer2.0.conv", "Did you mean 'layer2.0.conv2'"),
    ],
)
def test_invalid_cut_error_lists_nearest_valid_layers(layer, message):
    with pytest.raises(CutError, match=message):
        build_meta_model(ModelSpec(**RESNET, cut_after=layer), 10, 32)
