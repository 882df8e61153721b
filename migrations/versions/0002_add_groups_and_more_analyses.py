"""Add groups, jobs that add analyses, and the results of the papers' other experiments"""

from typing import Any

import sqlalchemy as sa
from alembic import op

from layerspectra.findings.drop_off import compute_drop_off

revision = "0002"
down_revision = "0001"

# What revision 0001's runs did, in the settings that they lacked. These must not follow later defaults.
CLASS_SAMPLE = {"enabled": False, "tap": "normalized", "classes": 10}
NEW_SETTINGS: dict[str, Any] = {
    "model": {"skips": True, "stem_downsampling": True, "head": "linear", "pretrained": False},
    "training": {
        "optimizer": "adam",
        "momentum": 0.9,
        "weight_decay": 0.0,
        "step_epochs": 30,
        "step_factor": 0.1,
        "compressed_layer": None,
        "compression_weight": 0.1,
    },
    "analyses": {
        "saturation": {"max_side": None},
        "probes": {"solver": "validated", "downsampling": "pool"},
        "projection": {
            "enabled": False,
            "deltas": [0.9999, 0.999, 0.99, 0.95, 0.9],
            "methods": ["centered"],
            "layers": ["main"],
        },
        "probe_ablation": {
            "enabled": False,
            "tap": "output",
            "solver": "validated",
            "max_images": 100_000,
            "sizes": [1, 2, 3, 4, 5, 6, 7],
            "downsampling": ["pool", "nearest"],
        },
        "embedding": CLASS_SAMPLE | {"images_per_class": 50, "perplexity": 30.0},
        "dimension_by_epoch": CLASS_SAMPLE | {"images_per_class": 100, "every": 1},
    },
}


def upgrade() -> None:
    _create_tables()
    _widen_tables()
    _complete_runs()


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _create_table_of_runs(name: str, key: list[str], *columns: sa.Column[Any]) -> None:
    op.create_table(
        name,
        sa.Column("run_id", sa.String(), nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f(f"fk_{name}_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint(*key, name=op.f(f"pk_{name}")),
    )
    if "run_id" not in key:
        op.create_index(op.f(f"ix_{name}_run_id"), name, ["run_id"])


def _create_tables() -> None:
    op.create_table(
        "groups",
        *_required(sa.String(), "id", "name"),
        *_required(sa.JSON(none_as_null=True), "sweep"),
        *_required(sa.DateTime(timezone=True), "created_at"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_groups")),
    )
    op.create_index(op.f("ix_groups_created_at"), "groups", ["created_at"])
    _create_table_of_runs(
        "epoch_dimensions",
        ["run_id", "epoch", "layer"],
        *_required(sa.String(), "layer"),
        *_required(sa.Integer(), "epoch", "samples"),
        *_optional(sa.Double(), "effective_dimension", "centered_effective_dimension"),
        *_required(sa.JSON(none_as_null=True), "tracks"),
    )
    _create_table_of_runs(
        "ablated_probes",
        ["id"],
        *_required(sa.Integer(), "id"),
        *_required(sa.String(), "layer", "downsampling"),
        *_required(sa.Integer(), "size", "features", "train_samples", "test_samples"),
        *_required(sa.Double(), "accuracy", "penalty"),
    )
    _create_table_of_runs(
        "projections",
        ["id"],
        *_required(sa.Integer(), "id", "dimensions"),
        *_required(sa.String(), "method", "layers"),
        *_required(sa.Double(), "delta", "mean_saturation", "test_loss"),
        *_optional(sa.Double(), "test_accuracy"),
    )
    _create_table_of_runs(
        "pictures",
        ["id"],
        *_required(sa.Integer(), "id"),
        *_required(sa.String(), "kind"),
        *_optional(sa.Double(), "delta"),
        *_optional(sa.String(), "method", "layers"),
        *_required(sa.String(), "png"),
    )
    _create_table_of_runs(
        "embeddings",
        ["run_id", "layer"],
        *_required(sa.String(), "layer"),
        *_required(sa.JSON(none_as_null=True), "points"),
    )


def _widen_tables() -> None:
    # On SQLite, batch mode would drop `runs` to copy it, and so delete every row that refers to a run.
    # Alembic adds a foreign key there in no other way, hence the plain SQL.
    op.execute(
        "ALTER TABLE runs ADD COLUMN group_id VARCHAR CONSTRAINT fk_runs_group_id REFERENCES groups (id)"
    )
    op.create_index(op.f("ix_runs_group_id"), "runs", ["group_id"])
    top5 = ("train_top5_accuracy", "test_top5_accuracy")
    added: dict[str, list[sa.Column[Any]]] = {
        "runs": [
            *_optional(sa.Integer(), "group_position"),
            *_optional(sa.String(), "job_id", "peak_layer"),
            *_optional(sa.Double(), *top5, "train_loss", "test_loss", "drop_off"),
            sa.Column("adding", sa.JSON(), nullable=False, server_default="[]"),
            sa.Column("evaluated", sa.Boolean(), nullable=False, server_default=sa.false()),
        ],
        "jobs": [*_optional(sa.String(), "command_id"), *_optional(sa.JSON(none_as_null=True), "spec")],
        "epochs": _optional(sa.Double(), *top5),
        "saturations": _optional(sa.Integer(), "max_side"),
    }
    for table, columns in added.items():
        for column in columns:
            op.add_column(table, column)
    op.execute("UPDATE jobs SET command_id = id WHERE foreground")
    # No row refers to a job or an epoch, so these two can be copied.
    with op.batch_alter_table("jobs") as jobs:
        jobs.drop_column("foreground")
    with op.batch_alter_table("epochs") as epochs:
        for name in ("train_accuracy", "test_accuracy"):
            epochs.alter_column(name, existing_type=sa.Double(), nullable=True)


def _complete_runs() -> None:
    op.execute("UPDATE runs SET evaluated = (test_accuracy IS NOT NULL)")
    op.execute(
        "UPDATE runs SET job_id = (SELECT id FROM jobs WHERE run_id = runs.id) "
        "WHERE status IN ('queued', 'running')"
    )
    runs = sa.table("runs", sa.column("spec", sa.JSON()), *map(sa.column, ("id", "peak_layer", "drop_off")))
    layers = sa.text(
        "SELECT name, role, effective_dimension FROM layers WHERE run_id = :id ORDER BY position"
    )
    connection = op.get_bind()
    for run_id, spec in connection.execute(sa.select(runs.c.id, runs.c.spec)).all():
        found = compute_drop_off(
            [(name, role, value) for name, role, value in connection.execute(layers, {"id": run_id})]
        )
        headlines = {"peak_layer": found.peak_layer, "drop_off": found.slope} if found else {}
        connection.execute(
            runs.update().filter_by(id=run_id).values(spec=_merged(spec, NEW_SETTINGS), **headlines)
        )


def _merged(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old | {key: _merged(old[key], value) if key in old else value for key, value in new.items()}
