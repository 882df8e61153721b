"""Layer widths of the built-in models, and the groups of layers that must share a width."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from layerspectra.errors import format_unknown_name
from layerspectra.spec.model_catalog import Architecture, ModelFamily

VGG_WIDTHS = (64, 128, 256, 512, 512)
STEM_WIDTH = 64
BOTTLENECK_EXPANSION = 4  # a ResNet bottleneck's expansion; a DenseNet bottleneck's multiple of GROWTH_RATE
GROWTH_RATE = 32
MLP_WIDTH = 1000
ENCODER_WIDTHS = (16, 8, 8)


class WidthSettings(Protocol):
    """The attributes of `ModelSpec` that determine layer widths."""

    width_divisor: int
    skips: bool
    pretrained: bool
    widths: dict[str, int]

    @property
    def architecture(self) -> Architecture: ...

    @property
    def family(self) -> ModelFamily | None: ...


class WidthGroup(NamedTuple):
    """A single layer, or all layers whose outputs are summed into one residual stream."""

    layers: list[str]
    width: int  # before `model.widths` is applied


def _build_resnet_groups(spec: WidthSettings, divisor: int) -> list[WidthGroup]:
    stream = WidthGroup(["conv1"], STEM_WIDTH // divisor)
    groups = [stream]
    inner_count, expansion = (2, BOTTLENECK_EXPANSION) if spec.architecture.bottleneck else (1, 1)
    for stage, block_count in enumerate(spec.architecture.stages):
        width = STEM_WIDTH * 2**stage // divisor
        for block in (f"layer{stage + 1}.{index}" for index in range(block_count)):
            groups += [WidthGroup([f"{block}.conv{number}"], width) for number in range(1, inner_count + 1)]
            last_layer = f"{block}.conv{inner_count + 1}"
            if spec.skips and stream.width == expansion * width:
                stream.layers.append(last_layer)
            else:
                shortcuts = [f"{block}.downsample.0"] if spec.skips else []
                stream = WidthGroup([last_layer, *shortcuts], expansion * width)
                groups.append(stream)
    return groups


def _iter_densenet_widths(stages: tuple[int, ...], divisor: int) -> Iterator[tuple[str, int]]:
    channels, growth_rate = STEM_WIDTH // divisor, GROWTH_RATE // divisor
    yield "conv0", channels
    for stage, layer_count in enumerate(stages, start=1):
        for index in range(layer_count):
            yield f"block{stage}.{index}.conv1", BOTTLENECK_EXPANSION * growth_rate
            yield f"block{stage}.{index}.conv2", growth_rate
        if stage < len(stages):
            channels = (channels + layer_count * growth_rate) // 2
            yield f"transition{stage}.conv", channels


def _build_groups(spec: WidthSettings, divisor: int) -> list[WidthGroup]:
    stages = spec.architecture.stages
    match spec.architecture.family:
        case "resnet":
            return _build_resnet_groups(spec, divisor)
        case "densenet":
            return [WidthGroup([name], width) for name, width in _iter_densenet_widths(stages, divisor)]
        case "vgg":
            widths_by_prefix = {
                "conv": [width for width, count in zip(VGG_WIDTHS, stages, strict=True) for _ in range(count)]
            }
        case "mlp":
            widths_by_prefix = {"hidden": [MLP_WIDTH] * stages[0]}
        case "autoencoder":
            widths_by_prefix = {"encoder": [*ENCODER_WIDTHS], "decoder": [*ENCODER_WIDTHS[::-1]]}
    return [
        WidthGroup([f"{prefix}{number}"], full_width // divisor)
        for prefix, widths in widths_by_prefix.items()
        for number, full_width in enumerate(widths, start=1)
    ]


def get_width_groups(spec: WidthSettings) -> list[WidthGroup]:
    """Return the groups that `model.widths` may name, even after a cut. Empty if the widths are fixed."""
    return _build_groups(spec, spec.width_divisor) if spec.family and not spec.pretrained else []


def get_layer_widths(spec: WidthSettings) -> dict[str, int]:
    """Return the output width of each layer of a built-in model, with `model.widths` applied."""
    return {
        name: next((spec.widths[layer] for layer in group.layers if layer in spec.widths), group.width)
        for group in _build_groups(spec, spec.width_divisor)
        for name in group.layers
    }


def get_changed_widths(spec: WidthSettings) -> dict[str, int]:
    """Return the canonical form of `model.widths`: each changed group's width, keyed by its first layer."""
    if not spec.widths:
        return {}
    widths = get_layer_widths(spec)
    return {
        first_layer: widths[first_layer]
        for (first_layer, *_), default_width in get_width_groups(spec)
        if widths[first_layer] != default_width
    }


def get_widths_error(spec: WidthSettings) -> str | None:
    """Return the first validation error in `model.widths`, or None."""
    groups, title = _build_groups(spec, 1), spec.architecture.title
    valid_names = [name for group in groups for name in group.layers]
    for name in spec.widths:
        if name not in valid_names:
            return format_unknown_name(f"{title} layer to resize", name, valid_names)
    for layers, full_width in groups:
        requested = {name: spec.widths[name] for name in layers if name in spec.widths}
        for name, width in requested.items():
            if not 1 <= width <= full_width:
                return (
                    f"{name} takes a width from 1 to {full_width:,}, its width in the full {title}; "
                    f"got {width:,}."
                )
        if len(set(requested.values())) > 1:
            return (
                f"Layers in one residual sum must have the same width; got {format_widths(requested)}. "
                "Set only one of them."
            )
    return None


def format_widths(widths: Mapping[str, int], separator: str = ", ") -> str:
    return separator.join(f"{name}={width}" for name, width in widths.items())
