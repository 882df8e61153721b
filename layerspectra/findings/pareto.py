"""Pareto fronts of accuracy against cost, with one point per set of runs that differ only in their seed."""

from collections import Counter
from collections.abc import Sequence
from typing import get_args

from layerspectra.findings.seed_tests import compute_mean_and_std, strip_seed_suffix
from layerspectra.schemas.api import Run
from layerspectra.schemas.family import Cost, ParetoPoint
from layerspectra.schemas.results import Results

type FamilyMember = tuple[Run, Results]


def is_scored(member: FamilyMember) -> bool:
    run, results = member
    is_trained = run.status == "succeeded" or bool(run.adding)
    return is_trained and results.test_accuracy is not None and bool(results.parameters)


def get_training_key(run: Run) -> tuple[str, int]:
    """Return (training settings, seed). An external run's settings are unknown, so its key is its ID."""
    return run.spec.get_training_identity() if run.origin == "server" else (run.id, 0)


def find_common_conditions(members: Sequence[FamilyMember]) -> str | None:
    """Return the most frequent latency measurement conditions."""
    counts = Counter(results.latency.conditions for _, results in members if results.latency)
    return max(counts, key=counts.__getitem__, default=None)


def build_pareto_points(members: Sequence[FamilyMember], conditions: str | None) -> list[ParetoPoint]:
    """Return the points, with a separate front per test set. A seed that was trained twice counts once."""
    members_by_settings: dict[str, dict[int, FamilyMember]] = {}
    for member in filter(is_scored, members):
        settings, seed = get_training_key(member[0])
        members_by_settings.setdefault(settings, {}).setdefault(seed, member)
    points_by_test_set: dict[object, list[ParetoPoint]] = {}
    points = []
    for members_by_seed in members_by_settings.values():
        seed_members = list(members_by_seed.values())
        points.append(point := _build_point(seed_members, conditions))
        points_by_test_set.setdefault(get_test_set_key(*seed_members[0]), []).append(point)
    for test_set_index, comparable_points in enumerate(points_by_test_set.values()):
        for point in comparable_points:
            point.contest = test_set_index
            point.front = [cost for cost in get_args(Cost) if _is_on_front(point, comparable_points, cost)]
    return points


def get_test_set_key(run: Run, results: Results) -> object:
    """Return a key that identifies the test images. The name is not enough: a directory can change."""
    data, setup = run.spec.data, results.setup
    return data.name, setup and (setup.fingerprint, setup.test_images), data.test_images and data.subset_seed


def _build_point(members: Sequence[FamilyMember], conditions: str | None) -> ParetoPoint:
    first_run, first_results = members[0]
    accuracy, std = compute_mean_and_std([results.test_accuracy or 0 for _, results in members])
    latencies = [
        results.latency.seconds
        for _, results in members
        if results.latency and results.latency.conditions == conditions
    ]
    return ParetoPoint(
        title=strip_seed_suffix(first_run.name),
        kind=next((run.variant for run, _ in members if run.variant), None),
        runs=[run.id for run, _ in members],
        accuracy=accuracy,
        deviation=std,
        parameters=first_results.parameters or 0,
        compute=first_results.compute or 0,
        latency=min(latencies, default=None),
        front=[],
    )


def _is_on_front(point: ParetoPoint, candidates: Sequence[ParetoPoint], cost: Cost) -> bool:
    """Return whether no candidate dominates `point` in accuracy and `cost`."""
    if getattr(point, cost) is None:
        return False
    # Rounding makes equal counts of correct images give equal mean accuracies.
    target, *others = [(getattr(entry, cost), -round(entry.accuracy, 12)) for entry in (point, *candidates)]
    return not any(
        other != target and other[0] <= target[0] and other[1] <= target[1]
        for other in others
        if other[0] is not None
    )
