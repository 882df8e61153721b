"""ResNet, with torchvision's module names, so that the two have interchangeable state dicts."""

from collections.abc import Mapping

from torch import Tensor, nn

from layerspectra.spec import ModelSpec
from layerspectra.spec.widths import get_layer_widths


class ResidualBlock(nn.Module):
    """A basic or bottleneck block. `widths` has its layers' output widths, by name within the block."""

    def __init__(self, in_channels: int, widths: Mapping[str, int], stride: int, spec: ModelSpec) -> None:
        super().__init__()
        kernels_and_strides = [(3, stride), (3, 1)]
        if spec.architecture.bottleneck:
            kernels_and_strides = [(1, 1), (3, stride), (1, 1)]
        self.depth, self.width, self.skips = len(kernels_and_strides), in_channels, spec.skips
        for index, (kernel_size, conv_stride) in enumerate(kernels_and_strides, start=1):
            out_channels = widths[f"conv{index}"]
            convolution = nn.Conv2d(
                self.width, out_channels, kernel_size, conv_stride, kernel_size // 2, bias=False
            )
            self.add_module(f"conv{index}", convolution)
            self.add_module(f"bn{index}", nn.BatchNorm2d(out_channels))
            self.width = out_channels
        self.downsample = nn.Sequential()
        if "downsample.0" in widths:
            projection = nn.Conv2d(in_channels, self.width, 1, stride, bias=False)
            self.downsample.extend([projection, nn.BatchNorm2d(self.width)])

    def forward(self, x: Tensor) -> Tensor:
        branch = x
        for index in range(1, self.depth + 1):
            branch = getattr(self, f"bn{index}")(getattr(self, f"conv{index}")(branch))
            if index == self.depth and self.skips:
                branch.add_(self.downsample(x))
            branch.relu_()
        return branch


def build_stem(spec: ModelSpec, conv_name: str, norm_name: str) -> nn.Sequential:
    """Build the stem of a ResNet or DenseNet, which differ only in their module names."""
    model, width = nn.Sequential(), get_layer_widths(spec)[conv_name]
    stride = 2 if spec.stem_downsampling else 1
    model.add_module(conv_name, nn.Conv2d(3, width, 7, stride, padding=3, bias=False))
    model.add_module(norm_name, nn.BatchNorm2d(width))
    model.add_module("relu", nn.ReLU(inplace=True))
    if spec.stem_downsampling:
        model.add_module("maxpool", nn.MaxPool2d(3, stride=2, padding=1))
    return model


def build_resnet(spec: ModelSpec, class_count: int) -> nn.Module:
    model, widths = build_stem(spec, "conv1", "bn1"), get_layer_widths(spec)
    channels = widths["conv1"]
    for stage, block_count in enumerate(spec.architecture.stages):
        blocks = nn.Sequential()
        for index in range(block_count):
            prefix = f"layer{stage + 1}.{index}."
            block_widths = {
                name.removeprefix(prefix): width for name, width in widths.items() if name.startswith(prefix)
            }
            stride = 2 if stage > 0 and index == 0 else 1
            blocks.append(block := ResidualBlock(channels, block_widths, stride, spec))
            channels = block.width
        model.add_module(f"layer{stage + 1}", blocks)
    model.add_module("avgpool", nn.AdaptiveAvgPool2d(1))
    model.add_module("flatten", nn.Flatten())
    model.add_module("fc", nn.Linear(channels, class_count))
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
    return model
