"""Declarations of the built-in analyses and their metrics."""

from math import inf
from typing import Any

from layerspectra.spec import analyses as settings
from layerspectra.spec.declarations import Analysis, Capability, Metric

SATURATION = Analysis(
    name="saturation",
    title="Saturation",
    spec_type=settings.SaturationSpec,
    runner="layerspectra.analyses.saturation:SaturationRunner",
    metrics=(
        Metric(
            "saturation",
            "Saturation",
            "The fraction of a layer's width that holds nearly all of its variance.",
            bounds=(0, 1),
            short_title="Sat.",
            spectral=True,
        ),
        Metric(
            "participation_ratio",
            "Participation ratio",
            "The number of directions that carry a layer's variance: the squared sum of its eigenvalues, "
            "divided by the sum of their squares.",
            bounds=(0, inf),
            number_format=".1f",
            short_title="Part. ratio",
            spectral=True,
        ),
        Metric(
            "entropy_rank",
            "Entropy rank",
            "The exponential of the entropy of a layer's eigenvalues (not its singular values), normalized "
            "to sum to 1.",
            bounds=(0, inf),
            number_format=".1f",
            spectral=True,
        ),
        Metric(
            "power_law_slope",
            "Power-law slope",
            "The slope of log eigenvalue on log rank, over the directions that hold 99.9% of the variance. "
            "The lower it is, the faster the spectrum falls.",
            number_format=".2f",
            short_title="Slope",
            spectral=True,
        ),
    ),
    enabled_by_default=True,
    record_fields=("evaluation", "saturations", "pictures"),
    phase="Frozen pass",
    order=0,
)
EFFECTIVE_DIMENSION = Analysis(
    name="effective_dimension",
    title="Effective dimension",
    spec_type=settings.EffectiveDimensionSpec,
    runner="layerspectra.analyses.class_spectra:ClassSpectraRunner",
    metrics=(
        Metric(
            "effective_dimension",
            "Effective dimension",
            "The number of directions that the images of one class spread over, averaged over classes. At 1 "
            "they all point the same way.",
            bounds=(1, inf),
            number_format=".2f",
            short_title="Eff. dim.",
            address_key="dimension",
        ),
        Metric(
            "centered_effective_dimension",
            "Centered effective dimension",
            "Effective dimension after each class's mean is subtracted.",
            bounds=(1, inf),
            number_format=".2f",
            short_title="Centered",
            address_key="dimension",  # a view's `centered` option selects it
        ),
    ),
    requires=frozenset({Capability.CLASS_LABELS}),
    enabled_by_default=True,
    record_fields=("class_spectra",),
    phase="Class spectra",
    order=10,
)
PROBES = Analysis(
    name="probes",
    title="Probes",
    spec_type=settings.ProbeSpec,
    runner="layerspectra.analyses.probes:ProbeRunner",
    metrics=(
        Metric(
            "probe_accuracy",
            "Probe accuracy",
            "The test accuracy of a linear classifier on the layer's output. Where it levels off, later "
            "layers add nothing that a linear readout can use.",
            bounds=(0, 1),
            number_format=".1%",
            short_title="Probe",
            address_key="probes",
        ),
    ),
    requires=frozenset({Capability.CLASS_LABELS}),
    enabled_by_default=True,
    record_fields=("probes",),
    order=20,
)
SIMILARITY = Analysis(
    name="similarity",
    title="Layer similarity",
    spec_type=settings.SimilaritySpec,
    runner="layerspectra.analyses.similarity:SimilarityRunner",
    enabled_by_default=True,
    record_fields=("grams",),
    order=30,
    best_effort=True,
)
ADVICE = Analysis(
    name="advice",
    title="Advice",
    spec_type=settings.AdviceSpec,
    runner="layerspectra.analyses.advice:AdviceRunner",
    enabled_by_default=True,
    record_fields=("survey",),
    order=80,
)
PROJECTION = Analysis(
    name="projection",
    title="Projection",
    spec_type=settings.ProjectionSpec,
    runner="layerspectra.analyses.projection:ProjectionRunner",
    requires=frozenset({Capability.LOSS}),
    record_fields=("projections", "pictures"),
    order=40,
)
PROBE_ABLATION = Analysis(
    name="probe_ablation",
    title="Probe ablation",
    spec_type=settings.ProbeAblationSpec,
    runner="layerspectra.analyses.probes:ProbeAblationRunner",
    requires=frozenset({Capability.CLASS_LABELS, Capability.FEATURE_MAPS}),
    record_fields=("ablated_probes",),
    order=60,
)
EMBEDDING = Analysis(
    name="embedding",
    title="t-SNE",
    spec_type=settings.EmbeddingSpec,
    runner="layerspectra.analyses.embedding:EmbeddingRunner",
    requires=frozenset({Capability.CLASS_LABELS}),
    record_fields=("embeddings",),
    order=50,
)
DIMENSION_BY_EPOCH = Analysis(
    name="dimension_by_epoch",
    title="Effective dimension by epoch",
    spec_type=settings.DimensionByEpochSpec,
    runner="layerspectra.analyses.class_spectra:EpochDimensionRunner",
    requires=frozenset({Capability.CLASS_LABELS, Capability.TRAINING_LOOP}),
    record_fields=("epoch_dimensions",),
)
TAPS = Analysis(
    name="taps",
    title="Additional taps",
    spec_type=settings.TapsSpec,
    runner="layerspectra.analyses.extra_taps:ExtraTapsRunner",
    requires=frozenset({Capability.CLASS_LABELS}),
    record_fields=("tap_spectra", "tap_probes"),
    order=70,
)

BUILTIN_ANALYSES: tuple[Analysis[Any], ...] = (
    SATURATION,
    EFFECTIVE_DIMENSION,
    PROBES,
    SIMILARITY,
    ADVICE,
    PROJECTION,
    PROBE_ABLATION,
    EMBEDDING,
    DIMENSION_BY_EPOCH,
    TAPS,
)
# In the order of the comparison's panels.
BUILTIN_METRICS = (*SATURATION.metrics, *PROBES.metrics, *EFFECTIVE_DIMENSION.metrics)
