"""Validates requests for training or analyses, and stores their runs and jobs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from pydantic import ValidationError
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.record import Checkpoint
from layerspectra.schemas.api import Group, Run, VariantRequest, VariantResponse
from layerspectra.schemas.results import ACTIVE_STATUSES
from layerspectra.spec import AnalysesSpec, RunSpec, Sweep, get_field_errors, raise_validation_error
from layerspectra.spec.base import MAX_NAME_LENGTH
from layerspectra.subprocesses.inspector import validate_models
from layerspectra_backend.services import variant_planning
from layerspectra_backend.settings import Settings
from layerspectra_backend.store import checkpoints, families, groups, run_queries, runs
from layerspectra_backend.store.database import ConflictError, Database
from layerspectra_backend.store.idempotency_keys import ANONYMOUS_CONTEXT, RequestContext
from layerspectra_backend.store.tables import GroupRow, JobRow, RunRow

CLONE_HINT = "Clone it and set `training.epochs` instead."


class JobSubmitter(ABC):
    """Base of the queue and the foreground runner. Each request stores all its runs and jobs or none."""

    def __init__(self, database: Database, command_id: str | None = None) -> None:
        self.database, self.command_id = database, command_id

    @abstractmethod
    def _dispatch(self, session: Session, jobs: Sequence[JobRow]) -> None:
        """Schedule `jobs` in this order, within the transaction that stores them."""

    def submit_run(self, spec: RunSpec, context: RequestContext = ANONYMOUS_CONTEXT) -> Run:
        spec = self._resolve_spec(spec)
        with self.database.begin_write() as session:
            run = runs.create_run_row(spec, owner=context.owner)
            self._store_jobs(session, [self._create_job(run)])
            return context.store_response(session, run_queries.describe_run(session, run))

    def submit_group(self, sweep: Sweep, context: RequestContext = ANONYMOUS_CONTEXT) -> Group:
        specs = _resolve_sweep(sweep, self.database.settings)
        group = GroupRow(
            id=runs.generate_id(),
            name=sweep.get_group_name(specs),
            sweep=sweep.model_dump(mode="json"),
            owner=context.owner,
        )
        jobs = [
            self._create_job(runs.create_run_row(spec, group.id, position, context.owner))
            for position, spec in enumerate(specs)
        ]
        with self.database.begin_write() as session:
            session.add(group)
            session.flush()
            self._store_jobs(session, jobs)
            return context.store_response(session, groups.describe_group(session, group))

    def retry_run(
        self, run_id: str, restart: bool = False, context: RequestContext = ANONYMOUS_CONTEXT
    ) -> Run:
        """Queue a new job for a failed or cancelled run. The new job ID fences off the old supervisor."""
        with self.database.begin_read() as session:
            run = _lock_retriable_run(session, run_id)
            spec, resumes = RunSpec.model_validate(run.spec), bool(run.checkpoint) and not restart
        # A job that cannot run would delete the stored results and then fail.
        self._require_runnable(spec, f"Run {run_id} cannot be retried.", resumes)
        with self.database.begin_write() as session:
            run = _lock_retriable_run(session, run_id)
            run.checkpoint = None if restart else run.checkpoint
            runs.set_status(run, "queued")
            self._store_jobs(session, [self._create_job(run)])
            return context.store_response(session, run_queries.describe_run(session, run))

    def extend_run(self, run_id: str, epochs: int, context: RequestContext = ANONYMOUS_CONTEXT) -> Run:
        """Queue a new run that resumes from this run's last epoch. This run is not modified."""
        settings = self.database.settings
        with self.database.begin_read() as session:
            checkpoint = _get_final_checkpoint(parent := runs.get_run(session, run_id))
            spec = RunSpec.model_validate(parent.spec).with_extra_epochs(epochs)
        self._require_runnable(spec, f"Run {run_id} cannot be extended.", resumes=True)
        suffix = f", {spec.training.epochs:,} epochs"
        spec.name = re.sub(r", [\d,]+ epochs$", "", parent.name)[: MAX_NAME_LENGTH - len(suffix)] + suffix
        run = runs.create_run_row(spec, owner=context.owner)
        if not (checkpoint_path := settings.get_run_directory(run_id) / f"{checkpoint.file}").exists():
            raise ConflictError(
                f"Run {run_id} cannot be extended: its checkpoint file is missing. {CLONE_HINT}"
            )
        checkpoints.link_checkpoint_file(checkpoint_path, settings.get_run_directory(new_id := run.id))
        try:
            with self.database.begin_write() as session:
                locked_parent = runs.get_run(session, run_id, lock=True)
                if locked_parent.spec["analyses"] != parent.spec["analyses"]:
                    raise ConflictError(f"The analyses of run {run_id} changed during the request. Retry it.")
                checkpoints.copy_parent_rows(session, run, locked_parent, checkpoint)
                self._store_jobs(session, [self._create_job(run)])
                return context.store_response(session, run_queries.describe_run(session, run))
        except LayerSpectraError, IntegrityError:  # after any other error, the commit may have succeeded
            runs.delete_run_files(self.database, new_id)
            raise

    def submit_variants(
        self, run_id: str, request: VariantRequest, context: RequestContext = ANONYMOUS_CONTEXT
    ) -> VariantResponse:
        """Queue the parents and variants that are missing to test one advice item on `request.seeds`."""
        with self.database.begin_read() as session:
            run = runs.get_run(session, run_id)
            advice = variant_planning.get_advice(session, run, request.advice)
            plan = variant_planning.plan_variants(session, run, advice, request.seeds, context.owner)
        if request.dry_run:
            return plan.to_response(queued=False)
        if plan.new_runs:
            self._require_runnable(advice.spec, f"The advice of run {run_id} cannot be tried.", resumes=False)
        with self.database.begin_write() as session:
            # Locking the family's oldest run serializes requests, so each sees what the previous one queued.
            oldest_run = families.list_family_runs(session, runs.get_run(session, run_id))[0]
            runs.get_run(session, oldest_run.id, lock=True)
            session.expire_all()
            run = runs.get_run(session, run_id)
            plan = variant_planning.plan_variants(session, run, advice, request.seeds, context.owner)
            variant_planning.link_existing_variants(session, plan, advice)
            self._store_jobs(session, [self._create_job(new_run) for new_run in plan.new_runs])
            return context.store_response(session, plan.to_response(queued=True))

    def add_analyses(
        self, run_id: str, analyses: AnalysesSpec, replace: bool, context: RequestContext = ANONYMOUS_CONTEXT
    ) -> Run:
        with self.database.begin_write() as session:
            hint = "This server has neither its model nor its data: call `layerspectra.analyze` on them."
            run = runs.lock_server_run(session, run_id, f"analyses cannot be added to it. {hint}")
            if run.status != "succeeded":
                hint = "Wait for it to end." if run.status in ACTIVE_STATUSES else "It must have succeeded."
                state = f"adding {', '.join(run.adding)}" if run.adding else run.status
                raise ConflictError(f"Cannot add analyses to run {run.id}: it is {state}. {hint}")
            self._store_analysis_jobs(session, [run], analyses, replace)
            return context.store_response(session, run_queries.describe_run(session, run))

    def add_group_analyses(
        self,
        group_id: str,
        analyses: AnalysesSpec,
        replace: bool,
        context: RequestContext = ANONYMOUS_CONTEXT,
    ) -> Group:
        with self.database.begin_write() as session:
            group = groups.get_group(session, group_id)
            group_runs = groups.list_group_runs(session, group, lock=True)
            if not (succeeded_runs := [run for run in group_runs if run.status == "succeeded"]):
                raise ConflictError(f"Group {group.id} has no succeeded run to add an analysis to.")
            # Skipping runs that have the analyses lets a partly completed request be repeated.
            incomplete_runs = [
                run
                for run in succeeded_runs
                if replace or not RunSpec.model_validate(run.spec).analyses.satisfies(analyses)
            ]
            self._store_analysis_jobs(session, incomplete_runs or succeeded_runs, analyses, replace)
            return context.store_response(session, groups.describe_group(session, group))

    def _resolve_spec(self, spec: RunSpec) -> RunSpec:
        settings = self.database.settings
        datasets = settings.dataset_registry.list_datasets()
        return validate_models([spec.resolve_defaults(datasets)], settings.model_store, datasets)[0]

    def _require_runnable(self, spec: RunSpec, error_prefix: str, resumes: bool) -> None:
        """Raise `ConflictError` if a stored spec's model, weights or dataset no longer exists."""
        if resumes:  # the checkpoint replaces the initial weights
            spec = spec.model_copy(update={"model": spec.model.model_copy(update={"weights": None})})
        try:
            self._resolve_spec(spec)
        except ValidationError as error:
            messages = get_field_errors(error.errors()).values()
            raise ConflictError(" ".join([error_prefix, *messages])) from error

    def _store_analysis_jobs(
        self, session: Session, target_runs: Sequence[RunRow], analyses: AnalysesSpec, replace: bool
    ) -> None:
        settings, jobs = self.database.settings, []
        datasets = settings.dataset_registry.list_datasets()
        for run in target_runs:
            if not settings.get_weights_path(run.id).exists():
                raise ConflictError(f"Cannot add analyses to run {run.id}: its weights file is missing.")
            try:
                spec = RunSpec.model_validate(run.spec).with_analyses(analyses, replace, datasets)
            except ValidationError as error:
                prefix = f"{run.name} (run {run.id}): " if len(target_runs) > 1 else ""
                field_errors = get_field_errors(error.errors())
                raise_validation_error({path: prefix + message for path, message in field_errors.items()})
            run.adding = spec.list_added_analyses(analyses)
            runs.set_status(run, "queued")
            jobs.append(self._create_job(run, spec))
        self._store_jobs(session, jobs)

    def _create_job(self, run: RunRow, new_spec: RunSpec | None = None) -> JobRow:
        """Create the run's pending job: training, or with `new_spec` added analyses on any device."""
        run.job_id = runs.generate_id()
        spec = new_spec and new_spec.model_dump(mode="json")
        device = "either" if new_spec else run.spec["training"]["device"]
        return JobRow(id=run.job_id, run=run, command_id=self.command_id, spec=spec, device=device)

    def _store_jobs(self, session: Session, jobs: Sequence[JobRow]) -> None:
        session.add_all(jobs)
        session.flush()
        self._dispatch(session, jobs)


