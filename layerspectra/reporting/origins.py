"""Labels and reporting rules for runs that were measured outside the server."""

from typing import Any

from layerspectra.findings.notes import is_imported_log
from layerspectra.record import Origin
from layerspectra.schemas.results import Results
from layerspectra.spec import RunSpec

ORIGIN_LABELS: dict[Origin, str] = {
    "server": "",
    "analyzed": "analyzed",
    "tracked": "tracked",
    "imported": "imported",
}
ORIGIN_DESCRIPTIONS: dict[Origin, str] = {
    "analyzed": "Measured by analyze() in an external script",
    "tracked": "Measured by a Tracker in an external training loop",
    "imported": "Imported from a delve log",
}
CANNOT_CLONE_MESSAGE = "This run was measured elsewhere. The server has no model or training spec to clone."
DELVE_COUNT_LABEL = "delve's count"


def has_uncorrected_delve_count(results: Results) -> bool:
    """Return whether a layer of an imported log has no width, so its saturation is one direction too low."""
    return is_imported_log(results) and any(layer.width is None for layer in results.layers)


def dump_reported_spec(spec: RunSpec, origin: Origin) -> dict[str, Any]:
    """Serialize `spec` to JSON values, omitting the analysis defaults that an imported log did not report."""
    document = spec.model_dump(mode="json")
    if origin == "imported":
        document["analyses"] = {"saturation": {"delta": spec.analyses.saturation.delta}}
    return document
