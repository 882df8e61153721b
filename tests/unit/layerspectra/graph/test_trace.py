import copy

import pytest
import torch
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from layerspectra.errors import LayerSpectraError
from layerspectra.graph.taps import read_layers
from layerspectra.graph.trace import trace_graph
from layerspectra.models.factory import build_model
from layerspectra.spec import ModelSpec


def build_seeded_model(name):
    torch.manual_seed(0)
    return build_model(ModelSpec(name=name, width_divisor=8), 10, 32)


def list_roles(name):
    return [(layer.name, layer.role) for layer in trace_graph(build_seeded_model(name), 32).structure.layers]


def test_layers_are_listed_in_execution_order_with_roles():
    final_layers = [("fc", "head"), ("softmax", "output")]
    assert list_roles("vgg11") == [
        ("input", "input"),
        *((f"conv{i}", "main") for i in range(1, 9)),
        *final_layers,
    ]
    assert list_roles("mlp12") == [
        ("input", "input"),
        *((f"hidden{i}", "main") for i in range(1, 13)),
        *final_layers,
    ]
    side_layers = [name for name, role in list_roles("resnet34") if role == "side"]
    assert side_layers == [f"layer{stage}.0.downsample.0" for stage in (2, 3, 4)]


def test_repeated_call_and_reserved_name_get_suffix():
    shared, model = nn.Conv2d(3, 3, 1), nn.Sequential()
    model.add_module("input", nn.Conv2d(3, 3, 1))
    model.add_module("twice", nn.Sequential(shared, shared))
    assert list(trace_graph(model, 8).taps) == ["input#2", "twice.0", "twice.0#2"]


def test_tracing_does_not_modify_model_or_random_state():
    model = build_seeded_model("resnet18")
    model.layer2.eval()
    original, random_state = copy.deepcopy(model), torch.get_rng_state()
    trace_graph(model, 32)
    assert [module.training for module in model.modules()] == [
        module.training for module in original.modules()
    ]
    torch.testing.assert_close(model.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert torch.equal(random_state, torch.get_rng_state())


def test_too_small_image_error_names_failing_module():
    with pytest.raises(LayerSpectraError, match="image of 16 px: it fails in pool5"):
        trace_graph(build_seeded_model("vgg16"), 16)


@torch.no_grad()
def test_each_tap_is_read_before_in_place_operations():
    model, images = build_seeded_model("resnet18"), torch.randn(4, 3, 32, 32)
    model(images * 3 + 1)  # updates the batch norm statistics, so they are not the identity
    model.eval()
    block, stem = model.layer1[0], model[:4](images)
    first = block.bn1(block.conv1(stem))
    second = block.conv2(first.relu())
    expected = {
        "layer1.0.conv1": [block.conv1(stem), first, first.relu(), first.relu()],
        "layer1.0.conv2": [second, block.bn2(second), block.bn2(second), block(stem)],
        "input": [images] * 4,
        "softmax": [model(images).softmax(1)] * 4,
    }
    graph, actual = trace_graph(model, 32), {}
    for index, tap in enumerate(["output", "normalized", "activated", "block"]):
        read_layers(model, images, graph, expected, tap, lambda name, x: actual.update({name: x.clone()}))
        torch.testing.assert_close(actual, {name: values[index] for name, values in expected.items()})


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v2"])
def test_compute_matches_torch_flop_counter(name):
    model = torchvision.models.get_model(name).eval()
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, 3, 64, 64))
    assert (
        2 * sum(layer.compute for layer in trace_graph(model, 64).structure.layers)
        == counter.get_total_flops()
    )


def test_layer_inputs_include_skip_connections():
    inputs = {
        layer.name: layer.inputs for layer in trace_graph(torchvision.models.resnet18(), 32).structure.layers
    }
    assert (inputs["input"], inputs["conv1"], inputs["softmax"]) == ([], ["input"], ["fc"])
    assert inputs["layer1.1.conv2"] == ["layer1.1.conv1"]
    assert inputs["layer2.0.downsample.0"] == ["conv1", "layer1.0.conv2", "layer1.1.conv2"]
    assert inputs["layer2.1.conv1"] == ["layer2.0.conv2", "layer2.0.downsample.0"]


def test_gates_are_side_layers_and_layers_after_pooling_are_head():
    with torch.device("meta"):
        model = torchvision.models.mobilenet_v3_small()
    roles = {layer.name: layer.role for layer in trace_graph(model, 64).structure.layers}
    gates = [name for name, _ in model.named_modules() if name.endswith(("fc1", "fc2"))]
    assert [name for name, role in roles.items() if role == "side"] == gates
    assert [name for name, role in roles.items() if role == "head"] == ["classifier.0", "classifier.3"]


def test_transposed_convolution_is_detected_as_layer():
    model = nn.Sequential(nn.ConvTranspose2d(4, 6, 3, 2, groups=2))
    with FlopCounterMode(display=False) as counter:
        output = model(torch.zeros(1, 4, 5, 5))
    layer = trace_graph(model, 5, channels=4).structure.layers[1]
    assert (layer.shape, 2 * layer.compute) == (list(output.shape[1:]), counter.get_total_flops())
