"""Storing, loading and replacing every kind of measurement."""

import pytest

from layerspectra.findings.results_builder import build_results
from layerspectra.record import Record
from layerspectra.schemas.api import RunChanges
from layerspectra.spec import AnalysesSpec, RunSpec, Sweep
from layerspectra.spec.registry import list_analyses
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import groups, measurements, runs, spectra
from layerspectra_backend.store.attempts import Attempt, RunDeletedError, SupersededError
from layerspectra_backend.store.database import ConflictError, NotFoundError
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs
from layerspectra_backend.store.tables import Base
from layerspectra_workers.foreground_runner import ForegroundRunner
from tests.support.installation import make_tiny_spec, make_tiny_sweep, query_column
from tests.support.records import BASE_RECORDS, FIRST_RECORDS, SECOND_RECORDS
from tests.support.stored_runs import begin_attempt, cancel_run, get_run_state, train_run

ALL_ANALYSES = {name: {} for name in FIRST_RECORDS}


SPEC = RunSpec(**make_tiny_spec())
EXCLUDED_FIELDS = {"id", "status", "error", "spec", "artifacts"}


def merge_records(*records):
    merged = Record()
    for record in records:
        for key in record.model_fields_set:
            value = getattr(record, key)
            setattr(merged, key, getattr(merged, key) + value if isinstance(value, list) else value)
    return merged


def load_stored(database, run_id):
    with database.begin_read() as session:
        run = runs.get_run(session, run_id)
        return (
            measurements.load_results(session, run).model_dump(exclude=EXCLUDED_FIELDS),
            measurements.load_pictures(session, run),
            measurements.load_embeddings(session, run),
            measurements.load_artifacts(session, run),
        )


def build_expected(*records):
    merged = merge_records(*BASE_RECORDS, *records)
    results = build_results(merged, SPEC).model_dump(exclude=EXCLUDED_FIELDS)
    return results, merged.pictures, merged.embeddings, merged.artifacts


def add_analyses(database, run_id, analyses, submitter=None):
    return (submitter or JobQueue(database)).add_analyses(run_id, AnalysesSpec(**analyses), replace=True)


@pytest.fixture
def database(any_database):
    return any_database


@pytest.fixture
def queued(database):
    return JobQueue(database).submit_run(RunSpec(**make_tiny_spec())).id


@pytest.fixture
def run_id(database, queued):
    return train_run(database, queued, *FIRST_RECORDS.values())


def test_every_record_field_round_trips(database, run_id):
    assert set(Record.model_fields) - merge_records(
        *BASE_RECORDS, *FIRST_RECORDS.values()
    ).model_fields_set == {"kind"}
    assert load_stored(database, run_id) == build_expected(*FIRST_RECORDS.values())
    assert list(load_stored(database, run_id)[2][0].points) == ["b", "a"]
    assert query_column(database, "SELECT max_side FROM saturations WHERE frozen") == [2, 2]
    run = get_run_state(database, run_id)
    assert (run.train_accuracy, run.peak_layer, run.drop_off) == (0.8, "zeta", pytest.approx(-0.8 / 3))


def test_every_addable_builtin_analysis_has_a_test_record():
    assert FIRST_RECORDS.keys() == {analysis.name for analysis in list_analyses() if analysis.addable}


def test_evaluation_without_scores_marks_run_as_evaluated(database, queued):
    empty = Record(evaluation={"train_accuracy": None, "test_accuracy": None})
    assert load_stored(database, train_run(database, queued, empty)) == build_expected(empty)
    assert query_column(database, "SELECT evaluated FROM runs") == [True]


def test_restarted_training_deletes_earlier_measurements(database, queued):
    attempt = begin_attempt(database, queued)
    attempt.save_message(merge_records(*BASE_RECORDS, *FIRST_RECORDS.values()))
    assert load_stored(database, train_run(database, queued)) == build_expected()
    assert query_column(database, "SELECT count(*) FROM spectra") == [2]


@pytest.mark.parametrize("name", FIRST_RECORDS)
def test_added_analysis_replaces_only_its_own_rows_on_success(database, run_id, name):
    before, pending = get_run_state(database, run_id), add_analyses(database, run_id, {name: {}})
    assert (pending.status, pending.adding, pending.spec) == ("queued", [name], before.spec)
    attempt = begin_attempt(database, run_id)
    assert (attempt.added_analyses, attempt.fingerprint) == ([name], "f1")
    attempt.save_message(SECOND_RECORDS[name])
    assert load_stored(database, run_id) == build_expected(*FIRST_RECORDS.values())

    attempt.set_status("succeeded")
    assert load_stored(database, run_id) == build_expected(
        *(FIRST_RECORDS[key] for key in FIRST_RECORDS if key != name), SECOND_RECORDS[name]
    )
    assert query_column(database, "SELECT count(*) FROM spectra") == [7]
    after = get_run_state(database, run_id)
    assert (after.status, after.adding, after.error, after.progress) == ("succeeded", [], None, 1)
    assert (after.started_at, after.finished_at) == (before.started_at, before.finished_at)
    assert name in after.spec.analyses.enabled
    assert after.test_accuracy == pytest.approx(0.91 if name == "saturation" else 0.81)


