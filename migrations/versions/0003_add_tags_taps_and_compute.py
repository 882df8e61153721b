"""Add tags and notes, further taps, confusion matrices, compute, and the index of the run list"""

from math import prod
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

# What earlier runs did, in the setting that they lacked. This must not follow later defaults.
NO_TAPS = {"taps": {"enabled": False, "taps": ["output", "normalized", "activated", "block"]}}
# What earlier views showed.
EVERY_PANEL = {"measures": ["saturation", "probes", "dimension", "tracks", "fields"], "fold": False}
LISTED = (
    "created_at group_position id group_id name status model dataset resolution parameters compute "
    "test_accuracy train_accuracy test_loss border_layer tail_first_layer tail_share peak_layer "
    "drop_off words"
)
NULLABLE_JSON = sa.JSON(none_as_null=True)


def upgrade() -> None:
    _create_tables()
    _widen_tables()
    _complete_runs()
    _complete_views()
    op.create_index(op.f("ix_runs_job_id"), "runs", ["job_id"])
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("ix_runs_listed", "runs", LISTED.split())
    # The planner would prefer it, and then read and sort every succeeded run.
    op.drop_index(op.f("ix_runs_status"), "runs")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _create_table_of_runs(name: str, key: list[str], *parts: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        *_required(sa.String(), "run_id", *key),
        *parts,
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f(f"fk_{name}_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", *key, name=op.f(f"pk_{name}")),
    )


def _create_tables() -> None:
    _create_table_of_runs("tags", ["tag"])
    op.create_index(op.f("ix_tags_tag"), "tags", ["tag"])
    _create_table_of_runs(
        "tap_class_measures",
        ["class_name", "layer", "tap"],
        *_required(sa.Integer(), "samples", "spectrum_id"),
        sa.Column("effective_dimension", sa.Double()),
        sa.Column("centered_effective_dimension", sa.Double()),
        *_required(NULLABLE_JSON, "tracks"),
        sa.ForeignKeyConstraint(
            ["spectrum_id"], ["spectra.id"], name=op.f("fk_tap_class_measures_spectrum_id")
        ),
    )
    op.create_index(op.f("ix_tap_class_measures_spectrum_id"), "tap_class_measures", ["spectrum_id"])
    _create_table_of_runs(
        "tap_probes",
        ["layer", "tap"],
        *_required(sa.Integer(), "features", "train_samples", "test_samples"),
        *_required(sa.Double(), "accuracy", "penalty"),
        sa.Column("confusion", NULLABLE_JSON),
    )


def _widen_tables() -> None:
    # No batch mode: on SQLite it would drop `runs` to copy it, and so delete every row that refers to a run.
    added: dict[str, list[sa.Column[Any]]] = {
        "runs": [
            sa.Column("compute", sa.BigInteger()),
            sa.Column("tail_share", sa.Double()),
            sa.Column("note", sa.String(), nullable=False, server_default=""),
            sa.Column("words", sa.String(), nullable=False, server_default=""),
        ],
        "groups": [sa.Column("revision", sa.Integer(), nullable=False, server_default="0")],
        "layers": [sa.Column("compute", sa.BigInteger()), sa.Column("inputs", NULLABLE_JSON)],
        "probes": [sa.Column("confusion", NULLABLE_JSON)],
        "ablated_probes": [sa.Column("confusion", NULLABLE_JSON)],
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)


def _complete_runs() -> None:
    connection, stored = op.get_bind(), sa.MetaData()
    runs, layers, jobs = (
        sa.Table(name, stored, autoload_with=connection) for name in ("runs", "layers", "jobs")
    )
    set_compute = layers.update().filter_by(run_id=sa.bindparam("run"), name=sa.bindparam("layer"))
    for run in connection.execute(runs.select()).all():
        own = connection.execute(layers.select().filter_by(run_id=run.id).order_by("position")).all()
        # No model had grouped convolutions, so each output value took one multiply-add for each input.
        costs = {layer.name: (layer.fan_in or 0) * prod(layer.shape) for layer in own}
        values: dict[str, Any] = {
            "spec": _with_taps(run.spec),
            "words": " ".join([run.id, run.name, run.model, run.dataset]).casefold(),
        }
        if own:
            rows = [{"run": run.id, "layer": name, "compute": cost} for name, cost in costs.items()]
            connection.execute(set_compute, rows)
            values["compute"] = sum(costs.values())
        if run.tail_first_layer:
            tail = own[list(costs).index(run.tail_first_layer) :]
            held = sum(layer.parameters for layer in tail if layer.role in ("main", "side"))
            values["tail_share"] = held / run.parameters
        connection.execute(runs.update().filter_by(id=run.id).values(values))
    for job in connection.execute(jobs.select().where(jobs.c.spec.is_not(None))).all():
        connection.execute(jobs.update().filter_by(id=job.id).values(spec=_with_taps(job.spec)))


def _complete_views() -> None:
    connection = op.get_bind()
    views = sa.Table("views", sa.MetaData(), autoload_with=connection)
    for view in connection.execute(views.select()).all():
        connection.execute(views.update().filter_by(token=view.token).values(state=view.state | EVERY_PANEL))


def _with_taps(spec: dict[str, Any]) -> dict[str, Any]:
    return spec | {"analyses": spec["analyses"] | NO_TAPS}
