"""Conversion of phd-lab JSON configs to sweeps. A config defines one run per combination of its lists."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import product
from math import isfinite, prod
from typing import Any, NamedTuple

from pydantic import ValidationError

from layerspectra.client import Client
from layerspectra.errors import LayerSpectraError, format_unknown_name
from layerspectra.importers.phd_lab_names import (
    DATASETS,
    MODEL_DIFFERENCES,
    MODELS,
    OPTIMIZERS,
    VGG_DIFFERENCE,
)
from layerspectra.schemas.api import Group
from layerspectra.spec import RunSpec, Sweep, get_field_errors
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra.spec.dataset_catalog import DATASETS as BUILT_IN
from layerspectra.spec.model_catalog import MODELS as ZOO
from layerspectra.spec.sweep import MAX_RUNS, apply_settings
from layerspectra.text import format_count

type ValueLists = Mapping[str, list[Any]]
NAMES_BY_KEY: dict[str, Mapping[str, object]] = {
    "model": MODELS,
    "dataset": DATASETS,
    "optimizer": OPTIMIZERS,
}
NUMERIC_PATHS = {
    "resolution": "data.resolution",
    "epoch": "training.epochs",
    "batch_size": "training.batch_size",
    "delta": "analyses.saturation.delta",
    "downsampling": "analyses.saturation.max_side",
}
DEFAULTS = {  # phd-lab's defaults
    "model": "resnet18",
    "dataset": "Cifar10",
    "optimizer": "adam",
    "resolution": 32,
    "epoch": 30,
    "batch_size": 128,
    "delta": 0.99,
    "downsampling": None,
    "conv_method": "channelwise",
}
IGNORED_KEYS = ("logs_dir", "device", "data_parallel")
KEYS = (*DEFAULTS, "metrics", *IGNORED_KEYS)
METRICS = ("Accuracy", "Top5Accuracy")
SPEC_KEYS = (RunSpec.model_fields.keys() | Sweep.model_fields.keys()) - {"model", "name"}
MAX_LISTED_ERRORS = 10
_AVAILABLE_DATASETS = {name: info.model_copy(update={"needs_copy": False}) for name, info in BUILT_IN.items()}
COUNTING_NOTE = (
    "Saturation will be 1 / width higher than phd-lab's, because delve counts one direction fewer."
)


class ConvertedConfig(NamedTuple):
    sweeps: list[Sweep]  # several, if the config's runs are not a full product of single settings
    notes: list[str]  # omitted settings, and differences from phd-lab


def is_config(document: Any) -> bool:
    """Return whether parsed JSON is a phd-lab config, as opposed to a spec or a sweep."""
    if (
        not isinstance(document, dict)
        or document.keys() & SPEC_KEYS
        or isinstance(document.get("model"), dict)
    ):
        return False
    return isinstance(document.get("model"), list) or bool(document.keys() & set(KEYS) - {"model"})


def convert_config(document: Any, name: str | None = None) -> ConvertedConfig:
    """Convert a config to sweeps that contain each of its runs once. Any unsupported value rejects it."""
    if not isinstance(document, dict) or not document.keys() & set(KEYS):
        raise LayerSpectraError(f"A phd-lab config is one JSON object, with keys from: {', '.join(KEYS)}.")
    config: dict[str, Any] = DEFAULTS | document
    lists = {key: value if isinstance(value, list) else [value] for key, value in config.items()}
    if errors := list(_iter_config_errors(lists)):
        if len(errors) > MAX_LISTED_ERRORS:
            errors[MAX_LISTED_ERRORS:] = [f"And {len(errors) - MAX_LISTED_ERRORS:,} more."]
        raise LayerSpectraError("\n".join(errors))
    dataset_groups = _group_by_key([DATASETS[value][:2] for value in lists["dataset"]])
    grids = list(product(_build_model_grids(lists["model"]), dataset_groups, lists["optimizer"]))
    titles = [f"{name or 'phd-lab'}, part {number} of {len(grids)}" for number in range(1, len(grids) + 1)]
    try:
        sweeps = [
            _build_sweep(lists, models, dataset_group, optimizer, title if grids[1:] else name)
            for (models, dataset_group, optimizer), title in zip(grids, titles, strict=True)
        ]
    except ValidationError as error:
        raise LayerSpectraError(_format_config_errors(error)) from error
    return ConvertedConfig(sweeps, list(_iter_notes(lists, document)))


def describe_sweep(sweep: Sweep) -> str:
    """Return a description that distinguishes `sweep` from the config's other sweeps."""
    runs = sweep.expand_specs(_AVAILABLE_DATASETS)
    models, data = (
        dict.fromkeys(run.model.title for run in runs),
        dict.fromkeys(run.data.name for run in runs),
    )
    training = runs[0].training
    schedule = f", lowered every {training.step_epochs} epochs" if training.schedule == "step" else ""
    return (
        f"{format_count(len(runs), 'run')} of {', '.join(models)} on {', '.join(data)}; "
        f"{training.optimizer} at {training.learning_rate:g}{schedule}"
    )


def submit_sweeps(client: Client, sweeps: Sequence[Sweep]) -> list[Group]:
    """Submit all sweeps. If one is rejected, cancel the earlier ones, so that no config runs partially."""
    groups: list[Group] = []
    try:
        for sweep in sweeps:
            groups.append(client.submit_group(sweep))
    except LayerSpectraError:
        for group in groups:
            client.cancel_group(group.id)
        raise
    return groups


