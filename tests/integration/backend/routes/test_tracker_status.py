"""A `Tracker`'s local results agree with the server about the run's status."""

import pytest
import torch

import layerspectra as ls


def test_exception_inside_tracker_marks_results_failed(api, tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERSPECTRA_HOME", str(tmp_path))
    model = torch.nn.Linear(4, 2)
    tracker = ls.Tracker(model, server=str(api.base_url))
    model(torch.eye(4))
    tracker.end_epoch()
    assert (tracker.results.status, tracker.results.error) == ("running", None)
    with pytest.raises(KeyboardInterrupt), tracker:
        raise KeyboardInterrupt
    assert (tracker.results.status, "before the run finished" in tracker.results.error) == ("failed", True)
    assert len(api.get(f"/api/runs/{tracker.results.id}/results").json()["epochs"]) == 1
