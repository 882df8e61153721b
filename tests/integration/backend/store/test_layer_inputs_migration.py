"""Revision 0008 derives the layer inputs that releases 0.1.0 and 0.2.0 did not store."""

import sqlite3
from contextlib import closing
from zipfile import ZipFile

import pytest
from sqlalchemy import select, text

from layerspectra.graph.trace import trace_graph
from layerspectra.models.factory import build_meta_model
from layerspectra.record import Record
from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import external_runs
from layerspectra_backend.store.tables import LayerRow
from layerspectra_backend.transfer import archive, exporter
from tests.support.installation import make_tiny_spec, open_database
from tests.support.reports import build_report
from tests.support.stored_runs import begin_attempt, import_archive

MODEL_NAMES = ("vgg11", "vgg13", "vgg16", "vgg19", "densenet18", "densenet65", "mlp12", "autoencoder")
RESNET_NAMES = ("resnet18", "resnet34", "resnet50")
MODELS = [
    *({"name": name} for name in MODEL_NAMES),
    *({"name": name, "skips": skips} for name in RESNET_NAMES for skips in (True, False)),
    {"name": "vgg11", "head": "two-layer"},
    {"name": "resnet18", "stem_downsampling": False},
    {"name": "densenet18", "stem_downsampling": False},
]
DOWNGRADE_STATEMENTS = (
    "DROP TABLE layer_metrics",
    "DROP TABLE artifacts",
    "UPDATE layers SET inputs = NULL",
    "UPDATE alembic_version SET version_num = '0007'",
)


@pytest.fixture(scope="module")
def traced_structures():
    specs = [RunSpec(**make_tiny_spec() | {"model": model}) for model in MODELS]
    return [(spec, trace_graph(build_meta_model(spec.model, 10, 32), 32).structure) for spec in specs]


def store_structures(database, traced_structures):
    """Store a run per structure, and return the traced inputs in the format of `load_inputs`."""
    queue, expected = JobQueue(database), {}
    for spec, structure in traced_structures:
        attempt = begin_attempt(database, queue.submit_run(spec).id)
        attempt.save_message(Record(structure=structure))
        attempt.set_status("cancelled")
        expected |= {(attempt.run_id, layer.name): layer.inputs for layer in structure.layers}
    return expected


def load_inputs(database):
    with database.begin_read() as session:
        return {(row.run_id, row.name): row.inputs for row in session.scalars(select(LayerRow))}


def test_derived_inputs_equal_traced_inputs_and_external_runs_are_unchanged(any_database, traced_structures):
    expected = store_structures(any_database, traced_structures)
    with any_database.begin_write() as session:
        external_id = external_runs.store_report(session, report := build_report()).id
    expected |= {(external_id, layer.name): None for layer in report.record.structure.layers}
    with any_database.begin_write() as session:
        for statement in DOWNGRADE_STATEMENTS:
            session.execute(text(statement))
    assert any_database.migrate() == "0007"
    assert load_inputs(any_database) == expected


def test_import_derives_inputs_and_preserves_stored_inputs(any_database, traced_structures, tmp_path):
    resnets = [(spec, structure) for spec, structure in traced_structures if spec.model.name == "resnet18"]
    with open_database(tmp_path / "source") as source:
        expected = store_structures(source, resnets)
        exporter.export_runs(source, tmp_path / "current.zip")
    preserved_id = next(iter(expected))[0]
    expected |= {key: ["input"] for key in expected if key[0] == preserved_id}
    with (
        ZipFile(tmp_path / "current.zip") as current_export,
        ZipFile(tmp_path / "old.zip", "w") as old_export,
        closing(sqlite3.connect(":memory:")) as connection,
    ):
        connection.deserialize(current_export.read(archive.DATABASE_FILENAME))
        connection.executescript(";".join(DOWNGRADE_STATEMENTS))
        connection.execute("UPDATE layers SET inputs = ? WHERE run_id = ?", ('["input"]', preserved_id))
        connection.commit()
        old_export.writestr(archive.DATABASE_FILENAME, connection.serialize())
        old_export.writestr(archive.MANIFEST_FILENAME, current_export.read(archive.MANIFEST_FILENAME))
    import_archive(any_database, tmp_path / "old.zip")
    assert load_inputs(any_database) == expected
