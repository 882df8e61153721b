"""Inspects one model of each torchvision classification family and 20 timm models, at native resolution.

Prints the table of docs/models.md. Pass model names to inspect those instead. Nothing is downloaded.
"""

import sys
from collections import Counter
from time import perf_counter

from torchvision import models

from layerspectra.errors import LayerSpectraError
from layerspectra.models.inspection import inspect_model
from layerspectra.models.third_party import get_pretrained_config
from layerspectra.spec import ModelSpec

TORCHVISION_MODELS = """
alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3
maxvit_t mnasnet1_0 mobilenet_v2 mobilenet_v3_large regnet_x_400mf regnet_y_400mf resnet50 resnext50_32x4d
shufflenet_v2_x1_0 squeezenet1_1 swin_t swin_v2_t vgg16_bn vit_b_16 wide_resnet50_2"""
TIMM_MODELS = """resnet18 seresnext26d_32x4d resnest14d res2net50_26w_4s resnetv2_50 nfnet_l0 repvgg_a0 dla34
hrnet_w18_small legacy_xception mixnet_s ghostnet_100 mobilenetv4_conv_small convnextv2_atto convmixer_768_32
mixer_s16_224 poolformer_s12 deit_tiny_distilled_patch16_224 swin_tiny_patch4_window7_224 mobilevit_xxs"""
HEADERS = ("Model", "px", "Main, side, head", "Local, global, unknown", "Last local field", "Border")


def build_row(name: str) -> list[str]:
    """Inspect one model, and return its table cells."""
    spec = ModelSpec(name=name)
    config = get_pretrained_config(spec)
    resolution, start_time = config.resolution if config else 224, perf_counter()
    try:
        results = inspect_model(spec, resolution, 1000)
    except LayerSpectraError as error:
        return [f"`{name}`", f"{resolution}", f"Unsupported: {error}", "", "", "", ""]
    seconds = perf_counter() - start_time
    roles = Counter(layer.role for layer in results.layers)
    fields = [layer.receptive_field for layer in results.main_layers]
    kinds = Counter(field.kind for field in fields)
    unknown_operations = "".join(
        f" (`{operation}`)" for operation in {field.unknown_after for field in fields} if operation
    )
    local_ranges = [f"{field.min} to {field.max}" for field in fields if field.kind == "local"]
    return [
        f"`{name}`",
        f"{resolution}",
        f"{roles['main']}, {roles['side']}, {roles['head']}",
        f"{kinds['local']}, {kinds['global']}, {kinds['unknown']}{unknown_operations}",
        local_ranges[-1] if local_ranges else "none",
        f"`{results.border_layer}`" if results.border_layer else "none",
        f"{seconds:.1f}",
    ]


def main() -> None:
    def list_builder_modules(names: list[str]) -> set[str]:
        return {models.get_model_builder(name).__module__ for name in names}

    covered_modules = list_builder_modules(TORCHVISION_MODELS.split())
    if missing_modules := list_builder_modules(models.list_models(models)) - covered_modules:
        sys.exit(f"Add a model of these families: {', '.join(sorted(missing_modules))}")
    names_by_source = {"torchvision": TORCHVISION_MODELS, "timm": TIMM_MODELS}
    names = sys.argv[1:] or [
        f"{source}:{name}" for source in names_by_source for name in names_by_source[source].split()
    ]
    build_row("torchvision:resnet18")  # warm-up, to exclude torch's start-up time
    print("|", " | ".join([*HEADERS, "Seconds"]), "|\n|" + " --- |" * (len(HEADERS) + 1))
    for name in names:
        print(f"| {' | '.join(build_row(name))} |", flush=True)


if __name__ == "__main__":
    main()
