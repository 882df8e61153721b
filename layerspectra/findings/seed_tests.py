"""Paired t-tests across seeds of whether projection changes a model's score (saturation paper, C.8)."""

import re
from collections.abc import Mapping, Sequence
from math import sqrt
from statistics import fmean, stdev

lazy from scipy.special import stdtr

from layerspectra.record import Projection
from layerspectra.schemas.api import ProjectionTable, ProjectionTest, Run

type SeedProjections = tuple[Run, dict[float, Projection]]  # one seed's run, and its projections by delta


def compute_t_test(mean: float, std: float | None, sample_count: int) -> tuple[float | None, float | None]:
    """Return the one-sample t statistic against zero and its two-sided p-value. Both need a nonzero `std`."""
    if not std:
        return None, None
    t = mean / (std / sqrt(sample_count))
    return t, 2 * float(stdtr(sample_count - 1, -abs(t)))


def strip_seed_suffix(name: str) -> str:
    return re.sub(r", seed \d+(?=,|$)", "", name)


def build_projection_tables(
    runs: Sequence[Run], projections: Mapping[str, Sequence[Projection]]
) -> list[ProjectionTable]:
    """Return one table per layer set, projection method and set of runs that differ only in their seed."""
    groups: dict[tuple[str, str, str], dict[int, SeedProjections]] = {}
    for run in runs:
        training_key, seed = run.spec.get_training_identity()
        for projection in projections.get(run.id, ()):
            group = groups.setdefault((training_key, projection.layers, projection.method), {})
            group.setdefault(seed, (run, {}))[1].setdefault(projection.delta, projection)
    return [_build_table(list(group.values())) for group in groups.values()]


def _build_table(seeds: Sequence[SeedProjections]) -> ProjectionTable:
    first_run, first_projection = seeds[0][0], next(iter(seeds[0][1].values()))
    pairs_by_delta: dict[float, list[tuple[float, Projection]]] = {}
    for run, projections in seeds:
        for projection in projections.values():
            pairs_by_delta.setdefault(projection.delta, []).append((_get_score(run), projection))
    return ProjectionTable(
        title=strip_seed_suffix(first_run.name),
        runs=[run.id for run, _ in seeds],
        method=first_projection.method,
        layers=first_projection.layers,
        score="loss" if first_projection.test_accuracy is None else "accuracy",
        mean_plain=fmean(_get_score(run) for run, _ in seeds),
        rows=[_build_row(delta, pairs_by_delta[delta]) for delta in sorted(pairs_by_delta, reverse=True)],
    )


def _get_score(source: Run | Projection) -> float:
    score = source.test_loss if source.test_accuracy is None else source.test_accuracy
    assert score is not None
    return score


def compute_mean_and_std(values: Sequence[float]) -> tuple[float, float | None]:
    """Return the mean and the sample standard deviation, which is None for a single value."""
    return fmean(values), stdev(values) if len(values) > 1 else None


def _build_row(delta: float, pairs: Sequence[tuple[float, Projection]]) -> ProjectionTest:
    """Build a row from one (unprojected score, projection) pair per seed."""
    projections = [projection for _, projection in pairs]
    # Rounding makes equal differences in image counts give a standard deviation of 0 instead of 1e-17.
    differences = [round(baseline - _get_score(projection), 12) for baseline, projection in pairs]
    difference, difference_std = compute_mean_and_std(differences)
    saturation, saturation_std = compute_mean_and_std([entry.mean_saturation for entry in projections])
    dimensions, dimensions_std = compute_mean_and_std([entry.dimensions for entry in projections])
    t, p = compute_t_test(difference, difference_std, len(pairs))
    return ProjectionTest(
        delta=delta,
        n=len(pairs),
        mean_difference=difference,
        deviation=difference_std,
        t=t,
        p=p,
        mean_projected=fmean(map(_get_score, projections)),
        mean_saturation=saturation,
        saturation_deviation=saturation_std,
        mean_dimensions=dimensions,
        dimensions_deviation=dimensions_std,
    )
