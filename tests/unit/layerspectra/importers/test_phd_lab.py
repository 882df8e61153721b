"""Conversion of phd-lab configs to sweeps."""

from itertools import product

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.importers import phd_lab
from layerspectra.presets import get_presets
from layerspectra.spec.dataset_catalog import DATASETS

CONFIG = {
    "model": ["vgg16_XS"],
    "epoch": [90],
    "batch_size": [64],
    "dataset": ["MNIST"],
    "resolution": [64],
    "optimizer": ["lrs60"],
    "metrics": ["Accuracy", "Top5Accuracy"],
    "logs_dir": ["../logs/"],
    "conv_method": ["channelwise"],
    "delta": [0.95],
    "data_parallel": False,
    "downsampling": 4,
}


def expand_config(config):
    return [run for sweep in phd_lab.convert_config(config).sweeps for run in sweep.expand_specs(DATASETS)]


def test_every_config_key_is_applied():
    (run,) = expand_config(CONFIG)
    assert (run.model.name, run.model.width_divisor, run.model.head) == ("vgg16", 4, "two-layer")
    assert (run.data.name, run.data.resolution, run.data.augmentation) == ("mnist", 64, ["crop", "flip"])
    expected_training = {
        "epochs": 90,
        "batch_size": 64,
        "optimizer": "sgd",
        "learning_rate": 0.1,
        "momentum": 0.9,
    }
    expected_training |= {"weight_decay": 5e-4, "schedule": "step", "step_epochs": 20, "step_factor": 0.1}
    assert expected_training.items() <= dict(run.training).items()
    assert dict(run.analyses.saturation) == {"enabled": True, "delta": 0.95, "batches": "all", "max_side": 4}


def test_runs_are_exactly_the_config_combinations():
    models = {
        "vgg11": ("vgg11", 1, True),
        "vgg11_XXXS": ("vgg11", 16, True),
        "resnet18_S": ("resnet18", 2, True),
        "resnet18noskip": ("resnet18", 1, False),
        "densenet121": ("torchvision:densenet121", 1, True),
    }
    data = {"Cifar10": ("cifar10", 2), "MNIST": ("mnist", 2), "AMNIST": ("mnist", 0)}
    config = {"model": list(models), "dataset": list(data), "optimizer": ["adam", "sgd"], "epoch": ["1", 2]}
    actual = [
        (
            (run.model.name, run.model.width_divisor, run.model.skips),
            (run.data.name, len(run.data.augmentation)),
            (run.training.optimizer, run.training.learning_rate),
            run.training.epochs,
        )
        for run in expand_config(config)
    ]
    optimizers = [("adam", 0.001), ("sgd", 0.01)]
    assert sorted(actual) == sorted(product(models.values(), data.values(), optimizers, [1, 2]))


def test_full_grid_becomes_one_sweep():
    models = [name + suffix for name in ("vgg13", "resnet34") for suffix in ("", "_S", "_XXS")]
    (sweep,) = phd_lab.convert_config({"model": models, "resolution": [32, 224]}).sweeps
    assert sweep.run_count == 12


def test_notes_list_ignored_settings_and_differences():
    notes = " ".join(
        phd_lab.convert_config(CONFIG | {"model": "vgg11_S", "metrics": ["Accuracy", "MCC"]}).notes
    )
    for phrase in ("logs_dir, data_parallel", "Not supported: MCC", "126 channels", "MNIST: ", "delve"):
        assert phrase in notes
    assert "dataset Cifar10, optimizer adam" in phd_lab.convert_config({"model": ["resnet18"]}).notes[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": ["vgg16", "vgg16_d2"]}, "model: 'vgg16_d2' is not supported"),
        ({"model": ["resnet18_XXXS"]}, "model: 'resnet18_XXXS' is not supported"),
        ({"model": [["vgg16"]]}, r"model: \['vgg16'\] is not supported"),
        ({"model": ["vgg16", "vgg16"]}, "model: A value is given twice"),
        ({"optimizer": ["radam"]}, "optimizer: 'radam'"),
        ({"optimizer": ["ADAM"]}, "closest supported name is 'adam'"),
        ({"dataset": ["CIFAR10"]}, "closest supported name is 'Cifar10'"),
        ({"delta": [float("nan")]}, "delta: Expected finite numbers"),
        ({"dataset": ["BlackBorderCifar10"]}, "dataset: 'BlackBorderCifar10'"),
        ({"conv_method": ["mean"]}, "conv_method: 'mean'"),
        ({"epochs": [3]}, "Did you mean 'epoch'"),
        ({"epoch": []}, "epoch: Expected at least one"),
        ({"epoch": [None]}, "epoch: "),
        ({"resolution": [32, 16]}, "resolution: 16 px is too small"),
        ({"resolution": [None]}, "resolution: "),
        ({"delta": [99]}, "delta: "),
        ({"epoch": list(range(1, 1002))}, "1,001 runs"),
    ],
)
def test_unsupported_value_is_rejected_with_its_key(change, message):
    with pytest.raises(LayerSpectraError, match=message):
        phd_lab.convert_config(CONFIG | change)


def test_is_config_rejects_specs_and_sweeps():
    sweep = next(iter(get_presets().values())).reduced.model_dump()
    other_documents = [sweep, {"model": {"name": "vgg16"}}, {"model": "vgg16", "data": "digits"}, {}, []]
    assert not any(map(phd_lab.is_config, other_documents))
    assert all(map(phd_lab.is_config, [CONFIG, {"model": ["vgg16"]}, {"model": "vgg16", "epoch": 3}]))
