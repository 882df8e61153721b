"""Add checkpoints and workers, and give specs their device and restarts"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

# What earlier runs did, in the settings that they lacked. This must not follow later defaults.
EARLIER = {"restarts": [], "device": "either"}


def upgrade() -> None:
    op.add_column("runs", sa.Column("parent_id", sa.String()))
    op.add_column("runs", sa.Column("checkpoint", sa.JSON(none_as_null=True)))
    op.add_column("jobs", sa.Column("device", sa.String(), nullable=False, server_default="either"))
    op.add_column("jobs", sa.Column("worker_id", sa.String()))
    op.add_column("jobs", sa.Column("saved", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("crashes", sa.Integer(), nullable=False, server_default="0"))
    op.create_table(
        "workers",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("hardware", sa.JSON(none_as_null=True)),
        sa.Column("used_bytes", sa.BigInteger()),
        sa.Column("heard_at", sa.Double(), nullable=False),
        sa.Column("missed_at", sa.Double()),
        sa.Column("gone", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "requests",
        sa.Column("owner", sa.String(), nullable=False),
        sa.Column("key", sa.String(), nullable=False),
        sa.Column("digest", sa.String(), nullable=False),
        sa.Column("answer", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("owner", "key", name="pk_requests"),
    )
    op.create_index("ix_requests_created_at", "requests", ["created_at"])
    op.create_table(
        "homes",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("place", sa.String(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_homes"),
    )
    _complete_specs()
    # Their jobs name no worker, so none would be missed, and only a queued run is drawn to a GPU.
    op.execute(
        "UPDATE runs SET status = 'queued', phase = NULL, progress = 0, seconds_left = NULL, "
        "revision = revision + 1 "
        "WHERE status = 'running' AND job_id IN (SELECT id FROM jobs WHERE command_id IS NULL)"
    )


def _complete_specs() -> None:
    connection = op.get_bind()
    for name in ("runs", "jobs"):
        table = sa.table(name, sa.column("id"), sa.column("spec", sa.JSON()))
        for row_id, spec in connection.execute(table.select().where(table.c.spec.is_not(None))).all():
            if spec["model"]["name"].startswith("external:"):  # it keeps only what is known of it
                continue
            whole = spec | {"training": spec["training"] | EARLIER}
            connection.execute(table.update().filter_by(id=row_id).values(spec=whole))
