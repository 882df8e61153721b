"""The demo: a sequential, a residual and a fully connected network on digits, which needs no download."""

from layerspectra.schemas.api import RunQuery
from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store import run_queries
from layerspectra_backend.store.database import Database

DEMO_MODELS = ("vgg16", "resnet18", "mlp12")
DEMO_SETTINGS = {
    "data": {"name": "digits"},
    "training": {"epochs": 15, "batch_size": 64, "schedule": "cosine"},
}


def queue_demo_runs(database: Database) -> list[str]:
    """Queue the demo runs if the database has no runs, and return their IDs."""
    with database.begin_read() as session:
        if run_queries.list_runs(session, RunQuery(limit=1)):
            return []
    queue = JobQueue(database)
    specs = [{"model": {"name": name, "width_divisor": 4}} | DEMO_SETTINGS for name in DEMO_MODELS]
    return [queue.submit_run(RunSpec.model_validate(spec)).id for spec in specs]
