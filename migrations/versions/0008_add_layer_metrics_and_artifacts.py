"""Add the tables of plug-in results, fill in each layer's compute and inputs, and bind the home directory"""

import re
from collections.abc import Sequence
from itertools import groupby
from math import prod
from pathlib import Path
from secrets import token_hex
from socket import gethostname

import sqlalchemy as sa
from alembic import context, op

revision = "0008"
down_revision = "0007"

# The prefix that the layers of one ResNet block (`layer1.0.`) or DenseNet unit (`block1.0.`) share.
BLOCK_PREFIX_PATTERN = re.compile(r"(layer|block)\d+\.\d+\.")


def upgrade() -> None:
    _create_result_table(
        "layer_metrics",
        sa.Column("metric", sa.String(), nullable=False),
        sa.Column("layer", sa.String()),
        sa.Column("split", sa.String()),
        sa.Column("epoch", sa.Integer()),
        sa.Column("tap", sa.String()),
        sa.Column("class_name", sa.String()),
        sa.Column("value", sa.Double()),
        sa.Column("sample_count", sa.BigInteger()),
    )
    _create_result_table(
        "artifacts",
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("layer", sa.String()),
        sa.Column("shape", sa.JSON(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    _fill_layer_compute()
    _fill_layer_inputs()
    if home := context.config.attributes.get("home"):  # absent for an export
        _bind_home_directory(home)


def _create_result_table(name: str, *columns: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("analysis", sa.String(), nullable=False),
        *columns,
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name=f"fk_{name}_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
    )
    op.create_index(f"ix_{name}_run_id", name, ["run_id"])


def _fill_layer_compute() -> None:
    """Store the value that earlier releases derived at read time for a report that omitted it."""
    connection = op.get_bind()
    layers = sa.table(
        "layers",
        *map(sa.column, ("run_id", "name", "fan_in")),
        sa.column("compute", sa.BigInteger()),
        sa.column("shape", sa.JSON()),
    )
    for row in connection.execute(layers.select().where(layers.c.compute.is_(None))).all():
        compute = (row.fan_in or 0) * prod(row.shape)
        connection.execute(
            layers.update().filter_by(run_id=row.run_id, name=row.name).values(compute=compute)
        )


def _fill_layer_inputs() -> None:
    """Derive the inputs of layers stored before revision 0003, when every model was a built-in one."""
    connection = op.get_bind()
    runs = sa.table("runs", sa.column("id"), sa.column("origin"), sa.column("spec", sa.JSON()))
    layers = sa.table(
        "layers", *map(sa.column, ("run_id", "name", "position")), sa.column("inputs", sa.JSON())
    )
    ids_without_inputs = (
        sa.select(layers.c.run_id).group_by(layers.c.run_id).having(sa.func.count(layers.c.inputs) == 0)
    )
    query = sa.select(runs.c.id, runs.c.spec).filter_by(origin="server")
    for run_id, spec in connection.execute(query.where(runs.c.id.in_(ids_without_inputs))).all():
        names = connection.scalars(
            sa.select(layers.c.name).filter_by(run_id=run_id).order_by(layers.c.position)
        ).all()
        connection.execute(
            layers.update().filter_by(run_id=run_id, name=sa.bindparam("layer_name")),
            [
                {"layer_name": name, "inputs": inputs}
                for name, inputs in _derive_layer_inputs(names, spec["model"]["skips"]).items()
            ],
        )


def _derive_layer_inputs(names: Sequence[str], has_skips: bool) -> dict[str, list[str]]:
    """Return each layer's inputs, given the layer names of a built-in model in execution order."""
    inputs_by_name: dict[str, list[str]] = {}
    block_inputs: list[str] = []
    for prefix, block_names in groupby(names, _get_block_prefix):
        branch_outputs, shortcut_outputs = block_inputs, block_inputs if prefix and has_skips else []
        for name in block_names:
            if name == f"{prefix}downsample.0":  # a projection replaces the identity shortcut
                inputs_by_name[name], shortcut_outputs = block_inputs, [name]
            else:
                inputs_by_name[name], branch_outputs = branch_outputs, [name]
        block_inputs = sorted(branch_outputs + shortcut_outputs, key=names.index)
    return inputs_by_name


def _get_block_prefix(name: str) -> str:
    """Return the prefix of the layer's block, or "" for a layer outside the blocks."""
    return match[0] if (match := BLOCK_PREFIX_PATTERN.match(name)) else ""


def _bind_home_directory(home: Path) -> None:
    """Bind a database that predates the `homes` table to `home`, unless its run directories are elsewhere."""
    connection = op.get_bind()
    homes = sa.table("homes", sa.column("id"), sa.column("place"))
    if connection.execute(homes.select()).first():
        return
    runs = sa.table("runs", *map(sa.column, ("id", "status", "origin")))
    trained_ids = connection.scalars(
        sa.select(runs.c.id).filter_by(status="succeeded", origin="server")
    ).all()
    if not trained_ids or any((home / "runs" / run_id).exists() for run_id in trained_ids):
        home_id = token_hex(8)
        connection.execute(homes.insert().values(id=home_id, place=f"{home} on {gethostname()}"))
        (home / "databases").mkdir(exist_ok=True)
        (home / "databases" / home_id).touch()
