"""The API that the command line calls in its own process."""

import pytest
from fastapi.testclient import TestClient

from layerspectra_backend.app import create_local_app


@pytest.mark.parametrize(
    ("run_id", "expected"),
    [("runs%2Fabc", "There is no run or group with this ID."), ("abc", "There is no run 'abc'.")],
)
def test_unknown_or_invalid_run_id_is_reported_as_a_missing_run(database, run_id, expected):
    response = TestClient(create_local_app(database)).get(f"/api/runs/{run_id}/results")
    assert (response.status_code, response.json()["detail"]) == (404, expected)
