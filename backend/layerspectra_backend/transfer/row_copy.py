"""Copies a run's rows between databases in batches."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Table, select
from sqlalchemy.orm import Session

from layerspectra_backend.store.tables import Base, Json

BATCH_SIZE = 200  # rows; a spectrum or a picture has up to about 100 kB
RUNS, GROUPS, VIEWS = (Base.metadata.tables[name] for name in ("runs", "groups", "views"))
# Every table that cascades from `runs`, in foreign-key order.
RUN_CHILD_TABLES = [
    table
    for table in Base.metadata.sorted_tables
    if any(key.references(RUNS) and key.ondelete == "CASCADE" for key in table.foreign_keys)
]


def copy_row(source: Session, target: Session, table: Table, key: str, **changes: Any) -> None:
    (column,) = table.primary_key
    row = source.execute(select(table).where(column == key)).one()
    target.execute(table.insert(), [row._asdict() | changes])


def copy_run(source: Session, target: Session, run_id: str, **changes: Any) -> None:
    """Copy a run, whose group must exist in `target`. Autoincrement IDs are reassigned in order."""
    copy_row(source, target, RUNS, run_id, **changes)
    id_maps: dict[Table, dict[int, int]] = {}
    for table in RUN_CHILD_TABLES:
        foreign_key_maps = [
            (key.parent.name, id_maps[key.column.table])
            for key in table.foreign_keys
            if key.column.table in id_maps
        ]
        id_column = table.autoincrement_column
        query = select(table).filter_by(run_id=run_id).order_by(*table.primary_key)
        for batch in source.execute(query.execution_options(yield_per=BATCH_SIZE)).mappings().partitions():
            rows = [
                dict(row) | {name: id_map[row[name]] for name, id_map in foreign_key_maps} for row in batch
            ]
            if id_column is None:
                target.execute(table.insert(), rows)
            else:
                old_ids = [row.pop(id_column.name) for row in rows]
                new_ids = target.scalars(
                    table.insert().returning(id_column, sort_by_parameter_order=True), rows
                )
                id_maps.setdefault(table, {}).update(zip(old_ids, new_ids, strict=True))


def find_contained_views(session: Session, run_ids: Iterable[str]) -> dict[str, Json]:
    """Return by token the state of each view whose runs are all in `run_ids`.

    Deleted runs are removed from the state, or the link would expose them on an installation that has them.
    """
    selected_ids, existing_ids = set(run_ids), set(session.scalars(select(RUNS.c.id)))
    states = {}
    for token, state in session.execute(select(VIEWS.c.token, VIEWS.c.state)):
        view_run_ids = [run_id for run_id in state["runs"] if run_id in existing_ids]
        if view_run_ids and selected_ids.issuperset(view_run_ids):
            states[token] = state | {"runs": view_run_ids}
    return states


def find_initial_weights(session: Session, run_ids: Iterable[str]) -> set[str]:
    """Return the IDs of the uploaded weights that these runs are initialized from."""
    selected_ids = set(run_ids)
    rows = session.execute(select(RUNS.c.id, RUNS.c.spec["model"]["weights"].as_string()))
    return {weights_id for run_id, weights_id in rows if weights_id and run_id in selected_ids}


def find_dangling_reference(session: Session) -> str | None:
    """Return a table that references a missing row or another run's row, by our schema and not the file's."""
    for table in (RUNS, *RUN_CHILD_TABLES):
        for key in table.foreign_keys:
            target_table = key.column.table
            same_run = [target_table.c.run_id == table.c.run_id] if target_table in RUN_CHILD_TABLES else []
            target_exists = select(key.column).where(key.column == key.parent, *same_run).exists()
            if (
                session.scalar(select(key.parent).where(key.parent.is_not(None), ~target_exists).limit(1))
                is not None
            ):
                return table.name
    return None
