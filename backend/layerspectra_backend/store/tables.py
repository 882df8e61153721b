"""SQLAlchemy models. The main findings are also denormalized into columns, for users who query SQL."""

from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, get_args

from sqlalchemy import JSON, BigInteger, DateTime, Double, ForeignKey, Index, MetaData, false
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from layerspectra.schemas.api import Principal, SortColumn
from layerspectra.stats.intervals import is_near_chance

Json = dict[str, Any]
RunPrimaryKey = Annotated[str, mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)]
RunForeignKey = Annotated[str, mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), index=True)]
TextKey = Annotated[str, mapped_column(primary_key=True)]
IntegerKey = Annotated[int, mapped_column(primary_key=True)]
BigInt = Annotated[int, mapped_column(BigInteger)]
# Every column that the run list filters or sorts by, starting with the default order.
RUN_LIST_INDEX_COLUMNS = dict.fromkeys(
    ("created_at", "group_position", "id", "group_id", *get_args(SortColumn), "words")
)


def utc_now() -> datetime:
    return datetime.now(UTC)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "pk": "pk_%(table_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "ix": "ix_%(table_name)s_%(column_0_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {
        Json: JSON(none_as_null=True),
        list[int]: JSON,
        list[str]: JSON(none_as_null=True),
        list[tuple[int, int, int]]: JSON(none_as_null=True),
        float: Double,
        datetime: DateTime(timezone=True),
    }


class GroupRow(Base):
    __tablename__ = "groups"

    id: Mapped[TextKey]
    name: Mapped[str]
    sweep: Mapped[Json]
    revision: Mapped[int] = mapped_column(
        default=0, server_default="0"
    )  # the sum of its deleted runs' revisions
    owner: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now, index=True)


class RunRow(Base):
    __tablename__ = "runs"
    # A covering index: the list is filtered and counted without reading rows, which hold kilobytes of JSON.
    # SQLite only. PostgreSQL rejects index entries as long as a note, and stores long values out of line.
    __table_args__ = (Index("ix_runs_listed", *RUN_LIST_INDEX_COLUMNS).ddl_if(dialect="sqlite"),)

    id: Mapped[TextKey]
    name: Mapped[str]
    model: Mapped[str]
    dataset: Mapped[str]
    resolution: Mapped[int | None]
    spec: Mapped[Json]
    group_id: Mapped[str | None] = mapped_column(ForeignKey("groups.id"), index=True)
    group_position: Mapped[int | None]
    job_id: Mapped[str | None] = mapped_column(index=True)  # the pending job, which alone may write
    adding: Mapped[list[str]] = mapped_column(default=list, server_default="[]")
    status: Mapped[str] = mapped_column(default="queued")
    error: Mapped[str | None]
    phase: Mapped[str | None]
    progress: Mapped[float] = mapped_column(default=0)
    seconds_left: Mapped[float | None]
    revision: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=utc_now, index=True)
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]
    setup: Mapped[Json | None]
    parameters: Mapped[BigInt | None]
    sequential: Mapped[bool | None]
    evaluated: Mapped[bool] = mapped_column(
        default=False, server_default=false()
    )  # the scores may still be null
    train_accuracy: Mapped[float | None]
    test_accuracy: Mapped[float | None]
    train_top5_accuracy: Mapped[float | None]
    test_top5_accuracy: Mapped[float | None]
    train_loss: Mapped[float | None]
    test_loss: Mapped[float | None]
    border_layer: Mapped[str | None]
    tail_first_layer: Mapped[str | None]
    tail_last_layer: Mapped[str | None]
    tail_source: Mapped[str | None]
    tail_kind: Mapped[str | None]
    peak_layer: Mapped[str | None]
    drop_off: Mapped[float | None]
    compute: Mapped[BigInt | None]
    tail_share: Mapped[float | None]
    note: Mapped[str] = mapped_column(default="", server_default="")
    search_text: Mapped[str] = mapped_column("words", server_default="")  # case-folded
    origin: Mapped[str] = mapped_column(default="server", server_default="server")
    report_key: Mapped[str | None] = mapped_column(index=True, unique=True)
    # When an external run fails unless a heartbeat or a report arrives.
    heartbeat_deadline: Mapped[datetime | None] = mapped_column("report_due", index=True)
    owner: Mapped[str | None]
    # Not foreign keys, because the source run may be deleted.
    parent_id: Mapped[str | None] = mapped_column(index=True)
    variant: Mapped[str | None]  # the advice kind that it implements; null for an extension
    sibling_of: Mapped[str | None] = mapped_column(index=True)  # the run that it repeats with another seed
    checkpoint: Mapped[Json | None]
    tag_rows: Mapped[list[TagRow]] = relationship(cascade="all, delete-orphan", passive_deletes=True)

    @property
    def tags(self) -> list[str]:
        return sorted(row.tag for row in self.tag_rows)

    @property
    def near_chance(self) -> bool:
        setup = self.setup or {}
        if self.test_accuracy is None or not setup.get("test_images") or setup["chance_accuracy"] is None:
            return False
        return is_near_chance(self.test_accuracy, setup["test_images"], setup["chance_accuracy"])

    @property
    def checkpoint_epochs(self) -> int | None:
        return self.checkpoint["epochs"] if self.checkpoint else None

    @property
    def has_weights(self) -> bool:
        """Weights are saved before the frozen pass, so a run that fails in a later analysis has them too."""
        return self.origin == "server" and self.evaluated


