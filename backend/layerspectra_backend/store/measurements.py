"""Conversion between a run's `Record` and its rows."""

from collections.abc import Collection, Iterable, Sequence

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.results_builder import build_results
from layerspectra.findings.taps import select_tap
from layerspectra.record import Artifact, Embedding, Evaluation, GramMatrices, ImageStrip, Record
from layerspectra.schemas.api import Confusion
from layerspectra.schemas.report import drop_epoch_saturations
from layerspectra.schemas.results import Results
from layerspectra.schemas.similarity import Similarity
from layerspectra.spec import RunSpec, Tap
from layerspectra.spec.registry import list_analyses
from layerspectra.stats.cka import compute_similarity
from layerspectra.stats.spectral_metrics import compute_spectral_metrics
from layerspectra_backend.store import spectra
from layerspectra_backend.store.database import ConflictError, NotFoundError
from layerspectra_backend.store.tables import (
    AblatedProbeRow,
    AdviceInputsRow,
    ArtifactRow,
    Base,
    ClassRow,
    EmbeddingRow,
    EpochDimensionRow,
    EpochRow,
    GramsRow,
    LayerMetricRow,
    LayerRow,
    PictureRow,
    ProbeRow,
    ProjectionRow,
    RunRow,
    SaturationRow,
    SpectrumRow,
    TapClassRow,
    TapProbeRow,
)

# The `Record` lists whose items map to rows field by field.
PLAIN_TABLES: dict[str, type[Base]] = {
    "epochs": EpochRow,
    "probes": ProbeRow,
    "epoch_dimensions": EpochDimensionRow,
    "ablated_probes": AblatedProbeRow,
    "projections": ProjectionRow,
    "pictures": PictureRow,
    "embeddings": EmbeddingRow,
    "tap_probes": TapProbeRow,
    "grams": GramsRow,
    "layer_metrics": LayerMetricRow,
}
# The table of every `Record` field that is not stored in the run's own row.
TABLES_BY_FIELD: dict[str, type[Base]] = PLAIN_TABLES | {
    "structure": LayerRow,
    "saturations": SaturationRow,
    "class_spectra": ClassRow,
    "tap_spectra": TapClassRow,
    "survey": AdviceInputsRow,
    "artifacts": ArtifactRow,
}
SPECTRUM_TABLES = (SaturationRow, ClassRow, TapClassRow)
# Tables that any analysis may write. Each row names its analysis.
GENERIC_TABLES = (LayerMetricRow, ArtifactRow)
# Selects an analysis's rows in a table that it shares with training or with another analysis.
SHARED_TABLE_FILTERS: dict[tuple[str, type[Base]], list[ColumnElement[bool]]] = {
    ("saturation", SaturationRow): [SaturationRow.frozen.is_(True)],
    ("saturation", PictureRow): [PictureRow.kind != "projected"],
    ("projection", PictureRow): [PictureRow.kind == "projected"],
}


def append_record(session: Session, run: RunRow, record: Record) -> None:
    _insert_record(session, run, record)
    has_frozen_pass = any(saturation.frozen for saturation in record.saturations)
    if record.structure or record.evaluation or has_frozen_pass or record.class_spectra or record.probes:
        update_summary_columns(session, run)
    run.revision += 1


def overwrite_record(session: Session, run: RunRow, record: Record, reused_epochs: int = 0) -> None:
    """Replace the run's measurements with `record`, whose first `reused_epochs` epochs are already stored."""
    delete_measurements(session, run, reused_epochs)
    new_epochs = [epoch for epoch in record.epochs if epoch.epoch > reused_epochs]
    new_record = drop_epoch_saturations(record, reused_epochs).model_copy(update={"epochs": new_epochs})
    _insert_record(session, run, new_record)
    update_summary_columns(session, run)
    results = build_results(record)  # without a frozen pass, it has the last epoch's scores
    for score in Evaluation.model_fields:
        setattr(run, score, getattr(results, score))


