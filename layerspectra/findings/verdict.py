"""Comparison of each variant with its parent, paired by seed."""

from collections.abc import Sequence
from math import sqrt
from operator import attrgetter
from statistics import fmean

lazy from scipy.special import stdtrit

from layerspectra.findings.pareto import (
    FamilyMember,
    build_pareto_points,
    find_common_conditions,
    get_test_set_key,
    get_training_key,
    is_scored,
)
from layerspectra.findings.seed_tests import compute_mean_and_std, compute_t_test, strip_seed_suffix
from layerspectra.findings.verdict_text import DIFFERENT_IMAGES_MESSAGE, describe_verdict
from layerspectra.schemas.family import AccuracyChange, CostChange, Family, Outcome, SeedPair, Verdict
from layerspectra.schemas.results import ACTIVE_STATUSES

NOISY_LATENCY_RATIO = 1.5  # upper quartile of the pass durations, divided by the fastest
type MemberPair = tuple[FamilyMember, FamilyMember]  # (parent, variant)


def build_family(members: Sequence[FamilyMember]) -> Family:
    """Build a family from runs in any order and status. A variant needs its parent to get a verdict."""
    members_by_id = {
        run.id: (run, results) for run, results in sorted(members, key=lambda member: member[0].created_at)
    }
    members = list(members_by_id.values())
    comparisons: dict[tuple[str, str], dict[int, list[MemberPair]]] = {}
    for run, results in members:
        if run.variant and (parent := members_by_id.get(run.parent_id or "")):
            settings, seed = get_training_key(run)
            pairs_by_seed = comparisons.setdefault((get_training_key(parent[0])[0], settings), {})
            pairs_by_seed.setdefault(seed, []).append((parent, (run, results)))
    conditions = find_common_conditions(list(filter(is_scored, members)))
    return Family(
        runs=[run for run, _ in members],
        verdicts=[
            build_verdict([max(pairs_by_seed[seed], key=_get_priority) for seed in sorted(pairs_by_seed)])
            for pairs_by_seed in comparisons.values()
        ],
        points=build_pareto_points(members, conditions),
        latency_conditions=conditions,
    )


def _is_finished(pair: MemberPair) -> bool:
    return all(map(is_scored, pair))


def _is_pending(pair: MemberPair) -> bool:
    return (
        not _is_finished(pair)
        and all(run.status in (*ACTIVE_STATUSES, "succeeded") for run, _ in pair)
        and any(run.status in ACTIVE_STATUSES for run, _ in pair)
    )


def _get_priority(pair: MemberPair) -> tuple[bool, bool]:
    """Return the sort key that selects one pair per seed: finished first, then pending."""
    return _is_finished(pair), _is_pending(pair)


def build_verdict(pairs: Sequence[MemberPair]) -> Verdict:
    """Compare a variant with its parent, given one pair per seed."""
    finished, pending_count = list(filter(_is_finished, pairs)), sum(map(_is_pending, pairs))
    (parent, parent_results), (variant, variant_results) = (finished or pairs)[0]
    seed_pairs = list(map(_build_seed_pair, finished))
    accuracy = _compare_accuracy(seed_pairs) if seed_pairs else None
    latency, latency_note = _compare_latency(finished)
    is_comparable = all(get_test_set_key(*first) == get_test_set_key(*second) for first, second in finished)
    assert variant.variant
    verdict = Verdict(
        title=strip_seed_suffix(variant.name),
        parent_title=strip_seed_suffix(parent.name),
        kind=variant.variant,
        parents=[run.id for (run, _), _ in pairs],
        variants=[run.id for _, (run, _) in pairs],
        pairs=seed_pairs,
        pending=pending_count,
        outcome=_classify_outcome(accuracy, pending_count) if is_comparable else "unclear",
        accuracy=accuracy,
        parameters=_compare_cost(parent_results.parameters, variant_results.parameters),
        compute=_compare_cost(parent_results.compute, variant_results.compute),
        latency=latency,
        latency_note=latency_note,
        sentence="",
    )
    verdict.sentence = describe_verdict(verdict) if is_comparable else DIFFERENT_IMAGES_MESSAGE
    return verdict


def _build_seed_pair(pair: MemberPair) -> SeedPair:
    (parent, parent_results), (variant, variant_results) = pair
    return SeedPair(
        seed=variant.spec.training.seed,
        parent_id=parent.id,
        variant_id=variant.id,
        parent_accuracy=parent_results.test_accuracy or 0,
        variant_accuracy=variant_results.test_accuracy or 0,
    )


def _compare_cost(parent: float | None, variant: float | None) -> CostChange | None:
    if not (parent and variant):
        return None
    return CostChange(parent=parent, variant=variant, change=variant / parent - 1)


def _compare_accuracy(pairs: Sequence[SeedPair]) -> AccuracyChange:
    # Rounding makes equal differences in image counts give a standard deviation of 0 instead of 1e-17.
    differences = [round(pair.variant_accuracy - pair.parent_accuracy, 12) for pair in pairs]
    change, std = compute_mean_and_std(differences)
    t, p = compute_t_test(change, std, len(pairs))
    interval = None
    if std:
        half_width = float(stdtrit(len(pairs) - 1, 0.975)) * std / sqrt(len(pairs))
        interval = change - half_width, change + half_width
    return AccuracyChange(
        parent=fmean(pair.parent_accuracy for pair in pairs),
        variant=fmean(pair.variant_accuracy for pair in pairs),
        change=change,
        deviation=std,
        interval=interval,
        t=t,
        p=p,
    )


def _classify_outcome(accuracy: AccuracyChange | None, pending_count: int) -> Outcome:
    if accuracy is None:
        return "pending" if pending_count else "unfinished"
    if accuracy.deviation is None:
        return "untested"
    low, high = accuracy.interval or (0, 0)
    return "better" if low > 0 else "worse" if high < 0 else "unclear"


def _compare_latency(pairs: Sequence[MemberPair]) -> tuple[CostChange | None, str]:
    """Compare each side's fastest seed: latency is independent of the weights, and load only adds time."""
    if not pairs:
        return None, "Latency is measured when a run finishes."
    parents, variants = (
        [results.latency for _, results in side if results.latency] for side in zip(*pairs, strict=True)
    )
    if not (parents and variants):
        return None, "Latency needs the advice analysis in both runs."
    shared_conditions = [
        first.conditions for first in parents for second in variants if first.conditions == second.conditions
    ]
    if not shared_conditions:
        return None, (
            f"Latencies are not comparable: the parent's is from {parents[0].conditions}, and the variant's "
            f"from {variants[0].conditions}."
        )
    conditions = max(shared_conditions, key=shared_conditions.count)
    parent, variant = (
        min((latency for latency in side if latency.conditions == conditions), key=attrgetter("seconds"))
        for side in (parents, variants)
    )
    note = f"Latency measured on {conditions}."
    if any(latency.quartiles[1] > NOISY_LATENCY_RATIO * latency.seconds for latency in (parent, variant)):
        note += " The timings varied widely, as on a busy machine, so the value is approximate."
    return _compare_cost(parent.seconds, variant.seconds), note
