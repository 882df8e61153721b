"""The results document: a run's measurements by layer, with the findings derived from them.

Fractions range from 0 to 1. A value that was not measured is null.
"""

from typing import Any, Literal

from pydantic import BaseModel, Field
lazy from pandas import DataFrame
lazy from plotly.graph_objects import Figure  # type: ignore[import-untyped]

from layerspectra.record import (
    TRACKS,
    AdviceKind,
    Artifact,
    Epoch,
    Latency,
    Layer,
    MetricValue,
    Origin,
    Projection,
    Setup,
    Split,
)
from layerspectra.schemas.similarity import Similarity
from layerspectra.spec import Downsampling, RunSpec
from layerspectra.spec.registry import BUILTIN_METRICS, Metric, get_metric

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
TailKind = Literal["pass-through", "skipped-block", "zig-zag", "unclassified"]
NoTailReason = Literal[
    "none", "none by saturation", "none by probes", "not measured", "not judged", "not judged: near chance"
]
ACTIVE_STATUSES: tuple[Status, ...] = ("queued", "running")
BUILTIN_METRIC_NAMES = frozenset(metric.name for metric in BUILTIN_METRICS)  # attributes of `LayerResult`


class EpochSaturation(BaseModel):
    """A layer's saturation and spectral metrics during training, with one entry per measured epoch."""

    saturation: list[float] = []
    samples: list[int | None] = []
    participation_ratio: list[float | None] = []
    entropy_rank: list[float | None] = []
    power_law_slope: list[float | None] = []
    # A user's training loop may test only in some epochs. If empty, the entries are epochs 1, 2, 3...
    epochs: list[int] = Field([], exclude_if=lambda epochs: not epochs)

    @property
    def epoch_numbers(self) -> list[int]:
        """The 1-based epoch of each entry."""
        return self.epochs or list(range(1, len(self.saturation) + 1))


class DimensionHistory(BaseModel):
    """A layer's class-mean effective dimension during training, with one entry per measured epoch."""

    epochs: list[int] = []  # 0 is before training
    samples: list[int] = []  # over all the classes
    effective_dimension: list[float | None] = []
    centered_effective_dimension: list[float | None] = []
    singular_values: list[dict[str, float | None]] = []


class ProbeVariant(BaseModel):
    downsampling: Downsampling
    size: int
    accuracy: float
    interval: tuple[float, float]  # 95%
    features: int


class LayerResult(Layer):
    """One layer's structure and measurements."""

    # An imported log has only layer names.
    width: int | None  # type: ignore[assignment]
    parameters: int | None = None  # type: ignore[assignment]
    past_border: bool = False  # the input's smallest receptive field exceeds the resolution
    saturation: float | None = None  # frozen pass, training images
    saturation_dimensions: int | None = None
    saturation_samples: int | None = None
    saturation_ceiling: float | None = None
    saturation_flags: list[Literal["dead", "few-samples"]] = []
    participation_ratio: float | None = None  # this and the next two use saturation's eigenvalues
    entropy_rank: float | None = None
    power_law_slope: float | None = None
    test_saturation: float | None = None  # frozen pass, test images
    test_saturation_samples: int | None = None
    test_participation_ratio: float | None = None
    test_entropy_rank: float | None = None
    test_power_law_slope: float | None = None
    saturation_by_epoch: dict[Split, EpochSaturation] = {}
    effective_dimension: float | None = None  # this and the next two are means over the classes
    centered_effective_dimension: float | None = None
    singular_values: dict[str, float | None] = dict.fromkeys(TRACKS)
    effective_dimension_by_class: dict[str, float | None] = {}
    centered_effective_dimension_by_class: dict[str, float | None] = {}
    dimension_by_epoch: DimensionHistory | None = None
    probe_accuracy: float | None = None
    probe_interval: tuple[float, float] | None = None  # 95%
    probe_features: int | None = None
    probe_ablation: list[ProbeVariant] = []
    # By plug-in metric: the first value in `Results.layer_metrics` for the final model and all classes.
    metrics: dict[str, float | None] = Field({}, exclude_if=lambda metrics: not metrics)

    def get_metric(self, name: str) -> float | None:
        """Return the layer's value of a built-in or plug-in metric.

        Args:
            name: A metric name, such as "saturation". `Results.list_metrics` lists the metrics.

        Returns:
            The value, or None if the metric is unknown or was not measured for this layer.
        """
        value: float | None = getattr(self, name) if name in BUILTIN_METRIC_NAMES else self.metrics.get(name)
        return value

    @property
    def saturation_over_ceiling(self) -> float | None:
        """Saturation divided by its ceiling, capped at 1 because delta 1 counts every channel."""
        return self.saturation and min(self.saturation / (self.saturation_ceiling or 1), 1)


