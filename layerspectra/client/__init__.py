"""HTTP client for a LayerSpectra server."""

from layerspectra.client.connection import TIMEOUT_SECONDS, ApiError
from layerspectra.client.datasets import DatasetCalls
from layerspectra.client.family import FamilyCalls
from layerspectra.client.groups import GroupCalls
from layerspectra.client.models import ModelCalls
from layerspectra.client.reports import ReportCalls
from layerspectra.client.results import ResultCalls
from layerspectra.client.runs import RunCalls
from layerspectra.client.views import ViewCalls

__all__ = ["TIMEOUT_SECONDS", "ApiError", "Client"]


class Client(
    RunCalls, ResultCalls, GroupCalls, FamilyCalls, ViewCalls, ModelCalls, DatasetCalls, ReportCalls
):
    """HTTP client for a LayerSpectra server. Use it as a context manager to close its connections.

    Every method raises `ApiError` for an error response, such as 404 for an unknown id, 403 for another
    user's run or 422 for an invalid request, and `LayerSpectraError` if the server is unreachable.

    Methods that queue jobs take an idempotency `key`: repeating a request with the same key returns the
    first response and queues nothing. Without one they generate a key. They retry for about 15 seconds after
    a broken connection, a 502 or a 504.

    Args:
        url: The dashboard's URL, with any path prefix and without `/api`.
        transport: An httpx transport to use in place of the network.
        token: The access token. Defaults to `LAYERSPECTRA_TOKEN`, unless `LAYERSPECTRA_URL` names a
            different server. An empty string sends no token.

    Raises:
        LayerSpectraError: If the token is malformed, or the proxy or certificate settings are unusable.
    """
