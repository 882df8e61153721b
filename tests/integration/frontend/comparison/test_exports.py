"""CSV, JSON and HTML exports of a comparison, and saving it as a link."""

import csv
import json
from dataclasses import replace
from html import escape
from io import StringIO

import numpy as np
import plotly.graph_objects as go
import pytest
from scipy.stats import entropy

from layerspectra.errors import LayerSpectraError
from layerspectra.record import MetricValue
from layerspectra.schemas.view import View, list_spectral_measure_keys
from layerspectra_frontend.comparison.plots import build_view_figures
from layerspectra_frontend.exports.dispatch import export_view
from layerspectra_frontend.exports.html import export_html
from layerspectra_frontend.exports.tabular import export_json, iter_export_rows
from layerspectra_frontend.pages.compare.sharing import save_view
from tests.support.figures import UNSAFE_NAME, copy_displayed_run, get_values_by_layer, rename_run


@pytest.fixture
def export(running_server, results_at):
    """A function that takes a file format and a view's fields, and returns the file's content."""
    return lambda file_format, **view: (
        export_view(running_server.client, results_at, View(**view), file_format).content
    )


def test_rows_are_unique_and_use_the_views_settings(running_server, finished_results, export):
    client, (vgg, resnet) = running_server.client, finished_results
    view = {
        "runs": [vgg.id, resnet.id, "deleted"],
        "delta": 0.9,
        "split": "both",
        "epoch": 2,
        "track": "7",
        "classes": True,
    }
    with rename_run(client, vgg.id, UNSAFE_NAME):
        document, csv_text = json.loads(export("json", **view)), export("csv", **view)
    rows, layer = document["rows"], vgg.layers[5]
    rows_by_key = {
        tuple(row[key] for key in ("run_id", "layer", "measure", "split", "class")): row for row in rows
    }
    assert len(rows_by_key) == len(rows)
    assert [(run["id"], run["test_accuracy"]) for run in document["runs"]] == [
        (results.id, results.test_accuracy) for results in finished_results
    ]

    def get_row(measure, split, class_name=None):
        return rows_by_key[vgg.id, layer.name, measure, split, class_name]

    for split in ("train", "test"):
        (spectrum,) = (
            spectrum for spectrum in client.eigenvalues(vgg.id, split, 2) if spectrum.layer == layer.name
        )
        k = np.sum(np.cumsum(spectrum.values) < 0.9 * sum(spectrum.values)) + 1
        expected = {
            "value": k / layer.width,
            "delta": 0.9,
            "epoch": 2,
            "samples": spectrum.samples,
            "run": UNSAFE_NAME,
        }
        assert expected.items() <= get_row("saturation", split).items()
    class_spectra = client.singular_values(vgg.id, layer.name)
    expected_track = np.mean([spectrum.values[6] / spectrum.values[0] for spectrum in class_spectra])
    assert get_row("track_7", "train")["value"] == pytest.approx(expected_track)
    assert (
        get_row("class_effective_dimension", "train", "3")["value"] == layer.effective_dimension_by_class["3"]
    )
    class_mean = get_row("effective_dimension", "train")
    assert (class_mean["samples"], class_mean["classes"]) == (
        min(spectrum.samples for spectrum in class_spectra),
        10,
    )
    assert get_row("probe_accuracy", "test")["value"] == layer.probe_accuracy

    csv_rows = list(csv.DictReader(StringIO(csv_text.encode().decode("utf-8-sig"))))
    assert [float(row["value"]) for row in csv_rows] == [row["value"] for row in rows]
    assert (list(csv_rows[0]), csv_rows[0]["run"]) == (list(rows[0]), f"'{UNSAFE_NAME}")


def test_rows_mark_the_tail_and_omit_an_unmeasured_tap(finished_results, export):
    vgg = finished_results[0]
    rows = json.loads(export("json", runs=[vgg.id]))["rows"]
    tail_layers = [row["layer"] for row in rows if row["measure"] == "saturation" and row["in_tail"]]
    assert (tail_layers[0], tail_layers[-1]) == (vgg.tail.first_layer, vgg.tail.last_layer)
    measures = {row["measure"] for row in json.loads(export("json", runs=[vgg.id], tap="normalized"))["rows"]}
    assert {"effective_dimension", "probe_accuracy"} & measures == {"effective_dimension"}


