"""Controls of the compare page. A control's ID is `compare-` followed by the option that it sets."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import dash_mantine_components as dmc
from dash import dcc, html

from layerspectra.reporting.figures.metric_axes import get_measure_axis, is_rank_metric
from layerspectra.schemas.api import Run
from layerspectra.schemas.view import ViewOptions, list_measure_keys, list_spectral_measure_keys
from layerspectra.spec import Tap
from layerspectra.spec.registry import list_metrics
from layerspectra_frontend.comparison.axis import ALIGNMENT_LABELS
from layerspectra_frontend.comparison.query_string import get_measure_keys
from layerspectra_frontend.comparison.run_data import list_tap_measure_keys
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component

RUN_DEFAULT = "run-default"  # the value of a select whose option is None
SWITCH_OPTIONS = ("side", "head", "fold", "centered", "classes", "ceiling")
VALUE_OPTIONS = (
    *("measures", "layout", "axis", "split", "tap", "track", "each", "diagram", "heat", "delta", "epoch"),
    *("cka_rows", "cka_columns"),
)
CONTROL_PROPERTIES = [
    *((f"compare-{key}", "checked") for key in SWITCH_OPTIONS),
    *((f"compare-{key}", "value") for key in VALUE_OPTIONS),
]


def get_measure_titles(view: ViewOptions, stored_keys: Sequence[str]) -> dict[str, str]:
    """Return titles by key for the registered measures, the runs' `stored_keys` and those in `view`."""
    return {
        key: get_measure_axis(key).title
        for key in [*list_measure_keys(), *stored_keys, *get_measure_keys(view)]
    }


def _build_switch(key: str, label: str, view: ViewOptions) -> Component:
    return dmc.Switch(id=f"compare-{key}", label=label, checked=getattr(view, key), size="xs")


def _build_segments(
    key: str, label: str, options: dict[str, str], view: ViewOptions, **props: Any
) -> Component:
    return common.build_segmented_control(f"compare-{key}", label, options, getattr(view, key), **props)


def _build_select(key: str, options: Mapping[Any, str], view: ViewOptions, **props: Any) -> Component:
    data = [{"value": value, "label": label} for value, label in options.items()]
    value = getattr(view, key) or RUN_DEFAULT
    return dmc.Select(id=f"compare-{key}", data=data, value=value, allowDeselect=False, size="xs", **props)


def _build_slider(key: str, label: str, *buttons: Component, **props: Any) -> Component:
    header = html.Div(
        [html.Span(label), *buttons, html.Output(id=f"compare-{key}-text")], className="slider-header"
    )
    slider = dmc.Slider(
        id=f"compare-{key}", thumbLabel=label, label=None, updatemode="drag", size="sm", thumbSize=18, **props
    )
    return html.Div([header, slider])


def _build_reset_button(label: str, button_id: str, **props: Any) -> Component:
    return dmc.Button(label, id=button_id, variant="subtle", size="compact-xs", display="none", **props)


def _build_fieldset(title: str, *controls: Component) -> Component:
    return html.Fieldset([html.Legend(title), *controls])


def _build_spectrum_fieldset(view: ViewOptions, runs: Sequence[Run]) -> Component:
    """The delta slider's value is an index into `deltas`, whose steps get smaller towards 1."""
    run_deltas = [run.spec.analyses.saturation.delta for run in runs] or [0.99]
    deltas = sorted({*common.DELTAS, *run_deltas, view.delta or 1})
    frozen_pass_position = max(view.epoch or 0, *(run.spec.training.epochs for run in runs), 0) + 1
    return _build_fieldset(
        "Saturation and spectrum",
        _build_slider(
            "delta",
            "Delta",
            _build_reset_button(
                "Reset", "compare-reset-delta", **{"aria-label": "Reset delta to each run's own"}
            ),
            max=len(deltas) - 1,
            value=deltas.index(view.delta or run_deltas[0]),
            scale={"function": "getDeltaAtIndex", "options": {"deltas": deltas}},
        ),
        _build_slider(
            "epoch", "Epoch", min=1, max=frozen_pass_position, value=view.epoch or frozen_pass_position
        ),
        _build_segments(
            "split", "Images", {"train": "Training", "test": "Test", "both": "Both"}, view, fullWidth=True
        ),
        _build_switch("ceiling", "Divide by each layer's ceiling", view),
        dcc.Store(id="compare-deltas", data=deltas),
    )


