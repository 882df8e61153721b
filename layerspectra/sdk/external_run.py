"""The spec, the record and the reports of a run that is measured in a user's process."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any
from uuid import uuid4

import torch
from torch import nn

from layerspectra.client import Client
from layerspectra.engine.analysis_loop import require_installed
from layerspectra.engine.model_isolation import get_model_device, unwrap_model
from layerspectra.errors import LayerSpectraError
from layerspectra.findings.results_builder import build_results
from layerspectra.record import Origin, Record, Setup
from layerspectra.runtime.device import describe_device
from layerspectra.schemas.report import Report
from layerspectra.schemas.results import Results
from layerspectra.sdk.report_sender import ReportSender
from layerspectra.spec import MAX_RESOLUTION, AnalysesSpec, RunSpec
from layerspectra.spec.registry import Capability, list_analyses

type Analyses = AnalysesSpec | Mapping[str, Any]


def get_precision_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def create_initial_setup(model: nn.Module, precision: torch.dtype) -> Setup:
    """Return the fields of a setup that do not depend on the data."""
    return Setup(
        classes=[],
        device=describe_device(get_model_device(model)),
        precision=get_precision_name(precision),
        versions={package: version(package) for package in ("layerspectra", "torch")},
    )


class ExternalRun:
    """Accumulates the record of `analyze` or `Tracker`, and sends it to a server if one is connected."""

    def __init__(
        self,
        origin: Origin,
        model: nn.Module,
        name: str | None,
        data: str,
        analyses: Analyses | None,
        epochs: int,
    ) -> None:
        model_name = type(unwrap_model(model)).__name__
        request = analyses if isinstance(analyses, AnalysesSpec) else dict(analyses or {})
        self.spec = RunSpec.model_validate(
            {
                "name": name or f"{model_name} on {data}",
                "model": {"name": f"external:{model_name}"},
                "data": {"name": data},
                "training": {"epochs": epochs},
                "analyses": request,
            }
        ).model_copy(deep=True)
        sections = self.spec.analyses
        require_installed(sections, sections.enabled)
        for analysis in list_analyses(Capability.TRAINING_LOOP):
            if analysis.name in sections.enabled:
                raise LayerSpectraError(f"{analysis.name} is measured only in runs that a server trains.")
        self.requested_analyses = AnalysesSpec.model_validate(request).requested
        sections.projection.layers = sections.projection.layers or ["main"]
        # Here advice only measures latency, which would make the results of two equal calls differ.
        sections.advice.enabled = "advice" in self.requested_analyses
        self.record = Record()
        self._origin, self._key = origin, uuid4().hex
        self._sender: ReportSender | None = None
        self._is_finished = self._has_ended = False

    def connect(self, server: str | Client | None) -> None:
        if server is not None and self._sender is None:
            self._sender = ReportSender(server)

    def add_record(self, record: Record) -> None:
        """Merge `record` into a new object, because another thread may be sending the current one."""
        self.record = self.record.merge(record)

    def post_report(self, measured_analyses: AnalysesSpec, finished: bool = False) -> None:
        self._is_finished = finished
        if self._sender and self.record.structure:
            spec = self._build_reported_spec(measured_analyses)
            self._sender.post_report(
                Report(key=self._key, origin=self._origin, spec=spec, record=self.record, finished=finished)
            )

    def wait_for_delivery(self) -> None:
        """End the run after its last report. If that report was not `finished`, the run has failed."""
        self._has_ended = True
        if self._sender:
            self._sender.wait_for_delivery()

    def get_results(self, measured_analyses: AnalysesSpec) -> Results:
        spec = self._build_reported_spec(measured_analyses)
        results = build_results(self.record, spec)
        results.spec, results.origin = spec, self._origin
        results.id = self._sender.run_id if self._sender else None
        results.status = "succeeded" if self._is_finished else "failed" if self._has_ended else "running"
        if results.status == "failed":
            results.error = "An exception left the tracker's `with` block before the run finished."
        return results

    def _build_reported_spec(self, measured_analyses: AnalysesSpec) -> RunSpec:
        spec = self.spec.model_copy(update={"analyses": measured_analyses}).model_copy(deep=True)
        structure = self.record.structure
        if structure and len(structure.layers[0].shape) == 3 and structure.resolution <= MAX_RESOLUTION:
            spec.data.resolution = structure.resolution
        return spec
