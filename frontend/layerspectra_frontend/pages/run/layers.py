"""The run page's cards that depend on the delta slider: the summary plot, the diagram and the table."""

from typing import Any

import dash_mantine_components as dmc
from dash import ALL, ClientsideFunction, Dash, Input, Output, State, dcc, html

from layerspectra.client import Client
from layerspectra.findings.notes import is_imported_log
from layerspectra.findings.recomputation import recompute_results
from layerspectra.reporting.figures import diagram, layers
from layerspectra.reporting.figures.layer_axis import LayerAccessor, get_extra_label_height
from layerspectra.reporting.figures.metric_axes import build_measure_axes, get_fallback_epoch
from layerspectra.reporting.tables import build_layer_table
from layerspectra.schemas.api import Run
from layerspectra.schemas.results import Results
from layerspectra.schemas.view import ViewOptions
from layerspectra_frontend.cache import cache_by_revision
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component, ResultsLoader
from layerspectra_frontend.pages.run import similarity, spectral_metrics
from layerspectra_frontend.pages.run.options import RunOptions

DIAGRAM_CAPTION = "Each box is a layer, larger if wider. Click one, here or in a plot, to see its spectrum."
DIAGRAM_HEIGHT = 300  # px, in the horizontal layout


def _lowercase_first(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


def _build_color_metrics() -> dict[str, tuple[str, str, LayerAccessor]]:
    """Return (title, description, value getter) for each metric that can color the diagram."""
    metrics: dict[str, tuple[str, str, LayerAccessor]] = {
        key: (measure.axis["title"], f"Color: {_lowercase_first(measure.description)}", measure.get_value)
        for key, measure in build_measure_axes(ViewOptions()).items()
    }
    centered = build_measure_axes(ViewOptions(centered=True))["dimension"]
    over_ceiling = build_measure_axes(ViewOptions(ceiling=True))["saturation"]
    return metrics | {
        "ceiling": (
            over_ceiling.axis["title"],
            "Color: saturation divided by its ceiling.",
            over_ceiling.get_value,
        ),
        "fields": (metrics["fields"][0], "The field is that of its shortest path.", metrics["fields"][2]),
        "centered": (centered.axis["title"], "Each class's mean is removed first.", centered.get_value),
        "parameters": ("Parameters", "", lambda layer: layer.parameters or None),
        "compute": ("Multiply-adds", "Multiply-adds are for one image.", lambda layer: layer.compute or None),
    }


def _build_delta_slider(run_delta: float, delta: float) -> Component:
    stops = sorted({*common.DELTAS, run_delta, delta})
    slider = dmc.Slider(
        id="run-delta-stop",
        value=stops.index(delta),
        min=0,
        max=len(stops) - 1,
        step=1,
        marks=[{"value": stops.index(run_delta)}],
        label=None,
        thumbLabel="Delta",
        updatemode="drag",
        size="sm",
    )
    value_label = html.Output(id="run-delta-label")
    return html.Div(
        [value_label, slider, dcc.Store(id="run-deltas", data=stops)], id="run-slider", className="slider"
    )


def build_cards(run: Run, options: RunOptions) -> list[Component]:
    run_delta = run.spec.analyses.saturation.delta
    delta = options.delta or run_delta
    select_props: dict[str, Any] = {
        "size": "xs",
        "w": 160,
        "comboboxProps": {"width": 230, "position": "bottom-end"},
    }
    color_select = dmc.Select(
        id="run-color",
        data=[{"value": key, "label": title} for key, (title, *_) in _build_color_metrics().items()],
        value=options.colour,
        allowDeselect=False,
        **select_props | {"aria-label": "Color by"},
    )
    layer_select = dmc.Select(
        id="run-layer",
        placeholder="Open a layer",
        searchable=True,
        nothingFoundMessage="No such layer",
        **select_props | {"aria-label": "Open a layer"},
    )
    return [
        common.build_titled_card(
            "Layer by layer",
            html.Span(id="run-caption"),
            html.Div(common.build_graph({"layers": "summary"}, 450), className="signature"),
            html.Div(id="run-notes"),
            dcc.Store(id="run-delta", data=delta),
            control=_build_delta_slider(run_delta, delta),
        ),
        common.build_titled_card(
            "Architecture",
            html.Span(DIAGRAM_CAPTION, id="run-diagram-caption"),
            common.build_graph({"layers": "diagram"}, DIAGRAM_HEIGHT),
            dcc.Store(id="run-narrow"),
            control=dmc.Group([color_select, layer_select], gap=6),
            display=common.get_display_style(run.origin != "imported"),
        ),
    ]


def _get_fallback_epoch(results: Results) -> int | None:
    """Return the epoch to display for an external run without a frozen pass, otherwise None."""
    return get_fallback_epoch(results) if results.origin != "server" else None


def _build_findings(results: Results, run_delta: float, delta: float) -> list[Component]:
    """Build the notes.

    At `run_delta`, the finding and the probe tail's meaning are at the top of the page.
    """
    summary_note = results.probe_tail and results.probe_tail.meaning
    notes = common.build_notes(note for note in results.notes if note != summary_note)
    if delta == run_delta:
        return [notes]
    scope_note = (
        "This plot, the diagram and the table of layers follow the slider; the rest is at delta "
        f"{run_delta:.12g}."
    )
    content = [html.B(f"At delta {delta:.12g}: "), f"{results.finding} {scope_note}"]
    return [dmc.Text(content, size="sm", mt="xs"), notes]


def register_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    spectral_metrics.register_callbacks(app)
    similarity.register_callbacks(app, client, load_results)
    load_spectra = cache_by_revision(client, 16, client.eigenvalues)

    def load_results_at_delta(run: Run, delta: float) -> tuple[Results, float]:
        """Return the results at `delta`, and the run's own delta (`delta` if there are no spectra)."""
        results = load_results(run)
        run_delta = results.spec.analyses.saturation.delta if results.spec else delta
        epoch = _get_fallback_epoch(results)
        spectra = load_spectra(run, "train", epoch) if delta != run_delta or epoch else []
        if spectra:
            return recompute_results(results, spectra, delta, epoch), run_delta
        return recompute_results(results, [], run_delta, epoch) if epoch else results, delta

    app.clientside_callback(
        "(stop, deltas) => [deltas[stop], `Delta ${deltas[stop]}`]",
        Output("run-delta", "data"),
        Output("run-delta-label", "children"),
        Input("run-delta-stop", "value"),
        State("run-deltas", "data"),
    )
    app.clientside_callback(
        ClientsideFunction("run", "isNarrow"), Output("run-narrow", "data"), Input("run-narrow", "id")
    )
    app.clientside_callback(
        ClientsideFunction("run", "openLayer"),
        Input({"layers": ALL}, "clickData"),
        Input({"plot": ALL}, "clickData"),
        Input("run-layer", "value"),
        State("run-id", "data"),
        State("run-delta", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output({"layers": "summary"}, "figure"),
        Output("run-caption", "children"),
        Output("run-notes", "children"),
        Output("run-table", "children"),
        Output("run-layer", "data"),
        Output("run-slider", "hidden"),
        Input("run-revision", "data"),
        Input("run-delta", "data"),
        State("run-id", "data"),
    )
    def render_summary(_revision: int, delta: float, run_id: str) -> tuple[Any, ...]:
        results, run_delta = load_results_at_delta(run := client.run(run_id), delta)
        headers, rows = build_layer_table(results)
        epoch = _get_fallback_epoch(load_results(run))
        epoch_note = (
            f" Saturation was measured during epoch {epoch:,}; there is no frozen pass." if epoch else ""
        )
        return (
            layers.plot_summary(results),
            layers.format_summary_caption(results) + epoch_note,
            _build_findings(results, run_delta, delta),
            common.build_table(headers, rows, "dense") if rows else None,
            [layer.name for layer in results.layers],
            is_imported_log(results) or all(layer.saturation is None for layer in results.layers),
        )

    @app.callback(
        Output({"layers": "diagram"}, "figure"),
        Output({"layers": "diagram"}, "style"),
        Output("run-diagram-caption", "children"),
        Input("run-revision", "data"),
        Input("run-delta", "data"),
        Input("run-color", "value"),
        Input("run-narrow", "data"),
        State("run-id", "data"),
    )
    def render_diagram(
        _revision: int, delta: float, color_metric: str, is_narrow: bool, run_id: str
    ) -> tuple[Any, ...]:
        results, _ = load_results_at_delta(client.run(run_id), delta)
        title, meaning, get_value = _build_color_metrics()[color_metric]
        values = {layer.name: get_value(layer) for layer in results.layers}
        figure = diagram.plot_architecture(results, values, title, vertical=is_narrow)
        height = (
            diagram.get_vertical_height(results)
            if is_narrow
            else DIAGRAM_HEIGHT + get_extra_label_height(results)
        )
        arcs = " Arcs are skip connections." if results.sequential is False else ""
        return figure, {"height": height}, f"{DIAGRAM_CAPTION}{arcs} {meaning}" if results.layers else ""
