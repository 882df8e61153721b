"""Specs and datasets for the tests of the dashboard's forms."""

import json

from layerspectra.spec import RunSpec, Sweep
from layerspectra.spec.dataset_catalog import DATASETS, DatasetInfo

PHD_LAB_CONFIG = {"model": ["vgg11_XS", "resnet18_XS"], "optimizer": ["lrs"], "device": ["cuda:0"]}
UNLABELED_DATASET = DatasetInfo(
    name="plain", title="Plain", side=40, classes=0, train_images=90, test_images=10, augmentation=("flip",)
)
AVAILABLE_DATASETS = {name: info.model_copy(update={"needs_copy": False}) for name, info in DATASETS.items()}
AVAILABLE_DATASETS["plain"] = UNLABELED_DATASET
MINIMAL_SPEC = {"model": {"name": "resnet18"}, "data": {"name": "digits"}}
UNLABELED_SPEC = {"model": {"name": "autoencoder", "width_divisor": 4}, "data": {"name": "plain"}}
UNUSUAL_SPEC = {
    "name": "<b>mine</b>, 0-3",
    "model": {"name": "resnet18", "skips": False},
    "data": {"name": "cifar10", "augmentation": [], "subset_seed": 2**32 - 1},
    "training": {"optimizer": "adamw", "weight_decay": 0, "learning_rate": 1.2345678901234567e-7},
    "analyses": {
        "probes": {"enabled": False, "size": 2},
        "projection": {"deltas": [1, 1e-5], "layers": ["all"]},
        "probe_ablation": {"sizes": [7, 1, 2, 3, 4]},
        "taps": {"taps": ["block"]},
    },
}


def resolve_spec(spec):
    return RunSpec.model_validate(spec).resolve_defaults(AVAILABLE_DATASETS)


def resolve_form(form):
    return Sweep.model_validate(json.loads(json.dumps(form.to_sweep()))).expand_specs(AVAILABLE_DATASETS)
