"""Upgrading SQL dumps of released versions, each with the results that its release returned."""

import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import JSON, MetaData, select, text

from layerspectra.schemas.api import Group, Run, RunQuery
from layerspectra.spec import RunSpec
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra.stats.spectral_metrics import SPECTRAL_METRICS, compute_spectral_metrics
from layerspectra_backend.store import external_runs, groups, run_queries, views
from layerspectra_backend.store.attempts import Attempt
from layerspectra_backend.store.home_directory import HomeMismatchError
from layerspectra_backend.store.idempotency_keys import RequestContext
from layerspectra_backend.store.tables import SaturationRow
from tests.support.installation import OPTIONAL_ANALYSES_DISABLED, open_database, query_column
from tests.support.released_results import FIXTURES, load_released_results, restrict_to_keys
from tests.support.reports import build_imported_report
from tests.support.schema import diff_schema
from tests.support.stored_runs import (
    load_results,
)

TABLES = ("runs", "jobs", "layers", "epochs", "probes", "spectra", "saturations", "class_measures", "views")
RELEASED_RESULTS = {
    revision: load_released_results(f"revision_{revision}") for revision in ("0001", "0002", "0003", "0006")
}
for_each_revision = pytest.mark.parametrize("revision", RELEASED_RESULTS)


@pytest.fixture
def old_database(installation, revision, empty_url):
    installation.home.mkdir()
    with closing(sqlite3.connect(installation.home / "layerspectra.db")) as connection:
        connection.executescript((FIXTURES / f"revision_{revision}.sql").read_text(encoding="utf-8"))
    with open_database(installation.home, empty_url, migrated=False) as database:
        if empty_url:
            with open_database(installation.home, migrated=False) as dump:
                copy_to_postgresql(revision, dump, database)
        yield database


