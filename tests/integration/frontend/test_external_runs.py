"""Pages, figures and exports for tracked and imported runs."""

import csv
import json
from io import StringIO
from pathlib import Path

import plotly.graph_objects as go
import pytest

from layerspectra.findings.results_builder import build_results
from layerspectra.importers import delve
from layerspectra.record import Epoch, Layer, ReceptiveField, Record, Saturation, Setup, Structure
from layerspectra.reporting.figures import layers
from layerspectra.reporting.figures.layer_axis import MAX_TICK_LENGTH, abbreviate_layer_names
from layerspectra.schemas.report import Report
from layerspectra.schemas.view import View
from layerspectra_frontend.comparison import plots
from layerspectra_frontend.comparison import table as comparison_table
from layerspectra_frontend.comparison.run_data import explain_missing_values, load_displayed_runs
from layerspectra_frontend.comparison.series import build_series
from layerspectra_frontend.components import layer_drawer
from layerspectra_frontend.components.methodology import describe_methodology
from layerspectra_frontend.dialogs.run_actions import RUN_ACTIONS
from layerspectra_frontend.exports import dispatch
from tests.support.form_specs import PHD_LAB_CONFIG

DELVE_LOGS = Path(__file__).parents[2] / "fixtures"


def make_tracked_record():
    """Return a record of three epochs, with a test pass only in the second."""
    fields = {
        "a": ReceptiveField(kind="local", min=3, max=3),
        "b": ReceptiveField(kind="global"),
        "c": ReceptiveField(kind="unknown", unknown_after="fft2"),
    }
    recorded_layers = [
        Layer(name=name, role="main", width=2, shape=[2], receptive_field=field)
        for name, field in fields.items()
    ]
    measurement = {
        "frozen": False,
        "samples": 100,
        "dimensions": 2,
        "saturation": 1,
        "spectrum": [0.95, 0.05],
    }
    return Record(
        structure=Structure(resolution=8, parameters=6, sequential=True, layers=recorded_layers),
        setup=Setup(classes=[], device="CPU", precision="float32", versions={}),
        epochs=[Epoch(epoch=epoch) for epoch in (1, 2, 3)],
        saturations=[
            Saturation(layer=name, split=split, epoch=epoch, **measurement)
            for epoch, split in ((1, "train"), (2, "train"), (2, "test"), (3, "train"))
            for name in fields
        ],
    )


@pytest.fixture(scope="module")
def external_runs(running_server):
    """A delve log with widths, one without, and a tracked run that is still training."""
    reports = [
        delve.convert_log((DELVE_LOGS / f"delve_{name}.csv").read_bytes(), name).report
        for name in ("both", "saturation")
    ]
    spec = {
        "name": "loop",
        "model": {"name": "external:Net"},
        "data": {"name": "mine"},
        "training": {"epochs": 3},
    }
    reports.append(
        Report(key="loop", origin="tracked", spec=spec, record=make_tracked_record(), finished=False)
    )
    runs = [running_server.client.send(report) for report in reports]
    yield runs
    for run in runs:
        running_server.client.delete_run(run.id)


@pytest.fixture
def load_results(running_server):
    return lambda run, tap=None: running_server.client.results(run.id, tap)


def test_export_distinguishes_delve_counts_and_omits_unknown_settings(
    running_server, external_runs, load_results
):
    view = View(runs=[run.id for run in external_runs], split="test")
    text = dispatch.export_view(running_server.client, load_results, view, "csv").content
    rows = list(csv.DictReader(StringIO(text)))
    last_layer_values = {(row["run"], row["measure"]): row["value"] for row in rows if row["layer"] == "fc"}
    assert last_layer_values == {
        ("both", "saturation"): "0.7",
        ("both", "saturation_dimensions"): "7",
        ("saturation", "delve_saturation"): "0.6",
    }
    assert {(row["origin"], row["seed"]) for row in rows} == {("imported", ""), ("tracked", "")}
    assert {(row["role"], row["in_tail"]) for row in rows if row["origin"] == "imported"} == {("", "")}
    for file_format in ("json", "html"):
        assert (
            "adam"
            not in dispatch.export_view(
                running_server.client, load_results, view, file_format
            ).content.partition("<script>")[0]
        )


