"""Retries of requests that queue jobs, against a mock transport."""

import time

import httpx
import pytest

from layerspectra.client import ApiError, Client
from layerspectra.errors import LayerSpectraError

SUCCESS = 201
RESPONSE_BODY = {"seeds": [0], "parents": ["a"], "variants": ["b"], "new_parents": 0, "new_variants": 1}


@pytest.fixture
def delays(monkeypatch):
    recorded = []
    monkeypatch.setattr(time, "sleep", recorded.append)
    return recorded


def create_client(outcomes):
    """Return a client whose requests get these statuses or errors in turn, and the keys that it sends."""
    remaining, keys = iter(outcomes), []

    def handle_request(request):
        keys.append(request.headers["Idempotency-Key"])
        if isinstance(outcome := next(remaining), int):
            return httpx.Response(outcome, json=RESPONSE_BODY if outcome == SUCCESS else {"detail": "failed"})
        raise outcome("failed")

    return Client(transport=httpx.MockTransport(handle_request), token=""), keys


@pytest.mark.parametrize(
    "failures", [[502], [504], [httpx.ReadError], [httpx.RemoteProtocolError, httpx.ConnectError, 502]]
)
def test_request_is_retried_with_same_key_after_lost_response(failures, delays):
    client, keys = create_client([*failures, SUCCESS])
    assert client.try_advice("a", "truncate").variants == ["b"]
    assert keys == [keys[0]] * (len(failures) + 1)


@pytest.mark.parametrize("failure", [httpx.ConnectError, 409, 500, 503])
def test_other_failures_are_not_retried(failure, delays):
    client, keys = create_client([failure, SUCCESS])
    with pytest.raises(LayerSpectraError):
        client.try_advice("a", "truncate", key="once")
    assert (keys, delays) == (["once"], [])


def test_last_error_is_raised_after_exponential_backoff(delays):
    client, _ = create_client([502] * 5 + [504, SUCCESS])
    with pytest.raises(ApiError) as error_info:
        client.try_advice("a", "truncate")
    assert (error_info.value.status, delays) == (504, [0.5, 1, 2, 4, 8])


@pytest.mark.parametrize("key", ["", " padded", "café", "two\nlines"])
def test_invalid_key_is_rejected_before_sending(key):
    client, keys = create_client([SUCCESS])
    with pytest.raises(LayerSpectraError, match="printable ASCII"):
        client.try_advice("a", "truncate", key=key)
    assert keys == []
