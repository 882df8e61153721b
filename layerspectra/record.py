"""The measurements that a run emits while it executes, and that the store persists."""

from math import prod
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
lazy import numpy as np
lazy from numpy.typing import NDArray

from layerspectra.spec import Downsampling, ProjectedLayers, ProjectionMethod, Tap
from layerspectra.spec.registry import NAME_PATTERN
from layerspectra.text import format_count

Role = Literal["input", "main", "side", "head", "output"]
Split = Literal["train", "test"]
Origin = Literal["server", "analyzed", "tracked", "imported"]
AdviceKind = Literal["truncate", "remove-downsampling", "raise-resolution", "narrow"]
RegistryName = Annotated[str, StringConstraints(pattern=NAME_PATTERN)]
AnalysisName = Annotated[
    str, StringConstraints(pattern=f"^$|{NAME_PATTERN}")
]  # empty until the engine sets it
WEIGHTS_FILE, COVARIANCES_FILE = "weights.safetensors", "covariances.safetensors"  # in the run directory
CHECKPOINT_PREFIX = "checkpoint-"
INPUT_LAYER, SOFTMAX_LAYER = "input", "softmax"
TRACKS = ("2", "3", "10", "100")  # 1-based indices of the singular values tracked across layers


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True, allow_inf_nan=False)


class Extent(Schema):
    """The smallest and largest receptive field over all paths, in input pixels."""

    min: int
    max: int


class ReceptiveField(Schema):
    """`min` and `max` are for the smaller axis. Only a `local` field has sizes."""

    kind: Literal["local", "global", "unknown"]
    min: int | None = None
    max: int | None = None
    height: Extent | None = None
    width: Extent | None = None
    unknown_after: str | None = None  # the operation that made it unknown


class Layer(Schema):
    """One call of a convolution or linear map, or the input or the softmax."""

    name: str
    role: Role
    width: int
    shape: list[int]  # of one image's output
    fan_in: int | None = None
    parameters: int = 0
    compute: int | None = None  # multiply-adds for one image
    inputs: list[str] | None = None  # the layers whose outputs reach it without passing another
    receptive_field: ReceptiveField
    input_field: ReceptiveField | None = None  # of the values that the layer receives


class Structure(Schema):
    resolution: int
    parameters: int
    sequential: bool
    layers: list[Layer]


class Setup(Schema):
    """The dataset and environment of a run. An external run may omit the optional fields."""

    classes: list[str]  # empty for unlabeled images
    train_images: int | None = None
    test_images: int | None = None
    chance_accuracy: float | None = None  # the most frequent class's fraction of the test images
    mean: list[float] | None = None
    deviation: list[float] | None = None
    fingerprint: str | None = None  # of the whole dataset's images and labels
    device: str
    precision: str
    versions: dict[str, str]
    checkpoint: str | None = None  # the pretrained weights that initialized the model
    no_accuracy: str | None = None  # why the run has no accuracy
    caveats: list[str] = Field([], exclude_if=lambda caveats: not caveats)


class Epoch(Schema):
    epoch: int  # from 1
    train_loss: float | None = None  # excludes the compression term
    train_accuracy: float | None = None
    test_loss: float | None = None
    test_accuracy: float | None = None
    seconds: float | None = None
    train_top5_accuracy: float | None = None
    test_top5_accuracy: float | None = None


class Evaluation(Schema):
    """Task metrics of the frozen pass. Top-5 accuracy needs more than five classes."""

    train_accuracy: float | None = None
    test_accuracy: float | None = None
    train_top5_accuracy: float | None = None
    test_top5_accuracy: float | None = None
    train_loss: float | None = None
    test_loss: float | None = None


class Saturation(Schema):
    layer: str
    split: Split
    epoch: int  # for the frozen pass, the epochs trained before it
    frozen: bool
    samples: int | None = None
    dimensions: int | None = None  # k
    saturation: float
    max_side: int | None = None  # the side that feature maps were downsampled to
    spectrum: list[float] = []  # the covariance's eigenvalues, descending
    # Spectral metrics, which the store returns instead of `spectrum`.
    participation_ratio: float | None = Field(None, exclude=True)
    entropy_rank: float | None = Field(None, exclude=True)
    power_law_slope: float | None = Field(None, exclude=True)


