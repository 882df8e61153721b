"""Grouping of compared runs into plotted series, and assignment of their colors."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count

from layerspectra.reporting.figures import style
from layerspectra.reporting.formatting import truncate_middle
from layerspectra.schemas.api import Run
from layerspectra.schemas.view import ViewOptions
from layerspectra.spec.registry import list_analyses
from layerspectra_frontend.comparison.labels import get_measurement_conditions
from layerspectra_frontend.comparison.run_data import DisplayedRun

MAX_LEGEND_LENGTH = 64  # characters; Plotly cannot wrap a legend entry


@dataclass(frozen=True)
class Series:
    """One run, or several runs that differ only in their seed and are plotted as a mean."""

    label: str
    members: Sequence[DisplayedRun]
    color_index: int

    @property
    def id(self) -> str:
        return self.members[0].run.id

    @property
    def short_label(self) -> str:
        return truncate_middle(self.label, MAX_LEGEND_LENGTH)

    @property
    def color(self) -> str:
        return style.get_color(self.color_index)

    @property
    def is_dashed(self) -> bool:
        """Whether the palette is exhausted, so that the series repeats a color."""
        return self.color_index >= len(style.COLORS)


def group_seed_replicates(runs: Sequence[Run], keys: Iterable[Hashable] | None = None) -> list[list[int]]:
    """Group the indices of `runs` by training settings and `keys`.

    A repeated seed gives the same weights, so it starts another group.
    """
    groups: dict[Hashable, list[int]] = {}
    seed_counts: Counter[Hashable] = Counter()
    for index, (run, key) in enumerate(zip(runs, keys or [None] * len(runs), strict=True)):
        settings, seed = run.spec.get_training_identity()
        seed_counts[settings, key, seed] += 1
        groups.setdefault((settings, key, seed_counts[settings, key, seed]), []).append(index)
    return list(groups.values())


def assign_colors(
    runs: Sequence[Run], previous: Mapping[str, int], previous_groups: Iterable[Sequence[str]] = ()
) -> dict[str, int]:
    """Return a palette index per run ID. Runs keep their `previous` index, and new runs take a free one.

    The first run of each seed group is served first. `previous_groups` has the run IDs of each series before
    the change, so that a mean keeps its color when its first run is removed.
    """
    colors = {run.id: previous[run.id] for run in runs if run.id in previous}
    for run_ids in previous_groups:
        first_remaining = next((run_id for run_id in run_ids if run_id in colors), None)
        if first_remaining and run_ids[0] in previous:
            colors[first_remaining] = previous[run_ids[0]]
    free_indices = (index for index in count() if index not in colors.values())
    for index in [*(group[0] for group in group_seed_replicates(runs)), *range(len(runs))]:
        if runs[index].id not in colors:
            colors[runs[index].id] = next(free_indices)
    return {run.id: colors[run.id] for run in runs}


def _get_averaging_key(displayed: DisplayedRun) -> Hashable:
    """Return a key that is equal for complete runs that measured the same layers in the same way."""
    if not displayed.is_complete:
        return displayed.run.id
    names = [analysis.metrics[0].name for analysis in list_analyses() if analysis.metrics]
    missing = tuple(layer.get_metric(name) is None for layer in displayed.results.layers for name in names)
    return get_measurement_conditions(displayed.results), missing


def _build_label(members: Sequence[DisplayedRun]) -> str:
    if len(members) == 1:
        return members[0].label
    names = {re.sub(r",? ?\bseed[ =]?\d+", "", member.run.name).strip(" ,") for member in members}
    spec = members[0].run.spec
    name = names.pop() if len(names) == 1 else ""
    return f"{name or f'{spec.model_title} on {spec.data.name}'} (n = {len(members)})"


def build_series(displayed_runs: Sequence[DisplayedRun], view: ViewOptions) -> list[Series]:
    runs = [displayed.run for displayed in displayed_runs]
    colors = assign_colors(runs, view.colours)
    keys = [_get_averaging_key(displayed) if view.fold else displayed.run.id for displayed in displayed_runs]
    groups = [[displayed_runs[index] for index in indices] for indices in group_seed_replicates(runs, keys)]
    all_series = [Series(_build_label(members), members, colors[members[0].run.id]) for members in groups]
    label_counts = Counter(series.label for series in all_series)
    return [
        replace(series, label=f"{series.label}, from {series.id[:6]}")
        if label_counts[series.label] > 1
        else series
        for series in all_series
    ]


def list_members(all_series: Sequence[Series]) -> list[DisplayedRun]:
    return [member for series in all_series for member in series.members]
