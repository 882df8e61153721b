"""Opening and migrating a database, and the differences between SQLite and PostgreSQL."""

import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import func, make_url, select, text
from sqlalchemy.exc import DBAPIError

from layerspectra.errors import LayerSpectraError
from layerspectra.schemas.api import RunChanges
from layerspectra_backend.store import engines, external_runs, migrations, runs
from layerspectra_backend.store.tables import RunRow
from tests.support.installation import Installation, open_database, query_column, wait_until
from tests.support.reports import build_report, build_report_body
from tests.support.schema import diff_schema


def store_run(database):
    with database.begin_write() as session:
        return external_runs.store_report(session, build_report()).id


def test_migrations_match_the_models(empty_url, tmp_path):
    with open_database(tmp_path, empty_url, migrated=False) as database:
        assert [database.migrate(), database.migrate()] == [None, migrations.list_revisions()[0]]
        assert diff_schema(database) == []
        assert not database.is_sqlite or query_column(database, "PRAGMA journal_mode") == ["wal"]


def test_concurrent_servers_migrate_serially(empty_url, postgres, tmp_path):
    """On PostgreSQL the servers share no directory, and both block on the lock to force the race."""
    directories = [tmp_path / name for name in ("ab" if empty_url else "aa")]
    with ExitStack() as stack:
        first, second = (
            stack.enter_context(Installation(directory, database_url=empty_url)) for directory in directories
        )
        second.processes = first.processes  # gives their output files different numbers
        with (
            open_database(first.home, empty_url, migrated=False) as database,
            database.begin_write() as session,
        ):
            second.directory.mkdir(exist_ok=True)
            if empty_url:
                session.execute(select(func.pg_advisory_xact_lock(migrations.ADVISORY_LOCK_KEY)))
            pool = stack.enter_context(ThreadPoolExecutor())
            started = [pool.submit(first.start_server, "serve")]
            wait_until(lambda: first.processes)
            started.append(pool.submit(second.start_server, "serve"))
            waiter_count_query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            wait_until(lambda: not empty_url or postgres.execute(waiter_count_query) == [(2,)])
        assert [start.result().poll() for start in started] == [None, None]
        assert second.client.run(first.client.send(build_report()).id).test_accuracy == 0.9
    with open_database(first.home, empty_url, migrated=False) as database:
        assert (
            query_column(database, "SELECT version_num FROM alembic_version")
            == migrations.list_revisions()[:1]
        )


@pytest.mark.parametrize("journal", ["wal", "delete"])  # a backup may have either
def test_newer_sqlite_file_is_rejected_unmodified(database, journal):
    store_run(database)
    database.engine.dispose()
    with closing(sqlite3.connect(file := database.settings.home / "layerspectra.db")) as connection:
        connection.executescript(
            f"UPDATE alembic_version SET version_num = '9999'; PRAGMA journal_mode={journal}"
        )
    before = file.read_bytes()
    with pytest.raises(LayerSpectraError, match=r"newer LayerSpectra: its schema is '9999'"):
        database.migrate()
    database.engine.dispose()
    assert file.read_bytes() == before


def test_newer_postgresql_database_is_rejected_unmodified(postgres, tmp_path):
    with open_database(tmp_path, postgres.create_database()) as database:
        store_run(database)
        name = database.engine.url.database
        postgres.execute("UPDATE alembic_version SET version_num = '9999'; DROP SCHEMA dbos CASCADE", name)

        def dump_database():
            login = {"PGHOST": "127.0.0.1", "PGPORT": str(postgres.port), "PGPASSWORD": postgres.password}
            lines = subprocess.check_output(
                [postgres.programs / "pg_dump", "-U", postgres.user, name], env=login
            )
            return [
                line for line in lines.splitlines() if b"restrict " not in line
            ]  # these lines contain a random key

        before = dump_database()
        with pytest.raises(LayerSpectraError, match="newer LayerSpectra"):
            database.migrate()
        assert dump_database() == before


