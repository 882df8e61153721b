"""The per-layer table, as a DataFrame and as text."""

import pytest

from layerspectra.errors import LayerSpectraError
from layerspectra.reporting.formatting import format_count
from layerspectra.reporting.tables import build_layer_table
from layerspectra.schemas.results import Results
from tests.support.figures import make_layer
from tests.support.plugins import example_plugin  # noqa: F401

VALUES = {
    "saturation": 0.5,
    "saturation_dimensions": 4,
    "power_law_slope": -0.001,
    "probe_accuracy": 0.9,
    "probe_interval": (0.85, 0.95),
}


def get_first_row(table):
    headers, rows = table
    return dict(zip(headers, rows[0], strict=True))


def test_text_table_formats_the_measured_columns_and_omits_the_others():
    results = Results(layers=[make_layer("a", **VALUES)])
    structure = {"Layer": "a", "Shape": "8", "Field": "global"}
    assert get_first_row(build_layer_table(results, brief=True)) == structure | {
        "Sat.": "0.500",
        "Probe": "90.0%",
    }
    assert get_first_row(build_layer_table(results)) == structure | {
        "Role": "main",
        "Saturation": "0.500",
        "k": "4",
        "Slope": "0.00",
        "Probe": "90.0%",
        "95% interval": "85.0%–95.0%",
    }


@pytest.mark.usefixtures("example_plugin")
def test_plugin_metric_is_appended_to_the_frame_and_the_text_tables():
    results = Results(layers=[make_layer("a", metrics={"mean_norm": 1.23456}), make_layer("b")])
    frame = results.to_frame()
    assert list(frame.columns) == [*Results().to_frame().columns, "mean_norm"]
    assert (frame.mean_norm["a"], frame.mean_norm.isna()["b"]) == (1.23456, True)
    for brief in (False, True):
        assert get_first_row(build_layer_table(results, brief))["Mean norm"] == "1.235"


def test_metric_of_an_uninstalled_plugin_is_listed_by_name():
    results = Results(layers=[make_layer("a", metrics={"removed": 1.23456})])
    assert results.to_frame().removed["a"] == 1.23456
    assert get_first_row(build_layer_table(results))["removed"] == "1.235"


def test_unknown_row_type_is_rejected():
    with pytest.raises(LayerSpectraError, match="epoch"):
        Results().to_frame("epochs")


def test_counts_have_three_significant_digits_and_an_si_prefix():
    expected = ["0", "950", "1\N{NO-BREAK SPACE}M", "14.7\N{NO-BREAK SPACE}M"]
    assert list(map(format_count, (0, 950, 999_999, 14_728_266))) == expected
