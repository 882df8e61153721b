"""`model.widths`, and a VGG without its early pooling layers."""

import pytest
from pydantic import ValidationError

from layerspectra.graph.trace import trace_graph
from layerspectra.models.factory import build_meta_model
from layerspectra.spec import ModelSpec, Sweep
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra.spec.model_catalog import MODELS
from layerspectra.spec.widths import get_width_groups


def trace_layers(resolution=32, **settings):
    graph = trace_graph(build_meta_model(ModelSpec(**settings), 10, resolution), resolution)
    return {layer.name: layer for layer in graph.structure.layers}


@pytest.mark.parametrize(
    "model",
    [
        *({"name": name} for name in ("vgg11", "resnet18", "resnet50", "densenet18", "mlp12", "autoencoder")),
        {"name": "resnet18", "skips": False},
        {"name": "vgg11", "head": "two-layer"},
    ],
    ids=str,
)
def test_each_width_group_is_resized_independently(model):
    groups = get_width_groups(ModelSpec(**model))
    widths = {group.layers[-1]: 7 - index % 7 for index, group in enumerate(groups)}
    built = trace_layers(**model, widths=widths)
    expected = {name: widths[group.layers[-1]] for group in groups for name in group.layers}
    actual = {name: layer.width for name, layer in built.items() if layer.role in ("main", "side")}
    if MODELS[model["name"]].family == "autoencoder":
        expected |= {"encoding": widths["encoder3"] * 4 * 4, "decoder4": 3}
    assert actual == expected


def test_resizing_one_layer_resizes_exactly_its_residual_stream():
    before, after = (
        trace_layers(name="resnet18"),
        trace_layers(name="resnet18", widths={"layer3.1.conv2": 128}),
    )
    changed = {name for name in before if before[name].width != after[name].width}
    assert changed == {"layer3.0.conv2", "layer3.0.downsample.0", "layer3.1.conv2"}


def test_vgg_without_stem_downsampling_has_four_times_larger_maps():
    layers = trace_layers(8, name="vgg16", stem_downsampling=False)
    assert [layers[f"conv{n}"].shape[1] for n in (1, 7, 8, 13)] == [8, 8, 4, 2]
    assert layers["conv7"].receptive_field.max == 15


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": "resnet18", "widths": {"conv1": 8, "layer1.1.conv2": 9}}, "conv1=8, layer1.1.conv2=9"),
        ({"name": "resnet18", "widths": {"fc": 8}}, "Unknown ResNet18 layer to resize 'fc'"),
        ({"name": "resnet18", "widths": {"conv1": 8}, "pretrained": True}, "as it was published"),
        ({"name": "timm:resnet18", "widths": {"conv1": 8}}, "only a built-in model"),
        ({"name": "mlp12", "stem_downsampling": False}, "has no stem"),
        ({"name": "autoencoder", "cut_after": "encoder2"}, "autoencoder cannot be cut"),
    ],
)
def test_unsupported_architecture_edit_is_rejected(model, message):
    with pytest.raises(ValidationError, match=message):
        ModelSpec(**model)


def test_sweep_can_vary_widths_and_cut_after():
    spec = {"model": {"name": "resnet18"}, "data": {"name": "digits"}}
    vary = {"model.widths": [{}, {"conv1": 8}], "model.cut_after": [None, "layer2.1.conv2"]}
    assert [run.name.partition(" on ")[0] for run in Sweep(spec=spec, vary=vary).expand_specs(DATASETS)] == [
        "ResNet18",
        "ResNet18 (cut after layer2.1.conv2)",
        "ResNet18 (conv1=8)",
        "ResNet18 (conv1=8, cut after layer2.1.conv2)",
    ]
    with pytest.raises(ValidationError, match="runs would be the same"):
        Sweep(spec=spec, vary={"model.widths": [{"conv1": 8}, {"layer1.0.conv2": 8}]}).expand_specs(DATASETS)
