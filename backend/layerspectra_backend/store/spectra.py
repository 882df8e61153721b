"""Storage and queries of eigenvalues and singular values."""

from math import isnan, nan
from statistics import fmean

import numpy as np
from sqlalchemy import ColumnElement, LargeBinary, func, select
from sqlalchemy.orm import Session, joinedload

from layerspectra.record import Split
from layerspectra.schemas.api import Spectrum
from layerspectra.spec import Tap
from layerspectra.stats.spectra import count_components
from layerspectra_backend.store.tables import ClassRow, RunRow, SaturationRow, SpectrumRow, TapClassRow

SPECTRUM_DTYPE = np.dtype("<f8")


def create_spectrum_row(run: RunRow, values: list[float]) -> SpectrumRow:
    return SpectrumRow(run_id=run.id, data=encode_values(values))


def encode_values(values: list[float]) -> bytes:
    return np.asarray(values, SPECTRUM_DTYPE).tobytes()


def load_eigenvalues(session: Session, run: RunRow, split: Split, epoch: int | None) -> list[Spectrum]:
    """Return each layer's covariance spectrum at `epoch`, or in the frozen pass if it is None."""
    epoch_filters = {"frozen": True} if epoch is None else {"frozen": False, "epoch": epoch}
    query = (
        select(SaturationRow)
        .filter_by(run_id=run.id, split=split, **epoch_filters)
        .order_by(SaturationRow.spectrum_id)
    )
    return [
        Spectrum(
            layer=row.layer, split=split, samples=row.samples, values=decode_values(row.eigenvalues.data)
        )
        for row in session.scalars(query.options(joinedload(SaturationRow.eigenvalues)))
        if row.eigenvalues.data
    ]


def load_singular_values(session: Session, run: RunRow, layer: str | None, tap: Tap | None) -> list[Spectrum]:
    """Return each class's spectrum at `layer`, or at all layers if it is None."""
    table, conditions = _select_class_table(run, tap)
    query = select(table.layer, table.class_name, table.samples, SpectrumRow.data).join(SpectrumRow)
    query = query.where(*conditions)
    if layer is not None:
        query = query.where(table.layer == layer)
    return [
        Spectrum(layer=name, class_name=class_name, samples=samples, values=decode_values(data))
        for name, class_name, samples, data in session.execute(query.order_by(table.spectrum_id))
        if data
    ]


def load_track(session: Session, run: RunRow, index: int, tap: Tap | None) -> dict[str, float | None]:
    """Return per layer the class mean of s_index / s_1, or None unless every class has that value."""
    table, conditions = _select_class_table(run, tap)
    size = SPECTRUM_DTYPE.itemsize
    first_bytes, indexed_bytes = (
        func.substr(SpectrumRow.data, i * size + 1, size, type_=LargeBinary) for i in (0, index - 1)
    )
    query = (
        select(table.layer, first_bytes, indexed_bytes)
        .join(SpectrumRow)
        .where(*conditions)
        .order_by(table.spectrum_id)
    )
    ratios_by_layer: dict[str, list[float]] = {}
    for layer, first, indexed in session.execute(query):
        largest = first and decode_values(first)[0]
        ratios_by_layer.setdefault(layer, []).append(
            decode_values(indexed)[0] / largest if indexed and largest else nan
        )
    return {
        layer: None if any(map(isnan, ratios)) else fmean(ratios) for layer, ratios in ratios_by_layer.items()
    }


def recompute_epoch_saturations(session: Session, run: RunRow, delta: float) -> None:
    """Recompute every epoch's saturation at `delta` from the stored spectra."""
    query = select(SaturationRow).filter_by(run_id=run.id, frozen=False)
    for row in session.scalars(query.options(joinedload(SaturationRow.eigenvalues))):
        values = decode_values(row.eigenvalues.data)
        row.dimensions = count_components(values, delta)
        row.saturation = row.dimensions / len(values)


def _select_class_table(
    run: RunRow, tap: Tap | None
) -> tuple[type[ClassRow | TapClassRow], list[ColumnElement[bool]]]:
    if tap in (None, run.spec["analyses"]["effective_dimension"]["tap"]):
        return ClassRow, [ClassRow.run_id == run.id]
    return TapClassRow, [TapClassRow.run_id == run.id, TapClassRow.tap == tap]


def decode_values(data: bytes) -> list[float]:
    values: list[float] = np.frombuffer(data, SPECTRUM_DTYPE).tolist()
    return values
