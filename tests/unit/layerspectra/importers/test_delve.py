"""Import of delve logs. delve 0.1.50 wrote both fixtures: a six-layer network on digits, for three epochs."""

from pathlib import Path

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.findings.recomputation import recompute_results
from layerspectra.findings.results_builder import build_results
from layerspectra.importers import delve
from layerspectra.importers.delve_log import MAX_BYTES

FULL_LOG, SATURATION_LOG = (
    (Path(__file__).parents[3] / "fixtures" / f"delve_{name}.csv").read_bytes()
    for name in ("both", "saturation")
)
LAYERS = ["features-0", "features-3", "features-7", "features-11", "hidden_layer", "fc"]
WIDTHS = [8, 16, 24, 32, 20, 10]
PCA_COMPONENTS = [
    7,
    15,
    22,
    27,
    9,
    7,
]  # scikit-learn's components for 99%, of the last epoch's test activations
HEADER = "train-saturation_a;train-intrinsic-dimensionality_a"


def import_last_epoch(content, split="test", **options):
    report = delve.convert_log(content, "log", **options).report
    results = build_results(report.record).model_copy(update={"spec": report.spec})
    return recompute_results(results, [], 0.99, results.epochs[-1].epoch, split)


@pytest.mark.parametrize(
    ("content", "widths"), [(FULL_LOG, None), (FULL_LOG, WIDTHS), (SATURATION_LOG, WIDTHS)]
)
def test_delve_count_is_converted_to_k_that_reaches_delta(content, widths):
    results = import_last_epoch(content, widths=widths)
    assert [(layer.name, layer.width) for layer in results.layers] == list(zip(LAYERS, WIDTHS, strict=True))
    assert [layer.saturation_dimensions for layer in results.layers] == PCA_COMPONENTS
    assert [layer.saturation for layer in results.layers] == [
        k / w for k, w in zip(PCA_COMPONENTS, WIDTHS, strict=True)
    ]
    assert "one was added" in results.notes[0]


def test_values_are_unchanged_and_noted_without_widths():
    results = import_last_epoch(SATURATION_LOG)
    assert [layer.saturation for layer in results.layers] == [0.75, 0.875, 0.875, 0.8125, 0.4, 0.6]
    assert {(layer.width, layer.saturation_dimensions) for layer in results.layers} == {(None, None)}
    assert "1 / width too low" in results.notes[0]
    assert (results.tail, results.no_tail, results.border_layer) == (None, "not judged", None)


def test_log_has_no_saturation_at_another_delta():
    assert {
        layer.saturation for layer in recompute_results(import_last_epoch(FULL_LOG), [], 0.9, 3).layers
    } == {None}


def test_only_accuracy_columns_with_split_are_imported():
    report, notes = delve.convert_log(FULL_LOG, "log")
    assert report.record.epochs[0].train_accuracy == pytest.approx(856 / 1400)
    assert build_results(report.record).test_accuracy == pytest.approx(374 / 397)
    assert notes[-1] == "Columns that are not imported: training_loss, test_loss."
    report, notes = delve.convert_log(SATURATION_LOG, "log")
    assert build_results(report.record).test_accuracy is None
    assert notes[-1] == "Columns that are not imported: accuracy, loss."


def test_nan_accuracy_is_skipped_and_noted():
    report, notes = delve.convert_log(f"{HEADER};test_accuracy\n0.5;2;NaN\n0.5;2;80\n".encode(), "log")
    assert [epoch.test_accuracy for epoch in report.record.epochs] == [None, 0.8]
    assert "test_accuracy is skipped in epochs without a number: 1." in notes


def test_spec_is_parsed_from_phd_lab_file_name():
    spec = delve.convert_log(FULL_LOG, "VGG16_S-Cifar10-r32-bs128-e30").report.spec
    assert (spec.model.title, spec.data.name, spec.data.resolution) == ("VGG16_S", "Cifar10", 32)
    assert spec.model_dump()["training"] == {"epochs": 3}
    assert delve.convert_log(FULL_LOG, "log").report.spec.model_dump()["data"] == {
        "name": "unknown",
        "resolution": None,
    }


def test_empty_epochs_are_skipped_without_renumbering():
    report, notes = delve.convert_log(f";{HEADER}\n0;0.5;2.0\n1;;\n2;0.0;0.0\n".encode(), "log")
    assert [(entry.epoch, entry.saturation) for entry in report.record.saturations] == [(1, 0.75), (3, 0.25)]
    assert "Epochs without saturation are skipped: 2." in notes


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + FULL_LOG.replace(b"\n", b"\r\n\r\n"),
        FULL_LOG.replace(b";", b","),
        FULL_LOG.replace(b";", b"\t"),
        FULL_LOG.replace(b".", b","),
        b"My run\n" + FULL_LOG,
        b"\n".join(line.partition(b";")[2] for line in FULL_LOG.splitlines()),
    ],
    ids=["bom-crlf", "commas", "tabs", "decimal-commas", "title-row", "no-index"],
)
def test_log_saved_by_spreadsheet_gives_same_record(saved):
    assert delve.convert_log(saved, "log").report.record == delve.convert_log(FULL_LOG, "log").report.record


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "not a delve log"),
        (b"\xff\xfe", {}, "UTF-8"),
        (HEADER.encode(), {}, "no epoch"),
        (f"{HEADER}\n0.5".encode(), {}, "Line 2 has 1 cell,"),
        (f"{HEADER}\n50;2".encode(), {}, "Line 2, train-saturation_a: '50'"),
        (f"{HEADER}\nnan;2".encode(), {}, "'nan' is not a number"),
        (f"{HEADER}\n0.5;1.024".encode(), {}, "not a whole number"),
        (f"{HEADER}\n0.039;20".encode(), {}, "do not fit a width"),
        (f"{HEADER};{HEADER}\n0.5;2;0.5;2".encode(), {}, "names a column twice"),
        (f";{HEADER}\n0;0.5;2\n0;0.5;2".encode(), {}, "indices must increase"),
        (b"train-intrinsic-dimensionality_a\n2", {}, "Specify the layers' widths"),
        (SATURATION_LOG, {"widths": WIDTHS[1:]}, "6 layers, and 5 widths"),
        (SATURATION_LOG, {"widths": WIDTHS[::-1]}, "features-0's values in epoch 1 do not fit a width of 10"),
        (SATURATION_LOG, {"delta": 99}, "delta: "),
        pytest.param(b" " * (MAX_BYTES + 1), {}, "over 8 MiB", id="large"),
    ],
)
def test_invalid_log_is_rejected_with_reason(content, options, message):
    with pytest.raises(LayerSpectraError, match=message):
        delve.convert_log(content, "log", **options)
