"""Stored runs with advice, built from hand-written records without torch."""

from layerspectra.record import Record
from layerspectra.schemas.api import VariantRequest
from layerspectra.spec import RunSpec
from layerspectra_backend.services.job_queue import JobQueue
from layerspectra_backend.store.idempotency_keys import RequestContext
from tests.support.installation import make_tiny_spec
from tests.support.records import FIRST_RECORDS, LATENCY, LAYER_FIELDS, SETUP_RECORD
from tests.support.stored_runs import begin_attempt

ADVICE_ANALYSES = {"advice": {}, "similarity": {}}
RAISE_RESOLUTION, REMOVE_DOWNSAMPLING = "raise-resolution", "remove-downsampling"


def finish_run(database, run_id, accuracy=0.8, parameters=1000, error_messages=()):
    """Store results whose last two layers are past the border, so that both edits are advised."""
    fields = {"a": 1, "b": 40, "c": 50}
    layers = [
        LAYER_FIELDS | {"name": name, "input_field": {"kind": "local", "min": size, "max": size}}
        for name, size in fields.items()
    ]
    cost = {"parameters": 1000, "compute": 2**43, "layers_past_border": 0}
    record = Record(
        structure={"resolution": 32, "parameters": parameters, "sequential": True, "layers": layers},
        setup=SETUP_RECORD.setup,
        evaluation={"test_accuracy": accuracy},
        survey={
            "edits": [
                cost | {"kind": REMOVE_DOWNSAMPLING},
                cost | {"kind": RAISE_RESOLUTION, "resolution": 64},
            ],
            "latency": LATENCY,
            "problems": error_messages,
        },
        grams=[
            grams.model_copy(update={"layer": name})
            for grams, name in zip(FIRST_RECORDS["similarity"].grams, "ab", strict=True)
        ],
    )
    attempt = begin_attempt(database, run_id)
    attempt.save_message(record)
    attempt.set_status("succeeded")
    return run_id


def create_advised_run(database, owner=None, **overrides):
    spec = RunSpec(**make_tiny_spec(analyses=ADVICE_ANALYSES, **overrides))
    return finish_run(database, JobQueue(database).submit_run(spec, RequestContext(owner)).id)


def submit_variants(database, run_id, advice=RAISE_RESOLUTION, **options):
    return JobQueue(database).submit_variants(
        run_id, VariantRequest(advice=advice, **options), RequestContext("member-2")
    )
