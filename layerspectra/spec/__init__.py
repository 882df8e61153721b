"""Run specs and the analysis registry, from which the form, the API, the CLI and the docs are derived."""

from layerspectra.spec.analyses import (
    AnalysisSpec,
    Downsampling,
    EffectiveDimensionSpec,
    ProjectedLayers,
    ProjectionMethod,
    SaturationSpec,
    SimilaritySpec,
    Solver,
    Tap,
)
from layerspectra.spec.analyses_section import AnalysesSpec
from layerspectra.spec.base import RequestSchema, get_field_errors, parse_json, raise_validation_error
from layerspectra.spec.model import ModelSpec, get_model_title
from layerspectra.spec.run import MAX_RESOLUTION, RunSpec, get_spec_fields, iter_spec_fields
from layerspectra.spec.sweep import Sweep
from layerspectra.spec.training import TrainingSpec

__all__ = [
    "MAX_RESOLUTION",
    "AnalysesSpec",
    "AnalysisSpec",
    "Downsampling",
    "EffectiveDimensionSpec",
    "ModelSpec",
    "ProjectedLayers",
    "ProjectionMethod",
    "RequestSchema",
    "RunSpec",
    "SaturationSpec",
    "SimilaritySpec",
    "Solver",
    "Sweep",
    "Tap",
    "TrainingSpec",
    "get_field_errors",
    "get_model_title",
    "get_spec_fields",
    "iter_spec_fields",
    "parse_json",
    "raise_validation_error",
]
