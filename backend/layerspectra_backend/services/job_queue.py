"""The DBOS job queues, one per device kind, used through DBOS's public API only.

Every job is enqueued once, as a workflow with the job's ID. If that workflow is on the other queue or belongs
to a dead worker, an idle worker *offers* the job to its own queue, as a second workflow. Workflows are never
moved, because `resume_workflow` could take one from a worker that has just dequeued it. The workflow that
begins an attempt first runs the job, and the other does nothing (see `Attempt.begin_next`).

A worker listens to one queue only. DBOS limits concurrency and orders workflows per queue, so a busy worker
that listened to two would dequeue a second job and keep it from idle workers.
"""

from collections.abc import Sequence

from dbos import DBOSClient, EnqueueOptions
from sqlalchemy.orm import Session

from layerspectra.schemas.api import Group
from layerspectra_backend.services.job_submission import JobSubmitter
from layerspectra_backend.store import groups, queue_positions, workers
from layerspectra_backend.store.attempts import Attempt
from layerspectra_backend.store.database import Database
from layerspectra_backend.store.tables import JobRow
from layerspectra_backend.store.workers import DeviceKind

# Stored workflows carry these names. Changing one would orphan the queued jobs of an upgraded installation.
APPLICATION_NAME, APPLICATION_VERSION, WORKFLOW_NAME, STEP_NAME = "layerspectra", "1", "job", "supervise"
QUEUE_NAMES = {"cpu": "runs", "gpu": "gpu-runs"}
# DBOS dequeues lower values first. An offer is for the oldest job, so it precedes the rest of its queue.
OFFER_PRIORITY, JOB_PRIORITY = 1, 2


class JobQueue(JobSubmitter):
    """Submits jobs for workers to run, in the transaction that stores their rows."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._client = DBOSClient(
            system_database_engine=database.engine,
            application_name=APPLICATION_NAME,
            retry_connection_errors=False,
        )

    def cancel_group(self, group_id: str) -> Group:
        """Cancel the group's active runs and return its new state."""
        with self.database.begin_write() as session:
            queued_job_ids = groups.cancel_group_runs(session, group := groups.get_group(session, group_id))
            cancelled_group = groups.describe_group(session, group)
        # A worker would skip these workflows, but only one per poll, which would delay later runs.
        self._client.cancel_workflows(queued_job_ids)
        return cancelled_group

    def offer_oldest_job(self, kind: DeviceKind) -> None:
        """Ensure that the queue of an idle `kind` worker holds the oldest job that this worker may run.

        A job for either device is not offered to the CPU while a GPU worker is idle.
        """
        query = queue_positions.select_queued_jobs().add_columns(JobRow.attempt)
        with self.database.begin_read() as session:
            job = session.execute(query.where(JobRow.device.in_([kind, "either"])).limit(1)).first()
            if job is None:
                return
            if kind == "cpu" and job.device == "either":
                devices = workers.list_devices(self.database, session)
                if any(device.kind == "gpu" and not device.run_id for device in devices):
                    return
            registered_ids = workers.get_registered_worker_ids(session)
        # Concurrent offers share this ID, so DBOS stores one. An interrupted job needs a new ID.
        offer_id = f"{job.id}-{kind}-{job.attempt}"
        workflows = self._client.list_queued_workflows(
            workflow_ids=[job.id, offer_id], queue_name=QUEUE_NAMES[kind], load_input=False, load_output=False
        )
        # A dead worker's workflow does not count: newer jobs could start before DBOS recovers it.
        if not any(
            workflow.workflow_id == offer_id
            or workflow.status == "ENQUEUED"
            or workflow.executor_id in registered_ids
            for workflow in workflows
        ):
            with self.database.begin_write() as session:
                self._enqueue_workflow(session, job.id, kind, offer_id, OFFER_PRIORITY)

    def cancel_redundant_workflow(self, job_id: str, finished_workflow_id: str) -> None:
        """Cancel the job's original workflow if the job has ended under an offer."""
        if finished_workflow_id != job_id and not Attempt.is_pending(self.database, job_id):
            self._client.cancel_workflow(job_id)

    def find_dead_executors(self) -> list[str]:
        """Return the IDs of dead workers that still own a workflow, for `DBOS.recover_workflows`."""
        # A worker registers before it dequeues, so reading in this order never reports a new worker.
        workflows = self._client.list_workflows(status="PENDING", load_input=False, load_output=False)
        with self.database.begin_read() as session:
            registered_ids = workers.get_registered_worker_ids(session)
        return list({workflow.executor_id for workflow in workflows if workflow.executor_id} - registered_ids)

    def _dispatch(self, session: Session, jobs: Sequence[JobRow]) -> None:
        has_gpu_worker = any(device.kind == "gpu" for device in workers.list_devices(self.database, session))
        preferred_kind = "gpu" if has_gpu_worker else "cpu"
        for job in jobs:
            kind = preferred_kind if job.device == "either" else job.device
            self._enqueue_workflow(session, job.id, kind, job.id, JOB_PRIORITY)

    def _enqueue_workflow(
        self, session: Session, job_id: str, kind: str, workflow_id: str, priority: int
    ) -> None:
        options = EnqueueOptions(
            queue_name=QUEUE_NAMES[kind],
            workflow_name=WORKFLOW_NAME,
            workflow_id=workflow_id,
            app_version=APPLICATION_VERSION,
            priority=priority,
        )
        self._client.enqueue_in_transaction(session, options, job_id)
