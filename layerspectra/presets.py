"""The two papers' experiments, as sweeps. Settings are keyed by dotted path.

Each reduced version overrides some settings of the full version, so that it runs in minutes on a laptop CPU.
"""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from layerspectra.schemas.api import Preset
from layerspectra.spec import Sweep
from layerspectra.spec.model_catalog import MODELS
from layerspectra.spec.sweep import apply_settings

type Settings = Mapping[str, Any]  # a tuple or range is a list of values to vary

VGGS, RESNETS = ("vgg11", "vgg13", "vgg16", "vgg19"), ("resnet18", "resnet34")
NO_PROBES = {"analyses.probes.enabled": False}
NO_EFFECTIVE_DIMENSION = {"analyses.effective_dimension.enabled": False}
REDUCED_SETTINGS = {
    "model.width_divisor": 4,
    "data.train_images": 10_000,
    "data.test_images": 5_000,
    "training.epochs": 10,
    "training.batch_size": 64,
    "training.schedule": "cosine",
}
ALL_IMAGES = {"data.train_images": None, "data.test_images": None}


class _Definition(NamedTuple):
    name: str
    title: str
    paper: Literal["effective dimension", "saturation"]
    source: str
    description: str
    settings: Settings
    reduced: Settings  # overrides `settings`
    full_per_model: Mapping[str, Settings] = {}  # applies only to the full version


_DEFINITIONS: list[_Definition] = []


@cache
def get_presets() -> dict[str, Preset]:
    """Return the presets by name. They are built on first use, because validating a sweep loads plug-ins."""
    return {definition.name: _build_preset(definition) for definition in _DEFINITIONS}


def _build_preset(definition: _Definition) -> Preset:
    settings, full_per_model = definition.settings, definition.full_per_model
    # Every VGG that is trained from scratch has the saturation paper's head.
    heads = {} if settings.get("model.pretrained") else {vgg: {"model.head": "two-layer"} for vgg in VGGS}
    per_model = {
        model: {**heads.get(model, {}), **full_per_model.get(model, {})}
        for model in {*heads, *full_per_model}
    }
    return Preset(
        name=definition.name,
        title=definition.title,
        paper=definition.paper,
        source=definition.source,
        description=definition.description,
        full=_build_sweep(definition.title, settings, per_model),
        reduced=_build_sweep(f"{definition.title} (reduced)", {**settings, **definition.reduced}, heads),
    )


def _build_sweep(name: str, settings: Settings, per_model: Mapping[str, Settings]) -> Sweep:
    vary = {path: list(value) for path, value in settings.items() if isinstance(value, tuple | range)}
    shared = {path: value for path, value in settings.items() if path not in vary}
    models: list[Any] = vary.get("model.name") or [shared["model.name"]]
    # Include whole families, so that a user who substitutes a related model gets the paper's settings for it.
    families = {MODELS[model].family for model in models}
    overrides = {
        model: dict(per_model[model])
        for model, architecture in MODELS.items()
        if model in per_model and architecture.family in families
    }
    return Sweep(name=name, spec=apply_settings({}, shared), vary=vary, per_model=overrides)


def _add_dimension_preset(
    name: str, title: str, source: str, description: str, settings: Settings, reduced: Settings
) -> None:
    """Add an experiment from the effective-dimension paper."""
    full = {**NO_PROBES, **settings}
    _DEFINITIONS.append(_Definition(name, title, "effective dimension", source, description, full, reduced))


def _add_saturation_preset(
    name: str, title: str, source: str, description: str, settings: Settings, reduced: Settings
) -> None:
    """Add an experiment with the default training settings, which are the saturation paper's B.1.3."""
    full = {"data.name": "cifar10", **NO_EFFECTIVE_DIMENSION, **settings}
    reduced = {**REDUCED_SETTINGS, **reduced}
    _DEFINITIONS.append(_Definition(name, title, "saturation", source, description, full, reduced))


