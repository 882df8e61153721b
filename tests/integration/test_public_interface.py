"""Everything that release 0.4.0 documents still exists. The fixture was recorded from that release."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

import layerspectra as ls
from layerspectra.reporting.projection_export import format_projection_csv
from layerspectra.schemas.view import View
from layerspectra_backend.app import create_app
from layerspectra_backend.settings import Settings, TimeoutSettings
from layerspectra_cli.main import app
from layerspectra_frontend.exports import tabular
from tests.support.interface import describe_api, describe_commands, describe_parameters, describe_tables

ROOT = Path(__file__).parents[2]
RELEASED = json.loads((ROOT / "tests/fixtures/release_0.4.0_interface/interface.json").read_text())


@pytest.mark.parametrize("name", RELEASED["callables"])
def test_callable_keeps_its_parameters_and_defaults(name):
    expected, parameters = RELEASED["callables"][name], describe_parameters(resolve_name(name))
    assert parameters[: len(expected)] == expected
    assert all(default is not None for _, _, default in parameters[len(expected) :])


@pytest.mark.parametrize("name", [*RELEASED["attributes"], "layerspectra.schemas.report:Report.after"])
def test_attribute_exists(name):
    assert resolve_name(name) is not None


def test_commands_keep_their_options_and_arguments():
    commands = describe_commands(app)
    for name, expected in RELEASED["commands"].items():
        assert expected["options"].items() <= commands[name]["options"].items(), name
        assert commands[name]["argument_count"] == expected["argument_count"], name


def test_routes_keep_their_parameters_and_json_keys(database):
    """Schemas are matched by their position in a route's body, since their names are internal."""
    current = describe_api(create_app(database).openapi())
    visited, missing = set(), []

    def compare_schemas(expected_names, names, location):
        for expected_name in expected_names:
            if (expected_name, *names) in visited:
                continue
            visited.add((expected_name, *names))
            for key, references in RELEASED["schemas"][expected_name].items():
                matches = [current["schemas"][name][key] for name in names if key in current["schemas"][name]]
                if matches:
                    compare_schemas(
                        references, [name for match in matches for name in match], f"{location}.{key}"
                    )
                else:
                    missing.append(f"{location}.{key}")

    for route, expected in RELEASED["routes"].items():
        assert set(expected["parameters"]) <= set(current["routes"][route]["parameters"]), route
        for body, expected_names in expected["bodies"].items():
            compare_schemas(expected_names, current["routes"][route]["bodies"][body], f"{route} {body}")
    assert missing == []


def test_tables_keep_their_columns(database):
    tables = describe_tables(database.settings.home / "layerspectra.db")
    for table, expected in RELEASED["tables"].items():
        assert set(expected) <= set(tables[table]), table


def test_address_keys_keep_their_defaults():
    defaults = View(runs=["a"]).model_dump(mode="json")
    assert {key: defaults[key] for key in RELEASED["address_defaults"]} == RELEASED["address_defaults"]


def test_csv_exports_keep_their_columns():
    assert format_projection_csv([]).strip().split(",") == RELEASED["projection_csv_columns"]
    assert list(tabular.COLUMNS) == RELEASED["view_csv_columns"]


def test_data_frames_keep_their_columns():
    torch.manual_seed(0)
    inputs, labels = torch.randn(40, 4), torch.arange(40) % 2
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2))
    with ls.Tracker(model) as tracker:
        model(inputs).sum().backward()
        tracker.end_epoch()
    results = tracker.analyze([(inputs, labels)], [(inputs, labels)])
    for by, expected in RELEASED["frame_columns"].items():
        assert list(results.to_frame(by).reset_index())[: len(expected)] == expected


def test_environment_variables_keep_their_effect(monkeypatch, tmp_path):
    variables = {
        "HOME": tmp_path,
        "MODELS": tmp_path / "zoo",
        "DATABASE_URL": "sqlite:///other.db",
        "PUBLIC_URL": "https://lab.test/spectra",
        "SILENCE_SECONDS": 17,
        "MAX_CRASHES": 5,
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"LAYERSPECTRA_{name}", str(value))
    settings, timeouts = Settings(), TimeoutSettings()
    assert (settings.home, settings.models) == (tmp_path, tmp_path / "zoo")
    assert (settings.database_url, settings.public_url) == ("sqlite:///other.db", "https://lab.test/spectra")
    assert (timeouts.silence_seconds, timeouts.max_crashes) == (17, 5)
