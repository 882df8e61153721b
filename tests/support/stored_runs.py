"""Creating and reading runs directly in the store, without a server or a worker."""

from layerspectra.schemas.api import Run
from layerspectra_backend.store import families, measurements, run_queries, runs
from layerspectra_backend.store.attempts import Attempt
from layerspectra_backend.transfer import importer
from tests.support.installation import query_column
from tests.support.records import BASE_RECORDS


def begin_attempt(database, run_id):
    (job_id,) = query_column(database, f"SELECT job_id FROM runs WHERE id = '{run_id}'")
    return Attempt.begin_next(database, job_id)


def train_run(database, run_id, *records):
    """Finish a queued run with `BASE_RECORDS`, `records` and an empty weights file. Return its ID."""
    attempt = begin_attempt(database, run_id)
    for record in (*BASE_RECORDS, *records):
        attempt.save_message(record)
    attempt.set_status("succeeded")
    database.settings.get_run_directory(run_id).mkdir(parents=True)
    database.settings.get_weights_path(run_id).touch()
    return run_id


def cancel_run(database, run_id):
    with database.begin_write() as session:
        runs.cancel_run(session, run_id)


def get_run_state(database, run_id):
    with database.begin_read() as session:
        return Run.model_validate(runs.get_run(session, run_id))


def load_results(database, run_id):
    with database.begin_read() as session:
        return measurements.load_results(session, runs.get_run(session, run_id))


def load_family(database, run_id):
    with database.begin_read() as session:
        members = families.list_family_runs(session, runs.get_run(session, run_id))
        return families.evaluate_family(session, run_queries.describe_runs(session, members))


def import_archive(database, path):
    return importer.import_runs(database, path, lambda *_: None)