def _add_tail_preset(
    name: str, title: str, source: str, description: str, settings: Settings, reduced: Settings
) -> None:
    """Add an experiment with the smaller batch sizes of the saturation paper's B.2.3."""
    full = {"data.name": "cifar10", "training.batch_size": 32, **NO_EFFECTIVE_DIMENSION, **settings}
    reduced = {**REDUCED_SETTINGS, **reduced}
    per_model = {model: {"training.batch_size": 16} for model in ("vgg16", "vgg19", "resnet34")}
    _DEFINITIONS.append(_Definition(name, title, "saturation", source, description, full, reduced, per_model))


# The paper gives the epochs only for the MLP, and no decay factor; 0.5 is an assumption.
NESTEROV = {
    "data.name": "cifar10",
    "data.augmentation": ["flip", "rotation", "shift"],
    "training.optimizer": "nesterov",
    "training.learning_rate": 0.01,
    "training.schedule": "step",
    "training.step_epochs": 20,
    "training.step_factor": 0.5,
    "training.epochs": 366,
}
REDUCED_NESTEROV = REDUCED_SETTINGS | {
    "training.schedule": "step",
    "training.step_epochs": 4,
    "training.epochs": 12,
}
_add_dimension_preset(
    "effective-dimension",
    "Effective dimension by layer",
    "Figures 2 to 4 and 6 to 8, table 1",
    "Effective dimension rises in the early layers and then falls; the fall is slower in the MLP.",
    NESTEROV | {"model.name": ("vgg16", "vgg19", "mlp12")},
    REDUCED_NESTEROV,
)
_add_dimension_preset(
    "pretrained-dimension",
    "An ImageNet model on Tiny ImageNet",
    "Figures 5 and 9, table 1",
    "Published weights are measured without training, with their classes mapped by WordNet id.",
    {
        "model.name": "vgg16",
        "model.pretrained": True,
        "data.name": "tiny-imagenet",
        "data.resolution": 224,
        "data.train_images": 20_000,
        "training.epochs": 0,
        "analyses.effective_dimension.images_per_class": 100,
    },
    {"model.name": "resnet18", "data.resolution": 128, "data.train_images": 4_000, "data.test_images": 1_000},
)
_add_dimension_preset(
    "drop-off",
    "Drop-off against training accuracy",
    "Sections 3.2 and 4.2",
    "Models trained for different lengths, to test whether the better ones drop off faster.",
    NESTEROV | {"model.name": ("vgg16", "vgg19", "mlp12"), "training.epochs": (1, 5, 20, 100, 366)},
    REDUCED_NESTEROV
    | {"model.name": ("vgg16", "mlp12"), "training.epochs": (1, 2, 4, 8)}
    | {"analyses.effective_dimension.images_per_class": 200},
)
_add_dimension_preset(
    "dimension-in-training",
    "Effective dimension in training, and t-SNE",
    "Proposed in section 4.3",
    "Tracks effective dimension during training, and shows with t-SNE where the classes separate.",
    NESTEROV
    | {"model.name": "vgg16", "analyses.dimension_by_epoch.every": 5}
    | {"analyses.embedding.images_per_class": 100},
    REDUCED_NESTEROV | {"analyses.dimension_by_epoch.every": 1, "analyses.embedding.images_per_class": 50},
)
_add_dimension_preset(
    "dimension-loss",
    "A loss on effective dimension",
    "Proposed in section 4.2",
    "The same model with and without a loss term that lowers one layer's effective dimension.",
    NESTEROV
    | {"model.name": "vgg16", "training.compressed_layer": "conv7"}
    | {"training.compression_weight": (0, 0.1, 1)},
    REDUCED_NESTEROV | {"analyses.effective_dimension.images_per_class": 200},
)

_add_saturation_preset(
    "depth-and-width",
    "Saturation by depth and width",
    "Figures 1 and 25",
    "Four VGGs at five widths, with three seeds each. Saturation falls with depth and width.",
    NO_PROBES | {"model.name": VGGS, "model.width_divisor": (1, 2, 4, 8, 16), "training.seed": range(3)},
    {"model.name": ("vgg11", "vgg19"), "model.width_divisor": (4, 8, 16), "training.seed": 0},
)

