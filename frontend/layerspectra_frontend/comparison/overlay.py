"""The comparison's main figure: one panel per measure, stacked on a shared layer axis."""

from collections.abc import Iterable, Sequence
from math import log10

from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.metric_axes import get_empty_message, get_measure_axis
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.comparison import markers
from layerspectra_frontend.comparison.axis import AXES, get_layer_positions, is_layer_visible
from layerspectra_frontend.comparison.run_data import list_tap_measure_keys
from layerspectra_frontend.comparison.series import Series, list_members
from layerspectra_frontend.comparison.traces import build_series_traces

PANEL_HEIGHT, SMALL_PANEL_HEIGHT, SINGLE_PANEL_HEIGHT = 180, 130, 360  # px
PANEL_GAP, MARKER_ROW_HEIGHT, VERTICAL_MARGINS = 22, 11, 80  # px
MAX_POINT_MARKERS = 120  # per panel; more would hide the lines and slow down rendering
MAX_SERIES_WITH_BORDER_LINES = 2


def _build_resolution_line(resolution: int) -> Figure:
    font = {"size": 11, "color": style.MUTED_COLOR}
    label = {"text": f" {resolution} px image", "textposition": "start", "yanchor": "bottom", "font": font}
    return style.build_horizontal_line(resolution, style.MUTED_COLOR, label=label)


