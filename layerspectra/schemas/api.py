"""Request and response models of the HTTP API, shared by the server and its clients."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    StringConstraints,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from layerspectra.record import AdviceKind, Origin, Schema, Split
from layerspectra.schemas.results import Status
from layerspectra.schemas.view import MAX_COMPARED_RUNS as MAX_COMPARED_RUNS
from layerspectra.schemas.view import MAX_NOTE_LENGTH
from layerspectra.schemas.view import Identifier as Identifier
from layerspectra.schemas.view import View as View
from layerspectra.spec import (
    MAX_RESOLUTION,
    ModelSpec,
    ProjectedLayers,
    ProjectionMethod,
    RequestSchema,
    RunSpec,
    Sweep,
    raise_validation_error,
)
from layerspectra.spec.base import IntField, Name
from layerspectra.spec.training import MAX_EPOCHS

DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 8050
DEFAULT_URL = f"http://{DEFAULT_HOST}:{DEFAULT_PORT}"
MAX_PAGE_SIZE = 1000
SHARE_HEADER = "X-Share-Token"  # a share link's token, which grants read access to that view's runs
MAX_TAGS, MAX_TAG_LENGTH = 20, 50
MAX_VARIANT_SEEDS = 20
MAX_WEIGHTS_BYTES, MAX_REPORT_BYTES = 2**34, 2**29
HEARTBEAT_INTERVAL_SECONDS, HEARTBEAT_TIMEOUT_SECONDS = (
    10,
    60,
)  # between a script's signs of life; without one, until it fails

# SQLite does not store time zones, and all stored times are UTC.
UtcDatetime = Annotated[
    datetime, AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC))
]
SortColumn = Literal[
    "created_at",
    "name",
    "status",
    "model",
    "dataset",
    "resolution",
    "parameters",
    "compute",
    "test_accuracy",
    "train_accuracy",
    "test_loss",
    "border_layer",
    "tail_first_layer",
    "tail_share",
    "peak_layer",
    "drop_off",
]


def _wrap_in_list(value: Any) -> Any:
    return [value] if value and isinstance(value, str) else value or []


def _reject_null_character(text: str) -> str:
    if "\0" in text:
        raise PydanticCustomError("invalid", "Text must not contain a null character")
    return text


StringFilter = Annotated[list[str], Field(max_length=100), BeforeValidator(_wrap_in_list)]
StatusFilter = Annotated[list[Status], Field(max_length=100), BeforeValidator(_wrap_in_list)]
Tag = Annotated[Name, Field(min_length=1, max_length=MAX_TAG_LENGTH)]
Tags = Annotated[list[Tag], Field(max_length=MAX_TAGS), AfterValidator(lambda tags: sorted(set(tags)))]


class Run(Schema):
    """A run's status, spec and headline results."""

    id: str
    name: str
    status: Status
    spec: RunSpec
    phase: str | None
    progress: float
    seconds_left: float | None
    error: str | None
    revision: int = Field(description="Increases whenever the results or the status change.")
    created_at: UtcDatetime
    started_at: UtcDatetime | None
    finished_at: UtcDatetime | None
    parameters: int | None
    test_accuracy: float | None
    border_layer: str | None
    tail_first_layer: str | None
    tail_last_layer: str | None
    tail_source: str | None
    near_chance: bool = Field(description="Whether accuracy is too close to chance for tail detection.")
    group_id: str | None
    train_accuracy: float | None
    test_loss: float | None
    peak_layer: str | None
    drop_off: float | None = Field(description="The slope of effective dimension after its peak.")
    adding: list[str] = Field(description="The analyses that are being added to a finished run.")
    tags: list[str] = []
    note: str = ""
    queue_place: int | None = Field(None, description="Position in the queue; 1 is next.")
    compute: int | None = Field(None, description="Multiply-adds per image.")
    tail_share: float | None = Field(None, description="The fraction of the parameters in the tail.")
    origin: Origin = Field("server", description="Any value but `server` marks an external run.")
    has_weights: bool = Field(False, description="Whether the trained weights can be downloaded.")
    owner: str | None = Field(None, description="The submitting user. Null if authentication was disabled.")
    parent_id: str | None = Field(None, description="The run that this run extends or is a variant of.")
    variant: AdviceKind | None = Field(
        None, description="The kind of advice that this run tests. Null for an extension."
    )
    checkpoint_epochs: int | None = Field(
        None, description="The epoch from which a retry or extension resumes."
    )


class RunChanges(RequestSchema):
    """A partial update of a run. Omitted fields are unchanged."""

    name: Annotated[Name, Field(min_length=1)] | None = None
    tags: Tags | None = None
    note: (
        Annotated[str, StringConstraints(max_length=MAX_NOTE_LENGTH), AfterValidator(_reject_null_character)]
        | None
    ) = None


class ExtensionRequest(RequestSchema):
    epochs: IntField = Field(ge=1, le=MAX_EPOCHS, description="The number of additional epochs.")


class VariantRequest(RequestSchema):
    """A request to train the variant that an advice item proposes."""

    advice: Name = Field(min_length=1, description="The advice item's `id` in the run's results.")
    seeds: IntField | None = Field(
        None,
        ge=1,
        le=MAX_VARIANT_SEEDS,
        description="Number of seeds, starting with the run's. Default: the run's and its siblings'.",
    )
    dry_run: bool = Field(False, description="Count the runs without queueing them.")


class VariantResponse(BaseModel):
    """The runs that test an advice item: one parent and one variant per seed, in the same order."""

    seeds: list[int]
    parents: list[str] = Field(
        description="Run ids. In a dry run, this and `variants` list only existing runs."
    )
    variants: list[str]
    new_parents: int = Field(
        description="Number of parents that this request queues; the others already exist."
    )
    new_variants: int