@pytest.mark.parametrize("classes", [False, True])
def test_each_plugin_value_is_one_row_with_its_conditions(load_view, classes):
    (vgg, _), view = load_view(classes=classes)
    vgg = copy_displayed_run(vgg, "plugin", 0)
    vgg.results.layers[1].metrics = {"norm": 1}
    vgg.results.layer_metrics = [
        MetricValue(metric="norm", layer="conv1", value=1, split="test", tap="block", sample_count=50),
        MetricValue(metric="norm", layer="conv1", value=2, split="train", epoch=3),
        MetricValue(metric="norm", layer="conv1", value=3, class_name="7"),
        MetricValue(metric="norm", layer="conv2", value=None),
        MetricValue(metric="norm", value=4),
    ]
    keys = ("value", "layer", "split", "epoch", "tap", "class", "samples")
    rows = [
        tuple(row[key] for key in keys) for row in iter_export_rows([vgg], view) if row["measure"] == "norm"
    ]
    assert rows == [
        (1, "conv1", "test", None, "block", None, 50),
        (2, "conv1", "train", 3, None, None, None),
        *([(3, "conv1", None, None, None, "7", None)] if classes else []),
        (4, None, None, None, None, None, None),
    ]


def test_spectral_metric_uses_the_epoch_and_split_in_every_plot_and_export(
    running_server, finished_results, results_at, export
):
    vgg, client = finished_results[0], running_server.client
    view = {
        "runs": [vgg.id],
        "measures": list_spectral_measure_keys(),
        "epoch": 2,
        "split": "test",
        "each": "heat",
        "heat": "entropy_rank",
    }
    ranks = {
        spectrum.layer: np.exp(entropy(spectrum.values)) for spectrum in client.eigenvalues(vgg.id, "test", 2)
    }
    expected = pytest.approx(ranks, abs=5e-4)  # per-epoch values are rounded to three decimals
    panels, by_epoch, *_ = (figure for *_, figure in build_view_figures(client, results_at, View(**view)))
    assert go.Figure(panels).data
    assert get_values_by_layer(panels, measure="entropy_rank") == expected
    heatmap = go.Figure(by_epoch).data[0]
    assert dict(zip(heatmap.x, heatmap.z[1], strict=True)) == expected
    rows = json.loads(export("json", **view))["rows"]
    assert {row["layer"]: row["value"] for row in rows if row["measure"] == "entropy_rank"} == expected
    frame = vgg.to_frame("epoch").query("epoch == 2 and split == 'test'").set_index("layer")
    assert dict(frame["entropy_rank"]) == expected


def test_exports_include_the_verdict_on_a_variant(finished_results, load_view):
    (parent, other), view = load_view()
    variant = replace(
        other, run=other.run.model_copy(update={"parent_id": parent.run.id, "variant": "narrow"})
    )
    (verdict,) = json.loads(export_json([parent, variant], view))["verdicts"]
    expected_change = finished_results[1].test_accuracy - finished_results[0].test_accuracy
    assert verdict["accuracy"]["change"] == pytest.approx(expected_change)
    assert escape(verdict["sentence"]) in export_html([parent, variant], view, [])


def test_deleted_runs_are_omitted_from_a_link_and_rejected_if_no_run_remains(
    running_server, finished_results, export
):
    client, run_id = running_server.client, finished_results[0].id
    path = save_view(client, {"runs": ["deleted", run_id]}, "", "")
    assert client.view(path.removeprefix("/v/")).runs == [run_id]
    with pytest.raises(LayerSpectraError, match="deleted"):
        save_view(client, {"runs": ["deleted"]}, "", "")
    with pytest.raises(LayerSpectraError, match="deleted"):
        export("csv", runs=["deleted"])