def delete_measurements(session: Session, run: RunRow, reused_epochs: int = 0) -> None:
    """Delete all of the run's measurements except those of its first `reused_epochs` epochs."""
    filters: dict[type[Base], list[ColumnElement[bool]]] = {}
    if reused_epochs:
        filters[EpochRow] = [EpochRow.epoch > reused_epochs]
        filters[SaturationRow] = [SaturationRow.frozen | (SaturationRow.epoch > reused_epochs)]
    for table in TABLES_BY_FIELD.values():
        session.execute(delete(table).filter_by(run_id=run.id).where(*filters.get(table, [])))
    _delete_unused_spectra(session, run)
    run.setup = run.parameters = run.sequential = run.checkpoint = None
    set_evaluation(run, None)
    update_summary_columns(session, run)


def delete_analyses(session: Session, run: RunRow, names: Collection[str]) -> None:
    """Delete the results of the named analyses. A name may belong to a plug-in that is not installed."""
    for table in GENERIC_TABLES:
        session.execute(delete(table).filter_by(run_id=run.id).where(table.analysis.in_(names)))
    for analysis in (analysis for analysis in list_analyses() if analysis.name in names):
        for field_table in filter(None, map(TABLES_BY_FIELD.get, analysis.record_fields)):
            filters = SHARED_TABLE_FILTERS.get((analysis.name, field_table), [])
            session.execute(delete(field_table).filter_by(run_id=run.id).where(*filters))
    _delete_unused_spectra(session, run)


def delete_incomplete_analyses(session: Session, run: RunRow, completed_names: Iterable[str]) -> None:
    """Delete the results of every post-training analysis that is not in `completed_names`."""
    training_names = {analysis.name for analysis in list_analyses() if not analysis.addable}
    delete_analyses(session, run, run.spec["analyses"].keys() - training_names - set(completed_names))


def replace_analyses(session: Session, run: RunRow, spec: RunSpec, records: Sequence[Record]) -> None:
    """Replace the results of the analyses in `run.adding` with `records`, and the run's spec with `spec`."""
    delete_analyses(session, run, run.adding)
    if (delta := spec.analyses.saturation.delta) != run.spec["analyses"]["saturation"]["delta"]:
        spectra.recompute_epoch_saturations(session, run, delta)
    run.spec = spec.model_dump(mode="json") | {"name": run.name}  # it may have been renamed during the job
    for record in records:
        _insert_record(session, run, record)
    update_summary_columns(session, run)


def set_evaluation(run: RunRow, evaluation: Evaluation | None) -> None:
    run.evaluated = evaluation is not None
    for score in Evaluation.model_fields:
        setattr(run, score, evaluation and getattr(evaluation, score))


def update_summary_columns(session: Session, run: RunRow) -> None:
    """Copy the findings of the results document to the denormalized columns of `runs` and `layers`."""
    results = build_results(_load_record(session, run, summary_only=True))
    tail, drop_off = results.tail, results.drop_off
    run.border_layer, run.compute, run.tail_share = results.border_layer, results.compute, results.tail_share
    run.tail_first_layer, run.tail_last_layer = (tail.first_layer, tail.last_layer) if tail else (None, None)
    run.tail_source, run.tail_kind = (tail.source, tail.kind) if tail else (None, None)
    run.peak_layer, run.drop_off = (drop_off.peak_layer, drop_off.slope) if drop_off else (None, None)
    layers = {layer.name: layer for layer in results.layers}
    for row in session.scalars(select(LayerRow).filter_by(run_id=run.id)):
        layer = layers[row.name]
        row.receptive_field_min = layer.receptive_field.min
        row.receptive_field_max = layer.receptive_field.max
        row.past_border, row.saturation = layer.past_border, layer.saturation
        row.effective_dimension, row.probe_accuracy = layer.effective_dimension, layer.probe_accuracy