class ClassSpectrum(Schema):
    layer: str
    class_name: str
    samples: int
    effective_dimension: float | None
    centered_effective_dimension: float | None
    tracks: dict[str, float | None]
    spectrum: list[float] = []  # the activation matrix's singular values, descending


class EpochDimension(Schema):
    """Means over the classes, after `epoch` epochs of training."""

    layer: str
    epoch: int  # from 0
    samples: int  # over all the classes
    effective_dimension: float | None
    centered_effective_dimension: float | None
    tracks: dict[str, float | None]


class Probe(Schema):
    layer: str
    accuracy: float
    features: int
    train_samples: int
    test_samples: int
    penalty: float
    confusion: list[tuple[int, int, int]] | None = None  # true class, predicted class and count, if not 0


class TapSpectrum(ClassSpectrum):
    tap: Tap


class TapProbe(Probe):
    tap: Tap


class AblatedProbe(Probe):
    downsampling: Downsampling
    size: int


class Projection(Schema):
    """Test metrics with each layer of a set projected onto its top k directions."""

    delta: float
    method: ProjectionMethod
    layers: ProjectedLayers
    dimensions: int  # the sum of k
    mean_saturation: float
    test_accuracy: float | None
    test_loss: float


class ImageStrip(Schema):
    """A row of test images, or of the autoencoder's reconstructions of them."""

    kind: Literal["original", "reconstructed", "projected"]
    delta: float | None = None  # `delta`, `method` and `layers` identify the projection
    method: ProjectionMethod | None = None
    layers: ProjectedLayers | None = None
    png: str  # base64


class Embedding(Schema):
    """A layer's t-SNE. Every layer of a run has the same images, in the same order."""

    layer: str
    points: dict[str, list[tuple[float, float]]]  # by class


class GramMatrices(Schema):
    """A layer's U-centered Gram matrices, one for each batch of test images."""

    layer: str
    tap: Tap
    fingerprint: str  # of the dataset; with `seed`, `images` and `batch_size`, it identifies the samples
    seed: int
    images: int
    batch_size: int
    entries: str  # the upper triangles, concatenated, as float16 in base64


class SpecEdit(Schema):
    """A candidate change to a run's spec, with the size of the resulting network."""

    kind: AdviceKind
    cut_after: str | None = None  # `kind` selects one of `cut_after`, `resolution` and `widths`
    resolution: int | None = None
    widths: dict[str, int] = {}
    dimensions: dict[str, int] = {}  # k of each layer that is narrowed
    parameters: int
    compute: int
    layers_past_border: int  # main layers


class Latency(Schema):
    """Forward-pass time in evaluation mode and float32. Comparable only under equal `conditions`."""

    seconds: float  # for one batch, in the fastest pass: other work on the machine only adds time
    quartiles: tuple[float, float]
    passes: int
    batch_size: int
    hardware: str
    threads: int | None  # None on a GPU
    torch: str  # its version

    @property
    def conditions(self) -> str:
        threads = f", {format_count(self.threads, 'thread')}" if self.threads else ""
        return f"{self.hardware}{threads}, batches of {self.batch_size}, torch {self.torch}"


class AdviceInputs(Schema):
    """The measurements that advice is derived from."""

    edits: list[SpecEdit] = []
    probes: list[Probe] = []  # on the `block` tap of each cut point
    latency: Latency | None = None
    problems: list[str] = []  # messages for the steps that failed


