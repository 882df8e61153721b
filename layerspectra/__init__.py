"""Per-layer measures of neural networks.

The exports are imported lazily, so that importing the package does not import torch.
"""

lazy from layerspectra.client import Client
lazy from layerspectra.engine.activation_requests import ActivationRequest
lazy from layerspectra.engine.analysis_loop import AnalysisRunner
lazy from layerspectra.engine.context import RunContext
lazy from layerspectra.errors import LayerSpectraError
lazy from layerspectra.graph.trace import receptive_fields
lazy from layerspectra.measures.cka import cka
lazy from layerspectra.measures.covariance import saturation
lazy from layerspectra.measures.probes import fit_probe
lazy from layerspectra.measures.singular_values import effective_dimension, singular_values
lazy from layerspectra.measures.spectral_metrics import entropy_rank, participation_ratio, power_law_slope
lazy from layerspectra.record import Artifact, MetricValue
lazy from layerspectra.schemas.results import Results
lazy from layerspectra.sdk.analyze import analyze
lazy from layerspectra.sdk.tracker import Tracker
lazy from layerspectra.spec import AnalysisSpec, RunSpec
lazy from layerspectra.spec.registry import Analysis, Capability, Metric

__all__ = [
    "ActivationRequest",
    "Analysis",
    "AnalysisRunner",
    "AnalysisSpec",
    "Artifact",
    "Capability",
    "Client",
    "LayerSpectraError",
    "Metric",
    "MetricValue",
    "Results",
    "RunContext",
    "RunSpec",
    "Tracker",
    "analyze",
    "cka",
    "effective_dimension",
    "entropy_rank",
    "fit_probe",
    "participation_ratio",
    "power_law_slope",
    "receptive_fields",
    "saturation",
    "singular_values",
]
