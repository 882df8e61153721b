"""After any process failure, a run ends with the same results as an uninterrupted run."""

import shutil
import subprocess
import sys
from pathlib import Path
from time import sleep

import pytest

from layerspectra.client import ApiError
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import file_locks
from layerspectra_backend.store.database import Database
from tests.support.cluster import EPOCHS, EPOCHS_BEFORE_FAULT, SPEC, Cluster
from tests.support.installation import query_column, wait_for_exit, wait_until


@pytest.fixture(scope="module", params=["postgresql", "sqlite"])
def cluster(request, tmp_path_factory):
    """A cluster with a server and one worker, which every test must leave running."""
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    with Cluster(tmp_path_factory.mktemp("cluster"), database_url=url) as cluster:
        cluster.server, cluster.worker = cluster.start_server("serve"), cluster.add_worker()
        cluster.database = Database(
            Settings(home=cluster.home, models=cluster.models_directory, database_url=url)
        )
        cluster.baseline_run_id = cluster.submit_run("")
        cluster.baseline_outcome = cluster.collect_outcome(cluster.baseline_run_id)
        yield cluster
        descendants = [
            process
            for command in (cluster.server, cluster.worker)
            for process in cluster.list_descendants(command)
        ]
        cluster.database.engine.dispose()
    assert wait_for_exit(descendants)


def assert_matches_baseline(cluster, run_id):
    assert cluster.collect_outcome(run_id) == cluster.baseline_outcome
    assert cluster.count_rows("spectra", run_id) == cluster.count_rows("spectra", cluster.baseline_run_id)


def read_log(cluster, run_id):
    return (cluster.home / "runs" / run_id / "log.txt").read_text()


def get_job_column(cluster, run_id, column_name):
    return query_column(cluster.database, f"SELECT {column_name} FROM jobs WHERE run_id = '{run_id}'")[0]


def test_killed_job_process_resumes_from_its_checkpoint(cluster):
    run_id, job_process = cluster.start_paused_run()
    assert [(device.live, device.run_id) for device in cluster.client.devices()] == [(True, run_id)]
    job_process.kill()
    assert_matches_baseline(cluster, run_id)
    assert f"Resuming after epoch {EPOCHS_BEFORE_FAULT}" in read_log(cluster, run_id)
    assert read_log(cluster, run_id).count("epoch 1, ") == 1


def test_killed_worker_leaves_no_descendants_and_is_replaced(cluster):
    run_id, job_process = cluster.start_paused_run()
    fork_server = job_process.parent()
    cluster.get_worker_process(cluster.worker).kill()
    assert wait_for_exit([job_process, fork_server])
    assert_matches_baseline(cluster, run_id)
    assert [device.live for device in cluster.client.devices()] == [True]


def test_sigterm_requeues_the_run_without_counting_a_crash(cluster):
    run_id, _ = cluster.start_paused_run()
    descendants = cluster.list_descendants(cluster.worker)
    cluster.worker.terminate()
    assert (cluster.worker.wait(30), wait_for_exit(descendants)) == (0, True)
    run = cluster.client.run(run_id)
    assert (run.status, run.queue_place, get_job_column(cluster, run_id, "crashes")) == ("queued", 1, 0)
    assert (cluster.client.workers(), [device.live for device in cluster.client.devices()]) == ([], [False])
    cluster.worker = cluster.add_worker()
    assert_matches_baseline(cluster, run_id)


def test_run_continues_when_the_server_is_killed(cluster):
    run_id, _ = cluster.start_paused_run()
    cluster.server.kill()
    cluster.set_fault("")
    wait_until(
        lambda: (
            query_column(cluster.database, f"SELECT status FROM runs WHERE id = '{run_id}'") == ["succeeded"]
        )
    )
    cluster.server = cluster.start_server("serve")
    assert_matches_baseline(cluster, run_id)
    assert get_job_column(cluster, run_id, "attempt") == 1


