"""The types that declare an analysis and its metrics. Importing them does not import torch."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from layerspectra.errors import LayerSpectraError
from layerspectra.spec.analyses import AnalysisSpec

NAME_PATTERN = r"^[a-z][a-z0-9_]{0,63}$"


class Capability(StrEnum):
    """A property of a run's data, model or task that an analysis may require.

    Attributes:
        CLASS_LABELS: The samples have class labels.
        FEATURE_MAPS: The model has layers with spatial positions.
        LOSS: The task has a loss.
        TRAINING_LOOP: A worker trains the model, and its training loop calls the analysis.
    """

    CLASS_LABELS = auto()
    FEATURE_MAPS = auto()
    LOSS = auto()
    TRAINING_LOOP = auto()


@dataclass(frozen=True)
class Metric:
    """A per-layer scalar. Plots, tables, exports and URL validation are derived from it.

    Attributes:
        name: The key in results and SQL, and the column in tables. It is unique over all analyses.
        title: The axis title.
        description: One or two sentences, shown with the plot.
        bounds: The lowest and highest possible value, or None if unbounded. Either may be infinite.
        number_format: A format specification that both Python and d3-format accept.
        short_title: The column header in narrow tables. Defaults to `title`.
        address_key: The metric's key in URLs and saved views. Defaults to `name`.
        spectral: Whether it is a built-in metric of the covariance eigenvalues, stored by split and epoch.
    """

    name: str
    title: str
    description: str
    bounds: tuple[float, float] | None = None
    number_format: str = ".3f"
    short_title: str = ""
    address_key: str = ""
    spectral: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "bounds", self.bounds and tuple(self.bounds))
        object.__setattr__(self, "short_title", self.short_title or self.title)
        object.__setattr__(self, "address_key", self.address_key or self.name)


@dataclass(frozen=True, kw_only=True)
class Analysis[S: AnalysisSpec]:
    """The declaration of an analysis. An entry point of the group `layerspectra.analyses` refers to one.

    Attributes:
        name: The key of its section in a spec's `analyses`.
        title: Its name in the form and in messages.
        spec_type: The pydantic model of its settings. Every setting needs a default.
        runner: Its `AnalysisRunner` class as "module:Class". It is imported only when the analysis runs.
        metrics: The scalars that it yields.
        requires: What a run must provide for the analysis to be enabled.
        enabled_by_default: Whether it runs when a spec omits its section. Ignored for plug-ins, since a
            stored spec without the section must keep its meaning.
        record_fields: The fields of `Record` that a built-in analysis fills.
        phase: Its label in progress reports. Defaults to `title`.
        order: Analyses run in ascending order of this value.
        best_effort: Whether a `LayerSpectraError` becomes a caveat, unless the caller requires the analysis.
        package: The distribution that provides a plug-in. The registry sets it.

    Raises:
        LayerSpectraError: If a name does not match `NAME_PATTERN`, or a metric's format is invalid.
    """

    name: str
    title: str
    spec_type: type[S]
    runner: str
    metrics: tuple[Metric, ...] = ()
    requires: frozenset[Capability] = frozenset()
    enabled_by_default: bool = False
    record_fields: tuple[str, ...] = ()
    phase: str = ""
    order: int = 100
    best_effort: bool = False
    package: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "phase", self.phase or self.title)
        # Declarations are cache keys, so a plug-in's lists and sets must become hashable.
        object.__setattr__(self, "metrics", tuple(self.metrics))
        object.__setattr__(self, "requires", frozenset(map(Capability, self.requires)))
        metric_keys = [key for metric in self.metrics for key in (metric.name, metric.address_key)]
        for name in (self.name, *metric_keys):
            if not re.fullmatch(NAME_PATTERN, name):
                raise LayerSpectraError(f"Analysis and metric names must match {NAME_PATTERN}; got {name!r}.")
        for metric in self.metrics:
            try:
                format(1.0, metric.number_format)
            except ValueError as error:
                raise LayerSpectraError(
                    f"`number_format` of {metric.name} must format a float; got {metric.number_format!r}."
                ) from error

    @property
    def addable(self) -> bool:
        """Whether it can run on a trained model, and so be added to a finished run."""
        return Capability.TRAINING_LOOP not in self.requires