def copy_to_postgresql(revision, source, target):
    """Create the release's tables in PostgreSQL, and copy the dump's rows into them."""
    config, tables = Config(toml_file=FIXTURES.parents[1] / "pyproject.toml"), MetaData()
    with source.engine.connect() as source_connection, target.engine.begin() as target_connection:
        config.attributes["connection"] = target_connection
        command.upgrade(config, revision)
        tables.reflect(target_connection, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            if rows := source_connection.execute(select(*get_generic_columns(table))).mappings().all():
                target_connection.execute(table.insert(), rows)
            if table.autoincrement_column is not None:
                target_connection.execute(
                    text(f"SELECT setval('{table.name}_id_seq', max(id)) FROM {table.name}")
                )


def get_generic_columns(table):
    """Return the table's columns with types that SQLite can read. A missing JSON value stays NULL."""
    for column in table.columns:
        column.type = JSON(none_as_null=True) if isinstance(column.type, JSON) else column.type.as_generic()
    return table.columns


def load_specs(database, table):
    query = f"SELECT CAST(spec AS TEXT) FROM {table} WHERE spec IS NOT NULL ORDER BY id"
    return list(map(json.loads, query_column(database, query)))


@for_each_revision
def test_migration_preserves_rows_and_results(old_database, revision):
    tables = [*TABLES, *["groups", "projections", "ablated_probes"] * (revision != "0001")]

    def count_rows():
        return [query_column(old_database, f"SELECT count(*) FROM {table}")[0] for table in tables]

    before = count_rows()
    old_database.migrate()
    assert all(before)
    assert count_rows() == before
    assert not old_database.is_sqlite or query_column(old_database, "PRAGMA foreign_key_check") == []
    assert diff_schema(old_database) == []
    expected = {key: value for key, value in RELEASED_RESULTS[revision].items() if key != "status"}
    assert (
        restrict_to_keys(load_results(old_database, expected["id"]).model_dump(mode="json"), expected)
        == expected
    )


@for_each_revision
def test_migration_fills_specs_with_original_defaults(old_database):
    before = load_specs(old_database, "runs")
    old_database.migrate()
    after = load_specs(old_database, "runs")
    original_specs = [
        RunSpec(**spec | {"analyses": spec["analyses"] | OPTIONAL_ANALYSES_DISABLED}) for spec in before
    ]
    resolved = [
        spec if spec.model.source == "external" else spec.resolve_defaults(DATASETS)
        for spec in original_specs
    ]
    assert after == [spec.model_dump(mode="json") for spec in resolved]


@pytest.mark.parametrize("revision", ["0001"])
def test_migration_backfills_peak_and_drop_off(old_database, revision):
    old_database.migrate()
    values = np.array([layer["effective_dimension"] for layer in RELEASED_RESULTS[revision]["layers"]])
    peak = values.argmax()
    slope = np.polyfit(np.linspace(0, 1, len(values))[peak:], values[peak:] / values[peak], 1)[0]
    assert query_column(old_database, "SELECT peak_layer FROM runs ORDER BY created_at") == [
        RELEASED_RESULTS[revision]["layers"][peak]["name"],
        None,
        None,
    ]
    assert query_column(old_database, "SELECT drop_off FROM runs ORDER BY created_at") == [
        pytest.approx(slope),
        None,
        None,
    ]


@pytest.mark.parametrize(("revision", "empty_url"), [("0001", None)])
def test_migrated_queued_run_trains_and_share_link_opens(old_database, installation):
    installation.start_server("up", "--device", "cpu")
    cancelled, queued, finished = installation.client.runs()
    assert installation.wait_for_results(queued.id).status == "succeeded"
    assert installation.client.run(cancelled.id) == cancelled
    view = installation.client.view(*query_column(old_database, "SELECT token FROM views"))
    assert (view.runs, view.axis, len(view.measures), view.fold) == ([finished.id], "index", 5, False)


@pytest.mark.parametrize("revision", ["0002"])
def test_migration_backfills_search_text_compute_and_tail_share(old_database):
    with old_database.begin_write() as session:  # the run is too short to have a tail
        session.execute(text("UPDATE runs SET tail_first_layer = 'conv7' WHERE evaluated"))
    old_database.migrate()
    with old_database.begin_read() as session:
        (run,) = run_queries.list_runs(session, RunQuery(search="100% TINY"))
    # VGG11 at a sixteenth of its width: each convolution's input channels, output channels and map size.
    sizes = [
        (3, 4, 32),
        (4, 8, 16),
        (8, 16, 8),
        (16, 16, 8),
        (16, 32, 4),
        (32, 32, 4),
        (32, 32, 2),
        (32, 32, 2),
    ]
    assert (
        run.compute
        == sum(9 * in_channels * out_channels * side**2 for in_channels, out_channels, side in sizes)
        + 32 * 10
    )
    assert run.tail_share == load_results(old_database, run.id).get_parameter_fraction_from("conv7")
    assert query_column(old_database, "SELECT sum(compute) FROM layers") == [run.compute]


@pytest.mark.parametrize("revision", ["0002"])
def test_migration_preserves_queue_order_and_view_options(old_database):
    old_database.migrate()
    with old_database.begin_read() as session:
        cancelled, queued, adding = run_queries.list_runs(session, RunQuery())
        (saved,) = views.list_views(session, adding.id)
        view = views.get_view(session, saved.token)
    assert [run.queue_place for run in (queued, adding, cancelled)] == [1, 2, None]
    assert (view.runs, view.axis, view.centered, view.track, view.title) == (
        [adding.id],
        "index",
        True,
        "3",
        "",
    )
    Attempt.begin_next(
        old_database, *query_column(old_database, "SELECT id FROM jobs WHERE spec IS NOT NULL")
    ).set_status("succeeded")
    assert load_results(old_database, adding.id).spec.analyses.embedding.images_per_class == 5


@pytest.mark.parametrize("revision", ["0003"])
def test_migration_preserves_labels_and_allows_null_resolution(old_database):
    old_database.migrate()
    with old_database.begin_write() as session:
        external_runs.store_report(session, build_imported_report())
    with old_database.begin_read() as session:
        *server_runs, log = run_queries.list_runs(session, RunQuery(sort="resolution"))
    assert query_column(old_database, "SELECT resolution FROM runs ORDER BY created_at") == [32, 32, 32, None]
    assert [run.origin for run in (*server_runs, log)] == ["server"] * 3 + ["imported"]
    assert [run.has_weights for run in server_runs] == [False, False, True]
    assert (server_runs[-1].name, server_runs[-1].tags, server_runs[-1].note) == (
        "Tiny ü",
        ["baseline"],
        "Kept.",
    )


@pytest.mark.parametrize("revision", ["0003", "0006"])
def test_migrated_analysis_job_has_complete_spec(old_database, revision):
    old_database.migrate()
    (spec,) = load_specs(old_database, "jobs")
    assert spec == RunSpec(**spec).model_dump(mode="json")
    Attempt.begin_next(
        old_database, *query_column(old_database, "SELECT id FROM jobs WHERE spec IS NOT NULL")
    ).set_status("succeeded")
    analyses = load_results(old_database, RELEASED_RESULTS[revision]["id"]).spec.analyses
    assert (
        analyses.embedding.images_per_class,
        set(analyses.enabled) & OPTIONAL_ANALYSES_DISABLED.keys(),
    ) == (5, set())


@pytest.mark.parametrize("revision", ["0003"])
def test_migration_requeues_running_jobs(old_database):
    with old_database.begin_write() as session:
        session.execute(text("UPDATE runs SET status = 'running', phase = 'Probes' WHERE job_id IS NOT NULL"))
    old_database.migrate()
    with old_database.begin_read() as session:
        _, *queued_runs = run_queries.list_runs(session, RunQuery())
    assert [(run.status, run.phase, run.queue_place) for run in queued_runs] == [
        ("queued", None, position) for position in (1, 2)
    ]


@pytest.mark.parametrize("revision", ["0006"])
def test_migration_backfills_spectral_metrics(old_database, revision):
    old_database.migrate()
    with old_database.begin_read() as session:
        for row in session.scalars(select(SaturationRow)):
            stored = {name: getattr(row, name) for name in SPECTRAL_METRICS}
            assert stored == pytest.approx(compute_spectral_metrics(np.frombuffer(row.eigenvalues.data)))
    layer = load_results(old_database, RELEASED_RESULTS[revision]["id"]).layers[3]
    assert 1 < layer.participation_ratio < layer.entropy_rank < layer.width
    assert layer.saturation_by_epoch["test"].power_law_slope[0] < 0


@pytest.mark.parametrize("revision", ["0006"])
def test_migration_disables_later_analyses_in_sweeps_and_stored_responses(old_database):
    old_database.migrate()
    with old_database.begin_read() as session:
        (group,) = groups.list_groups(session, 1, 0)
        stored_specs = [run.spec for run in groups.list_group_runs(session, group)]
    stored_response = RequestContext("member-1", "group-1", "digest").execute_once(
        old_database, Group, pytest.fail
    )
    assert stored_response.sweep.model_dump(mode="json") == group.sweep
    assert [
        spec.model_dump(mode="json") for spec in stored_response.sweep.expand_specs(DATASETS)
    ] == stored_specs
    run = RequestContext("member-1", "add-1", "digest").execute_once(old_database, Run, pytest.fail)
    assert run.spec == load_results(old_database, run.id).spec


@pytest.mark.parametrize("revision", ["0006"])
def test_migration_backfills_omitted_layer_compute(old_database, revision):
    with old_database.begin_write() as session:
        session.execute(text("UPDATE layers SET compute = NULL"))
    old_database.migrate()
    expected = RELEASED_RESULTS[revision]
    layers = load_results(old_database, expected["id"]).layers
    assert [layer.compute for layer in layers] == [layer["compute"] for layer in expected["layers"]]


@pytest.mark.parametrize("revision", ["0003"])
@pytest.mark.parametrize("has_run_files", [True, False])
def test_migration_binds_only_the_home_that_has_the_run_files(
    old_database, revision, has_run_files, tmp_path
):
    with old_database.begin_write() as session:
        session.execute(text("UPDATE runs SET status = 'succeeded' WHERE evaluated"))
    with open_database(tmp_path / "other-home", old_database.url, migrated=False) as database:
        if has_run_files:
            database.settings.get_run_directory(RELEASED_RESULTS[revision]["id"]).mkdir(parents=True)
        database.migrate()
        if not has_run_files:
            with pytest.raises(HomeMismatchError, match="--adopt-home"):
                database.require_home_directory()
            database.migrate(adopt_home=True)
        database.require_home_directory()