def load_results(
    session: Session, run: RunRow, tap: Tap | None = None, redacted_error: str | None = None
) -> Results:
    """Build the results document. `redacted_error` replaces the errors that `advice_summary` would quote."""
    spec, record = RunSpec.model_validate(run.spec), _load_record(session, run, tap=tap)
    if redacted_error and (survey := record.survey):
        survey.problems = [f"{message.partition(':')[0]}. {redacted_error}" for message in survey.problems]
    results = build_results(record, spec)
    if tap:  # advice IDs must match what the variants route would queue, so advice ignores the tap
        advice = {key: getattr(results, key) for key in ("advice", "advice_summary")}
        results = build_results(select_tap(record, spec.analyses, tap), spec).model_copy(update=advice)
    state = {key: getattr(run, key) for key in ("id", "status", "origin", "error")}
    return Results.model_validate(dict(results) | state | {"spec": spec})


def load_summary(session: Session, run: RunRow) -> Results:
    """Return a results document with only the scores and costs, without reading any layer."""
    latency = session.scalar(select(AdviceInputsRow.facts["latency"]).filter_by(run_id=run.id))
    columns = ("id", "status", "origin", "setup", "parameters", "compute", *Evaluation.model_fields)
    return Results.model_validate({key: getattr(run, key) for key in columns} | {"latency": latency})


def load_confusion(session: Session, run: RunRow, layer: str, tap: Tap | None) -> Confusion | None:
    # An imported log has no `layers` rows.
    logged_layer = select(SaturationRow.layer).filter_by(run_id=run.id, layer=layer).limit(1)
    if session.get(LayerRow, (run.id, layer)) is None and session.scalar(logged_layer) is None:
        raise NotFoundError(f"Run {run.id} has no layer {layer!r}.")
    is_primary_tap = tap in (None, run.spec["analyses"]["probes"]["tap"])
    query = select(ProbeRow.confusion) if is_primary_tap else select(TapProbeRow.confusion).filter_by(tap=tap)
    cells = session.scalar(query.filter_by(run_id=run.id, layer=layer))
    return Confusion(classes=run.setup["classes"], cells=cells) if cells and run.setup else None


def load_embeddings(session: Session, run: RunRow) -> list[Embedding]:
    same_layer = (LayerRow.run_id == EmbeddingRow.run_id) & (LayerRow.name == EmbeddingRow.layer)
    query = select(EmbeddingRow).filter_by(run_id=run.id).join(LayerRow, same_layer)
    return [Embedding.model_validate(row) for row in session.scalars(query.order_by(LayerRow.position))]


def load_pictures(session: Session, run: RunRow) -> list[ImageStrip]:
    query = select(PictureRow).filter_by(run_id=run.id).order_by(PictureRow.id)
    return [ImageStrip.model_validate(row) for row in session.scalars(query)]


def load_grams(session: Session, run: RunRow) -> list[GramMatrices]:
    query = select(*GramsRow.__table__.columns).filter_by(run_id=run.id).order_by(GramsRow.id)
    return [GramMatrices.model_validate(row) for row in session.execute(query)]


def load_artifacts(session: Session, run: RunRow) -> list[Artifact]:
    query = select(*ArtifactRow.__table__.columns).filter_by(run_id=run.id).order_by(ArtifactRow.id)
    return [
        Artifact.model_validate(dict(row) | {"values": spectra.decode_values(row["data"])})
        for row in session.execute(query).mappings()
    ]


def load_similarity(session: Session, run: RunRow, other: RunRow) -> Similarity:
    grams = load_grams(session, run)
    other_grams = grams if other is run else load_grams(session, other)
    try:
        return compute_similarity(grams, other_grams, (run.name, other.name))
    except LayerSpectraError as error:
        raise ConflictError(str(error)) from error


def _delete_unused_spectra(session: Session, run: RunRow) -> None:
    used_ids = [select(table.spectrum_id).filter_by(run_id=run.id) for table in SPECTRUM_TABLES]
    session.execute(delete(SpectrumRow).filter_by(run_id=run.id).where(*map(SpectrumRow.id.not_in, used_ids)))


