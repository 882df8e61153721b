"""The comparison's figures, for a trained VGG16 and ResNet18."""

from dataclasses import replace

import numpy as np
import plotly.graph_objects as go
import pytest

from layerspectra.record import MetricValue
from layerspectra.reporting.figures import style
from layerspectra.reporting.figures.dimension import plot_dimension_by_class
from layerspectra.schemas.results import Results
from layerspectra.schemas.view import View, list_measure_keys
from layerspectra_frontend.comparison.axis import get_layer_positions
from layerspectra_frontend.comparison.overlay import plot_small_multiples
from layerspectra_frontend.comparison.plots import (
    build_layer_plots,
    build_projection_figures,
    build_run_plots,
    build_view_figures,
)
from layerspectra_frontend.comparison.run_data import explain_missing_values, load_displayed_runs
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.pages.compare.layer_plots import serialize_plots
from tests.support.figures import copy_displayed_run, find_traces, get_values_by_layer, plot_comparison


@pytest.mark.parametrize(
    "options",
    [
        {
            "measures": list_measure_keys(),
            "side": True,
            "split": "both",
            "classes": True,
            "zoom": {"x": (0.1, 0.5)},
        },
        {"layout": "multiples", "axis": "field", "each": "heat", "head": False, "epoch": 2},
        {"axis": "compute", "each": "diagram", "diagram": "tracks", "track": 7, "tap": "block"},
    ],
)
def test_every_figure_of_a_view_is_valid_plotly(running_server, results_at, load_view, options):
    _, view = load_view(**options)
    figures = build_view_figures(running_server.client, results_at, view)
    assert len(figures) >= 3
    assert all(go.Figure(figure).data for _, _, figure in figures)


def test_layer_positions_of_vgg16_on_each_axis(finished_results):
    depth, index, field, compute = (
        get_layer_positions(finished_results[0], axis) for axis in ("depth", "index", "field", "compute")
    )
    assert (index["conv8"], depth["conv8"], depth["softmax"]) == (8, 8 / 15, 1)
    assert [field[name] for name in ("conv1", "conv2", "conv13")] == [3 / 32, 5 / 32, 196 / 32]
    assert "fc" not in field
    assert compute["conv2"] == 32 * 32 * 8 * 9 * (3 + 8)  # two layers of 8 channels, with 3 and 8 inputs


def test_side_and_head_options_toggle_those_layers(load_view, finished_results):
    resnet = finished_results[1]

    def get_plotted_layers(**options):
        return set(
            get_values_by_layer(plot_comparison(*load_view(**options)), run=resnet.id, measure="dimension")
        )

    side_layers = {layer.name for layer in resnet.layers if layer.role == "side"}
    assert len(side_layers) == 3
    assert get_plotted_layers(side=True) - get_plotted_layers() == side_layers
    assert get_plotted_layers() - get_plotted_layers(head=False) == {"fc", "softmax"}


@pytest.mark.parametrize(("delta", "split", "epoch"), [(0.8, "train", None), (0.999, "test", 2)])
def test_saturation_is_recomputed_for_the_delta_split_and_epoch(
    running_server, load_view, finished_results, delta, split, epoch
):
    figure, run_id = (
        plot_comparison(*load_view(delta=delta, split=split, epoch=epoch)),
        finished_results[0].id,
    )
    expected = {
        spectrum.layer: (np.sum(np.cumsum(spectrum.values) / np.sum(spectrum.values) < delta) + 1)
        / len(spectrum.values)
        for spectrum in running_server.client.eigenvalues(run_id, split, epoch)
    }
    assert get_values_by_layer(figure, run=run_id, measure="saturation") == pytest.approx(expected)
    assert f"δ = {delta}" in figure["layout"]["yaxis"]["title"]["text"]


def test_capped_layer_is_a_separate_point_unless_divided_by_its_ceiling(load_view):
    (vgg, _), view = load_view(head=False)
    vgg = copy_displayed_run(vgg, "capped", 0)
    layer = vgg.results.layers[3]
    layer.fan_in, layer.saturation_ceiling, layer.saturation = layer.width // 4, 0.25, 0.2
    hollow_points, line = find_traces(plot_comparison([vgg], view), measure="saturation")
    assert (hollow_points["y"], len(line["y"])) == ([0.2], 12)
    (line,) = find_traces(
        plot_comparison([vgg], view.model_copy(update={"ceiling": True})), measure="saturation"
    )
    assert line["y"][2] == 0.8


def test_both_splits_are_plotted_together(load_view, finished_results):
    figure, vgg = plot_comparison(*load_view(split="both", head=False)), finished_results[0]
    test_values = get_values_by_layer(figure, run=vgg.id, variant="test images")
    assert test_values == {layer.name: layer.test_saturation for layer in vgg.main_layers}
    train_values = get_values_by_layer(figure, run=vgg.id, measure="saturation", main=True)
    assert train_values == {layer.name: layer.saturation for layer in vgg.main_layers}