class MetricValue(Schema):
    """One value of a metric, stored as a row of `layer_metrics`.

    Plots and tables show the first value of each metric and layer that has no `epoch` and no `class_name`.

    Attributes:
        analysis: The analysis that yielded it. The engine sets this.
        metric: The name of one of that analysis's metrics.
        layer: The layer's name, or None for a value of the whole model.
        split: The split that it was computed on, if any.
        epoch: The epoch that it belongs to, or None for the final model.
        tap: The tap at which the activations were taken, if any.
        class_name: The class that it belongs to, or None for all classes.
        value: A finite number, or None where the metric is undefined.
        sample_count: The number of samples that it was computed from.
    """

    analysis: AnalysisName = ""
    metric: RegistryName
    layer: str | None = None
    split: Split | None = None
    epoch: int | None = Field(None, ge=0, lt=2**31)
    tap: Tap | None = None
    class_name: str | None = None
    value: float | None
    sample_count: int | None = Field(None, ge=0, le=2**49)

    @property
    def key(self) -> tuple[str | int | None, ...]:
        """The fields that identify this value within a run."""
        return self.analysis, self.metric, self.layer, self.split, self.epoch, self.tap, self.class_name


class Artifact(Schema):
    """A named array of finite numbers, stored as a row of `artifacts`.

    Attributes:
        analysis: The analysis that yielded it. The engine sets this.
        name: Its name within that analysis.
        layer: The layer's name, or None for an array of the whole model.
        shape: The array's shape.
        values: The array's elements in row-major order.
    """

    analysis: AnalysisName = ""
    name: RegistryName
    layer: str | None = None
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(max_length=32)
    values: list[float]

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        if prod(self.shape) != len(self.values):
            raise ValueError(f"`shape` {self.shape} needs {prod(self.shape)} values; got {len(self.values)}")
        return self

    @classmethod
    def from_array(cls, name: str, array: Any, layer: str | None = None) -> Self:
        """Create an artifact from a NumPy array, or from a tensor on any device."""
        return cls(name=name, layer=layer, shape=list(array.shape), values=array.reshape(-1).tolist())

    def to_array(self) -> NDArray[np.float64]:
        """Return the values as a float64 array of shape `shape`."""
        return np.array(self.values, np.float64).reshape(self.shape)

    @property
    def key(self) -> tuple[str | None, ...]:
        """The fields that identify this artifact within a run."""
        return self.analysis, self.name, self.layer


class Record(Schema):
    """Some or all of a run's measurements. The full record is the `merge` of those that it emitted."""

    kind: Literal["record"] = "record"
    structure: Structure | None = None
    setup: Setup | None = None
    evaluation: Evaluation | None = None
    epochs: list[Epoch] = []
    saturations: list[Saturation] = []
    class_spectra: list[ClassSpectrum] = []
    probes: list[Probe] = []
    epoch_dimensions: list[EpochDimension] = []
    ablated_probes: list[AblatedProbe] = []
    projections: list[Projection] = []
    pictures: list[ImageStrip] = []
    embeddings: list[Embedding] = []
    tap_spectra: list[TapSpectrum] = []  # with `tap_probes`, at taps other than the analysis's own
    tap_probes: list[TapProbe] = []
    grams: list[GramMatrices] = []
    survey: AdviceInputs | None = None
    # Omitted when empty, because servers of release 0.4.0 reject unknown keys in a report.
    layer_metrics: list[MetricValue] = Field([], exclude_if=lambda values: not values)
    artifacts: list[Artifact] = Field([], exclude_if=lambda artifacts: not artifacts)

    def merge(self, other: Record) -> Self:
        """Return a copy with the lists of `other` appended, and its other fields taken where set."""
        updates = {
            name: [*getattr(self, name), *value] if isinstance(value, list) else value
            for name, value in other
            if value
        }
        return self.model_copy(update=updates)


class Checkpoint(Schema):
    """A state that a run can resume from. It covers exactly the records emitted before it."""

    kind: Literal["checkpoint"] = "checkpoint"
    file: str | None  # in the run directory, synced to disk; None for a run of zero epochs
    epochs: int
    trained: bool = False  # the final weights are saved
    analyses: list[str] = []  # the completed analyses


class ResumeState(Schema):
    checkpoint: Checkpoint
    setup: Setup  # as stored


class Progress(Schema):
    kind: Literal["progress"] = "progress"
    phase: str
    fraction: float  # of the whole run
    seconds_left: float | None = None
