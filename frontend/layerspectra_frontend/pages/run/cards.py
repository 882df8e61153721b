"""The analysis cards of the run page: which are present, their layout, and their figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import dash_mantine_components as dmc
from dash import dcc, html

from layerspectra.findings.notes import is_imported_log
from layerspectra.reporting.figures import dimension, layers, projection
from layerspectra.reporting.figures.layer_axis import MAX_CURVES
from layerspectra.reporting.figures.metric_axes import get_measure_axis
from layerspectra.reporting.figures.style import Figure
from layerspectra.reporting.tables import build_ablation_table, build_projection_table
from layerspectra.schemas.api import Run
from layerspectra.schemas.results import ACTIVE_STATUSES, Results
from layerspectra.spec.registry import list_analyses
from layerspectra_frontend.components import common
from layerspectra_frontend.components.common import Component
from layerspectra_frontend.pages.run import spectral_metrics

HISTORY_CAPTION = (
    f"The mean over classes. Curves show up to {MAX_CURVES} evenly spaced epochs; the map shows them all."
)
LEARNING_CAPTION = (
    "A training value is the mean over its epoch; a test value is measured at the end of the epoch."
)
EXTERNAL_LEARNING_CAPTION = "As reported by the training script."
SPLIT_LABELS = {"train": "Training", "test": "Test"}
PROJECTION_CAPTION = (
    "At test time, each selected layer's output is projected onto the top directions that explain a "
    "fraction delta of its variance."
)
ABLATION_CAPTION = (
    "Probe accuracy with each map reduced to a given size, on one axis for both kinds of downsampling."
)
RECONSTRUCTIONS_CAPTION = "Test images and their reconstructions. The loss is over all test images."
EMBEDDING_CAPTION = (
    "The same training images in every layer, colored by class. Each tile is fitted and scaled on its own: "
    "read which points lie together, not distances or sizes."
)
MAX_HALF_WIDTH_LAYERS = 45  # with more layers, half the page width cannot fit their labels
TABLE_BUILDERS = {"projection": build_projection_table, "ablation": build_ablation_table}


def _list_plugin_metric_names(results: Results, pending_analyses: Sequence[str]) -> list[str]:
    """Return the plug-in metrics that `results` has, or that one of `pending_analyses` will compute."""
    pending_names = [
        metric.name
        for analysis in list_analyses()
        if analysis.package and analysis.name in pending_analyses
        for metric in analysis.metrics
    ]
    stored_names = [name for layer in results.layers for name in layer.metrics]
    return list(dict.fromkeys([*stored_names, *pending_names]))


def _describe_measure(key: str) -> tuple[str, str]:
    measure = get_measure_axis(key)
    return measure.title, measure.description


def plan_cards(run: Run, results: Results) -> dict[str, Any]:
    """Return the input of `build_cards`, which rarely changes.

    A card is present if it has or will have data.
    """
    spec = run.spec
    pending_analyses = run.adding or (spec.analyses.enabled if run.status in ACTIVE_STATUSES else [])
    has_training = bool(results.epochs) or (run.status in ACTIVE_STATUSES and spec.training.epochs > 0)
    quantities = [
        quantity
        for quantity in ("accuracy", "loss")
        if (run.origin == "server" and (quantity == "loss" or spec.model.is_classifier))
        or any(
            getattr(epoch, f"{split}_{quantity}") is not None
            for epoch in results.epochs
            for split in SPLIT_LABELS
        )
    ]
    recorded_splits = {split for layer in results.layers for split in layer.saturation_by_epoch}
    has_projection = bool(results.projection) or "projection" in pending_analyses
    has_class_metrics = bool(results.class_samples) or "effective_dimension" in pending_analyses
    present = {
        "dimension": has_class_metrics,
        "tracks": has_class_metrics,
        "spectral": any(layer.participation_ratio is not None for layer in results.layers)
        or "saturation" in pending_analyses,
        "epochs": any(layer.saturation_by_epoch for layer in results.layers)
        or (has_training and not run.adding and "saturation" in pending_analyses),
        "history": any(layer.dimension_by_epoch for layer in results.layers)
        or "dimension_by_epoch" in pending_analyses,
        "fields": not is_imported_log(results),
        "learning": has_training and bool(quantities),
        "projection": has_projection,
        "reconstructions": has_projection and not spec.model.is_classifier,
        "ablation": any(layer.probe_ablation for layer in results.layers)
        or "probe_ablation" in pending_analyses,
        "embedding": "embedding" in pending_analyses
        or (spec.analyses.embedding.enabled and bool(results.layers)),
    }
    return {
        "cards": [key for key, is_present in present.items() if is_present],
        "plugin_metrics": _list_plugin_metric_names(results, pending_analyses),
        "is_classifier": spec.model.is_classifier,
        "scores": quantities or ["loss"],
        "splits": [
            split
            for split in SPLIT_LABELS
            if run.origin == "server" or split in (recorded_splits or SPLIT_LABELS)
        ],
        "learning_caption": LEARNING_CAPTION if run.origin == "server" else EXTERNAL_LEARNING_CAPTION,
        "downsampling": spec.analyses.probe_ablation.downsampling,
        "epochs_caption": layers.format_by_epoch_caption(results),
        "has_spectra": not is_imported_log(results),
        "is_deep": len(results.layers) > MAX_HALF_WIDTH_LAYERS,
    }


def _build_plot_card(
    key: str, title: str, description: str, *controls: Component, height: int = 420
) -> Component:
    return common.build_plot_card(title, description, {"plot": key}, dmc.Group(list(controls)), height=height)


def _build_plots_and_table(key: str, title: str, description: str, plots: list[str]) -> Component:
    graphs = common.build_graph_row([common.build_graph({"plot": f"{key} {plot}"}) for plot in plots])
    return common.build_titled_card(
        title, description, graphs, common.build_collapsible("Table", html.Div(id={"table": key}))
    )


def build_cards(card_plan: Mapping[str, Any], initial_options: Mapping[str, Any]) -> list[Component]:
    """Build the cards in `card_plan`. `initial_options` has the initial values of their controls."""

    def build_choice(key: str, label: str, options: dict[str, str]) -> Component:
        hidden = {} if len(options) > 1 else {"display": "none"}
        value = initial_options[key] if initial_options[key] in options else next(iter(options))
        return common.build_segmented_control({"option": key}, label, options, value, **hidden)

    def build_switch(key: str) -> Component:
        return common.build_centered_switch({"toggle": key}, initial_options[key])

    quantities = {quantity: quantity.capitalize() for quantity in card_plan["scores"]}
    height = 500 if card_plan["is_deep"] else 420
    by_layer = {
        "dimension": (*_describe_measure("dimension"), build_switch("centered")),
        "tracks": _describe_measure("tracks"),
        "spectral": spectral_metrics.get_card_content(initial_options),
        "epochs": (
            spectral_metrics.build_epochs_title(initial_options),
            card_plan["epochs_caption"],
            spectral_metrics.build_epochs_menu(initial_options, card_plan["has_spectra"]),
            build_choice("split", "Images", {split: SPLIT_LABELS[split] for split in card_plan["splits"]}),
        ),
        "history": (
            "Effective dimension by epoch",
            HISTORY_CAPTION,
            build_switch("history_centered"),
            build_choice("history", "Form", {"curves": "Curves", "map": "Map"}),
        ),
        "fields": _describe_measure("fields"),
    }
    half_width_cards = {key: _build_plot_card(key, *card, height=height) for key, card in by_layer.items()}
    quantity = build_choice("quantity", "Quantity", quantities)
    half_width_cards["learning"] = _build_plot_card(
        "learning", "Learning curves", card_plan["learning_caption"], quantity
    )
    pagination = dmc.Pagination(id="run-tile-page", total=1, value=1, size="sm", hideWithOnePage=True)
    full_width_cards = {
        "projection": _build_plots_and_table(
            "projection",
            "Projection",
            PROJECTION_CAPTION,
            ["accuracy" if card_plan["is_classifier"] else "loss", "saturation", "dimensions"],
        ),
        "reconstructions": common.build_titled_card(
            "Reconstructions", RECONSTRUCTIONS_CAPTION, common.build_grid(id="run-reconstructions")
        ),
        "ablation": _build_plots_and_table(
            "ablation", "Probe ablation", ABLATION_CAPTION, card_plan["downsampling"]
        ),
        "embedding": common.build_titled_card(
            "t-SNE by layer",
            EMBEDDING_CAPTION,
            common.build_graph("run-tiles"),
            dcc.Store(id="run-tile-width"),
            control=pagination,
        ),
    }
    grid_cards = [half_width_cards[key] for key in card_plan["cards"] if key in half_width_cards]
    grid_cards += [
        _build_plot_card(f"metric {name}", *_describe_measure(name), height=height)
        for name in card_plan["plugin_metrics"]
    ]
    return [
        *(
            full_width_cards[key]
            for key in card_plan["cards"]
            if key in full_width_cards and key != "embedding"
        ),
        dmc.Stack(grid_cards)
        if card_plan["is_deep"]
        else common.build_grid(grid_cards, className="fill-last"),
        full_width_cards["embedding"] if "embedding" in card_plan["cards"] else None,
    ]


def build_figure(key: str, results: Results, options: Mapping[str, Any]) -> Figure:
    """Build the figure for the graph `key`. `options` has the current values of the cards' controls."""
    match key.split():
        case ["dimension"]:
            return dimension.plot_dimension_by_class(results, options["centered"])
        case ["tracks"]:
            return layers.plot_tracks(results)
        case ["spectral"]:
            return layers.plot_metric(results, options["reading"])
        case ["metric", name]:
            return layers.plot_metric(results, name)
        case ["epochs"]:
            return layers.plot_saturation_by_epoch(results, options["split"], options["heat"])
        case ["history"]:
            return dimension.plot_dimension_by_epoch(
                results, options["history_centered"], options["history"] == "map"
            )
        case ["fields"]:
            return layers.plot_receptive_fields(results)
        case ["learning"]:
            return layers.plot_learning_curves(results, options["quantity"])
        case ["projection", quantity]:
            return projection.plot_run_projection(results, quantity)
        case ["ablation", "pool" | "nearest" as downsampling]:
            return layers.plot_probe_ablation(results, downsampling)
    raise KeyError(key)


def build_table(key: str, results: Results) -> Component:
    headers, rows = TABLE_BUILDERS[key](results)
    return common.build_table(headers, rows, "dense") if rows else None