def test_new_delta_recomputes_epoch_saturations(database, run_id):
    add_analyses(database, run_id, {"saturation": {"delta": 0.75}})
    begin_attempt(database, run_id).set_status("succeeded")
    assert load_stored(database, run_id)[0]["layers"][0]["saturation_by_epoch"]["train"]["saturation"] == [
        0.5
    ]
    assert query_column(database, "SELECT dimensions FROM saturations") == [2, 2]  # 5 + 3 of 10
    with database.begin_read() as session:
        assert spectra.load_eigenvalues(session, runs.get_run(session, run_id), "train", 1)[0].values == [
            5,
            3,
            1,
            1,
        ]


@pytest.mark.parametrize(
    ("end_attempt", "message"),
    [
        (lambda attempt: attempt.set_status("failed", "No memory."), "failed: No memory."),
        (lambda attempt: cancel_run(attempt.database, attempt.run_id), "was cancelled."),
        (lambda attempt: recover_orphaned_jobs(attempt.database), "was killed."),
    ],
)
def test_unsuccessful_addition_leaves_run_unchanged(database, run_id, end_attempt, message):
    before = get_run_state(database, run_id)
    add_analyses(
        database,
        run_id,
        ALL_ANALYSES | {"saturation": {"delta": 0.5}},
        ForegroundRunner(database, "dead-command"),
    )
    attempt = begin_attempt(database, run_id)
    attempt.save_message(merge_records(*SECOND_RECORDS.values()))
    end_attempt(attempt)
    after = get_run_state(database, run_id)
    assert load_stored(database, run_id) == build_expected(*FIRST_RECORDS.values())
    assert after.model_dump(exclude={"error", "revision"}) == before.model_dump(exclude={"error", "revision"})
    assert after.error.startswith("Adding Saturation, Effective dimension, ")
    assert message in after.error
    assert add_analyses(database, run_id, {"probes": {}}).error is None


def test_cancelled_job_cannot_write_to_later_job(database, run_id):
    add_analyses(database, run_id, {"projection": {}}, ForegroundRunner(database, "dead-command"))
    running = begin_attempt(database, run_id)
    cancel_run(database, run_id)
    add_analyses(database, run_id, {"embedding": {}})
    (queued_job_id,) = query_column(database, "SELECT job_id FROM runs")
    cancel_run(database, run_id)
    add_analyses(database, run_id, {"probes": {}})
    latest = begin_attempt(database, run_id)
    recover_orphaned_jobs(database)
    for write in (
        running.require_current,
        lambda: running.save_message(SECOND_RECORDS["projection"]),
        lambda: running.set_status("succeeded"),
        *(lambda job=job: Attempt.begin_next(database, job) for job in (running.job_id, queued_job_id)),
    ):
        with pytest.raises(SupersededError):
            write()
    latest.save_message(SECOND_RECORDS["probes"])
    latest.set_status("succeeded")
    assert load_stored(database, run_id) == build_expected(
        *(FIRST_RECORDS | {"probes": SECOND_RECORDS["probes"]}).values()
    )


def test_interrupted_addition_restarts(database, run_id):
    add_analyses(database, run_id, {"projection": {}})
    for outcome in ("queued", "succeeded"):
        attempt = begin_attempt(database, run_id)
        attempt.save_message(SECOND_RECORDS["projection"])
        attempt.set_status(outcome)
    assert load_stored(database, run_id) == build_expected(
        *(FIRST_RECORDS | {"projection": SECOND_RECORDS["projection"]}).values()
    )


def test_run_with_pending_job_rejects_another_analysis(database, run_id):
    add_analyses(database, run_id, {"projection": {}})
    with pytest.raises(ConflictError, match="it is adding projection"):
        add_analyses(database, run_id, {"embedding": {}})


def test_group_addition_queues_all_succeeded_runs_or_none(database):
    queue, requested = JobQueue(database), AnalysesSpec(projection={})
    group = queue.submit_group(Sweep(**make_tiny_sweep(3)))
    first, second, third = query_column(database, "SELECT id FROM runs ORDER BY group_position")
    for run_id in (first, second):
        train_run(database, run_id)
    (weights := database.settings.get_weights_path(second)).unlink()
    with pytest.raises(ConflictError, match=f"run {second}: its weights file is missing"):
        queue.add_group_analyses(group.id, requested, False)
    with pytest.raises(ValueError, match=rf"\(run {first}\): The run has this analysis already"):
        queue.add_group_analyses(group.id, AnalysesSpec(probes={}), False)
    assert (get_run_state(database, first).status, len(query_column(database, "SELECT id FROM jobs"))) == (
        "succeeded",
        3,
    )

    weights.touch()
    assert queue.add_group_analyses(group.id, requested, False).counts["queued"] == 3
    first_two = [get_run_state(database, run_id).adding for run_id in (first, second)]
    assert (first_two, get_run_state(database, third).adding) == ([["projection"]] * 2, [])
    queue.cancel_group(group.id)
    assert [get_run_state(database, run_id).status for run_id in (first, second, third)] == [
        "succeeded",
        "succeeded",
        "cancelled",
    ]