class LayerRange(BaseModel):
    first_layer: str
    last_layer: str


class Tail(LayerRange):
    source: Literal["saturation", "probes"]
    kind: TailKind | None = None  # from the probe tail; null without one
    meaning: str | None = None  # describes `kind` with this network's values
    start_range: LayerRange | None = None  # the range of near-optimal starts, if there are several


class DropOff(BaseModel):
    """The peak of effective dimension, and the slope of its decline after the peak."""

    peak_layer: str
    peak: float
    slope: float | None  # of value / peak against relative depth; null if the last layer is the peak


class Advice(BaseModel):
    """A proposed variant of the run. Its benefit is a hypothesis until it has been trained."""

    id: str  # unique within a document
    kind: AdviceKind
    title: str
    reason: str
    basis: Literal["receptive fields", "measured"]
    parameters: int
    compute: int  # multiply-adds per image
    parameters_change: float  # relative: -0.88 is an 88% reduction
    compute_change: float
    changes: dict[str, Any]  # the changed settings, by dotted path
    spec: RunSpec  # ready to submit


class CutPoint(BaseModel):
    """A valid value of `model.cut_after`, and the size of the resulting network."""

    layer: str
    parameters: int
    compute: int


class Results(BaseModel):
    """A run's measurements by layer, with the findings derived from them.

    `analyze`, `Tracker.results` and `Client.results` all return this type. Fractions range from 0 to 1, and
    a value that was not measured is None.

    Attributes:
        layers: One `LayerResult` per layer, in execution order.
        epochs: Loss, accuracy and duration of each training epoch.
        test_accuracy: Accuracy in the frozen pass, with its 95% interval in `test_interval`.
        border_layer: The first main layer whose input receptive field exceeds the image on every path.
        tail: The saturation tail, else the probe tail. If both are None, `no_tail` gives the reason.
        projection: Test scores with layers projected onto their top components, per delta and method.
        similarity: Linear CKA between the run's layers.
        advice: Proposed variants, each with a complete spec.
        layer_metrics: Every scalar that plug-in analyses produced.
        artifacts: Arrays from plug-in analyses. For a run on a server, use `Client.artifacts` instead.
        summary: The findings in a few sentences. `notes` has the details and caveats.
    """

    version: Literal[1] = 1
    id: str | None = None
    status: Status | None = None
    origin: Origin = "server"
    error: str | None = None
    spec: RunSpec | None = None
    setup: Setup | None = None
    resolution: int | None = None
    parameters: int | None = None
    compute: int | None = None  # the layers' multiply-adds per image
    sequential: bool | None = None
    test_accuracy: float | None = None
    test_interval: tuple[float, float] | None = None  # 95%
    train_accuracy: float | None = None
    test_top5_accuracy: float | None = None
    train_top5_accuracy: float | None = None
    test_loss: float | None = None
    train_loss: float | None = None
    class_samples: dict[str, int] = {}  # images per class, for effective dimension
    probe_samples: dict[Split, int] = {}
    probe_ablation_samples: dict[Split, int] = {}
    epochs: list[Epoch] = []
    layers: list[LayerResult] = []
    border_layer: str | None = None
    border_layer_by_max: str | None = None
    tail: Tail | None = None  # the saturation tail, else the probe tail
    judged_by: list[Literal["saturation", "probes"]] = []  # the measures used for tail detection
    no_tail: NoTailReason | None = None  # why `tail` is null
    tail_share: float | None = None  # fraction of the parameters in the tail
    saturation_tail: Tail | None = None
    probe_tail: Tail | None = None
    low_stretches: list[LayerRange] = []
    drop_off: DropOff | None = None
    projection: list[Projection] = []
    similarity: Similarity | None = None  # between this run's layers
    layer_metrics: list[MetricValue] = Field([], exclude_if=lambda values: not values)
    artifacts: list[Artifact] = Field([], exclude_if=lambda artifacts: not artifacts)
    advice: list[Advice] = []
    advice_summary: str = ""  # an overview of the advice, or why there is none
    cut_points: list[CutPoint] = []
    latency: Latency | None = None
    summary: str = ""  # the findings in a few sentences; `notes` has the details
    summary_caveat: str | None = None
    notes: list[str] = []

    def __repr_args__(self) -> list[tuple[str, object]]:
        """Return a short repr for notebooks; the full document would span pages."""
        identity = {"id": self.id, "name": self.spec and self.spec.name, "status": self.status}
        counts = {"layers": len(self.layers), "epochs": len(self.epochs), "notes": len(self.notes)}
        return [
            (key, value) for key, value in {**identity, **counts, "finding": self.finding}.items() if value
        ]

    @property
    def finding(self) -> str:
        """`summary`, followed by `summary_caveat` if there is one."""
        return " ".join(filter(None, [self.summary, self.summary_caveat]))

    @property
    def main_layers(self) -> list[LayerResult]:
        """The layers with role "main", in execution order."""
        return [layer for layer in self.layers if layer.role == "main"]

    @property
    def tail_layers(self) -> list[str]:
        """The names of the main layers in `tail`."""
        names = [layer.name for layer in self.main_layers]
        return names[names.index(self.tail.first_layer) :] if self.tail else []

    def list_metrics(self) -> list[Metric]:
        """Return the built-in metrics, then the plug-in metrics that any layer has.

        A metric whose plug-in is not installed gets a generic definition, so its values remain visible.
        """
        plugin_names = dict.fromkeys(name for layer in self.layers for name in layer.metrics)
        return [*BUILTIN_METRICS, *map(get_metric, plugin_names)]

    def get_parameter_fraction_from(self, layer_name: str) -> float:
        """Return the fraction of the parameters in the main and side layers from `layer_name` onward."""
        later_layers = self.layers[[layer.name for layer in self.layers].index(layer_name) :]
        return sum(layer.parameters or 0 for layer in later_layers if layer.role in ("main", "side")) / (
            self.parameters or 1
        )

    def to_frame(self, by: Literal["layer", "epoch"] = "layer") -> DataFrame:
        """Return the measurements as a pandas table.

        Args:
            by: "layer" for one row per layer, indexed by layer name, with a column per metric. "epoch" for
                one row per training epoch, split and layer, with saturation and the spectral metrics.

        Returns:
            A table in which unmeasured values are missing.

        Raises:
            LayerSpectraError: If `by` is neither "layer" nor "epoch".
        """
        from layerspectra.reporting.dataframes import build_dataframe  # `reporting` imports this module

        return build_dataframe(self, by)

    def plot(self, reading: str = "saturation") -> Figure:
        """Plot each measure against network depth, with the border and the tail marked.

        Args:
            reading: The spectral metric to plot: "saturation", "participation_ratio", "entropy_rank" or
                "power_law_slope".

        Returns:
            A Plotly figure with one panel per measure. Side layers are omitted.

        Raises:
            LayerSpectraError: If `reading` is unknown.
        """
        from layerspectra.reporting.figures.overview import build_overview_figure

        return build_overview_figure(self, reading)
