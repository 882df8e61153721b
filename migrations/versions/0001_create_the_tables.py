"""Create the tables"""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("dataset", sa.String(), nullable=False),
        sa.Column("resolution", sa.Integer(), nullable=False),
        sa.Column("spec", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("error", sa.String(), nullable=True),
        sa.Column("phase", sa.String(), nullable=True),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("seconds_left", sa.Double(), nullable=True),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("setup", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("parameters", sa.BigInteger(), nullable=True),
        sa.Column("sequential", sa.Boolean(), nullable=True),
        sa.Column("train_accuracy", sa.Double(), nullable=True),
        sa.Column("test_accuracy", sa.Double(), nullable=True),
        sa.Column("border_layer", sa.String(), nullable=True),
        sa.Column("tail_first_layer", sa.String(), nullable=True),
        sa.Column("tail_last_layer", sa.String(), nullable=True),
        sa.Column("tail_source", sa.String(), nullable=True),
        sa.Column("tail_kind", sa.String(), nullable=True),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_runs")),
    )
    with op.batch_alter_table("runs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_runs_created_at"), ["created_at"], unique=False)
        batch_op.create_index(batch_op.f("ix_runs_status"), ["status"], unique=False)

    op.create_table(
        "views",
        sa.Column("token", sa.String(), nullable=False),
        sa.Column("state", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("token", name=op.f("pk_views")),
    )
    op.create_table(
        "epochs",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("train_loss", sa.Double(), nullable=False),
        sa.Column("train_accuracy", sa.Double(), nullable=False),
        sa.Column("test_loss", sa.Double(), nullable=False),
        sa.Column("test_accuracy", sa.Double(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_epochs_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "epoch", name=op.f("pk_epochs")),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("foreground", sa.Boolean(), nullable=False),
        sa.Column("attempt", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_jobs_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_jobs")),
    )
    with op.batch_alter_table("jobs", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_jobs_run_id"), ["run_id"], unique=False)

    op.create_table(
        "layers",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("role", sa.String(), nullable=False),
        sa.Column("width", sa.Integer(), nullable=False),
        sa.Column("shape", sa.JSON(), nullable=False),
        sa.Column("fan_in", sa.Integer(), nullable=True),
        sa.Column("parameters", sa.BigInteger(), nullable=False),
        sa.Column("receptive_field", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("input_field", sa.JSON(none_as_null=True), nullable=True),
        sa.Column("receptive_field_min", sa.Integer(), nullable=True),
        sa.Column("receptive_field_max", sa.Integer(), nullable=True),
        sa.Column("past_border", sa.Boolean(), nullable=True),
        sa.Column("saturation", sa.Double(), nullable=True),
        sa.Column("effective_dimension", sa.Double(), nullable=True),
        sa.Column("probe_accuracy", sa.Double(), nullable=True),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_layers_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "name", name=op.f("pk_layers")),
    )
    op.create_table(
        "probes",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("layer", sa.String(), nullable=False),
        sa.Column("accuracy", sa.Double(), nullable=False),
        sa.Column("features", sa.Integer(), nullable=False),
        sa.Column("train_samples", sa.Integer(), nullable=False),
        sa.Column("test_samples", sa.Integer(), nullable=False),
        sa.Column("penalty", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_probes_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", "layer", name=op.f("pk_probes")),
    )
    op.create_table(
        "spectra",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=op.f("fk_spectra_run_id"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_spectra")),
    )
    with op.batch_alter_table("spectra", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_spectra_run_id"), ["run_id"], unique=False)

    op.create_table(
        "class_measures",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("class_name", sa.String(), nullable=False),
        sa.Column("layer", sa.String(), nullable=False),
        sa.Column("samples", sa.Integer(), nullable=False),
        sa.Column("effective_dimension", sa.Double(), nullable=True),
        sa.Column("centered_effective_dimension", sa.Double(), nullable=True),
        sa.Column("tracks", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("spectrum_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name=op.f("fk_class_measures_run_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["spectrum_id"], ["spectra.id"], name=op.f("fk_class_measures_spectrum_id")),
        sa.PrimaryKeyConstraint("run_id", "class_name", "layer", name=op.f("pk_class_measures")),
    )
    with op.batch_alter_table("class_measures", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_class_measures_spectrum_id"), ["spectrum_id"], unique=False)

    op.create_table(
        "saturations",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("frozen", sa.Boolean(), nullable=False),
        sa.Column("epoch", sa.Integer(), nullable=False),
        sa.Column("split", sa.String(), nullable=False),
        sa.Column("layer", sa.String(), nullable=False),
        sa.Column("samples", sa.BigInteger(), nullable=False),
        sa.Column("dimensions", sa.Integer(), nullable=False),
        sa.Column("saturation", sa.Double(), nullable=False),
        sa.Column("spectrum_id", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["run_id"], ["runs.id"], name=op.f("fk_saturations_run_id"), ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(["spectrum_id"], ["spectra.id"], name=op.f("fk_saturations_spectrum_id")),
        sa.PrimaryKeyConstraint("run_id", "frozen", "epoch", "split", "layer", name=op.f("pk_saturations")),
    )
    with op.batch_alter_table("saturations", schema=None) as batch_op:
        batch_op.create_index(batch_op.f("ix_saturations_spectrum_id"), ["spectrum_id"], unique=False)
