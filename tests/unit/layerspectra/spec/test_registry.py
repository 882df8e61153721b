"""Discovery of plug-in analyses, and their sections in a spec."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

import layerspectra as ls
from layerspectra.record import Record
from layerspectra.spec import AnalysesSpec, RunSpec, get_field_errors, get_spec_fields, registry
from layerspectra.spec.dataset_catalog import DATASETS
from tests.support.plugins import install_example_plugin, install_plugin

PLUGIN_TEMPLATE = """
import layerspectra as ls

class Spec(ls.AnalysisSpec):
    {setting}

ANALYSIS = ls.Analysis(
    name={name!r}, title="Other", spec_type=Spec, runner="a:B",
    metrics=[ls.Metric({metric!r}, "M", "M.", [0, 1])],
    requires=[{requires}],
)
"""


def build_source(name="other", metric="other_metric", setting="size: int = 1", requires=""):
    return PLUGIN_TEMPLATE.format(name=name, metric=metric, setting=setting, requires=requires)


def build_spec(model="vgg11", **analyses):
    return RunSpec(model={"name": model}, data={"name": "digits"}, analyses=analyses)


def collect_errors(action):
    with pytest.raises(ValidationError) as raised:
        action()
    return get_field_errors(raised.value.errors())


@pytest.fixture
def plugin(tmp_path):
    with install_example_plugin(tmp_path):
        yield


def test_builtin_declarations_match_the_spec_and_the_record():
    analyses = registry.list_analyses()
    assert [(analysis.name, analysis.spec_type) for analysis in analyses] == [
        (name, field.annotation) for name, field in AnalysesSpec.model_fields.items()
    ]
    assert set(registry.BUILTIN_METRICS) == {metric for analysis in analyses for metric in analysis.metrics}
    declared_fields = {field for analysis in analyses for field in analysis.record_fields}
    shared_fields = {"kind", "structure", "setup", "epochs", "layer_metrics", "artifacts"}
    assert declared_fields == Record.model_fields.keys() - shared_fields
    assert registry.get_metric("dimension").name == "effective_dimension"


def test_plugin_appears_in_lookups_settings_and_json_schema(plugin):
    assert registry.get_analysis("activation_norms").package == "layerspectra-example"
    assert registry.list_address_keys()[-3:] == ("probes", "dimension", "mean_norm")
    fields = get_spec_fields()
    switch = fields["analyses.activation_norms.enabled"]
    assert (switch.default, switch.title) == (False, "Measure activation norms")
    assert fields["analyses.activation_norms.order"].default == 2
    for mode in ("validation", "serialization"):
        sections = RunSpec.model_json_schema(mode=mode)["$defs"]["AnalysesSpec"]["properties"]
        assert sections["activation_norms"]["properties"]["order"]["maximum"] == 2
        assert "probes" in sections


def test_plugin_is_disabled_until_its_section_is_given(plugin):
    assert "activation_norms" not in build_spec().analyses.enabled
    assert build_spec().model_dump(exclude_unset=True)["analyses"] == {}
    spec = build_spec(activation_norms={"order": 1})
    assert spec.analyses.requested == ["activation_norms"]
    assert spec.model_dump(exclude_unset=True)["analyses"] == {"activation_norms": {"order": 1}}
    assert RunSpec.model_validate_json(spec.model_dump_json()).model_dump() == spec.model_dump()
    assert pickle.loads(pickle.dumps(spec)) == spec.model_copy(deep=True) == spec


def test_invalid_plugin_settings_are_reported_by_path(plugin):
    assert list(collect_errors(lambda: build_spec(activation_norms={"order": 3}))) == [
        "analyses.activation_norms.order"
    ]
    errors = collect_errors(lambda: build_spec(activation_norm={}))
    assert "Did you mean 'activation_norms'" in errors["analyses.activation_norm"]


@pytest.mark.parametrize("analyses", [{}, {"probes": {}}, {"activation_norms": {}}])
def test_resolved_spec_is_unchanged_by_a_json_round_trip(plugin, analyses):
    spec = build_spec(**analyses).resolve_defaults(DATASETS)
    parsed = RunSpec.model_validate_json(spec.model_dump_json())
    assert parsed == spec
    assert parsed.analyses.requested == spec.analyses.requested == spec.analyses.enabled


def test_stored_spec_opens_and_takes_analyses_without_its_plugin(tmp_path):
    with install_example_plugin(tmp_path):
        stored = build_spec(activation_norms={"order": 1}).resolve_defaults(DATASETS).model_dump_json()
    spec = RunSpec.model_validate_json(stored)
    assert json.loads(spec.model_dump_json()) == json.loads(stored)
    assert list(map(registry.get_analysis_title, spec.analyses.enabled[-2:])) == [
        "Advice",
        "activation_norms",
    ]
    assert registry.get_metric("mean_norm").title == "mean_norm"
    extended = spec.with_analyses(AnalysesSpec(projection={}), False, DATASETS)
    assert extended.analyses.activation_norms == spec.analyses.activation_norms
    for action in (
        lambda: spec.resolve_defaults(DATASETS),
        lambda: spec.with_analyses(spec.analyses, True, DATASETS),
    ):
        assert "layerspectra-example" in collect_errors(action)["analyses.activation_norms.enabled"]


def test_stored_spec_opens_when_the_installed_plugin_rejects_its_settings(plugin):
    spec = build_spec(activation_norms={"order": 7, "package": "layerspectra-example"})
    assert spec.model_dump()["analyses"]["activation_norms"]["order"] == 7
    errors = collect_errors(lambda: spec.resolve_defaults(DATASETS))
    assert "rejects activation_norms.order" in errors["analyses.activation_norms.enabled"]


@pytest.mark.parametrize(
    "sections",
    [
        {"missing": {}},
        {"enabled": {"package": "p"}},
        {"a.b": {"package": "p"}},
        {"missing": {"package": 3}},
        {"missing": {"package": "p", "size": float("nan")}},
        {"missing": {"package": "p", "text": "\0"}},
        {"missing": {"package": "p", "text": "\ud800"}},
        {"missing": {"package": "p", "nested": json.loads("[" * 200 + "]" * 200)}},
    ],
)
def test_malformed_section_of_a_missing_plugin_is_rejected(sections):
    assert collect_errors(lambda: AnalysesSpec.model_validate(sections))


def test_plugin_requirements_are_validated(tmp_path):
    source = build_source(requires="ls.Capability.FEATURE_MAPS, ls.Capability.CLASS_LABELS")
    unlabeled = {"digits": DATASETS["digits"].model_copy(update={"classes": 0})}
    with install_plugin(tmp_path, "other-plugin", source):
        assert get_spec_fields()["analyses.other.size"].title == "Size"
        assert (
            "no feature maps"
            in collect_errors(lambda: build_spec("mlp12", other={}))["analyses.other.enabled"]
        )
        errors = collect_errors(lambda: build_spec("autoencoder", other={}).resolve_defaults(unlabeled))
        assert "needs labels" in errors["analyses.other.enabled"]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import a_missing_dependency", "a_missing_dependency"),
        ("ANALYSIS = 3", "must be an `Analysis`"),
        (build_source(name="probes"), "already in use"),
        (build_source(name="enabled"), "already in use"),
        (build_source(name="Bad Name"), "must match"),
        (build_source(metric="saturation"), "already in use"),
        (build_source(metric="width"), "already in use"),
        (build_source(setting="size: int"), "Field required"),
        (build_source(setting="package: str = ''"), "reserved"),
    ],
    ids=range(9),
)
def test_broken_plugin_is_skipped_with_a_warning(tmp_path, caplog, source, reason):
    with install_plugin(tmp_path, "broken-plugin", source):
        assert registry.list_plugins() == ()
    assert reason in caplog.text


@pytest.mark.parametrize("first_import", ["layerspectra_example", "layerspectra.client"])
def test_plugin_loads_without_torch_in_any_import_order(plugin, first_import):
    code = f"""
import sys, {first_import}
from layerspectra.spec import AnalysesSpec
assert AnalysesSpec(activation_norms={{}}).activation_norms.order == 2
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_artifact_round_trips_an_array_and_validates_its_shape():
    array = np.arange(6.0).reshape(2, 3)
    np.testing.assert_array_equal(ls.Artifact.from_array("table", array).to_array(), array)
    with pytest.raises(ValidationError, match="needs 4 values"):
        ls.Artifact(name="table", shape=[2, 2], values=[1])
