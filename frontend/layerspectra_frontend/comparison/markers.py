"""Markers for the compared runs' tails and borders on the shared layer axis."""

from collections import Counter
from collections.abc import Mapping

from layerspectra.findings.notes import format_layer_range
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import Tail
from layerspectra_frontend.comparison.series import Series

LEGEND_TEXT = "Tail by saturation (bar), by probes (line); border (◆)"
TAIL_STYLES = {  # (label, line width in px, opacity) by field of `Results`
    "saturation_tail": ("Saturation tail", 8, 0.4),
    "probe_tail": ("Probe tail", 1.5, 1),
}
PANEL_TAIL_FIELDS = {"saturation": "saturation_tail", "probes": "probe_tail"}  # other panels use "tail"


def _count_tails(series: Series, field: str, positions: Mapping[str, float]) -> list[tuple[Tail, int]]:
    """Return each distinct tail that is on the axis, with the number of seeds that have it."""
    tails = [tail for member in series.members if (tail := getattr(member.results, field))]
    counts = Counter(tail.first_layer for tail in tails)
    on_axis = {
        tail.first_layer: tail for tail in tails if {tail.first_layer, tail.last_layer} <= positions.keys()
    }
    return [(tail, counts[first_layer]) for first_layer, tail in on_axis.items()]


def build_marker_row(series: Series, row_index: int, positions: Mapping[str, float]) -> list[Figure]:
    """Return the series' markers on their own row. A tail's opacity is proportional to its seed count."""
    traces, seed_count = [], len(series.members)

    def build_marker(label: str, text: str, layer_names: list[str], **overrides: object) -> Figure:
        x = [positions[name] for name in layer_names]
        trace = style.build_line_trace(series.short_label, x, [row_index] * len(x), series.color)
        hover = f"%{{fullData.name}}<br>{label}: <b>{style.escape_text(text)}</b><extra></extra>"
        return trace | {"hovertemplate": hover, "meta": {"run": series.id, "mark": label}} | overrides

    for field, (label, width, opacity) in TAIL_STYLES.items():
        for tail, count in _count_tails(series, field, positions):
            text = format_layer_range(tail) + (
                f", in {count} of {seed_count} seeds" if seed_count > 1 else ""
            )
            ends, line = [tail.first_layer, tail.last_layer], {"color": series.color, "width": width}
            traces.append(
                build_marker(label, text, ends, mode="lines", line=line, opacity=opacity * count / seed_count)
            )
    if (border := series.members[0].results.border_layer) and border in positions:
        diamond = {"symbol": "diamond", "size": 8, "color": series.color}
        traces.append(build_marker("Border", border, [border], mode="markers", marker=diamond))
    return traces


def build_background_shapes(
    series: Series, key: str, positions: Mapping[str, float], shade_tails: bool
) -> list[Figure]:
    """Return the series' border, and its tails if `shade_tails`, as shapes behind the panel of `key`."""
    shapes = []
    if shade_tails:
        for tail, count in _count_tails(series, PANEL_TAIL_FIELDS.get(key, "tail"), positions):
            span, opacity = (
                (positions[tail.first_layer], positions[tail.last_layer]),
                0.09 * count / len(series.members),
            )
            shapes.append(style.build_shaded_region(*span, series.color, opacity, name="tail"))
    if (border := series.members[0].results.border_layer) and border in positions:
        line = {"color": series.color, "width": 1, "dash": "dash"}
        shapes.append(
            style.build_vertical_line(
                positions[border], series.color, name="border", line=line, layer="below"
            )
        )
    return shapes