class TagRow(Base):
    __tablename__ = "tags"

    run_id: Mapped[RunPrimaryKey]
    tag: Mapped[TextKey] = mapped_column(index=True)


class JobRow(Base):
    """A job that trains a run or adds analyses to it. Only its latest attempt may write results."""

    __tablename__ = "jobs"

    id: Mapped[TextKey]
    run_id: Mapped[RunForeignKey]
    command_id: Mapped[str | None]  # the foreground command that runs it; null for a queued job
    spec: Mapped[Json | None]  # the run's spec after the added analyses; null for a training job
    attempt: Mapped[int] = mapped_column(default=0)
    created_at: Mapped[datetime] = mapped_column(default=utc_now)
    device: Mapped[str] = mapped_column(default="either", server_default="either")
    worker_id: Mapped[str | None]  # of the latest attempt
    saved_record_count: Mapped[int] = mapped_column("saved", default=0, server_default="0")  # by the attempt
    crashes: Mapped[int] = mapped_column(default=0, server_default="0")  # since the last checkpoint
    run: Mapped[RunRow] = relationship()


PENDING_JOB_JOIN = JobRow.id == RunRow.job_id  # joins a run to its queued or running job


class WorkerRow(Base):
    """A worker or foreground command. Times are Unix seconds on the database's clock."""

    __tablename__ = "workers"

    id: Mapped[TextKey]
    hardware: Mapped[Json | None]  # null for a foreground command
    used_bytes: Mapped[BigInt | None]
    last_heartbeat_at: Mapped[float] = mapped_column("heard_at")
    missed_at: Mapped[float | None]  # when another process first noticed a missed heartbeat
    is_dead: Mapped[bool] = mapped_column("gone", default=False)


class HomeRow(Base):
    """The home directory that this database is bound to. The table has at most one row."""

    __tablename__ = "homes"

    id: Mapped[TextKey]
    location: Mapped[str] = mapped_column("place")  # the path and host at binding time, for messages


class IdempotencyKeyRow(Base):
    """The response to a request with an idempotency key."""

    __tablename__ = "requests"

    owner: Mapped[TextKey]  # empty without sign-in
    key: Mapped[TextKey]
    digest: Mapped[str]
    response: Mapped[Json] = mapped_column("answer")
    created_at: Mapped[datetime] = mapped_column(default=utc_now, index=True)