def _insert_record(session: Session, run: RunRow, record: Record) -> None:
    if structure := record.structure:
        run.parameters, run.sequential = structure.parameters, structure.sequential
        for position, layer in enumerate(structure.layers):
            session.add(LayerRow(run_id=run.id, position=position, **layer.model_dump()))
    if record.setup:
        run.setup = record.setup.model_dump()
    if record.evaluation:
        set_evaluation(run, record.evaluation)
    if survey := record.survey:
        facts, seconds = survey.model_dump(mode="json"), survey.latency and survey.latency.seconds
        session.add(AdviceInputsRow(run_id=run.id, facts=facts, latency_seconds=seconds))
    for field, table in PLAIN_TABLES.items():
        session.add_all(table(run_id=run.id, **item.model_dump()) for item in getattr(record, field))
    for saturation in record.saturations:
        columns = saturation.model_dump(exclude={"spectrum"})
        columns.update(compute_spectral_metrics(saturation.spectrum).items())
        spectrum = spectra.create_spectrum_row(run, saturation.spectrum)
        session.add(SaturationRow(run_id=run.id, eigenvalues=spectrum, **columns))
    for table, class_spectra in ((ClassRow, record.class_spectra), (TapClassRow, record.tap_spectra)):
        for class_spectrum in class_spectra:
            columns = class_spectrum.model_dump(exclude={"spectrum"})
            spectrum = spectra.create_spectrum_row(run, class_spectrum.spectrum)
            session.add(table(run_id=run.id, singular_values=spectrum, **columns))
    for artifact in record.artifacts:
        columns = artifact.model_dump(exclude={"values"})
        session.add(ArtifactRow(run_id=run.id, data=spectra.encode_values(artifact.values), **columns))


def _load_record(session: Session, run: RunRow, summary_only: bool = False, tap: Tap | None = None) -> Record:
    """Load the inputs of the results document, or with `summary_only` those of the summary columns."""

    def load_rows(table: type[Base], *order_by: str, **filters: object) -> list[object]:
        columns = [column for column in table.__table__.columns if column.name != "confusion"]
        query = select(*columns).filter_by(run_id=run.id, **filters).order_by(*order_by)
        names = [column.name for column in columns]
        # Otherwise pydantic deep-copies the default for each row, which takes a third of a long run's read.
        empty_spectrum = {"spectrum": ()} if table in SPECTRUM_TABLES else {}
        return [dict(zip(names, row, strict=True), **empty_spectrum) for row in session.execute(query).all()]

    session.flush()
    structure = {"resolution": run.resolution, "parameters": run.parameters, "sequential": run.sequential}
    layers = load_rows(LayerRow, "position")
    saturation_filters = {"frozen": True} if summary_only else {}
    record: dict[str, object] = {
        "structure": structure | {"layers": layers} if layers else None,
        "setup": run.setup,
        "evaluation": run if run.evaluated else None,
        "saturations": load_rows(SaturationRow, "epoch", "spectrum_id", **saturation_filters),
        "class_spectra": load_rows(ClassRow, "spectrum_id"),
        "probes": load_rows(ProbeRow),
    }
    if not summary_only:
        record |= {
            "epochs": load_rows(EpochRow, "epoch"),
            "epoch_dimensions": load_rows(EpochDimensionRow, "epoch"),
            "ablated_probes": load_rows(AblatedProbeRow, "id"),
            "projections": load_rows(ProjectionRow, "id"),
            "layer_metrics": load_rows(LayerMetricRow, "id"),
            "grams": load_grams(session, run),
            "survey": session.scalar(select(AdviceInputsRow.facts).filter_by(run_id=run.id)),
        }
    if tap:
        record |= {
            "tap_spectra": load_rows(TapClassRow, "spectrum_id", tap=tap),
            "tap_probes": load_rows(TapProbeRow, tap=tap),
        }
    return Record.model_validate(record)
