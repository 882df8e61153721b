"""Queueing the variants of an advice item, and the resulting family."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import ValidationError

from layerspectra.findings.verdict import build_family
from layerspectra.schemas.api import VariantResponse
from layerspectra.spec import RunSpec, Sweep
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import external_runs, runs
from layerspectra_backend.store.database import ConflictError
from layerspectra_backend.transfer import exporter
from tests.support.advised_runs import (
    ADVICE_ANALYSES,
    RAISE_RESOLUTION,
    REMOVE_DOWNSAMPLING,
    create_advised_run,
    finish_run,
    submit_variants,
)
from tests.support.installation import make_tiny_spec, open_database, query_column
from tests.support.records import (
    SETUP_RECORD,
)
from tests.support.reports import build_report
from tests.support.stored_runs import (
    begin_attempt,
    cancel_run,
    get_run_state,
    import_archive,
    load_family,
    load_results,
    train_run,
)


def get_family_ids(database, run_id):
    return {run.id for run in load_family(database, run_id).runs}


def test_each_seed_gets_parent_and_variant_that_differ_only_by_the_edit(any_database):
    run_id = create_advised_run(any_database, "member-1", name="Mine", training={"epochs": 3, "seed": 1})
    before = get_run_state(any_database, run_id)
    planned = submit_variants(any_database, run_id, seeds=3, dry_run=True)
    assert planned == VariantResponse(
        seeds=[1, 0, 2], parents=[run_id], variants=[], new_parents=2, new_variants=3
    )
    assert query_column(any_database, "SELECT id FROM runs") == [run_id]

    variants = submit_variants(any_database, run_id, seeds=3)
    assert (variants.parents[0], get_run_state(any_database, run_id)) == (run_id, before)
    for seed, *ids in zip((1, 0, 2), variants.parents, variants.variants, strict=True):
        parent, variant = (get_run_state(any_database, item) for item in ids)
        expected = before.spec.model_dump(exclude={"name"})
        expected["training"]["seed"] = seed
        assert parent.spec.model_dump(exclude={"name"}) == expected
        expected["data"]["resolution"] = 64
        assert variant.spec.model_dump(exclude={"name"}) == expected
        assert (variant.parent_id, variant.variant, variant.owner) == (
            parent.id,
            RAISE_RESOLUTION,
            "member-2",
        )
        assert (variant.status, parent.parent_id, parent.variant) == ("queued", None, None)
    assert [get_run_state(any_database, item).name for item in variants.parents] == [
        "Mine",
        "Mine, seed 0",
        "Mine, seed 2",
    ]

    for parent, variant, gain in zip(variants.parents, variants.variants, (0.01, 0.02, 0.03), strict=True):
        if parent != run_id:
            finish_run(any_database, parent, 0.7)
        finish_run(any_database, variant, get_run_state(any_database, parent).test_accuracy + gain, 500)
    family = load_family(any_database, variants.variants[2])
    assert family == build_family([(run, load_results(any_database, run.id)) for run in family.runs])
    (verdict,) = family.verdicts
    assert (verdict.accuracy.change, verdict.accuracy.deviation) == pytest.approx((0.02, 0.01))
    assert (verdict.parameters.change, verdict.latency.change, len(family.points)) == (-0.5, 0, 2)


def test_repeated_concurrent_or_sibling_requests_queue_no_duplicates(any_database):
    run_id = create_advised_run(any_database)
    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(lambda _: submit_variants(any_database, run_id, seeds=2), range(4)))
    assert sorted(item.new_variants for item in responses) == [0, 0, 0, 2]
    assert len({(*item.parents, *item.variants) for item in responses}) == 1
    again = submit_variants(any_database, finish_run(any_database, responses[0].parents[1]))
    assert (again.seeds, again.variants, again.new_variants) == ([1, 0], responses[0].variants[::-1], 0)
    other = submit_variants(any_database, run_id, REMOVE_DOWNSAMPLING)
    assert (other.parents, other.new_parents, other.new_variants) == (responses[0].parents, 0, 2)
    assert query_column(any_database, "SELECT count(*) FROM jobs") == [6]


def test_group_siblings_differ_only_in_seed(any_database):
    vary = {"training.learning_rate": [0.1, 0.01], "training.seed": [5, 7, 9]}
    JobQueue(any_database).submit_group(Sweep(spec=make_tiny_spec(analyses=ADVICE_ANALYSES), vary=vary))
    five, seven, nine, *others = query_column(any_database, "SELECT id FROM runs ORDER BY group_position")
    create_advised_run(
        any_database, training={"epochs": 1, "learning_rate": 0.1, "seed": 3}
    )  # the same spec, but outside the group
    variants = submit_variants(any_database, finish_run(any_database, seven))
    assert (variants.seeds, variants.parents) == ([7, 5, 9], [seven, five, nine])
    names = [get_run_state(any_database, item).name for item in variants.variants]
    assert [name.count("seed") for name in names] == [1, 1, 1]
    assert names[1] == names[0].replace("seed 7", "seed 5")
    assert get_family_ids(any_database, variants.variants[1]) == {five, seven, nine, *variants.variants}
    assert get_family_ids(any_database, others[0]) == set(others)


def test_cancelled_variant_is_replaced_and_family_survives_parent_deletion(database):
    first = submit_variants(database, run_id := create_advised_run(database), seeds=2)
    cancel_run(database, first.variants[0])
    second = submit_variants(database, run_id)
    assert (second.new_variants, second.variants[1]) == (1, first.variants[1])
    runs.delete_run(database, run_id)
    assert get_family_ids(database, second.variants[0]) == {
        first.parents[1],
        *first.variants,
        *second.variants,
    }


def test_orphaned_variant_is_linked_to_new_parent_without_retraining(any_database):
    first = submit_variants(any_database, run_id := create_advised_run(any_database), seeds=3)
    for variant in first.variants:
        finish_run(any_database, variant, 0.9)
    cancel_run(any_database, first.parents[1])
    runs.delete_run(any_database, first.parents[2])
    assert submit_variants(any_database, run_id, seeds=3, dry_run=True).new_variants == 0
    assert [get_run_state(any_database, item).parent_id for item in first.variants] == first.parents
    second = submit_variants(any_database, run_id, seeds=3)
    assert (second.variants, second.new_parents, second.new_variants) == (first.variants, 2, 0)
    for parent, accuracy in zip(second.parents[1:], (0.6, 0.7), strict=True):
        finish_run(any_database, parent, accuracy)
    JobQueue(any_database).retry_run(first.parents[1])  # older than its replacement, but has no variant
    assert submit_variants(any_database, run_id, seeds=3).parents == second.parents
    (verdict,) = load_family(any_database, run_id).verdicts
    assert [(pair.seed, pair.parent_accuracy) for pair in verdict.pairs] == [(0, 0.8), (1, 0.6), (2, 0.7)]


def test_run_trained_as_parent_is_reused_as_variant(database):
    (variant,) = submit_variants(
        database, run_id := create_advised_run(database), REMOVE_DOWNSAMPLING
    ).variants
    deeper = submit_variants(database, finish_run(database, variant), RAISE_RESOLUTION, seeds=2)
    wider = submit_variants(database, run_id, REMOVE_DOWNSAMPLING, seeds=2)
    assert (wider.variants, wider.new_parents, wider.new_variants) == (deeper.parents, 1, 0)
    verdicts = load_family(database, run_id).verdicts
    assert [(item.parents, item.variants) for item in verdicts] == [
        (wider.parents, wider.variants),
        (deeper.parents, deeper.variants),
    ]


def test_new_runs_require_the_advised_runs_data_fingerprint(database):
    variants = submit_variants(database, create_advised_run(database), seeds=2)
    for run_id in (variants.parents[1], variants.variants[1]):
        assert begin_attempt(database, run_id).fingerprint == SETUP_RECORD.setup.fingerprint


def test_family_exported_in_parts_is_reconnected(database, tmp_path):
    variants = submit_variants(database, create_advised_run(database), seeds=2)
    for run_id in (variants.parents[1], *variants.variants):
        finish_run(database, run_id)
    with open_database(tmp_path / "other") as other:
        for name, part in (("variants", variants.variants), ("parents", variants.parents)):
            exporter.export_runs(database, tmp_path / f"{name}.zip", part)
            import_archive(other, tmp_path / f"{name}.zip")
        assert load_family(other, variants.parents[0]) == load_family(database, variants.parents[0])
        assert submit_variants(other, variants.parents[0]).variants == variants.variants


def test_run_without_advice_is_rejected_with_reason(database):
    queued, unadvised = (JobQueue(database).submit_run(RunSpec(**make_tiny_spec())).id for _ in range(2))
    with database.begin_write() as session:
        external = external_runs.store_report(session, build_report()).id
    for run_id, reason in (
        (queued, "Wait for it"),
        (train_run(database, unadvised), "Add it"),
        (external, "elsewhere"),
    ):
        with pytest.raises(ConflictError, match=f"no advice to try.*{reason}"):
            submit_variants(database, run_id)
    with pytest.raises(ValidationError, match=f"Did you mean '{RAISE_RESOLUTION}'"):
        submit_variants(database, create_advised_run(database), "raise-resolutoin")
    assert query_column(database, "SELECT count(*) FROM runs") == [4]
