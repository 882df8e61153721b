"""VGG with batch norm and global pooling or, if pretrained, the original ImageNet architecture."""

from collections import OrderedDict

from torch import nn

from layerspectra.spec import ModelSpec
from layerspectra.spec.widths import get_layer_widths

STEM_POOLS = 2  # together they downsample by 4, like a ResNet's stem


def build_vgg(spec: ModelSpec, class_count: int) -> nn.Module:
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    channels, index, widths = 3, 0, get_layer_widths(spec)
    for stage, convolution_count in enumerate(spec.architecture.stages, 1):
        for _ in range(convolution_count):
            index += 1
            width = widths[f"conv{index}"]
            modules[f"conv{index}"] = nn.Conv2d(channels, width, 3, padding=1)
            if not spec.pretrained:
                modules[f"bn{index}"] = nn.BatchNorm2d(width)
            modules[f"relu{index}"] = nn.ReLU(inplace=True)
            channels = width
        if spec.stem_downsampling or stage > STEM_POOLS:
            modules[f"pool{stage}"] = nn.MaxPool2d(2)
    modules |= {"avgpool": nn.AdaptiveAvgPool2d(7 if spec.pretrained else 1), "flatten": nn.Flatten()}
    if spec.pretrained:
        channels *= 7 * 7
        for index in (1, 2):
            modules[f"hidden{index}"], channels = nn.Linear(channels, 4096), 4096
            modules |= {f"hidden_relu{index}": nn.ReLU(inplace=True), f"dropout{index}": nn.Dropout(0.5)}
    elif spec.head == "two-layer":
        hidden_width = max(channels // 2, 1)
        modules |= {
            "head_bn1": nn.BatchNorm1d(channels),
            "dropout1": nn.Dropout(0.25),
            "hidden": nn.Linear(channels, hidden_width),
            "hidden_relu": nn.ReLU(inplace=True),
            "head_bn2": nn.BatchNorm1d(hidden_width),
            "dropout2": nn.Dropout(0.25),
        }
        channels = hidden_width
    modules["fc"] = nn.Linear(channels, class_count)
    return nn.Sequential(modules)
