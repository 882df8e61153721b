"""Plans the runs that test an advice item: one parent and one variant per seed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count, islice

from sqlalchemy.orm import Session

from layerspectra.errors import format_unknown_name
from layerspectra.findings.seed_tests import strip_seed_suffix
from layerspectra.schemas.api import VariantResponse
from layerspectra.schemas.results import ACTIVE_STATUSES, Advice
from layerspectra.spec import RunSpec, raise_validation_error
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra_backend.store import families, measurements, runs
from layerspectra_backend.store.database import ConflictError
from layerspectra_backend.store.tables import RunRow


@dataclass
class VariantPlan:
    seeds: list[int]
    pairs: list[tuple[RunRow, RunRow]]  # parent and variant
    new_runs: list[RunRow]  # not stored yet

    def to_response(self, queued: bool) -> VariantResponse:
        def list_ids(index: int) -> list[str]:
            return [pair[index].id for pair in self.pairs if queued or pair[index] not in self.new_runs]

        new_variant_count = sum(variant in self.new_runs for _, variant in self.pairs)
        return VariantResponse(
            seeds=self.seeds,
            parents=list_ids(0),
            variants=list_ids(1),
            new_parents=len(self.new_runs) - new_variant_count,
            new_variants=new_variant_count,
        )


def get_advice(session: Session, run: RunRow, advice_id: str) -> Advice:
    error_prefix = f"Run {run.id} has no advice to try"
    if run.origin != "server":
        raise ConflictError(
            f"{error_prefix}: it is measured elsewhere ({run.origin}), and its model is not here."
        )
    if reason := runs.get_untrained_reason(run):
        raise ConflictError(f"{error_prefix}: {reason}")
    results = measurements.load_results(session, run)
    if not (advice_by_id := {advice.id: advice for advice in results.advice}):
        raise ConflictError(f"{error_prefix}. {results.advice_summary}")
    if advice_id not in advice_by_id:
        raise_validation_error({"advice": format_unknown_name("advice", advice_id, advice_by_id)})
    return advice_by_id[advice_id]


def plan_variants(
    session: Session, run: RunRow, advice: Advice, seed_count: int | None, owner: str | None
) -> VariantPlan:
    """Pair a parent and a variant for each seed, reusing runs that have not failed or been cancelled."""
    spec, family = RunSpec.model_validate(run.spec), families.list_family_runs(session, run)
    training_keys = {member.id: families.get_model_identity(member)[0] for member in family}
    usable_runs = [member for member in family if member.status in (*ACTIVE_STATUSES, "succeeded")]

    def group_by_seed(target_spec: RunSpec) -> dict[int, list[RunRow]]:
        runs_by_seed, training_key = (
            defaultdict[int, list[RunRow]](list),
            target_spec.get_training_identity()[0],
        )
        for member in sorted(usable_runs, key=lambda member: member is not run):
            if training_keys[member.id] == training_key:
                runs_by_seed[member.spec["training"]["seed"]].append(member)
        return runs_by_seed

    parents, variants = group_by_seed(spec), group_by_seed(advice.spec)
    parents[spec.training.seed] = parents[spec.training.seed] or [run]
    other_model_ids = {
        run_id for run_id, training_key in training_keys.items() if training_key != training_keys[run.id]
    }
    plan = VariantPlan(_select_seeds(spec, parents, seed_count), [], [])
    for seed in plan.seeds:
        # Reuse a run whose parent is lost, or that was created as a parent, but not another model's variant.
        variant = next((member for member in variants[seed] if member.parent_id not in other_model_ids), None)
        linked_parents = [member for member in parents[seed] if variant and member.id == variant.parent_id]
        if not (parent := next(iter(linked_parents or parents[seed]), None)):
            plan.new_runs.append(parent := runs.create_run_row(_copy_with_seed(spec, seed), owner=owner))
            parent.sibling_of = run.id
        if not variant:
            plan.new_runs.append(
                variant := runs.create_run_row(_copy_with_seed(advice.spec, seed), owner=owner)
            )
            variant.parent_id, variant.variant = parent.id, advice.kind
            # This link keeps the variant in the family if its parent is deleted.
            variant.sibling_of = plan.pairs[0][1].id if plan.pairs else None
        plan.pairs.append((parent, variant))
    return plan


def link_existing_variants(session: Session, plan: VariantPlan, advice: Advice) -> None:
    """Point each reused variant to its planned parent."""
    for parent, variant in plan.pairs:
        if variant.parent_id != parent.id:
            session.refresh(variant, with_for_update=True)  # its worker may be writing to it
            variant.parent_id, variant.variant = parent.id, advice.kind
            variant.revision += 1


def _select_seeds(spec: RunSpec, existing_seeds: Iterable[int], seed_count: int | None) -> list[int]:
    """Return the run's seed, then its siblings' seeds, then the smallest unused ones."""
    run_seed = spec.training.seed
    if _copy_with_seed(spec, int(not run_seed)).get_training_identity() == spec.get_training_identity():
        if seed_count not in (None, 1):
            raise_validation_error(
                {"seeds": "Must be 1: this run has no training, so every seed gives the same model."}
            )
        return [run_seed]
    family_seeds = [run_seed, *sorted(set(existing_seeds) - {run_seed})]
    unused_seeds = (seed for seed in count() if seed not in family_seeds)
    return list(islice(chain(family_seeds, unused_seeds), seed_count or len(family_seeds)))


def _copy_with_seed(spec: RunSpec, seed: int) -> RunSpec:
    if seed == spec.training.seed:
        return spec
    copy, suffix = spec.model_copy(deep=True), f", seed {seed}"
    copy.training.seed, copy.name = (
        seed,
        strip_seed_suffix(f"{spec.name}")[: MAX_NAME_LENGTH - len(suffix)] + suffix,
    )
    return copy
