"""Queries for the inputs, plots and URL of a page in the browser."""

from urllib.parse import parse_qsl

from tests.support.installation import wait_until

TIMEOUT_SECONDS = 60
READ_PLOTS_SCRIPT = """() => [...document.querySelectorAll(".js-plotly-plot")].map(plot => ({
    traces: plot.data.map(trace => [trace.name, trace.x, trace.y]),
    shapes: (plot.layout.shapes || []).map(shape => [shape.name, shape.x0, shape.x1]),
    axes: [plot.layout.xaxis?.title?.text, plot.layout.yaxis?.title?.text],
}))"""
READ_LAYER_PLOTS_SCRIPT = """() => [
    ...document.querySelectorAll('#compare-across-plots[aria-busy="false"] .js-plotly-plot')
].map(plot => ({
    lines: plot.data.filter(trace => trace.meta?.main && trace.mode !== "markers").map(trace => (
        {...trace.meta, color: trace.line.color, visible: trace.visible, x: trace.x, y: trace.y})),
    title: plot.layout.yaxis.title?.text, axis: plot.layout.xaxis.title?.text, range: plot.layout.xaxis.range,
}))"""


def wait_for_plots(page, count, ready=lambda _: True):
    """Return the page's plots once there are `count`, each has traces, and `ready(plots)` is true."""

    def read_plots():
        plots = page.evaluate(READ_PLOTS_SCRIPT)
        return len(plots) == count and all(plot["traces"] for plot in plots) and ready(plots) and plots

    return wait_until(read_plots, TIMEOUT_SECONDS)


def wait_for_layer_plots(page, ready=lambda _: True, count=1):
    """Return the compare page's layer plots once `count` are rendered and `ready(plot)` is true for each."""

    def read_plots():
        plots = page.evaluate(READ_LAYER_PLOTS_SCRIPT)
        return len(plots) == count and all(map(ready, plots)) and plots

    return wait_until(read_plots, TIMEOUT_SECONDS)


def wait_for_rendered_runs(page, runs):
    """Wait until the compare page's layer plots show exactly these revisions of `runs`."""
    revisions = ",".join(str(run.revision) for run in runs)
    page.locator(f'#compare-across-plots[data-revisions="{revisions}"]').wait_for()


def get_query(page):
    """Return the query parameters. `page.url` can be stale, since it updates only during another call."""
    return dict(parse_qsl(page.evaluate("location.search.slice(1)"), keep_blank_values=True))


def get_input(page, label):
    return page.get_by_label(label, exact=True).and_(page.locator("input"))
