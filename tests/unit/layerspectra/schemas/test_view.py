"""Validation of a view's measure keys against the registry."""

import pytest
from pydantic import ValidationError

from layerspectra.schemas.view import ALLOW_UNKNOWN_METRICS, View, ViewOptions
from tests.support.plugins import example_plugin  # noqa: F401

PLUGIN_OPTIONS = {"measures": ["mean_norm"], "diagram": "mean_norm", "zoom": {"mean_norm": [0, 1]}}
SPECTRAL_KEYS = ["saturation", "participation_ratio", "entropy_rank", "power_law_slope"]


def test_builtin_measure_keys_are_accepted():
    keys = [*SPECTRAL_KEYS, "probes", "dimension", "tracks", "fields"]
    assert ViewOptions(measures=keys * 2, zoom=dict.fromkeys(["x", *keys], (0, 1))).measures == keys
    properties = ViewOptions.model_json_schema()["properties"]
    assert (properties["diagram"]["enum"], properties["heat"]["enum"]) == (keys, SPECTRAL_KEYS)


@pytest.mark.parametrize("key", PLUGIN_OPTIONS)
def test_unknown_measure_is_rejected(key):
    with pytest.raises(ValidationError, match="Unknown measure 'mean_norm'") as error_info:
        ViewOptions.model_validate({key: PLUGIN_OPTIONS[key]})
    assert error_info.value.errors()[0]["loc"][0] == key


@pytest.mark.usefixtures("example_plugin")
def test_installed_plugin_metric_is_accepted():
    assert ViewOptions.model_validate(PLUGIN_OPTIONS).measures == ["mean_norm"]
    assert "mean_norm" in ViewOptions.model_json_schema()["properties"]["diagram"]["enum"]


def test_stored_view_may_name_metric_of_uninstalled_plugin():
    view = View.model_validate(PLUGIN_OPTIONS | {"runs": ["a"]}, context=ALLOW_UNKNOWN_METRICS)
    assert (view.measures, view.diagram) == (["mean_norm"], "mean_norm")


@pytest.mark.parametrize("options", [{"diagram": "Not a name"}, {"heat": "mean_norm"}, {"heat": "probes"}])
def test_stored_view_rejects_malformed_or_non_spectral_key(options):
    with pytest.raises(ValidationError, match="Unknown measure"):
        ViewOptions.model_validate(options, context=ALLOW_UNKNOWN_METRICS)
