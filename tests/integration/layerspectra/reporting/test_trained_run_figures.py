"""Figures of a trained VGG16 and ResNet18."""

import numpy as np
import plotly.graph_objects as go
import pytest
from scipy.stats import entropy

from layerspectra.reporting.figures import dimension, layers
from layerspectra.reporting.figures.diagram import SkipConnection, find_skip_connections
from layerspectra.schemas.results import DimensionHistory


def get_legend_entries(figure):
    figure = go.Figure(figure)
    trace_names = [trace.name for trace in figure.data if trace.showlegend is not False]
    return trace_names + [shape.name for shape in figure.layout.shapes if shape.showlegend]


def test_tail_shading_covers_exactly_the_tail_layers(finished_results):
    results = finished_results[0]
    (tail,) = (shape for shape in layers.plot_summary(results)["layout"]["shapes"] if shape["name"] == "tail")
    shaded = [layer.name for index, layer in enumerate(results.layers) if tail["x0"] < index < tail["x1"]]
    assert (shaded[0], shaded[-1]) == (results.tail.first_layer, "conv13")


def test_summary_caption_describes_the_probes_border_and_tail(finished_results):
    caption = layers.format_summary_caption(finished_results[0])
    assert all(term in caption for term in ("probe", "border", "tail"))


def test_legend_has_side_layers_the_compressed_layer_and_the_image_size(finished_results):
    vgg, resnet = finished_results[0], finished_results[1].model_copy(deep=True)
    resnet.spec.training.compressed_layer = "layer1.0.conv1"
    expected = {"Side layer (shortcut or gate)", "Compressed layer, layer1.0.conv1"}
    assert expected <= set(get_legend_entries(layers.plot_summary(resnet)))
    assert not [
        name
        for name in get_legend_entries(layers.plot_summary(vgg))
        if name.startswith(("Side", "Compressed"))
    ]
    assert "Image size, 32 px" in get_legend_entries(layers.plot_receptive_fields(vgg))


def test_dimension_plot_marks_the_peak_and_fits_the_drop_off_by_least_squares(finished_results):
    results = finished_results[0]
    *_, ring, fit = dimension.plot_dimension_by_class(results, centered=False)["data"]
    values = [layer.effective_dimension for layer in results.layers]
    from_peak = values[np.argmax(values) :]
    steps = range(len(from_peak))
    assert (ring["x"], ring["y"]) == ([results.layers[np.argmax(values)].name], [max(values)])
    assert fit["y"] == pytest.approx(np.polyval(np.polyfit(steps, from_peak, 1), steps))
    assert dimension.plot_dimension_by_class(results, centered=True)["data"][-1]["name"] == "Mean"


def test_long_history_is_subsampled_as_curves_and_complete_as_a_heatmap(finished_results):
    results, epochs = finished_results[0].model_copy(deep=True), [*range(0, 366, 5), 366]
    for layer in results.layers:
        layer.dimension_by_epoch = DimensionHistory(epochs=epochs, effective_dimension=epochs)
    curves = go.Figure(dimension.plot_dimension_by_epoch(results, centered=False, as_heatmap=False)).data
    assert (len(curves), curves[0].name, curves[-1].name) == (8, "Before training", "Epoch 366")
    assert all(curve.name == f"Epoch {curve.y[0]:.0f}" for curve in curves[1:])
    (heatmap,) = go.Figure(dimension.plot_dimension_by_epoch(results, centered=False, as_heatmap=True)).data
    assert list(heatmap.y) == [row[0] for row in heatmap.z] == epochs


def test_resnet18_has_a_skip_connection_around_each_block_and_vgg16_has_none(finished_results):
    vgg, resnet = finished_results
    blocks = [f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)]
    expected = []
    for block, next_layer in zip(blocks, [*(f"{block}.conv1" for block in blocks[1:]), "fc"], strict=True):
        if block in ("layer2.0", "layer3.0", "layer4.0"):
            shortcut = f"{block}.downsample.0"
            expected += [
                SkipConnection(f"{block}.conv1", shortcut, True),
                SkipConnection(shortcut, next_layer, False),
            ]
        else:
            expected.append(SkipConnection(f"{block}.conv1", next_layer, True))
    assert find_skip_connections(resnet.layers) == expected
    assert find_skip_connections(vgg.layers) == []


def test_plot_and_frame_show_spectral_metrics_of_the_frozen_pass(running_server, finished_results):
    vgg = finished_results[0]
    train_trace, test_trace, *_ = vgg.plot("entropy_rank").data
    for trace, column, split in (
        (train_trace, "entropy_rank", "train"),
        (test_trace, "test_entropy_rank", "test"),
    ):
        spectra = running_server.client.eigenvalues(vgg.id, split)
        expected = pytest.approx({spectrum.layer: np.exp(entropy(spectrum.values)) for spectrum in spectra})
        assert dict(vgg.to_frame()[column].dropna()) == expected
        assert dict(zip(trace.x, trace.y, strict=True)) == expected
