"""Verdicts on variants, and Pareto fronts."""

from datetime import UTC, datetime

import pytest
from scipy import stats

from layerspectra.findings.verdict import build_family
from layerspectra.record import Latency, Setup
from layerspectra.schemas.api import Run
from layerspectra.schemas.results import Results
from layerspectra.spec import RunSpec


def make_member(
    cut, seed, accuracy, size=1000, status="succeeded", seconds=0.01, hardware="One CPU", data="digits"
):
    spec = RunSpec(model={"name": "vgg16", "cut_after": cut}, data={"name": data}, training={"seed": seed})
    run = Run.model_construct(
        id=f"{cut}-{seed}",
        name=f"{cut or 'Whole'}, seed {seed}",
        status=status,
        spec=spec,
        adding=[],
        created_at=datetime(2020, 1, 1, tzinfo=UTC),
        parent_id=cut and f"None-{seed}",
        variant=cut and "truncate",
    )
    timing = {"quartiles": (0.01, 0.012), "passes": 5, "batch_size": 16, "threads": 2, "torch": "2"}
    latency = seconds and Latency(seconds=seconds, hardware=hardware, **timing)
    return run, Results(test_accuracy=accuracy, parameters=size, compute=size * 5, latency=latency)


def make_verdict(parents, variants, **variant):
    members = [make_member(None, seed, accuracy) for seed, accuracy in enumerate(parents)]
    members += [
        make_member("conv7", seed, accuracy, 120, **variant) for seed, accuracy in enumerate(variants)
    ]
    [verdict] = build_family(members[::-1]).verdicts
    return verdict


@pytest.mark.parametrize(
    ("variants", "outcome"),
    [([0.76, 0.779, 0.748], "worse"), ([0.80, 0.823, 0.788], "better"), ([0.79, 0.78, 0.775], "unclear")],
)
def test_accuracy_change_matches_scipy_paired_t_test(variants, outcome):
    parents = [0.784, 0.801, 0.77]
    verdict, expected = make_verdict(parents, variants), stats.ttest_rel(variants, parents)
    differences = [after - before for before, after in zip(parents, variants, strict=True)]
    assert (verdict.accuracy.t, verdict.accuracy.p) == pytest.approx((expected.statistic, expected.pvalue))
    assert verdict.accuracy.interval == pytest.approx(expected.confidence_interval())
    assert verdict.accuracy.change == pytest.approx(stats.tmean(differences))
    assert verdict.accuracy.deviation == pytest.approx(stats.tstd(differences))
    assert verdict.outcome == outcome
    assert ("not significant" in verdict.sentence) == (outcome == "unclear")


def test_sentence_contains_costs_and_interval():
    assert make_verdict([0.8, 0.8, 0.8], [0.77, 0.776, 0.782], seconds=0.006).sentence == (
        "With 12% of the parameters, 12% of the compute and 60% of the latency, it lost 2.4 points of "
        "accuracy on average over 3 seeds (95% interval \N{MINUS SIGN}3.9 to \N{MINUS SIGN}0.9)."
    )


def test_one_seed_or_zero_variance_is_inconclusive():
    single_seed, zero_variance = make_verdict([0.8], [0.9]), make_verdict([0.7, 0.8], [0.71, 0.81])
    assert (single_seed.outcome, single_seed.accuracy.interval) == ("untested", None)
    assert "too few for a significance test" in single_seed.sentence
    assert (zero_variance.outcome, zero_variance.accuracy.deviation, zero_variance.accuracy.p) == (
        "unclear",
        0,
        None,
    )


def test_verdict_uses_only_seeds_finished_for_parent_and_variant():
    members = [make_member(None, seed, 0.8) for seed in range(3)]
    members += [make_member("conv7", 0, 0.7), make_member("conv7", 1, 0.1, status="running")]
    members += [
        make_member("conv7", 2, 0.1, status="failed"),
        make_member("conv7", 3, 0.1),  # its parent was deleted
    ]
    [verdict] = build_family(members).verdicts
    assert ([pair.seed for pair in verdict.pairs], verdict.pending) == ([0], 1)
    assert verdict.sentence.endswith("(1 seed pending; 1 seed excluded as failed or cancelled).")
    assert make_verdict([0.8], [None], status="queued").outcome == "pending"
    assert make_verdict([0.8], [None], status="cancelled").outcome == "unfinished"
    members[4][0].adding = ["projection"]  # running, but its training has finished
    assert [pair.seed for pair in build_family(members).verdicts[0].pairs] == [0, 1]


def test_accuracies_on_different_test_images_are_not_compared():
    members = [make_member(None, seed, 0.8) for seed in range(2)]
    members += [make_member("conv7", 0, 0.9, 120), make_member("conv7", 1, 0.901, 120)]
    for run, results in members:
        required_fields = {"classes": [], "device": "", "precision": "", "versions": {}}
        results.setup = Setup(**required_fields, fingerprint="later" if run.variant else "earlier")
    family = build_family(members)
    assert family.verdicts[0].outcome == "unclear"
    assert "images changed" in family.verdicts[0].sentence
    assert [(point.contest, "parameters" in point.front) for point in family.points] == [(0, True), (1, True)]


def test_latency_is_compared_only_under_equal_conditions():
    assert make_verdict([0.8], [0.8], seconds=0.005).latency.change == -0.5
    assert "busy" in make_verdict([0.8], [0.8], seconds=0.005).latency_note
    assert "busy" not in make_verdict([0.8], [0.8]).latency_note
    other_hardware = make_verdict([0.8], [0.8], hardware="A GPU")
    assert other_hardware.latency is None
    assert "One CPU" in other_hardware.latency_note
    assert "A GPU" in other_hardware.latency_note
    assert "latency" not in make_verdict([0.8], [0.8], seconds=None).sentence


def test_pareto_front_contains_non_dominated_points():
    points = build_family(
        [
            *(make_member(None, seed, accuracy, 1000) for seed, accuracy in enumerate([0.79, 0.81])),
            make_member("conv9", 0, 0.8, 500, seconds=0.02),  # as accurate and smaller, but slower
            make_member("conv8", 0, 0.7, 600, seconds=0.001, hardware="A GPU"),
            make_member("conv7", 0, 0.6, 100, seconds=0.005),
            make_member("conv6", 0, 0.99, 1, status="running"),
            make_member("conv5", 0, 0.99, 1, data="mnist"),
        ]
    ).points
    assert {point.title: (point.contest, point.front) for point in points} == {
        "Whole": (0, ["latency"]),
        "conv9": (0, ["parameters", "compute"]),
        "conv8": (0, []),
        "conv7": (0, ["parameters", "compute", "latency"]),
        "conv5": (1, ["parameters", "compute", "latency"]),
    }
    assert (points[0].accuracy, points[0].deviation) == pytest.approx((0.8, stats.tstd([0.79, 0.81])))
