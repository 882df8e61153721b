"""Export of a view as one self-contained HTML file, which embeds Plotly and makes no network request."""

import json
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from html import escape
from importlib.metadata import version
from importlib.resources import files
from urllib.parse import quote

from plotly.offline import get_plotlyjs  # type: ignore[import-untyped]
from plotly.utils import PlotlyJSONEncoder  # type: ignore[import-untyped]

from layerspectra.reporting.figures import style
from layerspectra.schemas.view import View
from layerspectra_frontend.comparison import table
from layerspectra_frontend.comparison.labels import format_missing_runs, list_caveats
from layerspectra_frontend.comparison.plots import CaptionedFigure
from layerspectra_frontend.comparison.run_data import (
    DisplayedRun,
    build_displayed_family,
    explain_missing_values,
)
from layerspectra_frontend.comparison.series import Series, build_series
from layerspectra_frontend.components import theme, verdicts
from layerspectra_frontend.exports.tabular import export_csv

DEFAULT_FIGURE_HEIGHT = 420  # px
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
# Keyed by the suffix of the CSS variable that the dashboard's style sheets use.
THEME_COLORS = {
    "body": style.BACKGROUND_COLOR,
    "text": style.TEXT_COLOR,
    "dimmed": style.MUTED_COLOR,
    "default-border": style.GRID_COLOR,
}
STYLE_SHEET = """
body { max-width: 1200px; margin: 0 auto; padding: 24px 12px 48px; color: var(--mantine-color-text);
  font: 14px/1.5 var(--mantine-font-family); overflow-wrap: anywhere; }
h1, h2, p, ul { margin: 0 0 8px; }
h1 { font-size: 26px; line-height: 1.25; }
h2 { font-size: 16px; }
a { color: inherit; }
section { margin-top: 16px; padding: 16px; border: 1px solid var(--mantine-color-default-border);
  border-radius: 8px; background: var(--mantine-color-body); }
th, .description { color: var(--mantine-color-dimmed); font-size: 12px; }
.caption { margin: 8px 0 0; font-size: 13px; }
.note { font-size: 16px; white-space: pre-line; }
.table { overflow-x: auto; }
.table + .table { margin-top: 16px; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 6px 14px 6px 0; text-align: left; overflow-wrap: normal; }
th { vertical-align: bottom; }
td { border-top: 1px solid var(--mantine-color-default-border); font-size: 13px; white-space: nowrap; }
td:first-child { min-width: 200px; white-space: normal; overflow-wrap: anywhere; }
@media print { section { break-inside: avoid; } }
"""
RENDER_SCRIPT = """
const { figures, config } = JSON.parse(document.getElementById("figures").textContent);
document.querySelectorAll(".plot").forEach((plot, index) => {
  const { data, layout } = figures[index];
  // On a touch screen, dragging must scroll the page. The toolbar still offers zoom.
  const touchLayout = matchMedia("(hover: none)").matches ? { dragmode: false } : {};
  Plotly.newPlot(plot, data, { ...layout, height: undefined, ...touchLayout }, config); // CSS sets the height
});
"""