class Device(BaseModel):
    """A worker, which serves one device of one machine."""

    id: str
    host: str
    device: str = Field(description="cpu, mps or cuda:N.")
    kind: Literal["cpu", "gpu"]
    title: str = Field(description="The hardware's name.")
    memory_bytes: int | None
    used_bytes: int | None = Field(description="Memory in use at the last heartbeat.")
    version: str = Field(description="The LayerSpectra version.")
    run_id: str | None = Field(description="The run in progress.")
    live: bool
    last_contact: UtcDatetime
    silent_seconds: float = Field(description="Seconds since `last_contact`, by the database's clock.")


class Principal(BaseModel):
    """The caller's identity. With authentication disabled, every caller is an admin without a name."""

    name: str | None
    role: Literal["admin", "member", "guest"] = Field(
        description="A guest has read-only access through a share link."
    )

    def can_modify(self, owner: str | None) -> bool:
        return self.role == "admin" or (self.role == "member" and owner == self.name)


LOCAL_PRINCIPAL = Principal(name=None, role="admin")


class RunQuery(RequestSchema):
    """Filters, sort order and page of a run search. A run must match every non-empty filter."""

    search: str = Field(
        "",
        max_length=200,
        description="Search terms. Each must occur in the name, id, model, dataset, origin, tags or note.",
    )
    tags: StringFilter = Field([], description="The run has all of these tags.")
    status: StatusFilter = Field([], description="The run has one of these statuses.")
    model: StringFilter = []
    dataset: StringFilter = []
    group: Identifier | None = None
    sort: SortColumn = Field("created_at", description="Runs without the value come last.")
    descending: bool = True
    limit: int = Field(100, ge=1, le=MAX_PAGE_SIZE)
    offset: int = Field(0, ge=0, lt=2**31)


class RunPage(BaseModel):
    total: int = Field(description="The number of matching runs on all pages.")
    runs: list[Run]


class PreviewRequest(RequestSchema):
    """A request to describe a model without training it."""

    model: ModelSpec
    resolution: IntField = Field(ge=1, le=MAX_RESOLUTION)
    classes: IntField = Field(10, ge=0, le=1_000_000)
    adapt: bool = Field(
        False, description="Use the model's native resolution, as a run without a resolution would."
    )
    base: RunSpec | None = Field(None, description="The spec that advice edits. Default: a run on digits.")

    @model_validator(mode="after")
    def _validate_settings(self) -> Self:
        if resolution_error := self.model.get_resolution_error(self.resolution):
            raise_validation_error({"resolution": resolution_error})
        if self.model.is_classifier and not self.classes:
            raise_validation_error(
                {"classes": "A classifier needs classes. For unlabeled images, choose the autoencoder."}
            )
        return self


class Group(BaseModel):
    """The runs that one sweep created."""

    id: str
    name: str
    sweep: Sweep
    created_at: UtcDatetime
    counts: dict[Status, int] = Field(description="The number of runs with each status.")
    revision: int = Field(description="Increases whenever a run's results or status change.")
    owner: str | None = None

    @field_validator("sweep", mode="wrap")
    @classmethod
    def _parse_stored_sweep(cls, sweep: Any, _: ValidatorFunctionWrapHandler) -> Sweep:
        return Sweep.parse_stored(sweep)


class ProjectionTest(BaseModel):
    """The t-test for one delta. `deviation` needs two seeds; `t` and `p` need it to be nonzero."""

    delta: float
    n: int
    mean_difference: float  # unprojected minus projected
    deviation: float | None
    t: float | None
    p: float | None  # two-sided
    mean_projected: float
    mean_saturation: float
    saturation_deviation: float | None
    mean_dimensions: float
    dimensions_deviation: float | None


class ProjectionTable(BaseModel):
    """The t-tests for one projection method and layer set, over runs that differ only in their seed."""

    title: str
    runs: list[str]
    method: ProjectionMethod
    layers: ProjectedLayers
    score: Literal["accuracy", "loss"]  # an autoencoder has only a loss
    mean_plain: float
    rows: list[ProjectionTest]


class DropOffPoint(BaseModel):
    run: str
    name: str
    model: str
    train_accuracy: float
    drop_off: float


class DropOffScatter(BaseModel):
    """Pearson correlation of drop-off with training accuracy. It needs three runs that differ in both."""

    points: list[DropOffPoint]
    n: int
    r: float | None
    p: float | None  # two-sided
    notes: list[str] = []


class GroupResults(BaseModel):
    """Statistics across a group's runs, from the measurements so far."""

    group: Group
    runs: list[Run]  # in the sweep's order
    projection: list[ProjectionTable]
    drop_off: DropOffScatter


class Preset(BaseModel):
    """An experiment from one of the papers."""

    name: str
    title: str
    paper: Literal["effective dimension", "saturation"]
    source: str  # the paper's figures and tables
    description: str
    full: Sweep  # with the paper's settings
    reduced: Sweep  # sized for a laptop CPU


class Spectrum(BaseModel):
    """A layer's covariance eigenvalues, or the singular values of one class's activations."""

    layer: str
    split: Split = "train"
    class_name: str | None = None
    samples: int | None
    values: list[float] = Field(description="Descending, not normalized.")


class Confusion(BaseModel):
    """A probe's confusion matrix on the test images, in sparse form."""

    classes: list[str]
    cells: list[tuple[int, int, int]] = Field(
        description="(true class, predicted class, count) for each nonzero cell."
    )


class ShareLink(BaseModel):
    token: str
    url: str


class SavedView(ShareLink):
    title: str = ""
    note: str = ""
    runs: list[str]
    created_at: UtcDatetime
    owner: str | None = None
