"""A plug-in analysis appears in the form, the add-analyses dialog and the run page."""

import json
from datetime import UTC, datetime

import pytest
from plotly.io.json import to_json_plotly

from layerspectra.findings.results_builder import build_results
from layerspectra.record import Layer, MetricValue, ReceptiveField, Record, Structure
from layerspectra.schemas.api import Run
from layerspectra.spec import RunSpec, Sweep
from layerspectra_frontend.components import common, layer_drawer, methodology
from layerspectra_frontend.dialogs import add_analyses
from layerspectra_frontend.forms import constraints, spec_import
from layerspectra_frontend.forms.fields import FormError
from layerspectra_frontend.forms.state import FormState
from layerspectra_frontend.pages.new_run.form import build_body, list_other_sweep_paths
from layerspectra_frontend.pages.run import cards
from layerspectra_frontend.pages.run.options import parse_options
from tests.support.dash_callbacks import iterate_components
from tests.support.form_specs import (
    AVAILABLE_DATASETS,
    MINIMAL_SPEC,
    UNLABELED_DATASET,
    UNLABELED_SPEC,
    resolve_form,
    resolve_spec,
)
from tests.support.plugins import example_plugin, install_example_plugin, install_plugin  # noqa: F401

PLUGIN_SPEC = MINIMAL_SPEC | {"analyses": {"activation_norms": {"order": 1}}}
MIXED_TYPES_SOURCE = """
from enum import StrEnum
from typing import Literal
from pydantic import BaseModel
import layerspectra as ls

class Mode(StrEnum):
    FAST = "fast"
    EXACT = "exact"

class Bounds(BaseModel):
    lower: float = -1.5

class Spec(ls.AnalysisSpec):
    power: Literal[1, 2] = 2
    powers: list[Literal[1, 2, 3]] = [1]
    mode: Mode | None = None
    weights: dict[str, float] = {}
    flags: list[bool] = [True]
    bounds: Bounds = Bounds()

ANALYSIS = ls.Analysis(
    name="mixed", title="Mixed", spec_type=Spec, runner="unused:Runner",
    requires=frozenset({ls.Capability.CLASS_LABELS}),
)
"""


@pytest.fixture
def mixed_types_plugin(tmp_path):
    with install_plugin(tmp_path, "mixed-types", MIXED_TYPES_SOURCE):
        yield


def get_control_values(tree):
    """Return the initial value of each generated control, by path."""
    return {
        props["id"][kind].replace("/", "."): props.get(value_property)
        for props in iterate_components(json.loads(to_json_plotly(tree)))
        for kind, value_property in (("field", "value"), ("switch", "checked"))
        if isinstance(props["id"], dict) and kind in props["id"]
    }


def make_run(spec, **overrides):
    fields = {"id": "run", "origin": "server", "status": "succeeded", "adding": []}
    return Run.model_construct(spec=spec, created_at=datetime.now(UTC), **fields | overrides)


def make_results(spec, norms):
    field = ReceptiveField(kind="global")
    layers = [Layer(name=name, role="main", width=2, shape=[2], receptive_field=field) for name in "ab"]
    values = [
        MetricValue(analysis="activation_norms", metric="mean_norm", layer=layer, value=value)
        for layer, value in norms.items()
    ]
    structure = Structure(resolution=8, parameters=6, sequential=True, layers=layers)
    results = build_results(Record(structure=structure, layer_metrics=values))
    return results.model_copy(update={"spec": spec, "origin": "analyzed"})


@pytest.mark.usefixtures("example_plugin")
def test_form_has_plugin_controls_and_submits_their_values():
    values = get_control_values(build_body(FormState.from_sweep(Sweep(spec=MINIMAL_SPEC)), {}))
    assert {path: value for path, value in values.items() if "activation_norms" in path} == {
        "analyses.activation_norms.enabled": False,
        "analyses.activation_norms.order": "2",
        "analyses.activation_norms.tap": "output",
    }
    values |= {"analyses.activation_norms.enabled": True, "analyses.activation_norms.order": "1"}
    assert resolve_form(FormState(values)) == [resolve_spec(PLUGIN_SPEC)]
    assert "analyses.activation_norms.order" in list_other_sweep_paths()


