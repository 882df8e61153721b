"""Scheduling between real CPU and GPU workers. The GPU worker is simulated on whichever device exists."""

import sys

import pytest
from dbos import DBOSClient, EnqueueOptions

from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.services.job_submission import JobSubmitter
from layerspectra_backend.settings import Settings
from layerspectra_backend.store.database import Database
from tests.support.cluster import EPOCHS_BEFORE_FAULT, SPEC, Cluster
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec, query_column, wait_until

# A device named "auto" counts as a GPU, and its job processes execute a new interpreter as on a GPU.
GPU_WORKER_SOURCE = """
from layerspectra_workers import hardware, worker
import os, signal, threading

stop_event = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: stop_event.set())
worker.run_worker(worker.Database(worker.Settings()), hardware.DetectedDevice("auto"), stop_event)
os._exit(0)
"""


def create_dbos_client(database):
    return DBOSClient(system_database_engine=database.engine, application_name="layerspectra")


class Release040Queue(JobSubmitter):
    """Enqueues as releases up to 0.4.0 did without a GPU worker: on `runs`, and with no priority."""

    def _dispatch(self, session, jobs):
        for job in jobs:
            options = EnqueueOptions(
                queue_name="runs", workflow_name="job", workflow_id=job.id, app_version="1"
            )
            create_dbos_client(self.database).enqueue_in_transaction(session, options, job.id)


@pytest.fixture
def cluster(tmp_path, database_url):
    with Cluster(tmp_path, database_url=database_url) as cluster:
        cluster.environment["CUDA_VISIBLE_DEVICES"] = ""
        cluster.start_server("serve")
        settings = Settings(home=cluster.home, models=cluster.models_directory, database_url=database_url)
        cluster.database = Database(settings)
        yield cluster
        cluster.set_fault("")
        cluster.database.engine.dispose()


def submit_short_run(submitter, device="either"):
    spec = make_tiny_spec(0, analyses=ALL_ANALYSES_DISABLED)
    spec["training"]["device"] = device
    return submitter.submit_run(RunSpec(**spec)).id


def get_devices_used(cluster, run_id):
    """Wait for the run to succeed, and return the device of each attempt from its log."""
    assert cluster.wait_for_results(run_id).status == "succeeded"
    lines = (cluster.home / "runs" / run_id / "log.txt").read_text().splitlines()
    return [line.partition(": {")[0].split()[-1] for line in lines if ': {"' in line]


def test_jobs_from_release_0_4_0_and_new_jobs_run_once_in_order_on_the_preferred_device(cluster):
    old_queue, queue = Release040Queue(cluster.database), JobQueue(cluster.database)
    cluster.set_fault("pause")
    interrupted = old_queue.submit_run(RunSpec(**SPEC)).id
    old_queued = submit_short_run(old_queue)
    cpu_worker = cluster.add_worker()
    cluster.wait_for_paused_process(interrupted)
    cluster.kill_process_trees(cpu_worker)

    # The only worker is now of the other kind. It takes the interrupted job before a newer one of its own.
    gpu_only = submit_short_run(queue, "gpu")
    cluster.spawn_process(sys.executable, "-c", GPU_WORKER_SOURCE)
    cluster.wait_for_paused_process(interrupted)
    assert [cluster.client.run(run_id).queue_place for run_id in (old_queued, gpu_only)] == [1, 2]

    # While the GPU is busy, a CPU worker takes jobs from both queues, oldest first.
    either, cpu_only = submit_short_run(queue), submit_short_run(queue, "cpu")
    cluster.add_worker()
    cpu_run_ids = [old_queued, either, cpu_only]
    assert [get_devices_used(cluster, run_id) for run_id in cpu_run_ids] == [["cpu"]] * 3
    assert sorted(cpu_run_ids, key=lambda run_id: cluster.client.run(run_id).started_at) == cpu_run_ids
    assert cluster.client.run(interrupted).checkpoint_epochs == EPOCHS_BEFORE_FAULT
    assert cluster.client.run(gpu_only).status == "queued"

    cluster.set_fault("")
    assert get_devices_used(cluster, interrupted) == ["cpu", "auto"]
    assert get_devices_used(cluster, gpu_only) == ["auto"]
    assert get_devices_used(cluster, submit_short_run(queue)) == ["auto"]  # both workers are idle
    assert sorted(query_column(cluster.database, "SELECT attempt FROM jobs")) == [1, 1, 1, 1, 1, 2]
    client = create_dbos_client(cluster.database)
    wait_until(lambda: not client.list_queued_workflows(), timeout=20)
