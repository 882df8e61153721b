"""Mapping of phd-lab's model, dataset and optimizer names to spec settings, with known differences."""

from typing import Any, NamedTuple

from layerspectra.spec.model_catalog import MODELS as ZOO


class Model(NamedTuple):
    name: str
    width_divisor: int = 1
    skips: bool = True


class Dataset(NamedTuple):
    name: str
    augmentation: tuple[str, ...]
    difference: str = ""


SUFFIXES = {"": 1, "_S": 2, "_XS": 4, "_XXS": 8, "_XXXS": 16}
_TORCHVISION_NAMES = {
    **{name: name for name in ("resnet101", "resnet152")},
    **{f"densenet{depth}": f"densenet{depth}" for depth in (121, 161, 169, 201)},
    "squeezenet10": "squeezenet1_0",
    "squeezenet11": "squeezenet1_1",
    "mobilenetV2": "mobilenet_v2",
    "mnasnet05": "mnasnet0_5",
    "mnasnet075": "mnasnet0_75",
    "mnasnet10": "mnasnet1_0",
    "mnasnet13": "mnasnet1_3",
}
MODELS = {
    **{
        name + suffix: Model(name, divisor)
        for name, architecture in ZOO.items()
        for suffix, divisor in SUFFIXES.items()
        if architecture.family in ("vgg", "resnet", "densenet") and divisor <= architecture.max_width_divisor
    },
    **{f"{name}noskip": Model(name, skips=False) for name in ("resnet18", "resnet34")},
    **{phd_lab_name: Model(f"torchvision:{name}") for phd_lab_name, name in _TORCHVISION_NAMES.items()},
}
MODEL_DIFFERENCES = {
    "vgg11_S": "The third and fourth convolutions have 128 channels; phd-lab's have 126 channels."
}
VGG_DIFFERENCE = "VGGs use PyTorch's default initialization; phd-lab uses Kaiming normal initialization."

_DEFAULT_AUGMENTATION = ("crop", "flip")
_NORMALIZATION_NOTE = "Images are normalized with the dataset's mean and standard deviation"
_CIFAR_STATISTICS = f"{_NORMALIZATION_NOTE}; phd-lab uses CIFAR-10's."
DATASETS = {
    "Cifar10": Dataset("cifar10", _DEFAULT_AUGMENTATION),
    "Cifar100": Dataset("cifar100", _DEFAULT_AUGMENTATION, _CIFAR_STATISTICS),
    "MNIST": Dataset(
        "mnist", _DEFAULT_AUGMENTATION, f"Digits are cropped and mirrored, as in phd-lab. {_CIFAR_STATISTICS}"
    ),
    "AMNIST": Dataset("mnist", (), f"{_NORMALIZATION_NOTE}; phd-lab does not normalize them."),
    "TinyImageNet": Dataset("tiny-imagenet", _DEFAULT_AUGMENTATION, _CIFAR_STATISTICS),
    "Food101": Dataset("food101", _DEFAULT_AUGMENTATION, _CIFAR_STATISTICS),
    "ImageNet": Dataset(
        "imagenet",
        _DEFAULT_AUGMENTATION,
        "Training images are padded and cropped; phd-lab uses crops of random size. Test images omit "
        f"its 1.14-fold zoom. {_NORMALIZATION_NOTE}.",
    ),
    "iNaturalist": Dataset(
        "inaturalist",
        ("flip",),
        "This uses your local copy; phd-lab's has 1,010 classes. Its color jitter, lighting noise "
        f"and 1.14-fold zoom of test images are omitted. {_NORMALIZATION_NOTE}.",
    ),
}

_SGD = {"optimizer": "sgd", "momentum": 0.9, "weight_decay": 5e-4}
_STEP_SCHEDULE = _SGD | {"learning_rate": 0.1, "schedule": "step", "step_factor": 0.1}
OPTIMIZERS: dict[str, dict[str, Any]] = {
    "adam": {"optimizer": "adam", "learning_rate": 0.001, "weight_decay": 0.0},
    "adamw": {"optimizer": "adamw", "learning_rate": 0.001, "weight_decay": 0.01},
    "sgd": _SGD | {"learning_rate": 0.01},
    "lrs": _STEP_SCHEDULE | {"step_epochs": 10},
    "lrs60": _STEP_SCHEDULE | {"step_epochs": 20},
}