def test_running_and_queued_runs_survive_killing_every_process(cluster):
    run_id, _ = cluster.start_paused_run()
    queued_id = cluster.submit_run("pause")
    cluster.kill_process_trees(cluster.server, cluster.worker)
    cluster.server, cluster.worker = cluster.start_server("serve"), cluster.add_worker()
    assert_matches_baseline(cluster, run_id)
    assert_matches_baseline(cluster, queued_id)
    assert cluster.client.run(run_id).finished_at <= cluster.client.run(queued_id).started_at


def test_job_is_reassigned_after_a_frozen_or_remote_worker_times_out(cluster):
    run_id, job_process = cluster.start_paused_run()
    frozen_worker, other_command = cluster.get_worker_process(cluster.worker), cluster.add_worker("cpu:1")
    with cluster.database.begin_write():  # frozen during its own write, it would keep SQLite locked
        frozen_worker.suspend()
    try:
        assert wait_for_exit([job_process])
        successor = cluster.wait_for_paused_process(run_id)
        states = {device.device: (device.live, device.run_id) for device in cluster.client.devices()}
        assert states == {"cpu": (False, None), "cpu:1": (True, run_id)}
    finally:
        frozen_worker.resume()
    assert wait_for_exit([frozen_worker])  # it exits because it was marked dead, and the pool replaces it
    wait_until(lambda: len(cluster.client.workers()) == 2)
    assert (successor.is_running(), get_job_column(cluster, run_id, "attempt")) == (True, 2)

    # Without its lock file the worker appears to be remote, so only the heartbeat timeout detects its death.
    file_locks.get_lock_path(cluster.database, get_job_column(cluster, run_id, "worker_id")).unlink()
    cluster.kill_process_trees(other_command)
    assert_matches_baseline(cluster, run_id)
    assert get_job_column(cluster, run_id, "attempt") == 3


@pytest.mark.parametrize("outlasts_lease", [False, True])
@pytest.mark.parametrize("cluster", ["postgresql"], indirect=True)
def test_postgresql_outage_does_not_count_as_a_crash(cluster, postgres, outlasts_lease):
    run_id, job_process = cluster.start_paused_run()
    worker = cluster.get_worker_process(cluster.worker)
    postgres.stop("immediate")
    try:
        if outlasts_lease:
            assert wait_for_exit([job_process])
            sleep(2)  # extends the outage from the lease to the whole heartbeat timeout
        else:
            cluster.set_fault("")
            wait_until(lambda: "epoch 4, " in read_log(cluster, run_id))
    finally:
        postgres.start()
    if outlasts_lease:
        cluster.wait_for_paused_process(run_id)
        assert (get_job_column(cluster, run_id, "crashes"), worker.is_running()) == (0, True)
    assert_matches_baseline(cluster, run_id)


def test_out_of_memory_error_fails_the_run_with_advice_and_retry_resumes_it(cluster):
    worker, run_id = cluster.get_worker_process(cluster.worker), cluster.submit_run("allocate")
    results = cluster.wait_for_results(run_id)
    assert (results.status, len(results.epochs)) == ("failed", EPOCHS_BEFORE_FAULT)
    assert results.error.startswith("The run ran out of memory. Lower the batch size")
    assert get_job_column(cluster, run_id, "attempt") == 1
    cluster.set_fault("")
    cluster.client.retry(run_id)
    assert_matches_baseline(cluster, run_id)
    assert (worker.is_running(), read_log(cluster, run_id).count("epoch 1, ")) == (True, 1)