FINE_DELTAS = [round(1 - step / 10_000, 4) for step in range(1, 10)]
COARSE_DELTAS = [round(0.99 - step / 100, 2) for step in range(10)]
for model, seeds, source, layers, deltas in (
    (
        "vgg11",
        15,
        "Table 9",
        "all",
        [*FINE_DELTAS, 0.999, 0.998, 0.997, 0.996, 0.995, 0.994, 0.993, 0.992, *COARSE_DELTAS],
    ),
    (
        "vgg13",
        26,
        "Tables 1 and 10",
        "all",
        [*FINE_DELTAS, 0.999, 0.998, 0.996, 0.994, 0.992, *COARSE_DELTAS],
    ),
    ("vgg19", 40, "Tables 2 and 11", "all", [*FINE_DELTAS, 0.998, 0.996, 0.994, 0.992, *COARSE_DELTAS]),
    ("resnet18", 15, "Table 12", "main", [1, *FINE_DELTAS, 0.998, 0.996, 0.994, 0.992, *COARSE_DELTAS]),
):
    _add_saturation_preset(
        f"projection-{model}",
        f"Projection of {model.replace('vgg', 'VGG').replace('resnet', 'ResNet')}",
        source,
        "Projects each layer onto its top components, and t-tests across seeds if accuracy changes. The "
        "authors' code does not center convolutions; random directions are the control.",
        NO_PROBES
        | {"model.name": model, "training.seed": range(seeds), "analyses.projection.layers": [layers]}
        | {"analyses.projection.deltas": deltas}
        | {"analyses.projection.methods": ["centered", "uncentered", "random"]},
        {"training.seed": range(5), "analyses.projection.deltas": [1, 0.9999, 0.999, 0.99, 0.97, 0.95, 0.9]},
    )

_add_saturation_preset(
    "autoencoder",
    "Projection of an autoencoder",
    "Tables 5 to 8",
    "Reconstructions at each delta, projecting all convolutions or the encoding layer alone. Table 6 gives "
    "224 px; table 8's 8,192 units need 256.",
    NO_PROBES
    | {"model.name": "autoencoder", "data.name": "food101", "data.resolution": 224}
    | {"training.epochs": 50, "training.learning_rate": 0.0001}
    | {"analyses.projection.deltas": [1, 0.999, 0.995, 0.99, 0.95, 0.9]},
    {
        "model.width_divisor": 1,
        "data.name": "cifar10",
        "data.resolution": 64,
        "training.learning_rate": 0.002,
    },
)

ABLATION = NO_PROBES | {
    "model.name": "resnet18",
    "training.optimizer": "sgd",
    "training.learning_rate": 0.1,
    "training.schedule": "step",
    "training.epochs": 90,
    "analyses.probe_ablation.solver": "saga",
}
REDUCED_ABLATION = {"model.width_divisor": 8, "analyses.probe_ablation.solver": "validated"}
_add_saturation_preset(
    "probe-ablation-32",
    "Pooling against nearest, at 32 px",
    "Figure 8 (a) and (c)",
    "Probes of sizes 1 to 7 on one ResNet18 without its stem's downsampling.",
    ABLATION | {"model.stem_downsampling": False},
    REDUCED_ABLATION,
)
_add_saturation_preset(
    "probe-ablation-224",
    "Pooling against nearest, at 224 px",
    "Figure 8 (b) and (d)",
    "Probes of sizes 1 to 7 on one ResNet18 with its standard stem.",
    ABLATION | {"data.resolution": 224},
    REDUCED_ABLATION | {"data.resolution": 128},
)
_add_saturation_preset(
    "downsampled-saturation",
    "Saturation on downsampled maps",
    "Section C.1",
    "The same weights, measured on full-size feature maps and on downsampled ones.",
    NO_PROBES
    | {"model.name": "resnet18", "data.resolution": 224, "analyses.saturation.max_side": (None, 32)},
    {"data.resolution": 64, "analyses.saturation.max_side": (None, 8)},
)