def _lock_retriable_run(session: Session, run_id: str) -> RunRow:
    run = runs.lock_server_run(session, run_id, "it cannot be retried here. Run its script again.")
    if run.status not in ("failed", "cancelled"):
        state = f"is {run.status}" if run.status in ACTIVE_STATUSES else "has succeeded"
        raise ConflictError(f"Run {run.id} {state}. Only a failed or cancelled run can be retried.")
    return run


def _get_final_checkpoint(run: RunRow) -> Checkpoint:
    if run.origin != "server":
        reason = f"it was trained elsewhere ({run.origin})."
    elif untrained_reason := runs.get_untrained_reason(run):
        reason = untrained_reason
    elif run.checkpoint is None:
        reason = f"it has no checkpoint. {CLONE_HINT}"
    else:
        return Checkpoint.model_validate(run.checkpoint)
    raise ConflictError(f"Run {run.id} cannot be extended: {reason}")


def _resolve_sweep(sweep: Sweep, settings: Settings) -> list[RunSpec]:
    """Expand and validate the sweep. An error's path starts at the part of the sweep that set the value."""
    specs = sweep.expand_specs(datasets := settings.dataset_registry.list_datasets())
    try:
        return validate_models(specs, settings.model_store, datasets)
    except ValidationError as error:
        sources = {path: "per_model" for overrides in sweep.per_model.values() for path in overrides}
        sources |= dict.fromkeys(sweep.vary, "vary")
        field_errors = get_field_errors(error.errors())
        raise_validation_error(
            {f"{sources.get(path, 'spec')}.{path}": message for path, message in field_errors.items()}
        )
