"""The drawer for one layer of one run. A page opens it by writing a `LayerRequest` to `detail-request`."""

from typing import Any

import dash_mantine_components as dmc
from dash import ClientsideFunction, Dash, Input, Output, State, dcc, html, no_update
from pydantic import BaseModel

from layerspectra.client import ApiError, Client
from layerspectra.findings.notes import is_imported_log
from layerspectra.findings.recomputation import recompute_results
from layerspectra.record import Split
from layerspectra.reporting.figures import confusion, spectrum
from layerspectra.reporting.figures.layer_axis import get_compressed_layer
from layerspectra.reporting.figures.metric_axes import get_empty_message, get_fallback_epoch
from layerspectra.reporting.formatting import format_receptive_field
from layerspectra.reporting.origins import DELVE_COUNT_LABEL
from layerspectra.schemas.api import Confusion, Spectrum
from layerspectra.schemas.results import LayerResult, Results
from layerspectra.spec.analyses import Delta, Tap
from layerspectra.spec.registry import BUILTIN_METRICS, get_metric
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component, ResultsLoader

ROLE_LABELS = {
    "input": "The images",
    "main": "Main layer",
    "side": "Side layer (shortcut or gate)",
    "head": "Head layer",
    "output": "The model's output",
}
FLAG_LABELS = {"dead": "its output does not vary", "few-samples": "too few samples for its width"}
NO_CONFUSION_MESSAGE = (
    "This run has no stored confusion matrices. To compute them, choose Add analysis on the run's page, "
    "enable the probes and select Replace."
)
NO_PROBE_MESSAGE = (
    "No probe was fitted for this layer. Add analysis, on the run's page, fits probes without retraining."
)


class LayerRequest(BaseModel):
    run: str
    layer: str
    delta: Delta | None = None
    split: str | None = None
    epoch: int | None = None
    tap: Tap | None = None

    @property
    def spectrum_split(self) -> Split:
        """The split of the displayed spectrum. A page that displays both splits gets the training split."""
        return "test" if self.split == "test" else "train"


def build_drawer(request: LayerRequest | None = None) -> Component:
    """Build the drawer. It starts open if `request` is not None."""
    step_buttons = [
        dmc.Button(label, id=f"detail-{key}", variant="default", size="xs")
        for key, label in (("previous", "← Previous layer"), ("next", "Next layer →"))
    ]
    return html.Div(
        [
            dmc.Drawer(
                [
                    dmc.Group(step_buttons, gap="xs", mb="md"),
                    html.Div(id="detail-body", className="loads-content"),
                ],
                id="detail-drawer",
                position="right",
                size=620,
                closeButtonProps={"aria-label": "Close"},
                overlayProps={"backgroundOpacity": 0.25},
                classNames={"title": "drawer-title"},
            ),
            dcc.Store(id="detail-request", data=request.model_dump() if request else None),
            dcc.Store(id="detail-neighbors"),
        ],
        className="contents",
    )


def describe_layer(results: Results, layer: LayerResult) -> str:
    """Return the layer's role, followed by the findings and flags that apply to it."""
    conditions = {
        "the border layer": layer.name == results.border_layer,
        "past the border": layer.past_border and layer.name != results.border_layer,
        "in the tail": layer.name in results.tail_layers,
        "compressed in training": layer.name == get_compressed_layer(results),
    }
    labels = [label for label, is_true in conditions.items() if is_true]
    role = "A layer of an imported log" if is_imported_log(results) else ROLE_LABELS[layer.role]
    return " · ".join([role, *labels, *(FLAG_LABELS[flag] for flag in layer.saturation_flags)])


def format_layer_stats(layer: LayerResult) -> dict[str, str]:
    field = layer.receptive_field
    stats = {"Shape": " × ".join(map(str, layer.shape))} if layer.shape else {}
    unknown_suffix = f", after {field.unknown_after}" if field.unknown_after else ""
    stats["Receptive field"] = (
        format_receptive_field(field) + (" px" if field.kind == "local" else "") + unknown_suffix
    )
    counts = {"Parameters": layer.parameters, "Multiply-adds": layer.compute, "Fan-in": layer.fan_in}
    stats |= {name: f"{count:,}" for name, count in counts.items() if count}
    if layer.saturation is not None:
        count = f"{layer.saturation_dimensions:,} of {layer.width:,}" if layer.width else DELVE_COUNT_LABEL
        stats["Saturation"] = f"{layer.saturation:.3f} ({count})"
        if (layer.saturation_ceiling or 1) < 1:
            stats["Saturation ceiling"] = f"{layer.saturation_ceiling:.3f}"
    for metric in (*BUILTIN_METRICS, *map(get_metric, layer.metrics)):
        if metric.name != "saturation" and (value := layer.get_metric(metric.name)) is not None:
            # The drawer has space for more digits than the tables' formats give a rank.
            stats[metric.title] = format(value, "z.2f" if metric.spectral else metric.number_format)
        if metric.name == "probe_accuracy" and layer.probe_interval:
            stats["Probe 95% interval"] = "{:.1%} to {:.1%}".format(*layer.probe_interval)
    return stats


def _build_section(title: str, description: str, *content: Component) -> Component:
    header = [dmc.Title(title, order=3, size="h6"), dmc.Text(description, size="xs", c="dimmed")]
    return html.Section([*header, *content])