def _get_heights(view: ViewOptions, series_count: int) -> list[int]:
    """Return the height of the marker rows, followed by that of each panel."""
    min_height = PANEL_HEIGHT if view.layout == "overlay" else SMALL_PANEL_HEIGHT
    height = max(min_height, SINGLE_PANEL_HEIGHT * min_height // PANEL_HEIGHT // len(view.measures))
    return [MARKER_ROW_HEIGHT * series_count + 4, *[height] * len(view.measures)]


def get_figure_height(view: ViewOptions, series_count: int) -> int:
    """Return the height in pixels, excluding the legend."""
    return sum(_get_heights(view, series_count)) + PANEL_GAP * len(view.measures) + VERTICAL_MARGINS


def _compute_range(values: Iterable[float], axis: Figure, padding_fraction: float) -> list[float]:
    is_log = axis.get("type") == "log"
    coordinates = [log10(value) if is_log else value for value in values if value > 0 or not is_log]
    if axis.get("rangemode") == "tozero" or not coordinates:
        coordinates.append(0)
    low, high = min(coordinates), max(coordinates)
    padding = padding_fraction * (high - low) or 0.5
    return [low - padding, high + padding]


def _format_panel_title(key: str, view: ViewOptions, all_series: Sequence[Series]) -> str:
    """Return a y-axis title that names the view's options, so that an exported plot is self-contained."""
    measure = get_measure_axis(key, view)
    title, details = measure.axis["title"], []
    if key == "saturation":
        specs = [spec for member in list_members(all_series) if (spec := member.results.spec)]
        if len(deltas := {spec.analyses.saturation.delta for spec in specs}) == 1:
            delta_text = f"δ = {deltas.pop():.12g}"
            if view.ceiling:
                details.append(delta_text)
            else:
                title += f", {delta_text}"
    if measure.is_spectral:
        if view.epoch:
            details.append(f"epoch {view.epoch}")
        details += {"train": [], "test": ["test images"], "both": ["test dotted"]}[view.split]
    if key == "dimension" and view.centered:
        title, details = measure.title, ["centered"]
    if view.tap and key in list_tap_measure_keys():
        details.append(f"{view.tap} tap")
    return "<br>".join(filter(None, [title, ", ".join(details)]))


def _build_zoomed_axis(axis: Figure, zoom: Sequence[float] | None, show_grid: bool) -> Figure:
    """Apply the view's `zoom`. It is part of `uirevision`, so that it replaces a range kept by Plotly."""
    if zoom:
        axis = axis | {"range": list(zoom), "dtick": None}
    return style.build_axis(axis, show_grid) | {"uirevision": f"{axis.get('title')} {zoom}"}


def _is_main_line(trace: Figure) -> bool:
    return bool(trace.get("meta", {}).get("main")) and trace["mode"] != "markers"


class _FigureBuilder:
    """Computes traces and axis ranges over all series, so that small multiples share their scales."""

    def __init__(self, all_series: Sequence[Series], view: ViewOptions) -> None:
        self.view, self.all_series = view, all_series
        self.hidden_ids = view.hidden if view.layout == "overlay" else []
        self.positions = {
            series.id: get_layer_positions(series.members[0].results, view.axis) for series in all_series
        }
        self.traces = {
            (series.id, key): build_series_traces(
                series, key, view, self.positions[series.id], self._has_markers(series)
            )
            for series in all_series
            for key in view.measures
        }
        x_values = [
            self.positions[series.id][layer.name]
            for series in all_series
            for layer in series.members[0].results.layers
            if layer.name in self.positions[series.id] and is_layer_visible(layer, view)
        ]
        self.xaxis = AXES[view.axis] | {"range": _compute_range(x_values, AXES[view.axis], 0.02)}
        self.yaxes = {key: self._build_yaxis(key) for key in view.measures}

    def _has_markers(self, series: Series) -> bool:
        if self.view.layout == "overlay":
            return sum(map(len, self.positions.values())) <= MAX_POINT_MARKERS
        return (
            4 * len(self.positions[series.id]) <= MAX_POINT_MARKERS
        )  # a small multiple is a quarter as wide

    def _build_yaxis(self, key: str) -> Figure:
        axis = get_measure_axis(key, self.view).axis
        traces = [trace for series in self.all_series for trace in self.traces[series.id, key]]
        values = [y for trace in traces for y in trace["y"] if y is not None]
        return {"range": _compute_range(values, axis, 0.06)} | axis

    def _assign_traces(self, series: Series, traces: list[Figure], axis_id: str) -> list[Figure]:
        """Return copies of `traces` on the y-axis `axis_id`, toggled by the series' legend entry."""
        visible = "legendonly" if series.id in self.hidden_ids else True
        common = {"yaxis": axis_id, "legendgroup": series.id, "showlegend": False, "visible": visible}
        return [trace | common for trace in traces]

    def _build_shapes(self, key: str, plotted_series: Sequence[Series]) -> list[Figure]:
        visible_series, shapes = [series for series in plotted_series if series.id not in self.hidden_ids], []
        if len(visible_series) <= MAX_SERIES_WITH_BORDER_LINES:
            shade_tails = len(visible_series) == 1
            for series in visible_series:
                shapes += markers.build_background_shapes(series, key, self.positions[series.id], shade_tails)
        if key == "fields":
            resolutions = {
                size for series in visible_series if (size := series.members[0].results.resolution)
            }
            shapes += map(_build_resolution_line, sorted(resolutions))
        return shapes

    def build_figure(self, plotted_series: Sequence[Series]) -> Figure:
        view = self.view
        runs = [member.results for member in list_members(plotted_series)]
        marker_domain, *domains = style.compute_panel_domains(
            _get_heights(view, len(plotted_series)), PANEL_GAP
        )
        traces: list[Figure] = []
        # `meta` maps each axis to its key in `view.zoom`, for `compare.plots.js`.
        layout: Figure = style.build_base_layout() | {"shapes": [], "annotations": [], "meta": {"xaxis": "x"}}
        for number, (key, domain) in enumerate(zip(view.measures, domains, strict=True), 1):
            suffix = style.get_axis_suffix(number)
            axis_id, axis_name = f"y{suffix}", f"yaxis{suffix}"
            yaxis = self.yaxes[key] | {
                "title": _format_panel_title(key, view, plotted_series),
                "domain": domain,
            }
            layout[axis_name] = _build_zoomed_axis(yaxis, view.zoom.get(key), show_grid=True) | {
                "anchor": "x"
            }
            layout["meta"][axis_name] = key
            panel_traces = [
                trace
                for series in plotted_series
                for trace in self._assign_traces(series, self.traces[series.id, key], axis_id)
            ]
            if panel_traces:
                traces += panel_traces
                shapes = self._build_shapes(key, plotted_series)
                layout["shapes"] += [style.assign_shape_axis(shape, axis_id) for shape in shapes]
            else:
                center = {"x": 0.5, "y": sum(domain) / 2, "xanchor": "center", "yanchor": "middle"}
                layout["annotations"].append(
                    style.build_caption(get_empty_message(*runs, keys=[key]), 12) | center
                )
                layout[axis_name] |= {"showticklabels": False, "showgrid": False, "ticks": ""}
                traces.append({"type": "scatter", "yaxis": axis_id, "showlegend": False, "x": [], "y": []})
        if not any(trace["x"] for trace in traces):
            return style.build_figure([], {}, {}, get_empty_message(*runs, keys=view.measures))

        self._add_legend(traces, layout, plotted_series)
        self._add_marker_rows(traces, layout, plotted_series, marker_domain)
        bottom_axis_id = f"y{style.get_axis_suffix(len(view.measures))}"
        layout["xaxis"] = _build_zoomed_axis(self.xaxis, view.zoom.get("x"), show_grid=False) | {
            "anchor": bottom_axis_id
        }
        layout |= {"hovermode": "closest", "uirevision": "stack", "modebar": {"orientation": "v"}}
        layout["margin"] |= {"r": 26}
        return {"data": traces, "layout": layout}

    def _add_legend(self, traces: list[Figure], layout: Figure, plotted_series: Sequence[Series]) -> None:
        """Give each series one legend entry, preferring its first main line."""
        for rank, series in enumerate(plotted_series):
            if series_traces := [trace for trace in traces if trace.get("legendgroup") == series.id]:
                entry = next(filter(_is_main_line, series_traces), series_traces[-1])
                entry |= {"showlegend": True, "legendrank": rank}
        layout["showlegend"] = self.view.layout == "overlay"
        layout["legend"] = style.LEGEND | {"y": 1, "yanchor": "top", "itemwidth": 36, "maxheight": 0.5}
        layout["legend"]["uirevision"] = ",".join(self.hidden_ids) or "all"

    def _add_marker_rows(
        self, traces: list[Figure], layout: Figure, plotted_series: Sequence[Series], domain: list[float]
    ) -> None:
        number, marker_traces = len(self.view.measures) + 1, []
        for row_index, series in enumerate(plotted_series):
            row = markers.build_marker_row(series, row_index, self.positions[series.id])
            marker_traces += self._assign_traces(series, row, f"y{number}")
        axis = {
            "range": [len(plotted_series) - 0.4, -0.6],
            "domain": domain,
            "visible": False,
            "fixedrange": True,
        }
        layout[f"yaxis{number}"] = axis | {"anchor": "x"}
        if marker_traces:
            traces += marker_traces
            layout["annotations"].append(
                style.build_caption(markers.LEGEND_TEXT) | {"x": 1, "xanchor": "right"}
            )


def plot_overlay(all_series: Sequence[Series], view: ViewOptions) -> Figure:
    return _FigureBuilder(all_series, view).build_figure(all_series)


def plot_small_multiples(all_series: Sequence[Series], view: ViewOptions) -> list[Figure]:
    builder = _FigureBuilder(all_series, view)
    return [builder.build_figure([series]) for series in all_series]
