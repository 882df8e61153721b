"""Conversion of delve logs to reports.

delve counts the components whose cumulative variance stays below delta, which is one less than the k that
reaches delta. If a layer's width is known, its saturation is converted to k / width. Otherwise it keeps
delve's value and has no k.
"""

import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pydantic import ValidationError

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.notes import describe_delve_counting
from layerspectra.importers.delve_log import DelveLog, parse_log
from layerspectra.record import Epoch, Record, Saturation
from layerspectra.schemas.report import Report
from layerspectra.spec import AnalysesSpec, RunSpec, get_field_errors

DEFAULT_DELTA = 0.99  # delve's sat_threshold
UNKNOWN = "unknown"
PHD_LAB_NAME = re.compile(r"(?P<model>.+)-(?P<data>[^-]+)-r(?P<resolution>\d{1,4})-bs\d+-e\d+")
SATURATION_TOLERANCE = 1e-6  # a saturation saved with fewer digits would imply a wrong width


class ImportedLog(NamedTuple):
    report: Report
    notes: list[str]  # what was converted, assumed or omitted


def convert_log(
    content: bytes, name: str, delta: float | str = DEFAULT_DELTA, widths: Sequence[int] | None = None
) -> ImportedLog:
    """Convert a log to a report. `name` is the file's stem; `widths` are the layer widths in column order."""
    log = parse_log(content)
    layer_widths = _resolve_widths(log, widths)
    epochs = [
        Epoch(epoch=epoch, **{score: values[index] for score, values in log.accuracies.items()})
        for index, epoch in enumerate(log.epochs)
    ]
    record = Record(epochs=epochs, saturations=list(_iter_saturations(log, layer_widths)))
    key = f"delve-{sha256(content).hexdigest()[:32]}"
    try:
        spec = _build_spec(name, log.epochs[-1], delta)
    except ValidationError as error:
        messages = (
            f"{path.rpartition('.')[2]}: {message}"
            for path, message in get_field_errors(error.errors()).items()
        )
        raise LayerSpectraError("\n".join(messages)) from error
    report = Report(key=key, origin="imported", spec=spec, record=record, finished=True)
    return ImportedLog(
        report,
        [
            describe_delve_counting(list(layer_widths.values())),
            f"A log does not record its delta; {delta} is assumed.",
            *log.notes,
        ],
    )


def parse_widths(text: str) -> list[int] | None:
    parts = text.replace(",", " ").split()
    if not all(re.fullmatch(r"[1-9][0-9]{0,6}", part) for part in parts):
        raise LayerSpectraError(f"Widths must be whole numbers, such as 64, 128, 10; got {text[:64]!r}.")
    return list(map(int, parts)) or None


def _build_spec(name: str, epochs: int, delta: float | str) -> RunSpec:
    """Build the run's spec. Only phd-lab's file names encode the model, dataset and resolution."""
    name_match = PHD_LAB_NAME.fullmatch(name)
    data: dict[str, Any] = (
        {"name": name_match["data"], "resolution": int(name_match["resolution"])}
        if name_match
        else {"name": UNKNOWN}
    )
    disabled = {"enabled": False}
    return RunSpec.model_validate(
        {
            "name": name,
            "model": {"name": f"external:{name_match['model'] if name_match else UNKNOWN}"},
            "data": data,
            "training": {"epochs": epochs},
            "analyses": dict.fromkeys(AnalysesSpec().enabled, disabled) | {"saturation": {"delta": delta}},
        }
    )


def _resolve_widths(log: DelveLog, explicit_widths: Sequence[int] | None) -> dict[str, int | None]:
    """Return widths by layer: `explicit_widths` if set, else delve's component count over its saturation."""
    widths: dict[str, int | None] = dict.fromkeys(layer for layer, _ in log.saturations | log.dimensions)
    for key, counts in log.dimensions.items():
        count, saturation = max(zip(counts, log.saturations.get(key, ()), strict=False), default=(0, 0))
        widths[key[0]] = widths[key[0]] or (round(count / saturation) if saturation else None)
    if not explicit_widths:
        return widths
    if len(explicit_widths) != len(widths):
        raise LayerSpectraError(
            f"The log has {len(widths):,} layers, and {len(explicit_widths):,} widths were given. "
            f"Its layers are: {', '.join(widths)[:2000]}."
        )
    return dict(zip(widths, explicit_widths, strict=True))


def _iter_saturations(log: DelveLog, widths: dict[str, int | None]) -> Iterator[Saturation]:
    for index, epoch in enumerate(log.epochs):
        for key in log.saturations | log.dimensions:
            layer, split = key
            saturation, count = (
                series[key][index] if key in series else None for series in (log.saturations, log.dimensions)
            )
            dimensions = None
            if width := widths[layer]:
                count = round((saturation or 0) * width) if count is None else count
                if count > width or (
                    saturation is not None and abs(count / width - saturation) > SATURATION_TOLERANCE
                ):
                    raise LayerSpectraError(
                        f"{layer}'s values in epoch {epoch} do not fit a width of {width:,}."
                    )
                dimensions = min(int(count) + 1, width)
                saturation = dimensions / width
            elif saturation is None:
                raise LayerSpectraError(
                    f"The log has {layer}'s intrinsic dimensionality but not its saturation. Specify the "
                    "layers' widths."
                )
            yield Saturation(
                layer=layer,
                split=split,
                epoch=epoch,
                frozen=False,
                dimensions=dimensions,
                saturation=saturation,
            )