def _iter_config_errors(lists: ValueLists) -> Iterator[str]:
    for key, values in lists.items():
        if key not in KEYS:
            yield format_unknown_name("key", key, KEYS)
        elif key in DEFAULTS and (not values or (None in values and DEFAULTS[key] is not None)):
            yield f"{key}: Expected at least one value, and no null."
        elif key in DEFAULTS and len(set(map(repr, values))) < len(values):
            yield f"{key}: A value is given twice, which would duplicate a run."
        elif key in NUMERIC_PATHS and any(
            isinstance(value, float) and not isfinite(value) for value in values
        ):
            yield f"{key}: Expected finite numbers, not NaN or Infinity."
    for key, valid_names in NAMES_BY_KEY.items():
        for value in lists[key]:
            if not isinstance(value, str) or value not in valid_names:
                names_by_lowercase = {name.lower(): name for name in valid_names}
                matches = get_close_matches(str(value)[:64].lower(), names_by_lowercase, n=1, cutoff=0.5)
                suggestion = (
                    f" The closest supported name is {names_by_lowercase[matches[0]]!r}." if matches else ""
                )
                yield f"{key}: {value!r:.66} is not supported.{suggestion}"
    for method in lists["conv_method"]:
        if method != "channelwise":
            yield f"conv_method: {method!r:.66} is not supported. Saturation is always 'channelwise'."
    if (count := prod(len(lists[key]) for key in DEFAULTS)) > MAX_RUNS:
        yield f"The config has {count:,} runs; the limit is {MAX_RUNS:,}."


def _group_by_key[Key](pairs: Sequence[tuple[Any, Key]]) -> list[tuple[list[Any], Key]]:
    """Group (value, key) pairs by key, and return (values, key) pairs in order of first occurrence."""
    groups: dict[Key, list[Any]] = {}
    for value, key in pairs:
        groups.setdefault(key, []).append(value)
    return [(values, key) for key, values in groups.items()]


def _build_model_grids(names: Sequence[str]) -> list[dict[str, list[Any]]]:
    """Return grids whose products are exactly these models. Models with equal width divisors share a grid."""
    models = [MODELS[name] for name in names]
    widths = _group_by_key([(model.width_divisor, (model.name, model.skips)) for model in models])
    groups = _group_by_key([(name, (tuple(sorted(divisors)), skips)) for divisors, (name, skips) in widths])
    return [
        {"model.name": model_names, "model.width_divisor": list(divisors), "model.skips": [skips]}
        for model_names, (divisors, skips) in groups
    ]


def _is_vgg(name: str) -> bool:
    return name in ZOO and ZOO[name].family == "vgg"


def _build_sweep(
    lists: ValueLists,
    models: ValueLists,
    data: tuple[list[str], Sequence[str]],
    optimizer: str,
    name: str | None,
) -> Sweep:
    settings = {**models, "data.name": data[0]} | {path: lists[key] for key, path in NUMERIC_PATHS.items()}
    shared = {
        "data": {"augmentation": list(data[1])},
        "training": OPTIMIZERS[optimizer],
        "analyses": {"saturation": {"batches": "all"}},
    }
    sweep = Sweep(
        name=name and name[-MAX_NAME_LENGTH:],
        spec=apply_settings(shared, {path: values[0] for path, values in settings.items() if not values[1:]}),
        vary={path: values for path, values in settings.items() if values[1:]},
        per_model={model: {"model.head": "two-layer"} for model in models["model.name"] if _is_vgg(model)},
    )
    sweep.expand_specs(_AVAILABLE_DATASETS)
    return sweep


def _format_config_errors(error: ValidationError) -> str:
    """Format a sweep's validation errors with the corresponding config keys."""
    keys = {path: key for key, path in NUMERIC_PATHS.items()}
    return "\n".join(
        f"{keys.get(path.partition('.')[2], 'config')}: {message}"
        for path, message in get_field_errors(error.errors()).items()
    )


def _iter_notes(lists: ValueLists, config: Mapping[str, Any]) -> Iterator[str]:
    if missing := [
        f"{key} {DEFAULTS[key]}"
        for key in (*NAMES_BY_KEY, *NUMERIC_PATHS)
        if key not in config and DEFAULTS[key]
    ]:
        yield f"Not specified, so phd-lab's defaults apply: {', '.join(missing)}."
    if unused := [key for key in IGNORED_KEYS if key in config]:
        yield f"Ignored, because the server stores each run and gives it one device: {', '.join(unused)}."
    if metrics := [f"{metric!s:.64}" for metric in lists.get("metrics", []) if metric not in METRICS]:
        yield f"metrics: Not supported: {', '.join(metrics)}."
    if any(_is_vgg(MODELS[name].name) for name in lists["model"]):
        yield VGG_DIFFERENCE
    yield from (f"{name}: {MODEL_DIFFERENCES[name]}" for name in lists["model"] if name in MODEL_DIFFERENCES)
    yield from (
        f"{name}: {DATASETS[name].difference}" for name in lists["dataset"] if DATASETS[name].difference
    )
    yield COUNTING_NOTE
