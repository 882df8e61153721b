"""LRU cache of API responses, keyed by run ID, revision and guest status."""

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any, Concatenate

from layerspectra.client import Client
from layerspectra.schemas.api import Run
from layerspectra_frontend import request_context


def get_cache_key(client: Client, run: Run) -> Hashable:
    """Return what the API's responses about `run` depend on. Guests get redacted responses."""
    return run.id, run.revision, request_context.get_principal(client).role == "guest"


def cache_by_revision[**P, T](
    client: Client, max_size: int, fetch: Callable[Concatenate[str, P], T]
) -> Callable[Concatenate[Run, P], T]:
    """Wrap `fetch(run_id, ...)` in a cache whose entries expire when the run's revision changes.

    All principals share the cache, and a browser can send any ID and revision. The wrapper therefore takes a
    `Run`, which the request must first get from the API with its own credentials.
    """

    @lru_cache(maxsize=max_size)
    def fetch_cached(run_id: str, _cache_key: Hashable, /, *args: Any, **kwargs: Any) -> T:
        return fetch(run_id, *args, **kwargs)

    return lambda run, /, *args, **kwargs: fetch_cached(run.id, get_cache_key(client, run), *args, **kwargs)
