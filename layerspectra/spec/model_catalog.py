"""Catalog of built-in models. Each entry appears in the form, the API and the command line."""

from dataclasses import dataclass, replace
from typing import Literal

ModelFamily = Literal["vgg", "resnet", "densenet", "mlp", "autoencoder"]


@dataclass(frozen=True)
class Architecture:
    title: str
    family: ModelFamily
    stages: tuple[int, ...]  # convolutions, blocks, dense layers or hidden layers per stage
    max_width_divisor: int
    min_resolution: int = 1
    bottleneck: bool = False
    checkpoint: str | None = None  # timm's name for the ImageNet weights


def _define_vgg(depth: int, *stages: int) -> Architecture:
    # Five pooling layers halve the feature maps, rounding down, so inputs under 32 px become empty.
    return Architecture(f"VGG{depth}", "vgg", stages, 16, 32, checkpoint=f"vgg{depth}.tv_in1k")


def _define_resnet(depth: int, *stages: int) -> Architecture:
    return Architecture(f"ResNet{depth}", "resnet", stages, 8, checkpoint=f"resnet{depth}.a1_in1k")


MODELS = {
    "vgg11": _define_vgg(11, 1, 1, 2, 2, 2),
    "vgg13": _define_vgg(13, 2, 2, 2, 2, 2),
    "vgg16": _define_vgg(16, 2, 2, 3, 3, 3),
    "vgg19": _define_vgg(19, 2, 2, 4, 4, 4),
    "resnet18": _define_resnet(18, 2, 2, 2, 2),
    "resnet34": _define_resnet(34, 3, 4, 6, 3),
    "resnet50": replace(_define_resnet(50, 3, 4, 6, 3), bottleneck=True),
    "densenet18": Architecture("DenseNet18", "densenet", (4, 4, 4, 4), 8, min_resolution=29),
    "densenet65": Architecture("DenseNet65", "densenet", (6, 8, 12, 6), 8, min_resolution=29),
    "mlp12": Architecture("MLP12", "mlp", (12,), 16),
    "autoencoder": Architecture("Autoencoder", "autoencoder", (1, 1, 1), 4, min_resolution=8),
}