def test_repeated_crashes_fail_the_run_and_restart_discards_a_damaged_checkpoint(cluster):
    results = cluster.wait_for_results(run_id := cluster.submit_run("crash"))
    assert (results.status, len(results.epochs)) == ("failed", EPOCHS_BEFORE_FAULT)
    assert ("Segmentation fault" in results.error, "started 3 times" in results.error) == (True, True)
    assert get_job_column(cluster, run_id, "attempt") == 3

    cluster.set_fault("")
    (checkpoint,) = (cluster.home / "runs" / run_id).glob("checkpoint-*")
    checkpoint.write_bytes(b"damaged")
    cluster.client.retry(run_id)
    assert "missing or damaged" in cluster.wait_for_results(run_id).error
    assert cluster.client.retry(run_id, restart=True).checkpoint_epochs is None
    assert_matches_baseline(cluster, run_id)


def test_extension_equals_a_new_run_of_its_spec_and_leaves_its_parent_unchanged(cluster):
    per_epoch_analysis = {"dimension_by_epoch": {"every": 2, "classes": 2, "images_per_class": 5}}
    parent = cluster.client.submit(SPEC | {"analyses": SPEC["analyses"] | per_epoch_analysis})
    parent_outcome = cluster.collect_outcome(parent.id)
    extension = cluster.client.extend(parent.id, 2)
    assert (extension.parent_id, extension.spec.training.epochs) == (parent.id, EPOCHS + 2)
    assert cluster.collect_outcome(extension.id) == cluster.collect_outcome(
        cluster.client.submit(extension.spec).id
    )
    assert "epoch 1, " not in read_log(cluster, extension.id)
    assert cluster.collect_outcome(parent.id) == parent_outcome

    cluster.client.delete_run(parent.id)
    second_extension_id = cluster.run_command(
        "extend", extension.id, "--epochs", 1, "--url", cluster.url
    ).stdout.strip()
    assert [epoch.epoch for epoch in cluster.wait_for_results(second_extension_id).epochs] == list(
        range(1, EPOCHS + 4)
    )
    assert cluster.client.run(second_extension_id).name == f"{parent.name}, {EPOCHS + 3} epochs"
    next((cluster.home / "runs" / second_extension_id).glob("checkpoint-*")).unlink()
    with pytest.raises(ApiError, match="its checkpoint file is missing"):
        cluster.client.extend(second_extension_id, 1)


def test_run_that_requires_a_gpu_stays_queued_without_blocking_others(cluster):
    queued_run = cluster.client.submit(SPEC | {"training": {"device": "gpu"}})
    assert_matches_baseline(cluster, cluster.submit_run(""))
    queued_run = cluster.client.run(queued_run.id)
    assert (queued_run.status, queued_run.queue_place) == ("queued", 1)
    cluster.client.cancel(queued_run.id)


def test_full_disk_pauses_the_run_until_space_is_freed(cluster, tmp_path, request):
    """The home directory is a small tmpfs, mounted only in the installation's mount namespace."""
    unshare_command = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare_command, "true"]).returncode:
        pytest.skip("needs Linux's mount namespaces")
    mount_script = 'mount -t tmpfs -o size=64m tmpfs "$LAYERSPECTRA_HOME" && exec "$@"'
    command = [*unshare_command, "sh", "-c", mount_script, "sh", sys.executable, "-m", "layerspectra_cli"]
    url = cluster.database_url and request.getfixturevalue("postgres").create_database()
    with Cluster(tmp_path, command=command, database_url=url) as small_cluster:
        small_cluster.home.mkdir()
        server = small_cluster.start_server("up", "--device", "cpu")
        home = Path(f"/proc/{server.pid}/root{small_cluster.home}")
        small_cluster.set_fault("pause")
        small_cluster.wait_for_paused_process(run_id := small_cluster.client.submit(SPEC).id)
        with pytest.raises(OSError, match="No space"):
            (home / "filler").write_bytes(bytes(2**26))
        small_cluster.set_fault("")
        wait_until(lambda: "Free some space" in small_cluster.output_path.read_text())
        assert small_cluster.client.run(run_id).status == "running"
        if url:
            wait_until(lambda: "The disk is full" in small_cluster.client.run(run_id).phase)
        (home / "filler").unlink()
        assert small_cluster.collect_outcome(run_id, home) == cluster.baseline_outcome
