"""Parsing of a comparison's URL query string, which `assets/compare.js` writes."""

from collections.abc import Collection
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from pydantic import TypeAdapter, ValidationError

from layerspectra.schemas.view import (
    ALLOW_UNKNOWN_METRICS,
    MAX_COMPARED_RUNS,
    Identifier,
    View,
    ViewOptions,
    list_measure_keys,
)

_IDENTIFIER: TypeAdapter[str] = TypeAdapter(Identifier)
MAX_IGNORED_ITEMS, MAX_IGNORED_LENGTH = 8, 40  # limits on what the notice about invalid items quotes


class ParsedComparison(NamedTuple):
    runs: list[str]
    options: ViewOptions
    ignored: list[str]  # the invalid items of the query string


def build_compare_path(run_ids: list[str]) -> str:
    return f"/compare?runs={','.join(run_ids)}"


def parse_view(data: dict[str, Any]) -> View:
    """Validate the view in the page's store, whose metrics were checked when the page was built."""
    return View.model_validate(data, context=ALLOW_UNKNOWN_METRICS)


def get_measure_keys(options: ViewOptions) -> list[str]:
    """Return the measure keys that `options` refers to, without duplicates."""
    return list(
        dict.fromkeys([*options.measures, options.diagram, *(key for key in options.zoom if key != "x")])
    )


def _split_items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _parse_option(key: str, text: str, listed_ids: list[str], valid_ids: list[str]) -> Any:
    match key:
        case "measures" | "hidden":
            return _split_items(text)
        case "colours":  # positional, in the order of `runs`
            pairs = zip(listed_ids, _split_items(text), strict=False)
            return {run_id: color_index for run_id, color_index in pairs if run_id in valid_ids}
        case "zoom":
            return {name: bounds for name, *bounds in (item.split(":") for item in _split_items(text))}
    return text or None


def _parse_run_ids(text: str) -> tuple[list[str], list[str]]:
    """Return the valid run IDs, and a description of each ignored item."""
    run_ids, ignored = [], []
    for run_id in dict.fromkeys(_split_items(text)):
        try:
            run_ids.append(_IDENTIFIER.validate_python(run_id))
        except ValidationError:
            ignored.append(f"run {run_id}")
    if excess_count := len(run_ids[MAX_COMPARED_RUNS:]):
        ignored.append(f"{excess_count:,} past the first {MAX_COMPARED_RUNS} runs")
    return run_ids[:MAX_COMPARED_RUNS], ignored


def _validate_options(values: dict[str, Any], valid_keys: set[str]) -> ViewOptions | None:
    try:
        options = ViewOptions.model_validate(values, context=ALLOW_UNKNOWN_METRICS)
    except ValidationError:
        return None
    return options if valid_keys.issuperset(get_measure_keys(options)) else None


def parse_comparison_query(
    search: str, saved_view: View | None = None, stored_keys: Collection[str] = ()
) -> ParsedComparison:
    """Parse `search`. A missing or invalid option takes its value from `saved_view`, or its default.

    A measure is valid if it is registered, used by `saved_view`, or one of the runs' `stored_keys`.
    """
    query = dict(parse_qsl(search.removeprefix("?"), keep_blank_values=True))
    ignored: list[str] = []
    if saved_view:
        listed_ids = run_ids = saved_view.runs
        saved_options = saved_view.model_dump(include=set(ViewOptions.model_fields))
        options = ViewOptions.model_validate(saved_options, context=ALLOW_UNKNOWN_METRICS)
    else:
        listed_ids = _split_items(query.get("runs", ""))
        run_ids, ignored = _parse_run_ids(query.pop("runs", ""))
        options = ViewOptions()
    valid_keys = {*list_measure_keys(), *get_measure_keys(options), *stored_keys}
    for key, text in query.items():
        value = _parse_option(key, text, listed_ids, run_ids)
        if updated := _validate_options(dict(options) | {key: value}, valid_keys):
            options = updated
        else:
            ignored.append(f"{key}={text}")
    if not saved_view and "measures" not in query and "track" in query:
        options.measures = ViewOptions(track=options.track).measures
    shortened = [
        item if len(item) <= MAX_IGNORED_LENGTH else f"{item[:MAX_IGNORED_LENGTH]}…" for item in ignored
    ]
    return ParsedComparison(run_ids, options, shortened[:MAX_IGNORED_ITEMS])