def export_html(
    displayed_runs: Sequence[DisplayedRun], view: View, figures: Sequence[CaptionedFigure]
) -> str:
    title = escape(view.title or "Comparison")
    # The table follows an overlay, but precedes small multiples so that it does not separate them.
    table_index = 1 if view.layout == "overlay" else 0
    payload = {"figures": [figure for *_, figure in figures], "config": style.CONFIG | {"responsive": True}}
    # "<" is the only character that can end a script element or start a comment in it.
    payload_json = json.dumps(payload, cls=PlotlyJSONEncoder).replace("<", "\\u003c")
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · LayerSpectra</title>
<link rel="icon" href="data:image/svg+xml,{quote(_read_asset("logo.svg"))}">
{theme.build_html_head()}
<style>{_build_css_variables()}{_read_asset("theme.css")}{STYLE_SHEET}</style>
</head>
<body>
<h1>{title}</h1>
<p class="note">{escape(view.note)}</p>
<p class="description">{_render_provenance(displayed_runs, view)}</p>
<p class="description">{_describe_options(view)}</p>
<noscript><p>The plots need JavaScript.</p></noscript>
{_render_warnings(displayed_runs, view)}
{_render_verdicts(displayed_runs)}
{"".join(map(_render_figure, figures[:table_index]))}
{_render_run_tables(build_series(displayed_runs, view))}
{"".join(map(_render_figure, figures[table_index:]))}
<script type="application/json" id="figures">{payload_json}</script>
<script>{get_plotlyjs()}</script>
<script>{_read_asset("images.js")}</script>
<script>{RENDER_SCRIPT}</script>
</body>
</html>
"""


def _read_asset(name: str) -> str:
    return (files("layerspectra_frontend") / "assets" / name).read_text(encoding="utf-8")


def _build_css_variables() -> str:
    light = "".join(f"--mantine-color-{name}: {color};" for name, color in THEME_COLORS.items())
    dark = "".join(
        f"--mantine-color-{name}: {style.DARK_THEME_COLORS[color]};" for name, color in THEME_COLORS.items()
    )
    font = f"--mantine-font-family: {style.FONT};"
    return f':root {{{font}{light}}} :root[data-mantine-color-scheme="dark"] {{{dark}}}'


def _render_provenance(displayed_runs: Sequence[DisplayedRun], view: View) -> str:
    data_url = f"data:text/csv;charset=utf-8,{quote(export_csv(displayed_runs, view), safe=',')}"
    link = f'<a download="layerspectra_data.csv" href="{data_url}">Download the data as CSV</a>'
    return f"Exported from LayerSpectra {version('layerspectra')} on {datetime.now(UTC).date()}. {link}"


def _describe_options(view: View) -> str:
    """State the delta and the tap, which the page shows in its controls."""
    delta = f"delta {view.delta}" if view.delta else "each run's own delta"
    tap = f"the {view.tap} tap" if view.tap else "each run's own taps"
    return f"Saturation is at {delta}. Effective dimension and probes are at {tap}."


def _render_section(title: str, *content: str) -> str:
    return f"<section><h2>{escape(title)}</h2>{''.join(content)}</section>\n"


def _render_elements(tag: str, texts: Iterable[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)


def _render_warnings(displayed_runs: Sequence[DisplayedRun], view: View) -> str:
    existing_ids, warnings = {displayed.run.id for displayed in displayed_runs}, []
    if missing_ids := [run_id for run_id in view.runs if run_id not in existing_ids]:
        warnings.append(format_missing_runs(missing_ids))
    warnings += [
        f"{displayed.label} has not succeeded ({displayed.run.status}), so values may be missing."
        for displayed in displayed_runs
        if not displayed.is_complete
    ]
    warnings += explain_missing_values(displayed_runs, view)
    warnings += list_caveats([displayed.results for displayed in displayed_runs])
    return (
        _render_section("Before you compare", f"<ul>{_render_elements('li', warnings)}</ul>")
        if warnings
        else ""
    )


def _render_verdicts(displayed_runs: Sequence[DisplayedRun]) -> str:
    if not (sentences := verdicts.format_export_sentences(build_displayed_family(displayed_runs))):
        return ""
    return _render_section("Verdict", _render_elements("p", [*sentences, verdicts.COMPARED_SEEDS_NOTE]))


def _render_table(all_series: Sequence[Series], columns: dict[str, list[str]]) -> str:
    columns = {"Run": [series.label for series in all_series]} | columns
    rows = "".join(
        f"<tr>{_render_elements('td', cells)}</tr>" for cells in zip(*columns.values(), strict=True)
    )
    header, rows = f"<tr>{_render_elements('th', columns)}</tr>", rows.replace("\n", "<br>")
    return f'<div class="table" tabindex="0"><table>{header}{rows}</table></div>'


def _render_run_tables(all_series: Sequence[Series]) -> str:
    """Render results and settings as two tables, since one would be too wide to print."""
    column_sets = table.build_result_columns(all_series), table.build_setting_columns(all_series)
    tables = (_render_table(all_series, columns) for columns in column_sets if columns)
    return _render_section(table.TITLE, f'<p class="description">{table.CAPTION}</p>', *tables)


def _render_figure(captioned_figure: CaptionedFigure) -> str:
    title, caption, figure = captioned_figure
    height = figure["layout"].get("height", DEFAULT_FIGURE_HEIGHT)
    container = f'<div class="plot" style="height: {height}px"></div>'
    return _render_section(title, container, f'<p class="caption">{escape(caption)}</p>')
