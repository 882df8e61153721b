"""The `inspect` command, which describes a model without training it."""

from collections.abc import Sequence
from typing import Annotated, Literal

import typer

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import MAX_RESOLUTION, ModelSpec, RunSpec
from layerspectra.spec.run import DataSpec
from layerspectra_cli.options import JsonOption
from layerspectra_cli.output.results import print_results
lazy from layerspectra.models.inspection import choose_default_resolution, inspect_model
lazy from layerspectra.models.third_party import get_pretrained_config
lazy from layerspectra_backend.settings import Settings


def inspect_architecture(
    model: Annotated[
        str, typer.Argument(help="Such as vgg16, torchvision:convnext_tiny, timm:resnet18 or custom:NAME.")
    ],
    data: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The dataset that gives the classes, the default resolution and the advice's specs.",
        ),
    ] = None,
    resolution: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=MAX_RESOLUTION,
            help="In pixels. Default: a torchvision or timm model's own, 224 if pretrained, else 32.",
        ),
    ] = None,
    width_divisor: Annotated[int, typer.Option(min=1, help="Divides every layer's width.")] = 1,
    widths: Annotated[
        list[str] | None,
        typer.Option("--width", metavar="LAYER=N", help="One layer's width. May be repeated."),
    ] = None,
    cut_after: Annotated[
        str | None, typer.Option(metavar="LAYER", help="Truncate after this layer and add a head.")
    ] = None,
    classes: Annotated[
        int | None,
        typer.Option(min=2, max=1_000_000, help="The head's width. Default: the dataset's, else 10."),
    ] = None,
    skips: Annotated[bool, typer.Option(help="A ResNet's residual connections.")] = True,
    stem_downsampling: Annotated[
        bool, typer.Option(help="In a ResNet's or DenseNet's stem, or a VGG's first two pools.")
    ] = True,
    head: Annotated[Literal["linear", "two-layer"], typer.Option(help="A VGG's classifier.")] = "linear",
    pretrained: Annotated[
        bool, typer.Option("--pretrained", help="The model as it was published. Nothing is downloaded.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show a model's layers, receptive fields, border and advice."""
    spec = ModelSpec(
        name=model,
        width_divisor=width_divisor,
        widths=_parse_widths(widths or ()),
        cut_after=cut_after,
        skips=skips,
        stem_downsampling=stem_downsampling,
        head=head,
        pretrained=pretrained,
    )

    settings, base_spec = Settings(), None
    if data:
        if classes:
            raise LayerSpectraError("The dataset gives the classes, so leave out --classes.")
        base_spec, datasets = (
            RunSpec(model=spec, data=DataSpec(name=data, resolution=resolution)),
            settings.dataset_registry.list_datasets(),
        )
        dataset_resolution, classes = (
            base_spec.resolve_defaults(datasets).data.resolution,
            datasets[base_spec.data.name].classes,
        )

    classes = 10 if classes is None else classes
    if base_spec and not resolution:
        resolution = choose_default_resolution(spec, dataset_resolution or 32, classes, settings.model_store)
    elif not resolution:
        config = get_pretrained_config(spec) if pretrained or spec.source in ("torchvision", "timm") else None
        resolution = config.resolution if config else 32
    results = inspect_model(spec, resolution, classes, settings.model_store, base_spec)
    print_results(results, f"{spec.title} at {resolution} px", as_json)


def _parse_widths(assignments: Sequence[str]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for layer, _, width in (assignment.partition("=") for assignment in assignments):
        if not width.isdecimal() or layer in widths:
            raise LayerSpectraError(
                f"--width takes LAYER=N, once for each layer, such as conv1=16. Check {layer!r}."
            )
        widths[layer] = int(width)
    return widths
