"""CKA between the layers of two compared runs."""

import json
from dataclasses import replace

import numpy as np
import plotly.graph_objects as go

from layerspectra.reporting.figures.similarity import TITLE
from layerspectra.schemas.view import View
from layerspectra_frontend.comparison.plots import build_view_figures
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.comparison.similarity import load_similarity_pair, plot_similarity_pair
from layerspectra_frontend.exports.dispatch import export_view


def test_heatmap_has_each_runs_layers_and_tail_on_its_own_axis(running_server, finished_results, results_at):
    (vgg, resnet), client = finished_results, running_server.client
    view = View(runs=[resnet.id, vgg.id], cka_rows=vgg.id, cka_columns="not-compared")
    (figure,) = (
        figure for title, _, figure in build_view_figures(client, results_at, view) if title == TITLE
    )
    (heatmap,), transposed = go.Figure(figure).data, client.similarity(resnet.id, vgg.id)
    assert list(heatmap.x) == [layer.name for layer in resnet.layers if layer.role != "side"]
    row_index, column_index = transposed.rows.index(heatmap.x[-3]), transposed.columns.index(heatmap.y[3])
    assert heatmap.z[3][-3] == transposed.values[row_index][column_index]
    lines = {shape["name"]: shape for shape in figure["layout"]["shapes"] if shape["type"] == "line"}
    for axis, results in (("y", vgg), ("x", resnet)):
        assert heatmap[axis][int(lines[f"tail {axis}"][f"{axis}0"] + 0.5)] == results.tail.first_layer
    exported = json.loads(export_view(client, results_at, view, "json").content)["similarity"]
    assert (exported["row_run"], exported["values"]) == (vgg.id, np.transpose(transposed.values).tolist())


def test_run_without_similarity_is_skipped_unless_selected(running_server, load_view):
    (unmeasured, measured), view = load_view()
    unmeasured = replace(
        unmeasured, stored_results=unmeasured.stored_results.model_copy(update={"similarity": None})
    )
    client, all_series = running_server.client, build_series([unmeasured, measured], view)
    assert load_similarity_pair(client, all_series, view).similarity == measured.stored_results.similarity
    selected_pair = load_similarity_pair(client, all_series, View(runs=view.runs, cka_rows=unmeasured.run.id))
    assert plot_similarity_pair(selected_pair, view) == (f"Not measured for {unmeasured.label}.", None)
