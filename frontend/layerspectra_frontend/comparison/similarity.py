"""Selection of the two runs whose layers a view compares by CKA, and loading of that matrix."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

from layerspectra.client import ApiError, Client
from layerspectra.reporting.figures.similarity import (
    format_similarity_caption,
    get_similarity_height,
    plot_similarity,
)
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.formatting import truncate_middle
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.schemas.similarity import Similarity
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend import cache
from layerspectra_frontend.comparison.axis import filter_visible_layers
from layerspectra_frontend.comparison.run_data import DisplayedRun
from layerspectra_frontend.comparison.series import Series, list_members

MAX_TITLE_LENGTH = 36  # characters that fit on a phone; Plotly cannot wrap an axis title


class SimilarityPair(NamedTuple):
    rows: DisplayedRun
    columns: DisplayedRun
    similarity: Similarity | None
    reason: str = ""  # why `similarity` is None


@lru_cache(maxsize=32)
def _fetch_similarity(client: Client, run_id: str, other_id: str, _cache_keys: Hashable) -> Similarity:
    """All users share this cache, so `_cache_keys` must come from runs that the API returned to this user."""
    return client.similarity(run_id, other_id)


def _select_pair(all_series: Sequence[Series], view: ViewOptions) -> tuple[DisplayedRun, DisplayedRun]:
    """Default to the first measured run against a run of another series, else another seed, else itself."""
    runs = {member.run.id: member for member in list_members(all_series)}
    series_ids = {member.run.id: series.id for series in all_series for member in series.members}
    candidates = [member for member in runs.values() if member.stored_results.similarity] or list(
        runs.values()
    )
    rows = runs.get(view.cka_rows or "", candidates[0])
    columns = min(
        candidates, key=lambda member: (series_ids[member.run.id] == series_ids[rows.run.id], member is rows)
    )
    return rows, runs.get(view.cka_columns or "", columns)


def load_similarity_pair(client: Client, all_series: Sequence[Series], view: ViewOptions) -> SimilarityPair:
    rows, columns = _select_pair(all_series, view)
    for displayed in (rows, columns):
        if not displayed.stored_results.similarity:
            return SimilarityPair(rows, columns, None, _explain_missing_similarity(displayed))
    cache_keys = cache.get_cache_key(client, rows.run), cache.get_cache_key(client, columns.run)
    try:
        return SimilarityPair(
            rows, columns, _fetch_similarity(client, rows.run.id, columns.run.id, cache_keys)
        )
    except ApiError as error:
        return SimilarityPair(rows, columns, None, str(error))


def _explain_missing_similarity(displayed: DisplayedRun) -> str:
    run, is_enabled = displayed.run, displayed.run.spec.analyses.similarity.enabled
    if "similarity" in run.adding or (is_enabled and run.status in ACTIVE_STATUSES):
        return f"Not measured yet for {displayed.label}."
    message = f"Not measured for {displayed.label}."
    if run.origin == "server" and displayed.is_complete and not is_enabled:
        message += " Use Add analysis on its page to measure layer similarity without retraining."
    return message


def plot_similarity_pair(pair: SimilarityPair, view: ViewOptions) -> tuple[str, Figure | None]:
    """Return the caption and the heat map with the view's tails, or the reason for having none and None."""
    if not pair.similarity:
        return pair.reason, None
    rows, columns = (
        filter_visible_layers(pair.rows.results, view),
        filter_visible_layers(pair.columns.results, view),
    )
    titles = (
        truncate_middle(pair.rows.label, MAX_TITLE_LENGTH),
        truncate_middle(pair.columns.label, MAX_TITLE_LENGTH),
    )
    figure = plot_similarity(pair.similarity, rows, columns, titles)
    figure["layout"]["height"] = get_similarity_height(rows, columns)
    return format_similarity_caption(pair.similarity, rows, columns), figure
