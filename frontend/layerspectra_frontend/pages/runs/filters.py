"""Conversion between the run list's query string and its filters, sort order and page number."""

from collections.abc import Mapping
from math import ceil
from typing import Any
from urllib.parse import parse_qs, urlencode

from layerspectra.client import Client
from layerspectra.schemas.api import RunPage, RunQuery

PAGE_SIZE = 25
FILTER_KEYS = ("search", "tags", "status", "model", "dataset", "group")
SORT_KEYS = ("sort", "descending")


def parse_query(search: str) -> tuple[RunQuery, list[str]]:
    """Return the query, and the keys whose values are invalid and were replaced by their defaults."""
    query, invalid_keys = RunQuery(limit=PAGE_SIZE), []
    for key, values in parse_qs(search.removeprefix("?")).items():
        try:
            if key == "page":
                query = RunQuery.model_validate(dict(query) | {"offset": (int(values[-1]) - 1) * PAGE_SIZE})
            elif key in (*FILTER_KEYS, *SORT_KEYS):
                value = values if isinstance(getattr(query, key), list) else values[-1]
                query = RunQuery.model_validate(dict(query) | {key: value})
        except ValueError:
            invalid_keys.append(key)
    return query, invalid_keys


def fetch_page(
    client: Client, values: Mapping[str, Any], page: int, previous_path: str | None
) -> tuple[RunQuery, RunPage]:
    """Fetch a page of runs for the controls' `values`.

    If the filters or the sort order differ from those in `previous_path`, fetch the first page.
    """
    active_values = {key: value for key, value in values.items() if value not in (None, "", [])}
    query = RunQuery.model_validate(active_values | {"limit": PAGE_SIZE})
    previous_query = query if previous_path is None else parse_query(previous_path.removeprefix("/"))[0]
    if format_path(previous_query.model_copy(update={"offset": 0})) == format_path(query):
        query = query.model_copy(update={"offset": (page - 1) * PAGE_SIZE})
    run_page = client.search_runs(query)
    if query.offset and not run_page.runs:  # out of range, e.g. after deleting the last page's runs
        query = query.model_copy(update={"offset": max(ceil(run_page.total / PAGE_SIZE) - 1, 0) * PAGE_SIZE})
        run_page = client.search_runs(query)
    return query, run_page


def get_page_number(query: RunQuery) -> int:
    return query.offset // PAGE_SIZE + 1


def format_path(query: RunQuery) -> str:
    parameters = query.model_dump(include={*FILTER_KEYS, *SORT_KEYS}, exclude_defaults=True)
    parameters |= {"page": get_page_number(query)} if query.offset else {}
    encoded_values = {
        key: str(value).lower() if isinstance(value, bool) else value for key, value in parameters.items()
    }
    return f"/?{urlencode(encoded_values, doseq=True)}" if encoded_values else "/"
