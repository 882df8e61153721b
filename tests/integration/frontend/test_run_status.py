"""Descriptions of queued, running, resumed and extended runs, and of workers."""

import pytest

from layerspectra.schemas.api import Device
from layerspectra.spec import RunSpec
from layerspectra.spec.dataset_catalog import DATASETS
from layerspectra_frontend.comparison import table
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import Series
from layerspectra_frontend.components import common, queue_status
from layerspectra_frontend.components.methodology import describe_methodology
from layerspectra_frontend.dialogs import manage_runs_content
from layerspectra_frontend.forms import spec_import
from layerspectra_frontend.forms.state import validate_sweep
from layerspectra_frontend.pages import workers


def make_device(kind, is_live=True, **overrides):
    fields = {"id": kind, "host": "node-1", "device": "cuda:0", "title": "A card", "version": "0.3.0"}
    fields |= {"memory_bytes": 80 * 10**9, "used_bytes": 20 * 10**9, "run_id": None, "silent_seconds": 0}
    return Device(kind=kind, live=is_live, last_contact="2026-01-01T00:00:00", **fields | overrides)


def override_spec(stored, section, **settings):
    spec = stored.spec.model_dump()
    spec[section] |= settings
    return stored.model_copy(update={"spec": RunSpec.model_validate(spec)})


@pytest.fixture(scope="module")
def run(running_server, finished_results):
    return running_server.client.run(finished_results[0].id)


@pytest.mark.parametrize(
    ("requested_device", "devices", "suffix"),
    [
        ("either", [], ", but no worker is running"),
        ("either", [make_device("gpu")], ""),
        ("gpu", [make_device("cpu"), make_device("gpu", is_live=False)], ", but no GPU worker is running"),
        ("gpu", [make_device("gpu")], ""),
        ("cpu", [make_device("gpu")], ", but no CPU worker is running"),
    ],
)
def test_queued_run_names_the_missing_worker_type(run, requested_device, devices, suffix):
    queued = override_spec(run, "training", device=requested_device).model_copy(
        update={"status": "queued", "queue_place": 2}
    )
    assert queue_status.format_queue_position(queued, devices) == f"Number 2 in the queue{suffix}"


def test_worker_card_has_progress_only_while_worker_is_live(run):
    runs = {run.id: run.model_copy(update={"status": "running", "phase": "Epoch 3 of 4"})}
    busy = str(workers.build_worker_card(make_device("gpu", run_id=run.id), runs))
    unresponsive = str(
        workers.build_worker_card(make_device("gpu", is_live=False, run_id=run.id, silent_seconds=7300), runs)
    )
    assert all(
        expected_text in busy
        for expected_text in (f"/runs/{run.id}", "Epoch 3 of 4", "value=25.0", "just now")
    )
    assert all(
        expected_text in unresponsive for expected_text in (f"/runs/{run.id}", "unresponsive", "2 hours ago")
    )
    assert "Epoch 3 of 4" not in unresponsive


def test_restarts_are_described_compared_and_cloned(run, finished_results):
    extended = override_spec(run, "training", restarts=[1, 3], device="gpu")
    results = override_spec(finished_results[0], "training", restarts=[1, 3], device="gpu")
    assert "restarts after epochs 1, 3" in describe_methodology(results)["Training"]
    assert "again" not in describe_methodology(finished_results[0])["Training"]
    series = [
        Series(stored_run.name, [DisplayedRun(stored_run, stored_run.name, run_results, run_results)], slot)
        for slot, (stored_run, run_results) in enumerate([(run, finished_results[0]), (extended, results)])
    ]
    assert table.build_setting_columns(series) == {"Restarts": ["none", "1, 3"]}
    for spec in (run.spec, extended.spec):
        assert validate_sweep(spec_import.create_form_from_spec(spec, DATASETS).to_sweep(), DATASETS) == [
            spec
        ]


@pytest.mark.parametrize(
    ("checkpoint_epochs", "expected_text"), [(3, "checkpoint after 3 of 4 epochs"), (None, "no checkpoint")]
)
def test_retry_confirmation_describes_the_checkpoint(run, checkpoint_epochs, expected_text):
    failed = run.model_copy(update={"status": "failed", "checkpoint_epochs": checkpoint_epochs})
    body = str(manage_runs_content.build_confirmation("retry", [failed], [])[1])
    assert expected_text in body
    assert ("Start over" in body) == bool(checkpoint_epochs)


def test_summary_distinguishes_loaded_weights_from_untrained(run):
    measured = override_spec(run, "training", epochs=0)
    assert common.format_training_summary(measured).startswith("0 epochs")
    assert common.format_training_summary(measured.model_copy(update={"origin": "analyzed"})) == run.id
    assert common.format_training_summary(override_spec(measured, "model", weights="0" * 16)).startswith(
        "uploaded weights"
    )
