"""Reports of one run that arrive out of order, partially, or from the outbox."""

import json

import httpx
import pytest

from layerspectra.client import ApiError, Client
from layerspectra.errors import LayerSpectraError
from layerspectra.findings.results_builder import build_results
from layerspectra.sdk import outbox
from layerspectra.sdk.report_sender import ReportSender
from layerspectra_backend.store import external_runs, measurements
from tests.support.installation import query_column, wait_until
from tests.support.reports import EIGENVALUES, build_report, build_report_body


def build_stage_report(key, epochs, state):
    sent = build_report(key=key, epochs=epochs, finished=state == "analyzed")
    return sent.model_copy(update={"finished": state != "training"})


@pytest.mark.parametrize(
    ("stored", "stale", "message"),
    [
        ((50, "analyzed"), (3, "training"), "has reached epoch 50"),
        ((3, "training"), (2, "training"), "has reached epoch 3"),
        ((3, "closed"), (3, "training"), "has finished"),
        ((3, "analyzed"), (3, "closed"), "has been analyzed"),
    ],
)
def test_stale_report_changes_nothing_and_is_removed_from_outbox(client, caplog, stored, stale, message):
    run = client.send(build_stage_report(key := message.replace(" ", "-"), *stored))
    before = client.results(run.id)
    with pytest.raises(ApiError, match=message) as raised:
        client.send(old := build_stage_report(key, *stale))
    outbox.save_report(old)
    assert (raised.value.status, outbox.send_pending_reports(client), message in caplog.text) == (
        409,
        [],
        True,
    )
    (sender := ReportSender(client)).post_report(old)
    assert wait_until(lambda: not outbox.get_report_path(old).exists())
    assert (client.run(run.id), client.results(run.id)) == (run, before)
    sender.wait_for_delivery()
    assert "could not send" not in caplog.text


def test_unfinished_outbox_report_fails_its_run(client):
    outbox.save_report(build_report(epochs=3, finished=False))
    (run,) = outbox.send_pending_reports(client)
    assert (run.status, run.error) == ("failed", "The script exited without finishing (last epoch: 3).")
    assert client.run(run.id) == run


def test_outbox_report_with_unknown_key_is_not_sent(client, tmp_path):
    body = build_report_body()
    body["record"]["probe"] = body["record"].pop("probes")
    (file := tmp_path / "kept.json").write_text(json.dumps(body))
    with pytest.raises(LayerSpectraError, match=r"record\.probe: Extra inputs"):
        outbox.send_pending_reports(client, [file])


@pytest.mark.parametrize("since", [0, 1, 2])
def test_stored_epochs_are_not_rewritten(database, since):
    def store_and_load(sent):
        with database.begin_write() as session:
            return measurements.load_results(session, external_runs.store_report(session, sent))

    store_and_load(build_stage_report("growing", 2, "training"))
    with database.begin_write() as session:
        for table, condition in (("saturations", "NOT old.frozen"), ("epochs", "1")):
            session.connection().exec_driver_sql(
                f"CREATE TRIGGER keep_{table} BEFORE DELETE ON {table} WHEN {condition} "
                "BEGIN SELECT RAISE(ABORT, 'written again'); END"
            )
    last = build_stage_report("growing", 3, "analyzed")
    for _ in range(2):
        assert store_and_load(last.after(since)).layers == build_results(last.record).layers
    # Two layers, each with three epochs, a frozen pass and two classes.
    assert query_column(database, "SELECT count(*) FROM spectra") == [12]


def test_epoch_changed_by_later_report_is_replaced(client):
    run = client.send(build_stage_report("corrected", 1, "training"))
    later = build_stage_report("corrected", 2, "training")
    later.record.saturations[0].spectrum = doubled = [2 * value for value in EIGENVALUES]
    client.send(later)
    assert [item.values for item in client.eigenvalues(run.id, epoch=1)] == [doubled, EIGENVALUES]


@pytest.mark.parametrize(
    ("options", "since"), [({"key": "unknown"}, 2), ({}, 3), ({"layers": ["a", "c"]}, 2)], ids=str
)
def test_partial_report_that_does_not_continue_run_is_rejected(client, options, since):
    run = client.send(build_report(key="partial", finished=False))
    newest = client.runs(limit=1)
    with pytest.raises(ApiError, match="Send the full report"):
        client.send(build_report(**{"key": "partial", "epochs": 4} | options).after(since))
    assert (client.run(run.id), client.runs(limit=1)) == (run, newest)


def test_sender_sends_each_epoch_once_unless_run_was_deleted(client):
    sent_epochs = []

    class RecordingTransport(httpx.HTTPTransport):
        def handle_request(self, request):
            if request.method == "POST":
                sent_epochs.append(
                    {item["epoch"] for item in json.loads(request.content)["record"]["saturations"]}
                )
            return super().handle_request(request)

    with Client(client.url, RecordingTransport()) as recording_client:
        sender = ReportSender(recording_client)
        for epochs in (1, 2, 3, 4):
            if epochs == 3:
                client.delete_run(sender.run_id)
            sender.post_report(
                last := build_stage_report("once", epochs, "analyzed" if epochs == 4 else "training")
            )
            assert wait_until(lambda: not outbox.get_report_path(last).exists())
        sender.wait_for_delivery()
    assert sent_epochs == [{1}, {2}, {3}, {1, 2, 3}, {4}]
    assert client.results(sender.run_id).layers == build_results(last.record).layers
