"""The figure of `Results.plot`: the per-layer plots of one run, stacked on a shared layer axis."""

from collections.abc import Sequence

import plotly.graph_objects as go  # type: ignore[import-untyped]

from layerspectra.errors import LayerSpectraError, require_choice
from layerspectra.reporting.figures import layers, style
from layerspectra.reporting.figures.layer_axis import build_marker_shapes, get_extra_label_height
from layerspectra.reporting.figures.style import Figure
from layerspectra.schemas.results import Results
from layerspectra.schemas.view import list_spectral_measure_keys

PANEL_HEIGHT, PANEL_GAP, PADDING = 180, 24, 170  # px


def build_overview_figure(results: Results, reading: str = "saturation") -> go.Figure:
    """Plot the spectral metric `reading` and every other measured metric, for all but the side layers."""
    require_choice("spectral metric", reading, list_spectral_measure_keys())
    results = results.model_copy(
        update={"layers": [layer for layer in results.layers if layer.role != "side"]}
    )
    other_keys = dict.fromkeys(metric.address_key for metric in results.list_metrics() if not metric.spectral)
    panels = [layers.plot_metric(results, reading), layers.plot_epoch_curves(results, reading)]
    panels += [layers.plot_metric(results, key) for key in other_keys]
    if any(layer.receptive_field.kind == "local" for layer in results.main_layers):
        panels.append(layers.plot_receptive_fields(results))
    if not (panels := [panel for panel in panels if panel["data"]]):
        raise LayerSpectraError("There is nothing to plot, because no layer has been measured yet.")
    return go.Figure(_stack_panels(results, panels))


def _stack_panels(results: Results, panels: Sequence[Figure]) -> Figure:
    """Combine `panels` vertically, each with its own legend. The markers are drawn once, across all."""
    markers = list(build_marker_shapes(results).values())
    traces, shapes = [], list(markers)
    layout = panels[0]["layout"] | {
        "template": "none",
        "title": {"text": style.escape_text((results.spec and results.spec.name) or ""), "x": 0.02},
        "height": PADDING + (PANEL_HEIGHT + PANEL_GAP) * len(panels) + get_extra_label_height(results),
        "margin": {"t": 70, "l": 70},
    }
    domains = style.compute_panel_domains([PANEL_HEIGHT] * len(panels), PANEL_GAP)
    for number, (panel, domain) in enumerate(zip(panels, domains, strict=True), 1):
        suffix = style.get_axis_suffix(number)
        legend = {"legend": f"legend{suffix}"}
        traces += [trace | {"yaxis": f"y{suffix}"} | legend for trace in panel["data"]]
        panel_shapes = [shape for shape in panel["layout"]["shapes"] if shape not in markers]
        shapes += [style.assign_shape_axis(shape, f"y{suffix}") | legend for shape in panel_shapes]
        layout[f"yaxis{suffix}"] = panel["layout"]["yaxis"] | {"domain": domain, "anchor": "x"}
        layout[f"legend{suffix}"] = {
            "x": 1.01,
            "y": domain[1],
            "yanchor": "top",
            "font": {"size": 11},
            "tracegroupgap": 0,
        }
    layout["xaxis"] = layout["xaxis"] | {"anchor": f"y{style.get_axis_suffix(len(panels))}"}
    return {"data": traces, "layout": layout | {"shapes": shapes}}