@pytest.mark.parametrize(
    ("options", "gap"),
    [
        ({}, "reads 1 / width too low: saturation (delve's count)."),
        ({"delta": 0.9, "each": "heat"}, "no saturation at another delta: both; saturation"),
        ({"axis": "compute", "each": "diagram"}, "no position on this axis: both; saturation"),
        ({"axis": "field", "layout": "multiples", "track": 7}, "no position on this axis: both; saturation"),
        ({"ceiling": True, "split": "both", "epoch": 2, "tap": "block"}, "not divided: both; saturation"),
    ],
)
def test_comparison_renders_and_reports_data_missing_from_logs(
    running_server, external_runs, load_results, options, gap
):
    view = View(runs=[run.id for run in external_runs], **options)
    for *_, figure in plots.build_view_figures(running_server.client, load_results, view):
        go.Figure(figure)
    assert any(
        gap in sentence
        for sentence in explain_missing_values(
            load_displayed_runs(running_server.client, load_results, view), view
        )
    )


def test_external_run_has_no_training_settings_or_server_actions(running_server, external_runs, load_results):
    view = View(runs=[run.id for run in external_runs])
    table = comparison_table.build_comparison_columns(
        build_series(load_displayed_runs(running_server.client, load_results, view), view)
    )
    assert table["Origin"] == ["imported", "imported", "tracked"]
    assert table["Saturation tail"] == ["not judged"] * 3
    for run in external_runs:
        assert (
            describe_methodology(running_server.client.results(run.id))["Training"]
            == "External; the training settings are unknown"
        )
        for status in ("running", "failed"):
            changed = run.model_copy(update={"status": status})
            assert [
                action for action, run_action in RUN_ACTIONS.items() if run_action.is_applicable(changed)
            ] == ["delete"]


def test_layer_drawer_renders_without_spectrum_or_frozen_pass(running_server, external_runs, load_results):
    expected = [("fc", "0.700 (7 of 10)"), ("fc", "0.600 (delve's count)"), ("c", "unknown, after fft2")]
    for run, (layer, expected_text) in zip(external_runs, expected, strict=True):
        assert expected_text in str(
            layer_drawer.build_content(
                running_server.client, load_results, layer_drawer.LayerRequest(run=run.id, layer=layer)
            )[1]
        )


def test_heat_map_row_is_empty_for_epoch_without_test_pass():
    heat = layers.plot_saturation_by_epoch(build_results(make_tracked_record()), "test")["data"][0]
    assert dict(zip(heat["y"], heat["z"], strict=True)) == {1: [None] * 3, 2: [1] * 3}


def test_global_and_unknown_fields_are_shaded_and_explained():
    results = build_results(make_tracked_record())
    shaded = [
        shape
        for shape in layers.plot_receptive_fields(results)["layout"]["shapes"]
        if shape["type"] == "rect"
    ]
    assert [(shape["name"], shape["x0"]) for shape in shaded] == [
        ("Global field", 0.5),
        ("Unknown field", 1.5),
    ]
    assert "unknown from c, after fft2" in results.notes[0]


def test_long_layer_names_are_abbreviated_uniquely():
    parts = ("self_attention", "self_attention.out_proj", "mlp.0", "mlp.3")
    names = [f"encoder.layers.encoder_layer_{block}.{part}" for block in range(24) for part in parts]
    short = abbreviate_layer_names(names)
    assert len(set(short.values())) == len(names)
    assert max(map(len, short.values())) <= MAX_TICK_LENGTH
    assert abbreviate_layer_names(["features.denseblock3.denselayer24.conv2"]) == {
        "features.denseblock3.denselayer24.conv2": "fea.den3.den24.conv2"
    }
    assert abbreviate_layer_names(["layer1.0.downsample.0"]) == {}


def test_import_commands_store_a_log_and_print_a_config(running_server, external_runs, tmp_path):
    stored = running_server.run_command(
        "import-delve", DELVE_LOGS / "delve_both.csv", "--url", running_server.url
    )
    assert stored.stdout.strip() == external_runs[0].id  # importing the same file again returns the same run
    assert "one direction fewer" in stored.stderr
    (config := tmp_path / "config.json").write_text(
        json.dumps(PHD_LAB_CONFIG | {"optimizer": ["lrs", "adam"]})
    )
    assert (
        "2: 2 runs of VGG11 ÷4, ResNet18 ÷4 on cifar10; adam"
        in running_server.run_command("import-phd-lab", config).stderr
    )
    second = json.loads(running_server.run_command("import-phd-lab", config, "--part", "2").stdout)
    assert second["spec"]["training"]["optimizer"] == "adam"
