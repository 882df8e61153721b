"""Export and import of runs that have rows in every table."""

import sqlite3
import tracemalloc
from contextlib import closing
from datetime import datetime
from hashlib import sha256
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from sqlalchemy import event, select, text
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.models.model_store import WeightsInfo
from layerspectra.record import Checkpoint
from layerspectra.schemas.api import RunChanges, View
from layerspectra.spec import AnalysesSpec, RunSpec, Sweep
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import external_runs, runs, views
from layerspectra_backend.store.tables import Base, SpectrumRow, ViewRow
from layerspectra_backend.transfer import archive, exporter, importer, row_copy
from tests.support.installation import make_tiny_spec, make_tiny_sweep, open_database, query_column
from tests.support.records import FIRST_RECORDS, SECOND_RECORDS
from tests.support.released_results import FIXTURES, load_released_results, restrict_to_keys
from tests.support.reports import build_report
from tests.support.schema import diff_schema
from tests.support.stored_runs import import_archive, load_results, train_run

LOCAL_TABLES = {"workers", "requests", "tokens", "sessions", "homes", "revoked_links"}
WEIGHTS_CONTENT = b"tensors"
WEIGHTS_ID = sha256(WEIGHTS_CONTENT).hexdigest()[:16]


def create_view(database, token, run_ids):
    with database.begin_write() as session:
        session.add(ViewRow(token=token, state=View(runs=run_ids).model_dump(mode="json"), owner="member-2"))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A sweep of two runs, the first from uploaded weights, a tracked run, and two views."""
    with open_database(tmp_path_factory.mktemp("source")) as database:
        settings = database.settings
        JobQueue(database).submit_group(Sweep(**make_tiny_sweep(2)))
        first, second = query_column(database, "SELECT id FROM runs ORDER BY group_position")
        for run_id, records in ((first, FIRST_RECORDS), (second, SECOND_RECORDS)):
            train_run(database, run_id, *records.values())
            for name in ("weights.safetensors", "covariances.safetensors", "checkpoint-1.pt", "log.txt"):
                (settings.get_run_directory(run_id) / name).write_text(f"{name} of {run_id}")
        settings.model_store.weights_directory.mkdir()
        (file := settings.home / "upload.safetensors").write_bytes(WEIGHTS_CONTENT)
        settings.model_store.add_weights(file, WeightsInfo(id=WEIGHTS_ID, name="Start", bytes=7, tensors=1))
        with database.begin_write() as session:
            run = runs.update_labels(
                session, first, RunChanges(name="Ünï 层", tags=["a", "B"], note="Two\nlines")
            )
            run.owner, run.checkpoint = "member-1", Checkpoint(file="checkpoint-1.pt", epochs=1).model_dump()
            run.spec = run.spec | {"model": run.spec["model"] | {"weights": WEIGHTS_ID}}
            tracked = external_runs.store_report(session, build_report(key="script")).id
        create_view(database, "sweep", [first, second])
        create_view(database, "mixed", [first, tracked])
        database.ids = first, second, tracked
        yield database


@pytest.fixture(scope="module")
def export(source, tmp_path_factory):
    exporter.export_runs(source, file := tmp_path_factory.mktemp("export") / "all.zip")
    return file


def snapshot_contents(database):
    """Return every row and file. Spectrum IDs differ between databases, so their data replaces them."""

    def normalize_value(name, value):
        if isinstance(value, datetime):
            return value.replace(tzinfo=None)
        return spectra[value] if name == "spectrum_id" else value

    snapshot, home = {}, database.settings.home
    with database.begin_read() as session:
        spectra = dict(session.execute(select(SpectrumRow.id, SpectrumRow.data)).all())
        for table in (table for table in Base.metadata.sorted_tables if table.name not in LOCAL_TABLES):
            columns = [column for column in table.c if column is not table.autoincrement_column]
            stored = session.execute(select(*columns)).mappings()
            snapshot[table.name] = sorted(
                repr([normalize_value(*cell) for cell in row.items()]) for row in stored
            )
    files = [path for name in ("runs", "weights", "uploads") for path in (home / name).rglob("*")]
    return snapshot | {str(path.relative_to(home)): path.is_dir() or path.read_bytes() for path in files}


def test_every_table_is_exported_or_listed_as_local(source):
    assert diff_schema(source) == []
    exported_tables = {
        table.name for table in (row_copy.RUNS, row_copy.GROUPS, row_copy.VIEWS, *row_copy.RUN_CHILD_TABLES)
    }
    assert exported_tables == set(Base.metadata.tables) - LOCAL_TABLES
    assert all(snapshot_contents(source)[name] for name in exported_tables)


def test_export_and_import_round_trip(source, export, any_database, tmp_path):
    with any_database.begin_write() as session:  # shifts the autoincrement IDs
        existing_id = external_runs.store_report(session, build_report()).id
    assert import_archive(any_database, export) == importer.ImportSummary(list(source.ids), 1, 2, [])
    runs.delete_run(any_database, existing_id)
    assert snapshot_contents(any_database) == snapshot_contents(source)
    for run_id in source.ids:
        assert load_results(any_database, run_id) == load_results(source, run_id)
    assert import_archive(any_database, export) == importer.ImportSummary([], 0, 0, list(source.ids))
    assert snapshot_contents(any_database) == snapshot_contents(source)

    exporter.export_runs(any_database, back := tmp_path / "back.zip")
    with open_database(tmp_path / "laptop") as other_database:
        import_archive(other_database, back)
        assert snapshot_contents(other_database) == snapshot_contents(source)
    with any_database.begin_write() as session:
        assert external_runs.store_report(session, build_report()).status == "succeeded"


def test_export_is_readable_only_by_its_owner(export):
    assert export.stat().st_mode & 0o777 == 0o600


def test_partial_export_includes_group_and_only_contained_views(source, database, tmp_path):
    first, second, _ = source.ids
    exporter.export_runs(source, one := tmp_path / "one.zip", [second])
    assert import_archive(database, one) == importer.ImportSummary([second], 1, 0, [])
    assert database.settings.model_store.list_weights() == []
    exporter.export_runs(
        source, group := tmp_path / "group.zip", query_column(source, "SELECT id FROM groups")
    )
    assert import_archive(database, group) == importer.ImportSummary([first], 0, 1, [second])
    assert query_column(database, "SELECT token FROM views") != [
        "sweep"
    ]  # a new token, because it contains an existing run
    with pytest.raises(LayerSpectraError, match="no run or group 'typo'"):
        exporter.export_runs(source, tmp_path / "none.zip", [first, "typo"])


def test_repeated_import_preserves_local_changes(source, export, database):
    import_archive(database, export)
    with database.begin_write() as session:
        runs.update_labels(session, source.ids[0], RunChanges(name="Renamed", tags=[]))
        session.execute(text("DELETE FROM views"))
    before = snapshot_contents(database)
    import_archive(database, export)
    assert snapshot_contents(database) == before


def test_import_does_not_restore_revoked_link(source, export, any_database):
    import_archive(any_database, export)
    with any_database.begin_write() as session:
        views.revoke_view(session, "sweep")
    for run_id in source.ids:
        runs.delete_run(any_database, run_id)
    assert import_archive(any_database, export).runs == list(source.ids)
    assert query_column(any_database, "SELECT token FROM views") == ["mixed"]


def test_exported_view_omits_deleted_runs(source, export, database, tmp_path):
    first, second, _ = source.ids
    import_archive(database, export)
    runs.delete_run(database, first)
    file = tmp_path / "rest.zip"
    assert exporter.export_runs(database, file).views == 2
    with open_database(tmp_path / "laptop") as other_database:
        import_archive(other_database, file)
        with other_database.begin_read() as session:
            assert views.get_view(session, "sweep").runs == [second]


def test_import_into_shared_home_preserves_existing_files(source, export, database, tmp_path, monkeypatch):
    def move_then_interrupt(*arguments, move=importer._move_files):
        move(*arguments)
        raise KeyboardInterrupt

    import_archive(database, export)
    before, log = snapshot_contents(database), database.settings.get_log_path(source.ids[1])
    with open_database(database.settings.home, f"sqlite:///{tmp_path}/other.db") as other:
        with monkeypatch.context() as patch:
            patch.setattr(importer, "_move_files", move_then_interrupt)
            with pytest.raises(KeyboardInterrupt):
                import_archive(other, export)
        assert snapshot_contents(database) == before
        log.write_text("later")
        with pytest.raises(LayerSpectraError, match=r"log.txt already exists and differs"):
            import_archive(other, export)
        assert log.read_text() == "later"
        log.unlink()
        import_archive(other, export)
        assert snapshot_contents(other) == before


def test_imported_run_resumes_without_initial_weights_and_adds_analyses_on_any_device(
    source, export, database
):
    import_archive(database, export)
    database.settings.model_store.delete_weights(WEIGHTS_ID)
    with database.begin_write() as session:
        run = runs.get_run(session, source.ids[0])
        run.spec = run.spec | {"training": run.spec["training"] | {"device": "gpu"}}
    queue = JobQueue(database)
    extension_id = queue.extend_run(source.ids[0], 1).id
    with database.begin_write() as session:
        runs.cancel_run(session, extension_id)
    with pytest.raises(LayerSpectraError, match="no uploaded weights"):
        queue.retry_run(extension_id, restart=True)
    queue.retry_run(extension_id)
    queue.add_analyses(source.ids[0], AnalysesSpec(probes={}), True)
    device_query = "SELECT device FROM jobs JOIN runs ON jobs.id = job_id ORDER BY jobs.created_at"
    assert query_column(database, device_query) == ["gpu", "either"]


def test_existing_run_keeps_its_report_key(source, export, any_database):
    with any_database.begin_write() as session:
        existing_id = external_runs.store_report(session, build_report(key="script")).id
    assert import_archive(any_database, export).runs == list(source.ids)
    assert query_column(any_database, "SELECT id FROM runs WHERE report_key = 'script'") == [existing_id]


def test_id_collision_aborts_import(source, export, any_database, monkeypatch):
    monkeypatch.setattr(runs, "generate_id", lambda: source.ids[-1])
    with any_database.begin_write() as session:
        external_runs.store_report(session, build_report())
    before = snapshot_contents(any_database)
    with pytest.raises(LayerSpectraError, match=f"has the ID {source.ids[-1]}, so nothing was imported"):
        import_archive(any_database, export)
    assert snapshot_contents(any_database) == before


def test_failed_commit_leaves_no_rows_or_files(export, any_database):
    def fail_commit(session):
        if session.bind.url == any_database.engine.url:
            raise OSError("the disk is full")

    before = snapshot_contents(any_database)
    event.listen(Session, "before_commit", fail_commit)
    try:
        with pytest.raises(OSError, match="full"):
            import_archive(any_database, export)
    finally:
        event.remove(Session, "before_commit", fail_commit)
    assert snapshot_contents(any_database) == before


def test_export_rejects_or_skips_active_runs_and_omits_local_tables(database, tmp_path):
    queued = JobQueue(database).submit_run(RunSpec(**make_tiny_spec())).id
    with database.begin_write() as session:
        ended = external_runs.store_report(session, build_report()).id
        session.execute(text("INSERT INTO workers (id, heard_at, gone) VALUES ('here', 0, false)"))
    with pytest.raises(LayerSpectraError, match=f"such as {queued}.*--skip-active"):
        exporter.export_runs(database, file := tmp_path / "runs.zip")
    assert not file.exists()
    assert exporter.export_runs(database, file, skip_active=True) == exporter.ExportSummary(
        [ended], 0, 0, [queued]
    )
    with (
        ZipFile(file) as zip_file,
        closing(sqlite3.connect(zip_file.extract(archive.DATABASE_FILENAME, tmp_path))) as sql,
    ):
        assert [sql.execute(f"SELECT * FROM {name}").fetchall() for name in LOCAL_TABLES] == [[]] * len(
            LOCAL_TABLES
        )


def test_concurrent_deletion_aborts_export(source, export, database, tmp_path, monkeypatch):
    import_archive(database, export)
    write_archive = exporter._write_archive

    def write_then_delete(*arguments):
        write_archive(*arguments)
        runs.delete_run(database, source.ids[0])

    monkeypatch.setattr(exporter, "_write_archive", write_then_delete)
    with pytest.raises(LayerSpectraError, match=f"Run {source.ids[0]} changed"):
        exporter.export_runs(database, tmp_path / "runs.zip")
    assert list(tmp_path.glob("runs.zip*")) == []


def alter_export(export, directory, sql="", files=()):
    with ZipFile(export) as zip_file:
        members = {name: zip_file.read(name) for name in zip_file.namelist()}
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(members[archive.DATABASE_FILENAME])
        connection.executescript(sql)
        members[archive.DATABASE_FILENAME] = connection.serialize()
    with ZipFile(file := directory / "altered.zip", "w", ZIP_DEFLATED) as zip_file:
        for name, content in (members | dict(files)).items():
            if content is not None:
                zip_file.writestr(name, content)
    return file


@pytest.mark.parametrize(
    ("sql", "files", "message"),
    [
        ("", {archive.MANIFEST_FILENAME: None}, "was not made by `layerspectra export`"),
        ("", {archive.MANIFEST_FILENAME: '{"format": 2, "version": "9.0"}'}, r"newer LayerSpectra \(9.0\)"),
        ("UPDATE alembic_version SET version_num = '9999'", {}, "newer LayerSpectra"),
        ("", {archive.DATABASE_FILENAME: None}, "must contain layerspectra.db"),
        ("", {archive.DATABASE_FILENAME: "no database" * 100}, "not a database"),
        ("", {archive.DATABASE_FILENAME: ""}, "is empty"),
        ("", {f"{archive.DATABASE_FILENAME}-journal": "x"}, "without a journal"),
        ("", {"../outside.txt": "x"}, "outside the destination"),
        ("", {f"weights/{WEIGHTS_ID}.safetensors": "others"}, "do not match the hash"),
        ("", {f"weights/{WEIGHTS_ID}.safetensors": None}, "are missing"),
        ("CREATE TRIGGER t AFTER UPDATE ON runs BEGIN SELECT 1; END", {}, "not a plain table"),
        ("DROP TABLE probes", {}, "no such table"),
        ("UPDATE runs SET id = '../up' WHERE origin = 'tracked'", {}, "should match pattern"),
        ("UPDATE runs SET checkpoint = json_set(checkpoint, '$.file', '../x')", {}, "outside its directory"),
        ("UPDATE runs SET status = 'running'", {}, "has not ended"),
        ("UPDATE runs SET spec = '{}'", {}, "damaged"),
        ("UPDATE layers SET width = 'wide'", {}, "valid integer"),
        ("UPDATE spectra SET data = x'00'", {}, "is truncated"),
        ("DELETE FROM spectra WHERE id = 1", {}, "saturations references a missing row"),
        ("UPDATE artifacts SET shape = '[3]'", {}, "needs 3 values"),
        ("UPDATE artifacts SET data = x'00'", {}, "damaged"),
        ("UPDATE layer_metrics SET split = 'dev'", {}, "layer_metrics"),
        ("UPDATE grams SET images = 8", {}, "in the Gram matrices"),
        ("UPDATE surveys SET facts = '{\"edits\": 1}'", {}, "survey.edits"),
        ("UPDATE runs SET variant = 'prune'", {}, "variant: "),
        ("UPDATE views SET state = '[]'", {}, "damaged"),
    ],
)
def test_corrupt_or_newer_export_is_rejected(export, source, tmp_path, sql, files, message):
    before = snapshot_contents(source)
    with pytest.raises(LayerSpectraError, match=message):
        import_archive(source, alter_export(export, tmp_path, sql, files))
    assert snapshot_contents(source) == before


def test_truncated_corrupt_or_oversized_zip_is_rejected(export, database, tmp_path, monkeypatch):
    original, file = export.read_bytes(), tmp_path / "runs.zip"
    for content in (b"", original[:-100], original.replace(b"log.txt of", b"log.txt 0f")):
        file.write_bytes(content)
        with pytest.raises(LayerSpectraError, match="cannot be unpacked"):
            import_archive(database, file)
    monkeypatch.setattr(archive, "ARCHIVE_LIMITS", archive.ARCHIVE_LIMITS._replace(max_entries=3))
    with pytest.raises(LayerSpectraError, match=r"more than 3 entries.*Export fewer runs"):
        import_archive(database, export)
    assert query_column(database, "SELECT id FROM runs") == []


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)  # the export itself is SQLite
def test_files_and_spectra_are_streamed(any_database, tmp_path):
    size = 24 * 2**20
    with any_database.begin_write() as session:
        run_id = external_runs.store_report(session, build_report()).id
        session.execute(
            SpectrumRow.__table__.insert(), [{"run_id": run_id, "data": bytes(size // 3072)}] * 3072
        )
    (directory := any_database.settings.get_run_directory(run_id)).mkdir(parents=True)
    (directory / "weights.safetensors").write_bytes(bytes(size))
    tracemalloc.start()
    try:
        exporter.export_runs(any_database, file := tmp_path / "large.zip")
        runs.delete_run(any_database, run_id)
        import_archive(any_database, file)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()
    assert query_column(any_database, "SELECT sum(length(data)) FROM spectra")[0] > size


def test_export_of_earlier_release_is_imported(any_database):
    expected = load_released_results("export_1")
    (run_id,) = import_archive(any_database, FIXTURES / "export_1.zip").runs
    assert restrict_to_keys(load_results(any_database, run_id).model_dump(mode="json"), expected) == expected


def test_export_at_older_revision_is_migrated(export, any_database, tmp_path):
    """No release wrote exports at revision 0003, but its dump exercises every later migration."""
    ended = "DELETE FROM jobs; UPDATE runs SET job_id = NULL, adding = '[]', status = 'cancelled'"
    with closing(sqlite3.connect(":memory:")) as sql:
        sql.executescript((FIXTURES / "revision_0003.sql").read_text(encoding="utf-8") + ended)
        file = alter_export(export, tmp_path, files={archive.DATABASE_FILENAME: sql.serialize()})
    expected = load_released_results("revision_0003")
    assert len(import_archive(any_database, file).runs) == 3
    assert (
        restrict_to_keys(
            load_results(any_database, expected["id"]).model_dump(mode="json")["layers"], expected["layers"]
        )
        == expected["layers"]
    )
