"""Colors, fonts and the trace, shape and layout builders that all figures share.

Figures are always built and exported in the light theme. In the dashboard's dark theme, a style sheet
overrides the neutral colors with `DARK_THEME_COLORS`; the other colors are legible on both backgrounds.
"""

from html import escape
from typing import Any

from plotly.colors import sample_colorscale  # type: ignore[import-untyped]

type Figure = dict[str, Any]

# Six colors of Okabe and Ito's color-blind-safe palette. Its black and yellow are each invisible in one
# theme, so the last two are replacements that stay distinct under simulated color blindness.
COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8030E8", "#786030")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x")
BACKGROUND_COLOR = "#FFFFFF"
TEXT_COLOR = "#212529"
MUTED_COLOR = "#6B7280"
AXIS_COLOR = "#ADB5BD"
GRID_COLOR = "#EDEFF2"
PLOTLY_DEFAULT_COLOR = "#444444"
DARK_THEME_COLORS = {
    BACKGROUND_COLOR: "#1C1F24",
    TEXT_COLOR: "#E4E7EB",
    MUTED_COLOR: "#9CA4B0",
    AXIS_COLOR: "#565E69",
    GRID_COLOR: "#2D3239",
    PLOTLY_DEFAULT_COLOR: "#B8BEC7",
}
FIXED_LIGHT_COLOR, FIXED_DARK_COLOR = "#FEFEFE", "#101214"  # theme-independent, for marks on a heat map
COLOR_SCALE = "Viridis"
COLOR_BAR: Figure = {"thickness": 10, "outlinewidth": 0, "tickfont": {"size": 11}}
FONT = "Inter, system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif"
LEGEND: Figure = {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom", "x": 0}
LEGEND |= {"font": {"size": 11}, "tracegroupgap": 0}
FRACTION_AXIS: Figure = {"range": [0, 1.04], "dtick": 0.2}
CONFIG: Any = {
    "displaylogo": False,
    "showTips": False,
    "showSendToCloud": False,  # removes the toolbar's upload button
    "modeBarButtonsToRemove": ["select2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d"],
    "toImageButtonOptions": {"format": "svg", "filename": "layerspectra"},
}


def get_color(index: int) -> str:
    return COLORS[index % len(COLORS)]


def sample_color_scale(count: int) -> list[str]:
    """Return `count` colors for ordered values, from light to dark."""
    # Skips both ends of the scale, which each have too little contrast in one theme.
    positions = [0.25 + 0.62 * index / max(count - 1, 1) for index in reversed(range(count))]
    return list(sample_colorscale(COLOR_SCALE, positions))


def escape_text(text: str) -> str:
    """Escape HTML tags and `%{...}` templates, which Plotly interprets in names and hover text."""
    return escape(text, quote=False).replace("%{", "&#37;{")


def build_line_trace(
    name: str, x: list[Any], y: list[Any], color: str, dash: str = "solid", **overrides: Any
) -> Figure:
    trace = {"type": "scatter", "mode": "lines+markers", "name": escape_text(name), "x": x, "y": y}
    return trace | {"line": {"color": color, "width": 2, "dash": dash}, "marker": {"size": 5}} | overrides


def build_vertical_line(x: float, color: str, dash: str = "dash", **overrides: Any) -> Figure:
    shape = {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1}
    return shape | {"line": {"color": color, "width": 1.5, "dash": dash}} | overrides


def build_horizontal_line(y: float, color: str, **overrides: Any) -> Figure:
    shape = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": y, "y1": y}
    return shape | {"line": {"color": color, "width": 1, "dash": "dot"}} | overrides


def build_shaded_region(x0: float, x1: float, color: str, opacity: float, **overrides: Any) -> Figure:
    shape = {"type": "rect", "x0": x0, "x1": x1, "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    return shape | {"fillcolor": color, "opacity": opacity, "line": {"width": 0}} | overrides


def get_axis_suffix(number: int) -> str:
    """Return the suffix of Plotly's `number`-th axis or legend: "", "2", "3" and so on."""
    return "" if number == 1 else str(number)


def assign_shape_axis(shape: Figure, axis_id: str) -> Figure:
    """Return `shape` attached to the panel whose y-axis is `axis_id`, such as "y2"."""
    return shape | {"yref": f"{axis_id} domain" if shape.get("yref") == "paper" else axis_id}


def build_caption(text: str, size: int = 10, color: str = MUTED_COLOR) -> Figure:
    """Return an annotation above the top left corner of the plot area."""
    position = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "xanchor": "left", "yanchor": "bottom"}
    return position | {"text": text, "showarrow": False, "font": {"size": size, "color": color}}


def build_axis(axis: Figure, show_grid: bool) -> Figure:
    """Apply the shared axis style to `axis`, whose "title" is a string."""
    frame = {"automargin": True, "zeroline": False, "showline": True, "linecolor": AXIS_COLOR}
    ticks = {"ticks": "outside", "ticklen": 4, "tickcolor": AXIS_COLOR, "tickfont": {"size": 11}}
    title = {"title": {"text": axis.get("title"), "standoff": 8, "font": {"size": 12}}}
    return frame | ticks | {"showgrid": show_grid, "gridcolor": GRID_COLOR} | axis | title


def build_base_layout() -> Figure:
    hover_colors = {"bgcolor": BACKGROUND_COLOR, "bordercolor": AXIS_COLOR, "font": {"color": TEXT_COLOR}}
    return {
        "font": {"family": FONT, "size": 12, "color": TEXT_COLOR},
        "paper_bgcolor": BACKGROUND_COLOR,
        "plot_bgcolor": BACKGROUND_COLOR,
        "margin": {"l": 56, "r": 14, "t": 30, "b": 44},
        "hoverlabel": {"namelength": -1} | hover_colors,
        "legend": LEGEND,
        "showlegend": True,
    }


def compute_panel_domains(heights: list[int], gap: int) -> list[list[float]]:
    """Return the y-axis domain of each stacked panel, from the top. `heights` and `gap` are in pixels."""
    total = sum(heights) + gap * (len(heights) - 1)
    tops = [total - sum(heights[:index]) - gap * index for index in range(len(heights))]
    return [[(top - height) / total, top / total] for top, height in zip(tops, heights, strict=True)]


def build_figure(
    traces: list[Figure], xaxis: Figure, yaxis: Figure, empty_message: str, **overrides: Any
) -> Figure:
    """Return a styled figure, or one that shows only `empty_message` if there are no `traces`."""
    layout = build_base_layout()
    if not traces:
        annotation = {"text": empty_message, "showarrow": False, "xref": "paper", "yref": "paper"}
        layout["annotations"] = [annotation | {"font": {"color": MUTED_COLOR}}]
        return {"data": [], "layout": layout | {"xaxis": {"visible": False}, "yaxis": {"visible": False}}}
    layout |= {"xaxis": build_axis(xaxis, show_grid=False), "yaxis": build_axis(yaxis, show_grid=True)}
    # Plotly keeps the user's zoom across updates that have the same `uirevision`.
    layout["uirevision"] = f"{xaxis.get('title')} {yaxis.get('title')}"
    return {"data": traces, "layout": layout | overrides}