def _build_spectrum_sections(
    results: Results, layer: LayerResult, request: LayerRequest, layer_spectrum: Spectrum | None, delta: float
) -> list[Component]:
    pass_text = "in the frozen pass" if request.epoch is None else f"during epoch {request.epoch}"
    source_text = f"the {'test' if request.spectrum_split == 'test' else 'training'} images {pass_text}"
    if is_imported_log(results):
        return [
            _build_section(
                "Spectrum", f"A log contains no eigenvalues. Its saturation was measured on {source_text}."
            )
        ]
    if not layer_spectrum:
        return [_build_section("Spectrum", f"{get_empty_message(results)} for this layer on {source_text}.")]
    samples = f"{layer_spectrum.samples:,} samples of " if layer_spectrum.samples else ""
    description = f"The covariance's {len(layer_spectrum.values):,} eigenvalues, from {samples}{source_text}."
    if layer.fan_in and layer.fan_in < len(layer_spectrum.values):
        description += f" Those beyond the fan-in of {layer.fan_in:,} are rounding error."
    if zero_count := sum(value <= 0 for value in layer_spectrum.values):
        description += f" Log axes omit the {zero_count:,} that are zero."
    return [
        _build_section(
            "Spectrum",
            description,
            common.build_graph("detail-spectrum", 290, spectrum.plot_spectrum(layer_spectrum.values, delta)),
        ),
        _build_section(
            "Cumulative variance",
            "Saturation is k, the fewest directions that explain delta, divided by the layer's width.",
            common.build_graph(
                "detail-cumulative", 270, spectrum.plot_cumulative_variance(layer_spectrum.values, delta)
            ),
        ),
    ]


def _build_confusion_section(results: Results, layer: LayerResult, matrix: Confusion | None) -> Component:
    title = "Probe's confusion matrix"
    if not (results.setup and results.setup.classes and results.layers[-1].role == "output"):
        return None
    if layer.probe_accuracy is None:
        has_other_probes = any(other.probe_accuracy is not None for other in results.layers)
        message = (
            "This layer has no probe." if has_other_probes or results.origin != "server" else NO_PROBE_MESSAGE
        )
        return _build_section(
            title, message if results.status == "succeeded" else f"{get_empty_message(results)}."
        )
    if not matrix:
        return _build_section(title, NO_CONFUSION_MESSAGE) if results.origin == "server" else None
    graph = common.build_graph(
        "detail-confusion", 440, confusion.plot_confusion_matrix(matrix.classes, matrix.cells)
    )
    error_rows = [
        (actual, predicted, f"{count:,} of {total:,}")
        for actual, predicted, count, total in confusion.find_top_confusions(matrix.classes, matrix.cells)
    ]
    table = (
        common.build_table(["Most frequent errors", "Predicted as", "Images"], error_rows, "dense")
        if error_rows
        else None
    )
    return _build_section(title, "Test images, colored by their fraction of the true class.", graph, table)


def build_content(
    client: Client, load_results: ResultsLoader, request: LayerRequest
) -> tuple[str, Component, list[Any]]:
    """Return the drawer's title, its body, and the names of the previous and next layers."""
    try:
        run = client.run(request.run)
    except ApiError as error:
        return request.layer, common.build_error_alert("This run is not available", str(error)), [None, None]
    title, results = f"{request.layer} of {run.name}", load_results(run, request.tap)
    names = [layer.name for layer in results.layers]
    if request.layer not in names:
        return (
            title,
            common.build_error_alert("No such layer", f"This run has no layer {request.layer!r}."),
            [None, None],
        )
    delta, index = request.delta or run.spec.analyses.saturation.delta, names.index(request.layer)
    if request.epoch is None:
        request = request.model_copy(update={"epoch": get_fallback_epoch(results)})
    spectra = client.eigenvalues(run.id, request.spectrum_split, request.epoch)
    results = recompute_results(results, spectra, delta, request.epoch, request.spectrum_split)
    layer = results.layers[index]
    layer_spectrum = next((entry for entry in spectra if entry.layer == request.layer), None)
    has_probe = layer.probe_accuracy is not None
    tap = f" · effective dimension and probe at the {request.tap} tap" if request.tap else ""
    body = [
        dmc.Text(describe_layer(results, layer) + tap, size="sm"),
        html.Div(common.build_stats(format_layer_stats(layer)), className="layer-stats"),
        *(
            _build_spectrum_sections(results, layer, request, layer_spectrum, delta)
            if layer.role not in ("input", "output")
            else ()
        ),
        _build_confusion_section(
            results, layer, client.confusion(run.id, layer.name, request.tap) if has_probe else None
        ),
    ]
    return title, dmc.Stack(body), [None, *names, None][index : index + 3 : 2]


def register_callbacks(app: Dash, client: Client, load_results: ResultsLoader) -> None:
    app.clientside_callback(
        "request => request ? true : dash_clientside.no_update",
        Output("detail-drawer", "opened"),
        Input("detail-request", "data"),
    )
    app.clientside_callback(
        ClientsideFunction("detail", "stepLayer"),
        Input("detail-previous", "n_clicks"),
        Input("detail-next", "n_clicks"),
        State("detail-request", "data"),
        State("detail-neighbors", "data"),
        prevent_initial_call=True,
    )

    @app.callback(
        Output("detail-drawer", "title"),
        Output("detail-body", "children"),
        Output("detail-neighbors", "data"),
        Output("detail-previous", "data-disabled"),
        Output("detail-next", "data-disabled"),
        Input("detail-request", "data"),
    )
    def render_drawer(request: dict[str, Any] | None) -> Any:
        if not request:
            return no_update
        title, body, neighbors = build_content(client, load_results, LayerRequest.model_validate(request))
        # `disabled` would drop the keyboard focus at the first and last layer.
        return title, body, neighbors, *(not name for name in neighbors)
