"""A multilayer perceptron."""

from torch import nn

from layerspectra.spec import ModelSpec
from layerspectra.spec.widths import get_layer_widths


def build_mlp(spec: ModelSpec, class_count: int, in_features: int) -> nn.Module:
    model = nn.Sequential()
    model.add_module("flatten", nn.Flatten())
    for index, (name, width) in enumerate(get_layer_widths(spec).items(), start=1):
        hidden_layer, in_features = nn.Linear(in_features, width), width
        # Without normalization layers, torch's default initialization makes activations vanish with depth.
        nn.init.kaiming_normal_(hidden_layer.weight, nonlinearity="relu")
        nn.init.zeros_(hidden_layer.bias)
        model.add_module(name, hidden_layer)
        model.add_module(f"relu{index}", nn.ReLU(inplace=True))
    model.add_module("fc", nn.Linear(in_features, class_count))
    return model