def _build_measures_fieldset(view: ViewOptions, measure_titles: Mapping[str, str]) -> Component:
    checkboxes = [dmc.Checkbox(value=key, label=title, size="xs") for key, title in measure_titles.items()]
    taps = {RUN_DEFAULT: "Each run's own"} | {tap: tap.capitalize() for tap in get_args(Tap)}
    return _build_fieldset(
        "Measures",
        dmc.CheckboxGroup(dmc.Stack(checkboxes, gap=7), id="compare-measures", value=list(view.measures)),
        dmc.NumberInput(
            id="compare-track",
            label="Singular value",
            value=int(view.track),
            min=1,
            max=99_999,
            allowDecimal=False,
            allowNegative=False,
            size="xs",
        ),
        dmc.Group(
            [_build_switch("centered", "Centered", view), _build_switch("classes", "Each class", view)]
        ),
        _build_select("tap", taps, view, label="Tap", description="For probes and effective dimension."),
    )


def _build_layers_fieldset(view: ViewOptions) -> Component:
    return _build_fieldset(
        "Layers and runs",
        _build_select("axis", ALIGNMENT_LABELS, view, label="Align by"),
        dmc.Group([_build_switch("side", "Side layers", view), _build_switch("head", "Head", view)]),
        _build_switch("fold", "Average over seeds", view),
        dmc.Select(
            id="compare-layer",
            label="Open a layer",
            placeholder="Or click one in a plot",
            searchable=True,
            limit=200,
            size="xs",
            comboboxProps={"width": 300, "position": "bottom-start"},
        ),
    )


def build_sidebar(view: ViewOptions, runs: Sequence[Run], measure_titles: Mapping[str, str]) -> Component:
    fieldsets = [
        _build_spectrum_fieldset(view, runs),
        _build_measures_fieldset(view, measure_titles),
        _build_layers_fieldset(view),
    ]
    return html.Details([html.Summary("Options"), html.Div(fieldsets)], open=True, id="compare-options")


def get_rescaled_axes() -> dict[str, list[str]]:
    """Map each option to the keys in `view.zoom` that it rescales. Changing the option resets their zoom."""
    return {
        "ceiling": [metric.address_key for metric in list_metrics() if is_rank_metric(metric)],
        "tap": list_tap_measure_keys(),
        "track": ["tracks"],
        "centered": ["dimension"],
        "axis": ["x"],
    }


def build_layer_plot_controls(view: ViewOptions) -> Component:
    layouts = {"overlay": "Overlay", "multiples": "Small multiples"}
    reset_button = _build_reset_button("Reset zoom", "compare-reset-zoom")
    return dmc.Group([reset_button, _build_segments("layout", "Layout", layouts, view)], gap="xs")


def build_run_plot_controls(view: ViewOptions, measure_titles: Mapping[str, str]) -> Component:
    plot_types = {"signature": "Signature", "heat": "By epoch", "diagram": "Architecture"}
    spectral_titles = {key: measure_titles[key] for key in list_spectral_measure_keys()}
    return dmc.Group(
        [
            _build_select("diagram", measure_titles, view, w=180, **{"aria-label": "Color the diagram by"}),
            _build_select("heat", spectral_titles, view, w=180, **{"aria-label": "Measure by epoch"}),
            _build_segments("each", "Each run's plot", plot_types, view),
        ],
        gap="xs",
    )