def test_upgrade_is_rejected_while_another_version_is_connected(postgres, tmp_path):
    url = postgres.create_database(migrated=False)
    with open_database(tmp_path, f"{url}?application_name=layerspectra+0.0.1", migrated=False) as older:
        assert query_column(older, "SELECT 1") == [1]
        with (
            pytest.raises(LayerSpectraError, match=r"layerspectra 0.0.1 is still using it"),
            open_database(tmp_path, url),
        ):
            pass
        assert query_column(older, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []


@pytest.mark.parametrize("scheme", ["postgres", "postgresql"])
def test_password_is_read_from_url_or_environment(postgres, tmp_path, monkeypatch, scheme):
    url = make_url(postgres.create_database()).set(drivername=scheme)
    if scheme == "postgres":
        monkeypatch.setenv("PGPASSWORD", postgres.password)
        url = url._replace(password=None)
    with open_database(tmp_path, url.render_as_string(hide_password=False)) as database:
        assert query_column(database, "SELECT id FROM runs") == []


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (
            "postgresql://lab:{secret}@127.0.0.1:{port}/lab",
            "lab on 127.0.0.1:.* password authentication failed",
        ),
        ("postgresql://lab@127.0.0.1:{port}/lab?password={secret}", "password authentication failed"),
        ("postgresql://lab:x@{secret}@127.0.0.1:{port}/lab", "write @ as %40"),
        ("postgresql://lab:{secret}/lab", "must name a SQLite file or a PostgreSQL"),
        ("mysql://lab:{secret}@127.0.0.1:{port}/lab", "must name a SQLite file or a PostgreSQL"),
        ("host=127.0.0.1 password={secret}", "must name a SQLite file or a PostgreSQL"),
        ("sqlite://", "must name a SQLite file"),
    ],
)
def test_connection_error_omits_password(postgres, tmp_path, url, message):
    url = url.format(secret=postgres.secret, port=postgres.port)
    with pytest.raises(LayerSpectraError, match=message) as raised, open_database(tmp_path, url):
        pass
    assert postgres.secret not in str(raised.value)


def test_reader_sees_one_snapshot_with_utc_times(any_database):
    run_id = store_run(any_database)
    with any_database.begin_read() as session:
        created = session.scalar(select(RunRow.created_at))
        runs.delete_run(any_database, run_id)
        assert session.scalar(text("SELECT count(*) FROM layers")) == 2
    assert query_column(any_database, "SELECT count(*) FROM layers") == [0]
    assert created.utcoffset() in (None, timedelta(0))


def test_idle_writer_is_rolled_back_and_releases_its_lock(postgres, tmp_path, monkeypatch):
    with open_database(tmp_path, postgres.create_database()) as database:
        run_id = store_run(database)

        def hold_transaction_open():
            with database.begin_write() as idle_session:
                runs.update_labels(idle_session, run_id, RunChanges(name="Lost"))
                idle_session.execute(text("SELECT 1"))
                monkeypatch.undo()
                with database.begin_write() as session:
                    runs.update_labels(session, run_id, RunChanges(note="Kept"))

        monkeypatch.setattr(engines, "IDLE_WRITER_TIMEOUT_SECONDS", 1)
        with pytest.raises(DBAPIError, match=r"idle-in-transaction|closed the connection"):
            hold_transaction_open()
        assert query_column(database, "SELECT name || ', ' || note FROM runs") == ["Net on pets, Kept"]


def test_out_of_range_value_raises_input_error(any_database):
    run_id = store_run(any_database)
    with (
        pytest.raises(LayerSpectraError, match="cannot store a value"),
        any_database.begin_write() as session,
    ):
        runs.get_run(session, run_id).compute = 2**63


@pytest.mark.parametrize(
    "path",
    [
        "runs?search=%00",
        "runs/search?model=%00&tags=%00",
        "runs/{}/singular-values?layer=%00",
        "runs/{}/confusion?layer=%00",
        "runs/{}/eigenvalues?epoch=2147483648",
        "runs/{}/eigenvalues?epoch=9223372036854775808",
        "runs/{}/tracks/2147483647",
    ],
)
def test_out_of_range_query_is_not_a_server_error(api, path):
    run_id = api.post("/api/reports", json=build_report_body()).json()["id"]
    response = api.get(f"/api/{path.format(run_id)}")
    assert response.status_code in (200, 404, 422)
    assert response.json() != {"detail": "Not Found"}


@pytest.mark.parametrize("api", ["postgresql"], indirect=True)
def test_more_concurrent_requests_than_connections_all_succeed(api):
    path = f"/api/runs/{api.post('/api/reports', json=build_report_body()).json()['id']}/results"
    unlimited = httpx.Limits(max_connections=None)
    http = httpx.Client(base_url=api.base_url, limits=unlimited, timeout=60, trust_env=False)
    with http, ThreadPoolExecutor(150) as pool:
        assert {response.status_code for response in pool.map(http.get, [path] * 150)} == {200}
