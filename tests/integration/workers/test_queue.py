"""Job scheduling and worker liveness. Workers are simulated by their rows and locks."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from dbos import DBOSClient
from sqlalchemy import text, update

from layerspectra.errors import LayerSpectraError
from layerspectra.spec import RunSpec
from layerspectra_backend.services.heartbeat import Heartbeat
from layerspectra_backend.services.job_queue import APPLICATION_NAME, QUEUE_NAMES, JobQueue
from layerspectra_backend.store import file_locks, run_queries, runs, workers
from layerspectra_backend.store.attempts import Attempt, JobClaimedError, SupersededError
from layerspectra_backend.store.orphaned_jobs import recover_orphaned_jobs
from layerspectra_backend.store.tables import WorkerRow
from layerspectra_workers.foreground_runner import ForegroundRunner, open_foreground_runner
from layerspectra_workers.hardware import DetectedDevice, detect_devices
from tests.support.installation import make_tiny_spec, query_column

CPU, GPU = DetectedDevice("cpu"), DetectedDevice("cuda:0", "Test GPU", 2**30, "first")


@pytest.fixture
def database(any_database):
    return any_database


def register_remote_worker(database, worker_id, device=CPU, host="remote"):
    hardware = device.describe_hardware(database).model_copy(update={"host": host})
    workers.register_worker(database, worker_id, hardware, None)


def submit_run(database, device="either", submitter=None):
    spec = RunSpec(**make_tiny_spec(training={"device": device}))
    return (submitter or JobQueue(database)).submit_run(spec).id


def get_job_id(database, run_id):
    return query_column(database, f"SELECT id FROM jobs WHERE run_id = '{run_id}'")[0]


def list_enqueued_runs(database, kind):
    """Return the run IDs in the `kind` queue, in the order that DBOS dequeues them."""
    client = DBOSClient(system_database_engine=database.engine, application_name=APPLICATION_NAME)
    workflows = client.list_workflows(queue_name=QUEUE_NAMES[kind], status="ENQUEUED")
    job_ids = [workflow.input["args"][0] for workflow in sorted(workflows, key=lambda entry: entry.priority)]
    return [query_column(database, f"SELECT run_id FROM jobs WHERE id = '{job_id}'")[0] for job_id in job_ids]


def simulate_dequeue(database, run_id, kind, worker_id, status="PENDING"):
    """Change DBOS's table as a worker's dequeue does, which only a launched DBOS process can do itself."""
    statement = text(
        f"UPDATE {'' if database.is_sqlite else 'dbos.'}workflow_status "
        "SET status = :status, executor_id = :worker_id WHERE workflow_uuid LIKE :ids AND queue_name = :queue"
    )
    values = {"status": status, "worker_id": worker_id, "queue": QUEUE_NAMES[kind]}
    values["ids"] = f"{get_job_id(database, run_id)}%"
    with database.begin_write() as session:
        assert session.execute(statement, values).rowcount == 1


def begin_attempt(database, run_id, worker_id, kind="cpu"):
    simulate_dequeue(database, run_id, kind, worker_id)
    return Attempt.begin_next(database, get_job_id(database, run_id), worker_id)


def describe_run(database, run_id):
    with database.begin_read() as session:
        return run_queries.describe_run(session, runs.get_run(session, run_id))


def list_devices(database):
    with database.begin_read() as session:
        return workers.list_devices(database, session, include_dead=True)


def advance_clock(database, seconds):
    values = {
        "last_heartbeat_at": WorkerRow.last_heartbeat_at - seconds,
        "missed_at": WorkerRow.missed_at - seconds,
    }
    with database.begin_write() as session:
        session.execute(update(WorkerRow).values(values))


def test_job_for_either_device_is_offered_to_the_cpu_only_while_no_gpu_is_idle(database):
    register_remote_worker(database, "cpu")
    register_remote_worker(database, "gpu", GPU)
    first, gpu_only, second, cpu_only = (
        submit_run(database, device) for device in ("either", "gpu", "either", "cpu")
    )
    queue = JobQueue(database)
    queue.offer_oldest_job("cpu")
    assert list_enqueued_runs(database, "gpu") == [first, gpu_only, second]
    assert list_enqueued_runs(database, "cpu") == [cpu_only]
    begin_attempt(database, first, "gpu", "gpu")
    for _ in range(2):  # a repeated offer adds nothing
        queue.offer_oldest_job("cpu")
        assert list_enqueued_runs(database, "cpu") == [second, cpu_only]


def test_gpu_is_offered_the_oldest_job_that_does_not_require_a_cpu(database):
    cpu_only, running, oldest, newest = (submit_run(database, device) for device in ("cpu", *["either"] * 3))
    simulate_dequeue(database, running, "cpu", "unregistered")
    Attempt.begin_next(database, get_job_id(database, running))
    register_remote_worker(database, "gpu", GPU)
    (queue := JobQueue(database)).offer_oldest_job("gpu")
    assert list_enqueued_runs(database, "gpu") == [oldest]
    assert list_enqueued_runs(database, "cpu") == [cpu_only, oldest, newest]
    assert queue.find_dead_executors() == ["unregistered"]


def test_job_in_the_workers_own_queue_is_not_offered_again(database):
    register_remote_worker(database, "cpu")
    run_id, queue = submit_run(database), JobQueue(database)
    queue.offer_oldest_job("cpu")
    assert list_enqueued_runs(database, "cpu") == [run_id]
    simulate_dequeue(database, run_id, "cpu", "cpu")
    queue.offer_oldest_job("cpu")
    assert list_enqueued_runs(database, "cpu") == []


def test_job_in_both_queues_runs_once_and_is_offered_again_when_its_worker_dies(database):
    register_remote_worker(database, "cpu")
    run_id, queue = submit_run(database), JobQueue(database)
    register_remote_worker(database, "gpu", GPU)
    queue.offer_oldest_job("gpu")
    attempt = begin_attempt(database, run_id, "cpu")
    with pytest.raises(JobClaimedError):
        begin_attempt(database, run_id, "gpu", "gpu")
    attempt.require_current()
    simulate_dequeue(database, run_id, "gpu", "gpu", status="SUCCESS")

    workers.mark_worker_dead(database, "cpu")
    recover_orphaned_jobs(database)
    queue.offer_oldest_job("gpu")
    assert list_enqueued_runs(database, "gpu") == [run_id]
    assert Attempt.begin_next(database, attempt.job_id, "gpu").number == 2


def test_dead_workers_job_is_offered_ahead_of_newer_jobs_before_its_workflow_is_recovered(database):
    register_remote_worker(database, "dead")
    interrupted, newer = submit_run(database, "cpu"), submit_run(database, "cpu")
    begin_attempt(database, interrupted, "dead").set_status("queued")
    workers.mark_worker_dead(database, "dead")
    JobQueue(database).offer_oldest_job("cpu")
    assert list_enqueued_runs(database, "cpu") == [interrupted, newer]


def test_original_workflow_is_cancelled_only_after_the_job_ends_under_an_offer(database):
    run_id, queue = submit_run(database), JobQueue(database)
    register_remote_worker(database, "gpu", GPU)
    queue.offer_oldest_job("gpu")
    attempt = begin_attempt(database, run_id, "gpu", "gpu")
    queue.cancel_redundant_workflow(attempt.job_id, "offer")
    assert list_enqueued_runs(database, "cpu") == [run_id]
    attempt.set_status("succeeded")
    queue.cancel_redundant_workflow(attempt.job_id, "offer")
    assert list_enqueued_runs(database, "cpu") == []


def test_queue_place_counts_only_runs_for_the_same_device_kind(database):
    register_remote_worker(database, "gpu", GPU)
    run_ids = [submit_run(database, device) for device in ("gpu", "gpu", "cpu", "either")]
    assert [describe_run(database, run_id).queue_place for run_id in run_ids] == [1, 2, 1, 3]
    register_remote_worker(database, "cpu")
    assert [describe_run(database, run_id).queue_place for run_id in run_ids] == [1, 2, 1, 2]


def test_after_system_sleep_only_workers_without_a_new_heartbeat_lose_their_jobs(database):
    register_remote_worker(database, "responsive")
    register_remote_worker(database, "unresponsive", GPU)
    live_attempt = begin_attempt(database, submit_run(database), "responsive", "gpu")
    lost_attempt = begin_attempt(database, submit_run(database), "unresponsive", "gpu")
    advance_clock(database, 8 * 3600)
    for _ in range(2):
        recover_orphaned_jobs(database)
    live_attempt.require_current()
    lost_attempt.require_current()
    assert workers.record_heartbeat(database, "responsive", 5)
    advance_clock(database, 31)
    recover_orphaned_jobs(database)
    live_attempt.require_current()
    assert describe_run(database, lost_attempt.run_id).status == "queued"
    assert JobQueue(database).find_dead_executors() == ["unresponsive"]
    assert [
        (device.id, device.live, device.run_id, device.used_bytes) for device in list_devices(database)
    ] == [
        ("responsive", True, live_attempt.run_id, 5),
        ("unresponsive", False, None, None),
    ]
    assert not workers.record_heartbeat(database, "unresponsive", None)
    with pytest.raises(SupersededError):
        lost_attempt.require_current()
    with pytest.raises(SupersededError):
        Attempt.begin_next(database, lost_attempt.job_id, "unresponsive")


def test_run_fails_after_losing_three_workers(database):
    run_id, statuses = submit_run(database), []
    for worker_id in "abc":
        with file_locks.acquire_lock(database, worker_id):
            register_remote_worker(database, worker_id)
            begin_attempt(database, run_id, worker_id)
        recover_orphaned_jobs(database)
        statuses.append(describe_run(database, run_id).status)
    assert statuses == ["queued", "queued", "failed"]
    assert "worker was killed or stopped sending heartbeats" in describe_run(database, run_id).error


def test_run_of_a_remote_foreground_command_fails_after_the_heartbeat_timeout(database):
    workers.register_worker(database, "remote", None, None)
    run_id = submit_run(database, submitter=ForegroundRunner(database, "remote"))
    statuses = []
    for _ in range(3):
        recover_orphaned_jobs(database)
        statuses.append(describe_run(database, run_id).status)
        advance_clock(database, 31)
    assert (statuses, list_devices(database)) == (["queued", "queued", "failed"], [])


def test_gpu_is_identified_by_uuid_not_by_index_or_host_name(database):
    register_remote_worker(database, "old", GPU, host="container-1")
    workers.mark_worker_dead(database, "old")
    register_remote_worker(database, "new", GPU, host="container-2")
    other_gpu = DetectedDevice("cuda:0", "Test GPU", 2**30, "second")
    register_remote_worker(database, "other", other_gpu, host="container-2")
    assert [device.id for device in list_devices(database)] == ["new", "other"]
    with (
        file_locks.acquire_lock(database, GPU.lock_name),
        file_locks.acquire_lock(database, other_gpu.lock_name),
        pytest.raises(BlockingIOError),
    ):
        file_locks.acquire_lock(database, DetectedDevice("cuda:1", uuid="first").lock_name)


def test_concurrent_liveness_checks_never_report_a_dead_worker_as_live(database):
    def list_live_ids(_):
        return [device.id for device in list_devices(database) if device.live]

    file_locks.acquire_lock(database, "dead").close()
    register_remote_worker(database, "dead", GPU)
    with Heartbeat(database, "local", CPU.describe_hardware(database)), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(list_live_ids, range(16))) == [["local"]] * 16


def test_foreground_command_without_a_gpu_accepts_a_gpu_run_only_with_an_explicit_device(
    database, monkeypatch
):
    monkeypatch.setattr("layerspectra_workers.foreground_runner.detect_devices", lambda _: [CPU])
    with (
        open_foreground_runner(database, "auto") as runner,
        pytest.raises(LayerSpectraError, match="requires a GPU"),
    ):
        submit_run(database, "gpu", runner)
    assert query_column(database, "SELECT id FROM runs") == []
    with open_foreground_runner(database, "cpu") as runner:
        assert [submit_run(database, "gpu", runner)] == list(runner.run_ids_by_job.values())


def test_additional_cpu_workers_have_distinct_names():
    assert [device.name for device in detect_devices(["cpu", "cpu:0", "cpu:2"])] == ["cpu", "cpu:2"]
