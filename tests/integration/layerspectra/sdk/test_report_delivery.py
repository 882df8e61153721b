"""Delivery of the reports of `ls.Tracker` and `ls.analyze` to a server."""

from threading import Event

import httpx
import pytest

import layerspectra as ls
from layerspectra.sdk import outbox
from tests.support.installation import wait_until
from tests.support.user_model import (
    build_network,
    create_loaders,
    train_model,
)

pytestmark = pytest.mark.usefixtures("isolated_home")


def test_tracked_run_is_stored_and_its_analysis_matches_analyze(running_server):
    with ls.Tracker(model := build_network(), server=running_server.url, name="Mine") as tracker:
        train_model(model, after_epoch=lambda: tracker.end_epoch(test_accuracy=0.5))
        run_id = wait_until(lambda: tracker.results.id)
        assert running_server.client.run(run_id).status == "running"
    local_results = tracker.analyze(*create_loaders())
    stored = running_server.client.results(run_id)
    assert (stored.status, stored.origin, stored.spec) == ("succeeded", "tracked", local_results.spec)
    assert all(stored.to_frame(by).equals(local_results.to_frame(by)) for by in ("layer", "epoch"))
    analyzed = ls.analyze(model, *create_loaders(), server=running_server.client)
    assert running_server.client.results(analyzed.id).to_frame().equals(local_results.to_frame())
    assert not list(outbox.get_outbox_directory().iterdir())


def test_exception_fails_the_run_and_keeps_its_epochs(running_server):
    with (
        pytest.raises(ZeroDivisionError),
        ls.Tracker(model := build_network(), server=running_server.url) as tracker,
    ):
        train_model(model, after_epoch=lambda: tracker.end_epoch() or 1 / 0)
    stored = running_server.wait_for_results(tracker.results.id)
    assert (stored.status, len(stored.epochs)) == ("failed", 1)


def test_unresponsive_server_does_not_block_training_and_the_report_is_sent_later(running_server, caplog):
    trained = Event()

    def block_then_fail(request):
        assert trained.wait(120)
        raise httpx.ConnectError("refused")

    with ls.Tracker(
        model := build_network(), server=ls.Client(running_server.url, httpx.MockTransport(block_then_fail))
    ) as tracker:
        train_model(model, after_epoch=tracker.end_epoch)
        trained.set()
    assert caplog.text.count("`layerspectra send`") == 1
    (outbox.get_outbox_directory() / "broken.json").write_text("{")
    with pytest.raises(ls.LayerSpectraError, match=r"Sent 1, but not 1:\n.*broken.json is not a report"):
        outbox.send_pending_reports(running_server.client)
    assert [file.name for file in outbox.get_outbox_directory().iterdir()] == ["broken.json"]
    stored = running_server.client.results(running_server.client.runs(limit=1)[0].id)
    assert stored.status == "succeeded"
    assert stored.to_frame("epoch").equals(tracker.results.to_frame("epoch"))