_add_tail_preset(
    "tail-kinds",
    "The three kinds of tail",
    "Figure 26",
    "A VGG has a pass-through tail, a DenseNet a skipped block, and a ResNet a zig-zag tail.",
    {"model.name": ("vgg16", "densenet18", "resnet34")},
    ALL_IMAGES | {"training.batch_size": 128},
)
_add_tail_preset(
    "no-skips",
    "ResNets without skip connections",
    "Figures 9 to 12",
    "With one path, a ResNet's tail starts at its border, as a VGG's does.",
    {"model.name": RESNETS, "model.skips": False, "data.resolution": (32, 224)},
    {"model.name": "resnet18", "data.resolution": (32, 96)},
)
_add_tail_preset(
    "vgg-collage",
    "VGGs by depth, width and resolution",
    "Figure 23",
    "The tail at 32 px, against the same models at 224 px.",
    {"model.name": VGGS, "model.width_divisor": (1, 8), "data.resolution": (32, 224)},
    {"model.name": "vgg16", "model.width_divisor": 8, "data.resolution": (32, 96)},
)
_add_tail_preset(
    "resnet-collage",
    "ResNets by depth, width and resolution",
    "Figure 24",
    "The tail at 32 px, against the same models at 224 px.",
    {"model.name": RESNETS, "model.width_divisor": (1, 8), "data.resolution": (32, 224)},
    {"model.name": "resnet18", "model.width_divisor": 4, "data.resolution": (32, 128)},
)
for data, title, source, models, resolutions in (
    ("tiny-imagenet", "Tiny ImageNet", "Figures 13 to 16", RESNETS, (64, 224)),
    ("mnist", "MNIST", "Figures 17 to 22", ("vgg16", *RESNETS), (32, 224)),
):
    _add_tail_preset(
        f"resolution-{data}",
        f"Resolution on {title}",
        source,
        "A tail at the images' native size, against the same models at 224 px.",
        {"model.name": models, "data.name": data, "data.resolution": resolutions},
        {"model.name": "resnet18", "data.resolution": (resolutions[0], 96)},
    )
for data, title, source in (
    ("mnist", "MNIST", "Figures 27 to 30"),
    ("tiny-imagenet", "Tiny ImageNet", "Figures 31 to 34"),
):
    _add_tail_preset(
        f"border-{data}",
        f"The VGGs' border on {title}",
        source,
        "The receptive field predicts where each VGG's tail starts.",
        {"model.name": VGGS, "data.name": data, "data.resolution": 32},
        {},
    )
for data in ("imagenette", "imagewoof"):
    _add_tail_preset(
        f"resolution-{data}",
        f"Resolution on {data.title()}",
        "Section B.2.1",
        "Large photographs, resized to 32 px and to 224 px.",
        {"model.name": ("vgg16", "resnet18"), "data.name": data, "data.resolution": (32, 224)},
        {"model.name": "resnet18", "data.resolution": (32, 96), **ALL_IMAGES},
    )
_add_tail_preset(
    "densenets",
    "DenseNets",
    "Figures 35 and 36",
    "Probe accuracy decays over whole regions, which the dense connections bypass.",
    {"model.name": ("densenet18", "densenet65")},
    {},
)
_add_tail_preset(
    "stem",
    "With and without the stem's downsampling",
    "Figures 37 and 38",
    "A stem that keeps the resolution slows the receptive field's growth, and shortens the tail.",
    {"model.name": "resnet50", "model.stem_downsampling": (True, False)},
    {"model.name": "resnet18"},
)
for data, title, source in (
    ("imagenet", "ImageNet", "Section D.6, figure 40"),
    ("inaturalist", "iNaturalist", "Figures 39 and 41"),
):
    _add_tail_preset(
        data,
        f"Saturation on {title}",
        source,
        f"A tail at 32 px and none at 224. It needs your copy of {title}; reduced, it uses Imagenette.",
        NO_PROBES | {"model.name": ("resnet18", "vgg16"), "data.name": data, "data.resolution": (32, 224)},
        {"data.name": "imagenette", **ALL_IMAGES} | {"model.width_divisor": 8, "data.resolution": (32, 96)},
    )
