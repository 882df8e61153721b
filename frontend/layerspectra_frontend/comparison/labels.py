"""Unique labels for compared runs, and caveats about differences in how they were measured."""

from collections.abc import Callable, Sequence
from functools import partial

from layerspectra.findings.notes import format_class_sizes
from layerspectra.reporting.origins import ORIGIN_LABELS
from layerspectra.schemas.api import Run
from layerspectra.schemas.results import Results
from layerspectra.spec.registry import PACKAGE_KEY, get_analysis_title
from layerspectra.spec.run import get_spec_fields
from layerspectra.spec.sweep import format_setting, get_setting

NO_FINGERPRINT = "no fingerprint"


def build_run_labels(runs: Sequence[Run]) -> list[str]:
    """Return the runs' names, with a distinguishing suffix on each duplicate."""
    runs_by_name: dict[str, list[Run]] = {}
    for run in runs:
        runs_by_name.setdefault(run.name, []).append(run)
    suffixes = {
        run.id: f" ({suffix})"
        for duplicates in runs_by_name.values()
        if len(duplicates) > 1
        for run, suffix in zip(duplicates, _build_suffixes(duplicates), strict=True)
    }
    return [run.name + suffixes.get(run.id, "") for run in runs]


def _build_suffixes(runs: Sequence[Run]) -> list[str]:
    """Return the first setting that differs between all `runs`, or else their seeds and ID prefixes."""
    if any(run.origin != "server" for run in runs):  # most settings of an external run are unknown
        return [", ".join(filter(None, [ORIGIN_LABELS[run.origin], run.id[:6]])) for run in runs]
    for path in get_spec_fields():
        suffixes = [format_setting(path, get_setting(run.spec, path)) for run in runs]
        if len(set(suffixes)) == len(runs):
            return suffixes
    return [f"seed {run.spec.training.seed}, {run.id[:6]}" for run in runs]


def _describe_data(results: Results) -> str | None:
    if not results.spec or not results.layers or (results.origin == "server" and not results.setup):
        return None
    fingerprint = results.setup and results.setup.fingerprint
    return f"{results.spec.data.name}, " + (
        f"fingerprint {fingerprint[:6]}" if fingerprint else NO_FINGERPRINT
    )


def _describe_class_sizes(results: Results) -> str | None:
    return format_class_sizes(results) if results.class_samples and results.status == "succeeded" else None


def _describe_saturation_samples(results: Results) -> str | None:
    image_count = results.setup and results.setup.train_images
    return (
        f"{image_count:,}"
        if image_count and any(layer.saturation_samples for layer in results.layers)
        else None
    )


def _describe_probe_samples(results: Results) -> str:
    return " and ".join(f"{count:,}" for count in results.probe_samples.values())


def _describe_setting(analysis_name: str, key: str, results: Results) -> str | None:
    settings = getattr(results.spec and results.spec.analyses, analysis_name, None)
    if not settings or not settings.enabled or (results.origin == "imported" and key != "delta"):
        return None
    return "no limit" if (value := getattr(settings, key)) is None else str(value)


# Maps a caveat to a function that describes the condition in one run, or returns None if it does not apply.
_CAVEATS: dict[str, Callable[[Results], str | None]] = {
    "The runs use different data ({}).": _describe_data,
    "Saturation is from different numbers of training images ({}).": _describe_saturation_samples,
    "Saturation is at different deltas ({}).": partial(_describe_setting, "saturation", "delta"),
    "Saturation is from maps with different size limits ({}).": partial(
        _describe_setting, "saturation", "max_side"
    ),
    "Effective dimension is from different numbers of images per class ({}), and grows with that number.": (
        _describe_class_sizes
    ),
    "Effective dimension is read at different taps ({}).": partial(
        _describe_setting, "effective_dimension", "tap"
    ),
    "Probes have different numbers of training and test images ({}).": _describe_probe_samples,
    "Probes are read at different taps ({}).": partial(_describe_setting, "probes", "tap"),
    "Probes' maps are reduced to different sizes ({}).": partial(_describe_setting, "probes", "size"),
    "Probes' maps are downsampled differently ({}).": partial(_describe_setting, "probes", "downsampling"),
    "Probes are fitted by different solvers ({}).": partial(_describe_setting, "probes", "solver"),
}


def _describe_plugin_settings(results: Results) -> dict[str, str]:
    """Return the settings of each analysis with values in `layer_metrics`. Any of them may affect a value."""
    descriptions = {}
    for name in sorted({value.analysis for value in results.layer_metrics}):
        if section := getattr(results.spec and results.spec.analyses, name, None):
            settings = {
                key: value
                for key, value in section.model_dump().items()
                if key not in ("enabled", PACKAGE_KEY)
            }
            descriptions[name] = ", ".join(f"{key}={value}" for key, value in settings.items())
    return descriptions


def list_caveats(runs: Sequence[Results]) -> list[str]:
    """Return a sentence for each measurement condition that differs between `runs`."""
    caveats = []
    for template, describe_condition in _CAVEATS.items():
        if len(values := dict.fromkeys(filter(None, map(describe_condition, runs)))) > 1:
            caveats.append(template.format("; ".join(values)))
    fingerprinted = {data for data in map(_describe_data, runs) if data and not data.endswith(NO_FINGERPRINT)}
    if len(fingerprinted) < 2:  # without two fingerprints, a difference in the data is not certain
        caveats = [caveat.replace("runs use different", "runs may use different") for caveat in caveats]
    plugin_settings = list(map(_describe_plugin_settings, runs))
    for name in dict.fromkeys(name for settings in plugin_settings for name in settings):
        if (
            len(values := dict.fromkeys(settings[name] for settings in plugin_settings if name in settings))
            > 1
        ):
            caveats.append(f"{get_analysis_title(name)}: the settings differ ({'; '.join(values)}).")
    return caveats


def get_measurement_conditions(results: Results) -> tuple[object, ...]:
    """Return a key that is equal for two runs if and only if their values may be averaged."""
    conditions = (describe_condition(results) for describe_condition in _CAVEATS.values())
    return tuple(results.class_samples), *conditions, *_describe_plugin_settings(results).items()


def format_missing_runs(run_ids: Sequence[str]) -> str:
    return f"Omitted runs that were deleted or not found: {', '.join(run_ids)}."
