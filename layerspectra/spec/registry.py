"""Lookup of the built-in and plug-in analyses and their metrics. It does not import torch.

Plug-ins are loaded at the first lookup. They import this library, so no library module may call a lookup
at import time.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any
lazy from importlib.metadata import EntryPoint, entry_points

from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.spec.analyses import AnalysisSpec
from layerspectra.spec.builtin_analyses import BUILTIN_ANALYSES, BUILTIN_METRICS
from layerspectra.spec.declarations import NAME_PATTERN, Analysis, Capability, Metric

__all__ = [
    "BUILTIN_METRICS",
    "ENTRY_POINT_GROUP",
    "NAME_PATTERN",
    "PACKAGE_KEY",
    "Analysis",
    "Capability",
    "Metric",
    "get_analysis",
    "get_analysis_title",
    "get_metric",
    "is_valid_plugin_name",
    "list_address_keys",
    "list_analyses",
    "list_metrics",
    "list_plugin_metrics",
    "list_plugins",
    "reload_registry",
]

ENTRY_POINT_GROUP = "layerspectra.analyses"
PACKAGE_KEY = "package"  # marks a plug-in's section in a serialized spec
# Columns of the layer table and keys of addresses that are not metrics.
RESERVED_METRIC_NAMES = re.compile(
    r"layer|name|role|width|shape|parameters|compute|past_border|in_tail|tracks|fields|x"
    r"|(field|singular_value)_.*|probe_(low|high)|saturation_(ceiling|dimensions|samples)"
    r"|test_(saturation|participation_ratio|entropy_rank|power_law_slope)"
)
# Attributes of `AnalysesSpec`, which would shadow a section.
RESERVED_ANALYSIS_NAMES = re.compile(
    r"enabled|requested|satisfies|copy|dict|json|schema|validate|construct|(model|get|format|parse)_.*"
)

logger = logging.getLogger("layerspectra")


@cache
def list_plugins() -> tuple[Analysis[Any], ...]:
    """Return the installed plug-in analyses by name. One that cannot be loaded is logged and skipped."""
    plugins: list[Analysis[Any]] = []
    for entry_point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name):
        try:
            plugins.append(_load_plugin(entry_point, (*BUILTIN_ANALYSES, *plugins)))
        except Exception as error:  # a broken plug-in must not stop the server or the other analyses
            logger.warning("Skipping the analysis plug-in %s: %r", entry_point.value, error)
    return tuple(sorted(plugins, key=lambda plugin: plugin.name))


def _load_plugin(entry_point: EntryPoint, registered: Iterable[Analysis[Any]]) -> Analysis[Any]:
    plugin = entry_point.load()
    if not (isinstance(plugin, Analysis) and issubclass(plugin.spec_type, AnalysisSpec)):
        raise LayerSpectraError("It must be an `Analysis` whose `spec_type` is a subclass of `AnalysisSpec`.")
    if PACKAGE_KEY in plugin.spec_type.model_fields:
        raise LayerSpectraError(f"The setting name {PACKAGE_KEY!r} is reserved.")
    if not plugin.addable or plugin.record_fields or any(metric.spectral for metric in plugin.metrics):
        raise LayerSpectraError("`TRAINING_LOOP`, `record_fields` and `spectral` are for built-in analyses.")
    plugin.spec_type(enabled=False)  # raises if a setting has no default
    analyses = list(registered)
    if not is_valid_plugin_name(plugin.name) or plugin.name in {other.name for other in analyses}:
        raise LayerSpectraError(f"The analysis name {plugin.name!r} is already in use.")
    used_keys = {key for other in analyses for metric in other.metrics for key in _get_keys(metric)}
    for metric in plugin.metrics:
        if any(key in used_keys or RESERVED_METRIC_NAMES.fullmatch(key) for key in _get_keys(metric)):
            raise LayerSpectraError(f"The metric name {metric.name!r} is already in use.")
        used_keys |= _get_keys(metric)
    package = entry_point.dist.name if entry_point.dist else entry_point.module
    return replace(plugin, package=package, enabled_by_default=False)


def is_valid_plugin_name(name: str) -> bool:
    """Return whether `name` can be an attribute of `AnalysesSpec`."""
    return bool(re.fullmatch(NAME_PATTERN, name)) and not RESERVED_ANALYSIS_NAMES.fullmatch(name)


def _get_keys(metric: Metric) -> set[str]:
    return {metric.name, metric.address_key}


def reload_registry() -> None:
    """Discard the loaded plug-ins, so that the next lookup reads the entry points again."""
    list_plugins.cache_clear()


def list_analyses(requiring: Capability | None = None) -> tuple[Analysis[Any], ...]:
    """Return the built-in analyses and then the plug-ins, optionally only those that require a capability."""
    analyses = (*BUILTIN_ANALYSES, *list_plugins())
    return tuple(analysis for analysis in analyses if requiring is None or requiring in analysis.requires)


def get_analysis(name: str) -> Analysis[Any]:
    """Return the analysis called `name`. Raise `LayerSpectraError` if none is registered."""
    analyses = {analysis.name: analysis for analysis in list_analyses()}
    require_choice("analysis", name, analyses)
    return analyses[name]


def get_analysis_title(name: str) -> str:
    """Return the title of an analysis, or `name` if its plug-in is not installed."""
    return next((analysis.title for analysis in list_analyses() if analysis.name == name), name)


def list_plugin_metrics() -> tuple[Metric, ...]:
    """Return the metrics of the installed plug-ins. Their values are stored in `layer_metrics`."""
    return tuple(metric for plugin in list_plugins() for metric in plugin.metrics)


def list_metrics() -> tuple[Metric, ...]:
    """Return the built-in metrics and then those of the installed plug-ins."""
    return (*BUILTIN_METRICS, *list_plugin_metrics())


def get_metric(key: str) -> Metric:
    """Return the metric with this name or address key, or a placeholder if its plug-in is not installed."""
    for metric in list_metrics():
        if key in (metric.name, metric.address_key):
            return metric
    return Metric(key, key, "The plug-in that computed this metric is not installed.", number_format=".4g")


def list_address_keys() -> tuple[str, ...]:
    """Return the keys by which addresses and saved views select a metric."""
    return tuple(dict.fromkeys(metric.address_key for metric in list_metrics()))