class LayerRow(Base):
    __tablename__ = "layers"

    run_id: Mapped[RunPrimaryKey]
    name: Mapped[TextKey]
    position: Mapped[int]
    role: Mapped[str]
    width: Mapped[int]
    shape: Mapped[list[int]]
    fan_in: Mapped[int | None]
    parameters: Mapped[BigInt]
    compute: Mapped[BigInt | None]
    inputs: Mapped[list[str] | None]
    receptive_field: Mapped[Json]
    input_field: Mapped[Json | None]
    receptive_field_min: Mapped[int | None]
    receptive_field_max: Mapped[int | None]
    past_border: Mapped[bool | None]
    saturation: Mapped[float | None]
    effective_dimension: Mapped[float | None]
    probe_accuracy: Mapped[float | None]


class EpochRow(Base):
    __tablename__ = "epochs"

    run_id: Mapped[RunPrimaryKey]
    epoch: Mapped[IntegerKey]
    train_loss: Mapped[float | None]
    train_accuracy: Mapped[float | None]
    test_loss: Mapped[float | None]
    test_accuracy: Mapped[float | None]
    seconds: Mapped[float | None]
    train_top5_accuracy: Mapped[float | None]
    test_top5_accuracy: Mapped[float | None]


class SpectrumRow(Base):
    __tablename__ = "spectra"

    id: Mapped[IntegerKey]
    run_id: Mapped[RunForeignKey]
    data: Mapped[bytes]  # little-endian float64, descending; empty if an imported log had none


class SaturationRow(Base):
    __tablename__ = "saturations"

    run_id: Mapped[RunPrimaryKey]
    frozen: Mapped[bool] = mapped_column(primary_key=True)
    epoch: Mapped[IntegerKey]
    split: Mapped[TextKey]
    layer: Mapped[TextKey]
    samples: Mapped[BigInt | None]
    dimensions: Mapped[int | None]
    saturation: Mapped[float]
    max_side: Mapped[int | None]
    participation_ratio: Mapped[float | None]  # these three are cached, to avoid reading the spectra
    entropy_rank: Mapped[float | None]
    power_law_slope: Mapped[float | None]
    spectrum_id: Mapped[int] = mapped_column(ForeignKey("spectra.id"), index=True)
    eigenvalues: Mapped[SpectrumRow] = relationship()


class ClassColumns:
    run_id: Mapped[RunPrimaryKey]
    class_name: Mapped[TextKey]
    layer: Mapped[TextKey]
    samples: Mapped[int]
    effective_dimension: Mapped[float | None]
    centered_effective_dimension: Mapped[float | None]
    tracks: Mapped[Json]
    spectrum_id: Mapped[int] = mapped_column(ForeignKey("spectra.id"), index=True)


class ClassRow(ClassColumns, Base):
    __tablename__ = "class_measures"

    singular_values: Mapped[SpectrumRow] = relationship()


class TapClassRow(ClassColumns, Base):
    """Class spectra at additional taps. A separate table, so that `class_measures` never mixes taps."""

    __tablename__ = "tap_class_measures"

    tap: Mapped[TextKey] = mapped_column(sort_order=1)
    singular_values: Mapped[SpectrumRow] = relationship()


class EpochDimensionRow(Base):
    __tablename__ = "epoch_dimensions"

    run_id: Mapped[RunPrimaryKey]
    epoch: Mapped[IntegerKey]
    layer: Mapped[TextKey]
    samples: Mapped[int]
    effective_dimension: Mapped[float | None]
    centered_effective_dimension: Mapped[float | None]
    tracks: Mapped[Json]


class ProbeColumns:
    accuracy: Mapped[float]
    features: Mapped[int]
    train_samples: Mapped[int]
    test_samples: Mapped[int]
    penalty: Mapped[float]
    confusion: Mapped[list[tuple[int, int, int]] | None]


class ProbeRow(ProbeColumns, Base):
    __tablename__ = "probes"

    run_id: Mapped[RunPrimaryKey]
    layer: Mapped[TextKey]


class TapProbeRow(ProbeColumns, Base):
    __tablename__ = "tap_probes"

    run_id: Mapped[RunPrimaryKey]
    layer: Mapped[TextKey]
    tap: Mapped[TextKey]