@pytest.mark.usefixtures("example_plugin")
def test_add_dialog_offers_plugin():
    spec = resolve_spec(MINIMAL_SPEC)
    body = add_analyses.build_body(spec.model_dump(), [spec], [])
    values = get_control_values(body) | {"analyses.activation_norms.enabled": True}
    assert add_analyses.parse_analyses(values) == {
        "activation_norms": {"enabled": True, "order": 2, "tap": "output"}
    }


@pytest.mark.usefixtures("mixed_types_plugin")
@pytest.mark.parametrize(
    "settings",
    [{}, {"power": 1, "powers": [3, 2], "mode": "exact", "weights": {"a": 0.5}, "bounds": {"lower": -2}}],
)
def test_plugin_settings_of_any_type_round_trip_through_the_form(settings):
    document = MINIMAL_SPEC | {"analyses": {"mixed": settings}}
    form = spec_import.import_form(json.dumps(document).encode(), AVAILABLE_DATASETS)
    values = get_control_values(build_body(form, {}))
    assert resolve_form(FormState(values)) == [resolve_spec(document)]
    with pytest.raises(FormError) as error:
        FormState(values | {"analyses.mixed.weights": "{"}).to_sweep()
    assert list(error.value.fields) == ["spec.analyses.mixed.weights"]


@pytest.mark.usefixtures("mixed_types_plugin")
def test_plugin_that_requires_labels_is_unavailable_for_unlabeled_dataset():
    reasons = add_analyses.find_unsupported_analyses([resolve_spec(UNLABELED_SPEC)], [UNLABELED_DATASET])
    assert reasons["analyses.mixed"] == "Plain has no labels"
    values = FormState.from_sweep(Sweep(spec=MINIMAL_SPEC | {"analyses": {"mixed": {}}})).values
    assert values["analyses.mixed.enabled"] is True
    result = constraints.apply_constraints(values, {}, UNLABELED_DATASET, new_model=False)
    assert result.values["analyses.mixed.enabled"] is False


@pytest.mark.usefixtures("example_plugin")
def test_run_page_displays_plugin_metric():
    spec = resolve_spec(PLUGIN_SPEC)
    results, options = make_results(spec, {"a": 1.5, "b": 2.5}), parse_options("?colour=mean_norm")
    assert options.colour == "mean_norm"
    page = to_json_plotly(cards.build_cards(cards.plan_cards(make_run(spec), results), options.model_dump()))
    assert "Mean norm" in page
    assert {"plot": "metric mean_norm"} in [props["id"] for props in iterate_components(json.loads(page))]
    assert list(cards.build_figure("metric mean_norm", results, {})["data"][0]["y"]) == [1.5, 2.5]
    assert layer_drawer.format_layer_stats(results.layers[0])["Mean norm"] == "1.500"
    assert methodology.describe_methodology(results)["Activation norms"] == (
        "From the plug-in layerspectra-example, order 1, tap output"
    )


@pytest.mark.usefixtures("example_plugin")
def test_plugin_card_is_planned_only_with_values_or_while_pending():
    spec = resolve_spec(MINIMAL_SPEC)
    results, adding = make_results(spec, {}), make_run(spec, status="queued", adding=["activation_norms"])
    assert cards.plan_cards(make_run(spec), results)["plugin_metrics"] == []
    assert cards.plan_cards(adding, results)["plugin_metrics"] == ["mean_norm"]
    assert common.format_pending_analyses(adding) == "Activation norms"


def test_run_of_uninstalled_plugin_is_displayed_and_cloned_without_it(tmp_path):
    with install_example_plugin(tmp_path):
        enabled_json, disabled_json = (
            resolve_spec(spec).model_dump_json() for spec in (PLUGIN_SPEC, MINIMAL_SPEC)
        )
    spec = RunSpec.model_validate_json(enabled_json)
    results = make_results(spec, {"a": 1.5})
    assert cards.plan_cards(make_run(spec), results)["plugin_metrics"] == ["mean_norm"]
    assert "layerspectra-example" in methodology.describe_methodology(results)["activation_norms"]
    expected_specs = [resolve_spec(MINIMAL_SPEC)]
    clone = spec_import.create_form_from_spec(spec, AVAILABLE_DATASETS)
    assert (resolve_form(clone), clone.values["name"]) == (expected_specs, "")
    assert resolve_form(spec_import.import_form(disabled_json.encode(), AVAILABLE_DATASETS)) == expected_specs
