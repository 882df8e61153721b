"""Add advice, variants, Gram matrices, and three more readings of each covariance's eigenvalues"""

from collections.abc import Callable
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# What earlier runs did, in the settings that they lacked. This must not follow later defaults.
MODEL: dict[str, Any] = {"cut_after": None, "widths": {}}
ANALYSES = {
    "similarity": {"enabled": False, "tap": "block", "images": 1024, "batch_size": 64},
    "advice": {"enabled": False, "max_images": 10_000, "batch_size": 16},
}
READINGS = ("participation_ratio", "entropy_rank", "power_law_slope")
FITTED_SHARE, MIN_FITTED = 0.999, 3
BATCH = 1000  # spectra, of some kilobytes each
Json = dict[str, Any]


def upgrade() -> None:
    # No batch mode: on SQLite it would drop `runs` to copy it, and so delete every row that refers to a run.
    op.add_column("runs", sa.Column("variant", sa.String()))
    op.add_column("runs", sa.Column("sibling_of", sa.String()))
    for name in ("parent_id", "sibling_of"):
        op.create_index(f"ix_runs_{name}", "runs", [name])
    for name in READINGS:
        op.add_column("saturations", sa.Column(name, sa.Double()))
    _create_tables()
    _rewrite("runs", ["id"], "spec", _completed)
    _rewrite("jobs", ["id"], "spec", _completed)
    _rewrite("groups", ["id"], "sweep", _completed_sweep)
    _rewrite("requests", ["owner", "key"], "answer", _completed_answer)
    _add_readings()


def _create_tables() -> None:
    op.create_table(
        "surveys",
        sa.Column("run_id", sa.String(), nullable=False),
        sa.Column("facts", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("latency_seconds", sa.Double()),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_surveys_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("run_id", name="pk_surveys"),
    )
    op.create_table(
        "grams",
        *(sa.Column(name, sa.Integer(), nullable=False) for name in ("id", "images", "batch_size")),
        *(sa.Column(name, sa.String(), nullable=False) for name in ("run_id", "layer", "tap", "fingerprint")),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("entries", sa.String(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["runs.id"], name="fk_grams_run_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_grams"),
    )
    op.create_index("ix_grams_run_id", "grams", ["run_id"])


def _rewrite(name: str, keys: list[str], column: str, change: Callable[[Json], Json]) -> None:
    connection = op.get_bind()
    table = sa.table(name, *map(sa.column, keys), sa.column(column, sa.JSON()))
    for *key, value in connection.execute(table.select().where(table.c[column].is_not(None))).all():
        row = dict(zip(keys, key, strict=True))
        connection.execute(table.update().filter_by(**row).values({column: change(value)}))


def _completed(spec: Json) -> Json:
    is_external = spec["model"]["name"].startswith("external:")  # it keeps only what is known of it
    model = spec["model"] if is_external else spec["model"] | MODEL
    return spec | {"model": model, "analyses": spec["analyses"] | ANALYSES}


def _completed_sweep(sweep: Json) -> Json:
    """Its spec holds only what was given, and would take today's defaults for the rest."""
    analyses = sweep["spec"].get("analyses", {}) | {name: {"enabled": False} for name in ANALYSES}
    return sweep | {"spec": sweep["spec"] | {"analyses": analyses}}


def _completed_answer(answer: Json) -> Json:
    """A run or a group, which a repeated request is answered with."""
    if "sweep" in answer:
        return answer | {"sweep": _completed_sweep(answer["sweep"])}
    return answer | {"spec": _completed(answer["spec"])}


def _add_readings() -> None:
    connection = op.get_bind()
    spectra = sa.table("spectra", sa.column("id"), sa.column("data", sa.LargeBinary()))
    saturations = sa.table("saturations", *map(sa.column, ("spectrum_id", *READINGS)))
    own = saturations.c.spectrum_id
    query = sa.select(own, spectra.c.data).join(spectra, spectra.c.id == own).order_by(own).limit(BATCH)
    update, last = saturations.update().where(own == sa.bindparam("spectrum")), -1
    while rows := connection.execute(query.where(own > last)).all():
        connection.execute(update, [{"spectrum": number, **_readings(data)} for number, data in rows])
        last = rows[-1][0]


def _readings(data: bytes) -> dict[str, float | None]:
    values = np.frombuffer(data, "<f8", len(data) // 8)
    if not len(values):  # of an imported log
        return dict.fromkeys(READINGS)
    if values[0] <= 0:
        return dict(zip(READINGS, (0.0, 0.0, None), strict=True))
    shares = values[values > 0] / values[0]
    shares /= shares.sum()
    logs, explained = np.log(shares), np.cumsum(shares)
    fitted = int(np.searchsorted(explained, FITTED_SHARE * explained[-1] * (1 - 1e-12))) + 1
    ranks = np.log(np.arange(1, fitted + 1))
    ranks -= ranks.mean()
    return {
        "participation_ratio": float(1 / (shares @ shares)),
        "entropy_rank": float(np.exp(-shares @ logs)),
        "power_law_slope": float(ranks @ logs[:fitted] / (ranks @ ranks)) if fitted >= MIN_FITTED else None,
    }