class AblatedProbeRow(ProbeColumns, Base):
    __tablename__ = "ablated_probes"

    id: Mapped[IntegerKey]  # insertion order, here and in the next three tables
    run_id: Mapped[RunForeignKey]
    layer: Mapped[str]
    downsampling: Mapped[str]
    size: Mapped[int]


class ProjectionRow(Base):
    __tablename__ = "projections"

    id: Mapped[IntegerKey]
    run_id: Mapped[RunForeignKey]
    delta: Mapped[float]
    method: Mapped[str]
    layers: Mapped[str]
    dimensions: Mapped[int]
    mean_saturation: Mapped[float]
    test_accuracy: Mapped[float | None]
    test_loss: Mapped[float]


class PictureRow(Base):
    __tablename__ = "pictures"

    id: Mapped[IntegerKey]
    run_id: Mapped[RunForeignKey]
    kind: Mapped[str]
    delta: Mapped[float | None]
    method: Mapped[str | None]
    layers: Mapped[str | None]
    png: Mapped[str]  # base64


class GramsRow(Base):
    __tablename__ = "grams"

    id: Mapped[IntegerKey]
    run_id: Mapped[RunForeignKey]
    layer: Mapped[str]
    tap: Mapped[str]
    fingerprint: Mapped[str]
    seed: Mapped[BigInt]
    images: Mapped[int]
    batch_size: Mapped[int]
    entries: Mapped[str]  # base64


class AdviceInputsRow(Base):
    """The measurements that advice is derived from."""

    __tablename__ = "surveys"

    run_id: Mapped[RunPrimaryKey]
    facts: Mapped[Json]
    latency_seconds: Mapped[float | None]  # for one batch


class EmbeddingRow(Base):
    __tablename__ = "embeddings"

    run_id: Mapped[RunPrimaryKey]
    layer: Mapped[TextKey]
    points: Mapped[Json]


class LayerMetricRow(Base):
    """One scalar of an analysis that has no table of its own."""

    __tablename__ = "layer_metrics"

    id: Mapped[IntegerKey]  # insertion order; a layer's first value of a metric is its summary value
    run_id: Mapped[RunForeignKey]
    analysis: Mapped[str]
    metric: Mapped[str]
    layer: Mapped[str | None]  # null for a value of the whole model
    split: Mapped[str | None]
    epoch: Mapped[int | None]  # null for the final model
    tap: Mapped[str | None]
    class_name: Mapped[str | None]
    value: Mapped[float | None]
    sample_count: Mapped[BigInt | None]


class ArtifactRow(Base):
    """One array of an analysis that has no table of its own."""

    __tablename__ = "artifacts"

    id: Mapped[IntegerKey]
    run_id: Mapped[RunForeignKey]
    analysis: Mapped[str]
    name: Mapped[str]
    layer: Mapped[str | None]
    shape: Mapped[list[int]]
    data: Mapped[bytes]  # little-endian float64, row-major


class RevokedLinkRow(Base):
    """A revoked share token, recorded so that an import cannot restore it."""

    __tablename__ = "revoked_links"

    digest: Mapped[TextKey]  # hashed, because the token may be valid on another installation


class ViewRow(Base):
    __tablename__ = "views"

    token: Mapped[TextKey]
    state: Mapped[Json]
    owner: Mapped[str | None]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)


class TokenRow(Base):
    __tablename__ = "tokens"

    name: Mapped[TextKey]  # the `owner` of everything that this token creates
    digest: Mapped[str] = mapped_column(index=True, unique=True)
    admin: Mapped[bool]
    created_at: Mapped[datetime] = mapped_column(default=utc_now)

    @property
    def principal(self) -> Principal:
        return Principal(name=self.name, role="admin" if self.admin else "member")


class SessionRow(Base):
    __tablename__ = "sessions"

    digest: Mapped[TextKey]
    name: Mapped[str] = mapped_column(ForeignKey("tokens.name", ondelete="CASCADE"))
    expires_at: Mapped[datetime]