def test_partly_completed_group_addition_can_be_repeated(database):
    queue, requested = JobQueue(database), AnalysesSpec(projection={"deltas": [0.9]})
    group = queue.submit_group(Sweep(**make_tiny_sweep(2)))
    first, second = query_column(database, "SELECT id FROM runs ORDER BY group_position")
    for run_id in (first, second):
        train_run(database, run_id)
    queue.add_group_analyses(group.id, requested, False)
    (job,) = query_column(database, f"SELECT job_id FROM runs WHERE id = '{first}'")
    Attempt.begin_next(database, job).set_status("succeeded")
    queue.cancel_group(group.id)

    with pytest.raises(ValueError, match="has this analysis already"):
        queue.add_group_analyses(group.id, AnalysesSpec(projection={"deltas": [0.5]}), False)
    queue.add_group_analyses(group.id, requested, False)
    assert [get_run_state(database, run_id).adding for run_id in (first, second)] == [[], ["projection"]]


def test_each_tap_is_read_from_its_own_rows(database, run_id):
    def load_first_layer(tap):
        with database.begin_read() as session:
            run = runs.get_run(session, run_id)
            layer, matrix = (
                measurements.load_results(session, run, tap).layers[0],
                measurements.load_confusion(session, run, "zeta", tap),
            )
            return (
                layer.effective_dimension,
                [spectrum.values for spectrum in spectra.load_singular_values(session, run, "zeta", tap)],
                spectra.load_track(session, run, 2, tap).get("zeta"),
                layer.probe_accuracy,
                matrix and matrix.cells,
            )

    dimension, probe = (3, [[2, 0.8]], 0.4), (0.8, [(0, 0, 80), (0, 1, 20)])
    assert load_first_layer(None) == (*dimension, *probe)
    assert load_first_layer("normalized") == (*dimension, None, None)
    assert load_first_layer("output") == (None, [], None, *probe)
    assert load_first_layer("block") == (0.8, [[4, 0.8]], 0.2, 0.8, [(1, 0, 8)])
    add_analyses(database, run_id, {"taps": {"taps": ["block"]}})
    (attempt := begin_attempt(database, run_id)).save_message(SECOND_RECORDS["taps"])
    attempt.set_status("succeeded")
    assert load_first_layer("block") == (0.9, [[4, 0.9]], 0.225, 0.9, [(1, 0, 9)])
    assert add_analyses(database, run_id, {"probes": {"size": 1}}).adding == ["probes", "taps"]
    with database.begin_read() as session, pytest.raises(NotFoundError, match="no layer 'beta'"):
        measurements.load_confusion(session, runs.get_run(session, run_id), "beta", None)


def test_rename_during_addition_is_preserved(database, run_id):
    add_analyses(database, run_id, {"probes": {}})
    attempt = begin_attempt(database, run_id)
    with database.begin_write() as session:
        runs.update_labels(session, run_id, RunChanges(name="Renamed"))
    attempt.set_status("succeeded")
    assert get_run_state(database, run_id).name == get_run_state(database, run_id).spec.name == "Renamed"


def test_deleting_run_removes_only_its_rows_and_files(database, run_id):
    def count_rows():
        return {
            table: query_column(database, f"SELECT count(*) FROM {table}")[0]
            for table in Base.metadata.tables
        }

    before, group = count_rows(), JobQueue(database).submit_group(Sweep(**make_tiny_sweep(1)))
    (deleted_id,) = query_column(database, "SELECT id FROM runs WHERE group_id IS NOT NULL")
    train_run(database, deleted_id, *SECOND_RECORDS.values())
    with database.begin_write() as session:
        runs.update_labels(session, deleted_id, RunChanges(tags=["old"]))
    add_analyses(database, deleted_id, {"probes": {}})
    attempt = begin_attempt(database, deleted_id)
    with database.begin_read() as session:
        revision = groups.describe_group(session, groups.get_group(session, group.id)).revision

    runs.delete_run(database, deleted_id)
    assert count_rows() == before | {"groups": 1}
    assert [directory.name for directory in database.settings.get_run_directory(run_id).parent.iterdir()] == [
        run_id
    ]
    assert load_stored(database, run_id) == build_expected(*FIRST_RECORDS.values())
    for write in (attempt.require_current, lambda: attempt.set_status("succeeded")):
        with pytest.raises(RunDeletedError):
            write()
    with pytest.raises(SupersededError):
        Attempt.begin_next(database, attempt.job_id)
    with database.begin_read() as session:
        emptied = groups.load_group_results(session, groups.get_group(session, group.id))
    assert (emptied.runs, emptied.group.revision > revision) == ([], True)
