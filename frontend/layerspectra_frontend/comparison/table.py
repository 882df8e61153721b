"""The comparison's table: each series' results, and the settings that differ between runs."""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev
from typing import Any

from layerspectra.findings.notes import format_layer_range
from layerspectra.record import Origin
from layerspectra.reporting.formatting import MISSING, format_count
from layerspectra.reporting.origins import ORIGIN_LABELS, dump_reported_spec
from layerspectra.schemas.results import Tail
from layerspectra.spec import RunSpec
from layerspectra.spec.model import FAMILY_OPTIONS
from layerspectra.spec.sweep import format_setting_value
from layerspectra.text import LOSS_FORMAT
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import Series
from layerspectra_frontend.forms.fields import get_form_fields

TITLE = "Results and settings"
CAPTION = "Only the settings that differ are listed. Over seeds, ± is one standard deviation."


def _get_effective_settings(spec: RunSpec, origin: Origin) -> dict[str, Any]:
    """Return the settings by dotted path, without those that are unknown or have no effect."""
    family, reported = spec.model.family, dump_reported_spec(spec, origin)
    model = {
        key: value
        for key, value in spec.model
        if key not in FAMILY_OPTIONS or family in FAMILY_OPTIONS[key][0]
    }
    if not family:
        del model["width_divisor"]
    sections = {"model": model, "data": dict(spec.data), "training": spec.training.get_effective_settings()}
    if sections["training"].get("schedule") == "cosine":  # an empty list of restarts is also a difference
        sections["training"]["restarts"] = spec.training.restarts
    if origin != "server":  # falsy values, such as 0 epochs, were not reported
        sections = {name: {key: value for key, value in reported[name].items() if value} for name in sections}
    for name, analysis in reported["analyses"].items():
        sections[f"analyses.{name}"] = analysis if analysis.get("enabled", True) else {"enabled": False}
    return {f"{name}.{key}": value for name, section in sections.items() for key, value in section.items()}


def _format_setting(path: str, value: Any) -> str:
    if path == "model.name":
        return str(value).removeprefix("external:")
    return f"{value:.12g}" if isinstance(value, float) else format_setting_value(path, value, ", ")


def build_setting_columns(all_series: Sequence[Series]) -> dict[str, list[str]]:
    """Return a column, keyed by header, for each setting that differs. It has one cell per series."""
    series_settings = [
        [
            _get_effective_settings(member.results.spec or member.run.spec, member.run.origin)
            for member in series.members
        ]
        for series in all_series
    ]

    def list_values(path: str, runs: Sequence[dict[str, Any]]) -> list[Any]:
        return [settings[path] for settings in runs if path in settings]

    def format_cell(path: str, runs: Sequence[dict[str, Any]]) -> str:
        return (
            ", ".join(dict.fromkeys(_format_setting(path, value) for value in list_values(path, runs)))
            or MISSING
        )

    fields, all_runs = get_form_fields(), [settings for runs in series_settings for settings in runs]
    paths = [path for path in fields if len(set(map(repr, list_values(path, all_runs)))) > 1]
    return {
        fields[path].get_label(paths): [format_cell(path, runs) for runs in series_settings] for path in paths
    }


def _format_mean_percentage(values: Sequence[float], decimals: int) -> str:
    mean = f"{fmean(values):.{decimals}%}"
    return f"{mean} ± {stdev(values):.{decimals}%}" if len(set(values)) > 1 else mean


def _format_score(members: Sequence[DisplayedRun]) -> str:
    if accuracies := [value for member in members if (value := member.results.test_accuracy) is not None]:
        return _format_mean_percentage(accuracies, 1)
    losses = [value for member in members if (value := member.results.test_loss) is not None]
    return f"loss {fmean(losses):{LOSS_FORMAT}}" if losses else MISSING


def _format_optional_count(count: int | None) -> str:
    return MISSING if count is None else format_count(count)


def _format_tail(members: Sequence[DisplayedRun], source: str, field: str, metric_name: str) -> str:
    """Return the tail's fraction of the parameters, and its layers on a second line. No tail counts as 0."""
    runs = [member.results for member in members]
    run_tails: list[Tail | None] = [getattr(results, field) for results in runs]
    if not (tails := [tail for tail in run_tails if tail]):
        if (reason := runs[0].no_tail or "").startswith("not judged"):
            return reason
        if source in runs[0].judged_by:
            return "none"
        # A measured metric without a judgment means that the view's epoch was near chance.
        is_measured = all(layer.get_metric(metric_name) is not None for layer in runs[0].main_layers)
        return "not judged: near chance" if is_measured else "not measured"
    fractions = [
        results.get_parameter_fraction_from(tail.first_layer) if tail else 0
        for results, tail in zip(runs, run_tails, strict=True)
    ]
    starts = sorted({tail.first_layer for tail in tails}, key=[layer.name for layer in runs[0].layers].index)
    layers = (
        format_layer_range(tails[0]) if len(starts) == 1 else f"starts between {starts[0]} and {starts[-1]}"
    )
    if len(tails) < len(members):
        layers += f" ({len(tails)} of {len(members)})"
    return f"{_format_mean_percentage(fractions, 0)} of parameters\n{layers}"


RESULT_COLUMNS: dict[str, Callable[[Sequence[DisplayedRun]], str]] = {
    "Test accuracy": _format_score,
    "Parameters": lambda members: _format_optional_count(members[0].results.parameters),
    "Multiply-adds": lambda members: _format_optional_count(members[0].results.compute),
    "Saturation tail": lambda members: _format_tail(members, "saturation", "saturation_tail", "saturation"),
    "Probe tail": lambda members: _format_tail(members, "probes", "probe_tail", "probe_accuracy"),
}


def build_result_columns(all_series: Sequence[Series]) -> dict[str, list[str]]:
    """Return the result columns by header, and the origin if any run is external."""
    columns = {
        header: [format_cell(series.members) for series in all_series]
        for header, format_cell in RESULT_COLUMNS.items()
    }
    if any(origins := [ORIGIN_LABELS[series.members[0].run.origin] for series in all_series]):
        columns["Origin"] = [origin or "this server" for origin in origins]
    return columns


def build_comparison_columns(all_series: Sequence[Series]) -> dict[str, list[str]]:
    return build_result_columns(all_series) | build_setting_columns(all_series)
