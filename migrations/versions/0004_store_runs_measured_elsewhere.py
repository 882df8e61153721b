"""Store runs that were measured elsewhere, and give specs their weights and normalisation"""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

# What earlier runs did, in the settings that they lacked. This must not follow later defaults.
NO_WEIGHTS = {"weights": None, "mean": None, "deviation": None}
LISTED = (
    "created_at group_position id group_id name status model dataset resolution parameters compute "
    "test_accuracy train_accuracy test_loss border_layer tail_first_layer tail_share peak_layer "
    "drop_off words"
)
OPTIONAL: dict[str, dict[str, sa.types.TypeEngine[Any]]] = {
    "epochs": {"train_loss": sa.Double(), "test_loss": sa.Double(), "seconds": sa.Double()},
    "saturations": {"samples": sa.BigInteger(), "dimensions": sa.Integer()},
}


def upgrade() -> None:
    op.add_column("runs", sa.Column("origin", sa.String(), nullable=False, server_default="server"))
    op.add_column("runs", sa.Column("report_key", sa.String()))
    op.add_column("runs", sa.Column("report_due", sa.DateTime(timezone=True)))
    op.create_index(op.f("ix_runs_report_key"), "runs", ["report_key"], unique=True)
    op.create_index(op.f("ix_runs_report_due"), "runs", ["report_due"])
    _allow_no_resolution()
    # No row refers to an epoch or a saturation, so these two can be copied.
    for name, columns in OPTIONAL.items():
        with op.batch_alter_table(name) as table:
            for column, kind in columns.items():
                table.alter_column(column, existing_type=kind, nullable=True)
    _complete_specs()


def _allow_no_resolution() -> None:
    if op.get_bind().dialect.name != "sqlite":
        op.alter_column("runs", "resolution", nullable=True)
        return
    # No batch mode: it would drop `runs` to copy it, and so delete every row that refers to a run.
    op.drop_index("ix_runs_listed", "runs")
    op.execute("ALTER TABLE runs RENAME COLUMN resolution TO required_resolution")
    op.add_column("runs", sa.Column("resolution", sa.Integer()))
    op.execute("UPDATE runs SET resolution = required_resolution")
    op.execute("ALTER TABLE runs DROP COLUMN required_resolution")
    op.create_index("ix_runs_listed", "runs", LISTED.split())


def _complete_specs() -> None:
    connection = op.get_bind()
    for name in ("runs", "jobs"):
        table = sa.table(name, sa.column("id"), sa.column("spec", sa.JSON()))
        for row_id, spec in connection.execute(table.select().where(table.c.spec.is_not(None))).all():
            whole = spec | {"model": spec["model"] | NO_WEIGHTS}
            connection.execute(table.update().filter_by(id=row_id).values(spec=whole))
