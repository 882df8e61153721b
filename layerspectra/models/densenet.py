"""DenseNet-BC: bottleneck units, and transitions that halve the width."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from layerspectra.models.resnet import build_stem
from layerspectra.spec import ModelSpec
from layerspectra.spec.widths import get_layer_widths


def _build_norm_relu_conv(
    in_channels: int, out_channels: int, kernel_size: int, suffix: str = ""
) -> OrderedDict[str, nn.Module]:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False)
    modules = {"norm": nn.BatchNorm2d(in_channels), "relu": nn.ReLU(inplace=True), "conv": convolution}
    return OrderedDict((name + suffix, module) for name, module in modules.items())


class DenseUnit(nn.ModuleDict):
    def __init__(self, in_channels: int, bottleneck_width: int, growth_rate: int) -> None:
        super().__init__(
            _build_norm_relu_conv(in_channels, bottleneck_width, 1, "1")
            | _build_norm_relu_conv(bottleneck_width, growth_rate, 3, "2")
        )

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for module in self.values():
            branch = module(branch)
        return torch.cat([x, branch], 1)


def build_densenet(spec: ModelSpec, class_count: int) -> nn.Module:
    model, stages = build_stem(spec, "conv0", "norm0"), spec.architecture.stages
    widths = get_layer_widths(spec)
    channels = widths["conv0"]
    for stage, unit_count in enumerate(stages, start=1):
        model.add_module(f"block{stage}", block := nn.Sequential())
        for index in range(unit_count):
            bottleneck_width, growth_rate = (
                widths[f"block{stage}.{index}.{name}"] for name in ("conv1", "conv2")
            )
            block.append(DenseUnit(channels, bottleneck_width, growth_rate))
            channels += growth_rate
        if stage < len(stages):
            width = widths[f"transition{stage}.conv"]
            transition = nn.Sequential(_build_norm_relu_conv(channels, width, 1))
            transition.add_module("pool", nn.AvgPool2d(2))
            model.add_module(f"transition{stage}", transition)
            channels = width
    model.add_module("norm5", nn.BatchNorm2d(channels))
    model.add_module("relu5", nn.ReLU(inplace=True))
    model.add_module("avgpool", nn.AdaptiveAvgPool2d(1))
    model.add_module("flatten", nn.Flatten())
    model.add_module("fc", nn.Linear(channels, class_count))
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight)
    return model
