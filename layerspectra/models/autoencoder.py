"""The saturation paper's convolutional autoencoder (table 5), with the linear encoding layer of table 8."""

from math import prod

import torch
from torch import nn

from layerspectra.spec.model import AUTOENCODER_STRIDE, ModelSpec
from layerspectra.spec.widths import get_layer_widths

ENCODING_LAYER = "encoding"


def build_autoencoder(spec: ModelSpec, resolution: int) -> nn.Module:
    """Build the autoencoder. Its inputs and targets are pixels in [0, 1]."""
    model, channels = nn.Sequential(), 3
    widths, depth = get_layer_widths(spec), len(spec.architecture.stages)

    def add_convolution(name: str, width: int) -> nn.Conv2d:
        nonlocal channels
        model.add_module(name, convolution := nn.Conv2d(channels, width, 3, padding=1))
        model.add_module(f"{name}_relu", nn.ReLU(inplace=True))
        channels = width
        return convolution

    for stage in range(1, depth + 1):
        add_convolution(f"encoder{stage}", widths[f"encoder{stage}"])
        model.add_module(f"pool{stage}", nn.MaxPool2d(2))
    encoding_shape = (channels, *[resolution // AUTOENCODER_STRIDE] * 2)
    model.add_module("flatten", nn.Flatten())
    model.add_module(ENCODING_LAYER, nn.Linear(prod(encoding_shape), prod(encoding_shape)))
    model.add_module("unflatten", nn.Unflatten(1, encoding_shape))
    for stage in range(1, depth + 1):
        add_convolution(f"decoder{stage}", widths[f"decoder{stage}"])
        model.add_module(f"upsample{stage}", nn.Upsample(scale_factor=2))
    output_convolution = add_convolution(f"decoder{depth + 1}", 3)
    with torch.no_grad():  # start at gray: a channel that starts negative gets no gradient through the ReLU
        output_convolution.get_parameter("bias").fill_(0.5)
    return model