def test_tails_and_borders_are_marked_and_tails_depend_on_delta(load_view, finished_results):
    figure, vgg = plot_comparison(*load_view(axis="index")), finished_results[0]
    assert [trace["x"] for trace in find_traces(figure, mark="Border")] == [[8], [13]]
    (probe_tail,) = find_traces(figure, run=vgg.id, mark="Probe tail")
    assert probe_tail["x"] == [int(vgg.probe_tail.first_layer.removeprefix("conv")), 13]
    # At delta 1, every layer has a saturation of 1.
    assert find_traces(plot_comparison(*load_view(delta=1)), mark="Saturation tail") == []


def test_track_option_plots_any_singular_value(running_server, load_view, finished_results):
    run_id = finished_results[0].id
    spectra = running_server.client.singular_values(run_id, "conv3")
    values = get_values_by_layer(plot_comparison(*load_view(track=7)), run=run_id, measure="tracks")
    assert values["conv3"] == pytest.approx(
        np.mean([spectrum.values[6] / spectrum.values[0] for spectrum in spectra])
    )


def test_line_has_a_gap_at_a_layer_without_a_value(load_view):
    (vgg, _), view = load_view()
    vgg = copy_displayed_run(vgg, vgg.run.id, 0)
    vgg.results.main_layers[2].effective_dimension = None
    values = get_values_by_layer(plot_comparison([vgg], view), measure="dimension")
    assert [name for name, value in values.items() if value is None] == ["conv3"]
    (mean,) = (
        trace for trace in plot_dimension_by_class(vgg.results, False)["data"] if trace["name"] == "Mean"
    )
    assert mean["y"][mean["x"].index("conv3")] is None


def test_class_lines_use_the_centered_option(load_view, finished_results):
    figure, vgg = plot_comparison(*load_view(classes=True, centered=True)), finished_results[0]
    expected = {layer.name: layer.centered_effective_dimension_by_class["3"] for layer in vgg.layers}
    assert get_values_by_layer(figure, run=vgg.id, variant="class 3") == expected


def test_missing_epoch_does_not_fall_back_to_another(load_view):
    displayed_runs, view = load_view(epoch=9)
    for plot in build_run_plots(build_series(displayed_runs, view), view):
        assert "bar" not in [trace["type"] for trace in plot.figure["data"]]
        assert plot.caption.endswith("There is no saturation for epoch 9.")


def test_missing_epoch_and_track_are_explained(load_view):
    epoch_message, track_message = explain_missing_values(*load_view(epoch=9, track=9999))
    assert epoch_message.startswith("No saturation in epoch 9: VGG16")
    assert track_message.startswith("Fewer than 9999 singular values")


def test_queued_run_shows_not_measured_yet(load_view):
    (vgg, _), view = load_view()
    figure = plot_comparison([replace(vgg, results=Results(status="queued"))], view)
    assert figure["layout"]["annotations"][0]["text"] == "Not measured yet"


def test_metric_without_per_layer_values_is_not_called_unmeasured(load_view):
    (vgg, _), view = load_view()
    results = vgg.results.model_copy(update={"layer_metrics": [MetricValue(metric="score", value=1)]})
    figure = plot_comparison([replace(vgg, results=results)], view.model_copy(update={"measures": ["score"]}))
    assert figure["layout"]["annotations"][0]["text"].startswith("No per-layer value")


def test_latest_epoch_replaces_a_missing_frozen_pass(running_server, finished_results):
    results = finished_results[0].model_copy(deep=True)
    for layer in results.layers:
        layer.saturation = None
    view = View(runs=[results.id], head=False)
    displayed_runs = load_displayed_runs(running_server.client, lambda *_: results, view)
    expected = {
        layer.name: layer.saturation_by_epoch["train"].saturation[-1] for layer in results.main_layers
    }
    assert get_values_by_layer(plot_comparison(displayed_runs, view), measure="saturation") == expected
    assert "latest epoch" in next(explain_missing_values(displayed_runs, view))


def test_small_multiples_share_their_axis_ranges(load_view):
    displayed_runs, view = load_view(layout="multiples", axis="index")
    first, second = (
        figure["layout"] for figure in plot_small_multiples(build_series(displayed_runs, view), view)
    )
    assert all(first[axis]["range"] == second[axis]["range"] for axis in ("xaxis", "yaxis2", "yaxis3"))
    assert first["xaxis"]["range"][1] > 19


def test_projection_plots_use_the_run_colors(load_view, finished_results):
    (vgg, resnet), view = load_view(colours={finished_results[1].id: 5})
    row = {"delta": 0.9, "method": "centered", "layers": "main", "dimensions": 9, "mean_saturation": 0.5}
    projected = Results(
        **dict(resnet.results) | {"projection": [row | {"test_accuracy": 0.5, "test_loss": 1}]}
    )
    figures = build_projection_figures(build_series([vgg, replace(resnet, results=projected)], view))
    assert [trace["line"]["color"] for trace in figures["accuracy"]["data"]] == [style.COLORS[5]]


def test_changing_delta_sends_only_saturation_traces_and_tails(load_view):
    def get_sent_traces(cached_digests, delta):
        displayed_runs, view = load_view(delta=delta)
        return serialize_plots(build_layer_plots(build_series(displayed_runs, view), view), cached_digests)[
            "traces"
        ]

    traces = get_sent_traces(get_sent_traces((), 0.99), 0.5).values()
    kinds = {trace["meta"].get("measure") or trace["meta"]["mark"] for trace in traces}
    assert kinds - {"Saturation tail"} == {"saturation"}
