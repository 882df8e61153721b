"""Construction and recomputation of the results document."""

import pytest

from layerspectra.findings.recomputation import recompute_results
from layerspectra.findings.results_builder import build_results
from layerspectra.record import (
    Artifact,
    Epoch,
    Evaluation,
    Layer,
    MetricValue,
    Probe,
    ReceptiveField,
    Record,
    Saturation,
    Setup,
    Structure,
)
from layerspectra.schemas.api import Spectrum
from layerspectra.schemas.results import Results
from layerspectra.spec.registry import BUILTIN_METRICS


def make_results(
    dimensions=(), probes=(), fan_in=None, accuracy=0.8, samples=1000, sequential=True, test_samples=1000
):
    """Build results for a chain of six layers named a to f, each of width 100."""
    dense = {
        "role": "main",
        "width": 100,
        "parameters": 100,
        "shape": [100],
        "receptive_field": ReceptiveField(kind="global"),
    }
    layers = [
        Layer(name=name, fan_in=n, **dense) for name, n in zip("abcdef", fan_in or [100] * 6, strict=True)
    ]
    layers.append(Layer(name="softmax", **dense | {"role": "output"}))
    frozen = {"split": "train", "epoch": 1, "frozen": True, "samples": samples}
    sizes = {"features": 100, "train_samples": 1000, "test_samples": test_samples, "penalty": 1}
    environment = {
        "mean": [],
        "deviation": [],
        "fingerprint": "",
        "device": "",
        "precision": "",
        "versions": {},
    }
    record = Record(
        structure=Structure(resolution=32, parameters=600, sequential=sequential, layers=layers),
        setup=Setup(classes=[], train_images=1000, test_images=1000, chance_accuracy=0.1, **environment),
        evaluation=Evaluation(train_accuracy=accuracy, test_accuracy=accuracy),
        saturations=[
            Saturation(layer=name, dimensions=k, saturation=k / 100, **frozen)
            for name, k in zip("abcdef", dimensions, strict=False)
        ],
        probes=[Probe(layer=name, accuracy=a, **sizes) for name, a in zip("abcdef", probes, strict=False)],
    )
    return build_results(record)


FALLING, SATURATED, EARLY_PLATEAU = [90, 90, 90, 20, 20, 20], [90] * 6, [0.5, 0.8, 0.8, 0.8, 0.8, 0.8]


def test_tail_is_saturation_tail_with_kind_from_probes():
    results = make_results(FALLING, EARLY_PLATEAU)
    tail = results.tail
    assert (tail.first_layer, tail.last_layer, tail.source, tail.kind) == (
        "d",
        "f",
        "saturation",
        "pass-through",
    )
    assert results.probe_tail.first_layer == "c"
    assert not any("disagree" in note for note in results.notes)


def test_tail_falls_back_to_probe_tail_and_notes_disagreement():
    results = make_results(SATURATED, EARLY_PLATEAU)
    assert (results.tail.first_layer, results.tail.source) == ("c", "probes")
    assert "The markers disagree: the saturation tail is absent, the probe tail is at c." in results.notes


def test_probe_tail_on_few_images_has_caveat():
    caveat = (
        "With only 60 test images, the best probe's accuracy could be from 68% to 88%"  # Wilson, 48 of 60
    )
    results = make_results(SATURATED, EARLY_PLATEAU, test_samples=60)
    assert results.finding.startswith(f"{results.summary} {caveat}")
    assert make_results(SATURATED, EARLY_PLATEAU).summary_caveat is None


def test_repr_is_short_and_contains_summary():
    results = make_results(SATURATED, EARLY_PLATEAU)
    assert results.summary in repr(results)
    assert len(repr(results)) < 400


def test_saturation_limited_by_fan_in_is_not_a_tail():
    results = make_results(FALLING, fan_in=[100, 100, 100, 25, 25, 25])
    assert [layer.saturation_ceiling for layer in results.main_layers] == [1, 1, 1, 0.25, 0.25, 0.25]
    assert results.tail is None


def test_sample_count_limits_saturation_ceiling():
    assert {layer.saturation_ceiling for layer in make_results(FALLING, samples=21).main_layers} == {0.2}


def test_near_chance_model_has_no_tail():
    results = make_results(FALLING, EARLY_PLATEAU, accuracy=0.12)
    assert results.tail is results.probe_tail is results.saturation_tail is None
    assert "near chance" in results.notes[0]


def test_incomplete_probes_give_no_tail():
    assert make_results(probes=EARLY_PLATEAU[:5]).tail is None


def test_dead_and_undersampled_layers_are_flagged():
    assert make_results([0, *SATURATED[1:]], samples=500).layers[0].saturation_flags == ["dead"]
    assert make_results(SATURATED, samples=499).layers[0].saturation_flags == ["few-samples"]


def test_empty_record_gives_empty_results():
    results = build_results(Record())
    assert (results.layers, results.test_accuracy, results.tail) == ([], None, None)


@pytest.mark.parametrize(
    ("probes", "sequential", "kind", "facts"),
    [
        (
            EARLY_PLATEAU,
            True,
            "pass-through",
            ["80.0% at b", "4 later layers (67% of the parameters)", "0.0 points"],
        ),
        ([0.5, 0.8, 0.8, 0.7, 0.6, 0.5], False, "skipped-block", ["from d to f", "50.0%", "scores 80.0%"]),
        ([0.5, 0.8, 0.6, 0.8, 0.7, 0.8], False, "zig-zag", ["recovers 2 times", "as low as 60.0%"]),
        ([0.5, 0.8, 0.6, 0.8, 0.7, 0.8], True, "unclassified", ["as low as 60.0%"]),
    ],
)
def test_tail_description_contains_measured_values(probes, sequential, kind, facts):
    results = make_results(FALLING, probes, sequential=sequential)
    assert results.tail.kind == kind
    assert results.tail.meaning in results.notes
    assert [fact for fact in facts if fact not in results.tail.meaning] == []


def test_tail_has_no_kind_without_model_accuracy():
    results = make_results(FALLING, EARLY_PLATEAU, accuracy=None)
    assert (results.tail.first_layer, results.tail.kind, results.test_interval) == ("d", None, None)


def test_summary_mentions_tail_only_if_assessed():
    results = make_results(FALLING)
    assert results.tail_share == 0.5
    assert "80.0%" in results.summary
    assert "The last 3 of 6 main layers (d to f)" in results.summary
    assert "no tail" in make_results(SATURATED).summary
    assert "tail" not in make_results().summary + make_results(FALLING, accuracy=0.12).summary


def make_spectra(dimensions):
    return [
        Spectrum(layer=name, samples=1000, values=[1] * k + [0] * (100 - k))
        for name, k in zip("abcdef", dimensions, strict=True)
    ]


def test_delta_one_saturates_every_layer():
    results = recompute_results(
        make_results(SATURATED, fan_in=[20, *[100] * 5]), make_spectra([20, *SATURATED[1:]]), 1
    )
    assert [layer.saturation_over_ceiling for layer in results.main_layers] == [1] * 6
    assert (results.tail, results.no_tail) == (None, "none by saturation")


def test_no_tail_reason_names_available_measures():
    rising = [0.2, 0.3, 0.4, 0.5, 0.6, 0.8]
    documents = [
        make_results(SATURATED, rising),
        make_results(probes=rising),
        make_results(),
        make_results(SATURATED, accuracy=0.1),
    ]
    assert [results.no_tail for results in documents] == [
        "none",
        "none by probes",
        "not measured",
        "not judged: near chance",
    ]
    unfinished = documents[2].model_copy(update={"no_tail": "not judged"})
    assert recompute_results(unfinished, make_spectra(FALLING), 0.99, 1).tail is None


def test_near_chance_epoch_has_probe_tail_but_no_saturation_tail():
    results, scores = (
        make_results(FALLING, EARLY_PLATEAU),
        {"train_loss": 2, "test_loss": 2, "train_accuracy": 0.1, "seconds": 1},
    )
    results.epochs = [
        Epoch(epoch=1, test_accuracy=0.1, **scores),
        Epoch(epoch=2, test_accuracy=0.8, **scores),
    ]
    assert [
        recompute_results(results, make_spectra(FALLING), 0.99, epoch).tail.source for epoch in (1, 2)
    ] == [
        "probes",
        "saturation",
    ]


def make_plugin_record():
    record = Record(
        saturations=[
            Saturation(layer=name, split="train", epoch=1, frozen=True, saturation=0.5) for name in "ab"
        ],
        artifacts=[Artifact(analysis="norms", name="quartiles", layer="a", shape=[2], values=[1, 2])],
    )
    record.layer_metrics = [
        MetricValue(analysis="norms", metric="norm", **fields)
        for fields in (
            {"layer": "a", "epoch": 1, "value": 1},
            {"layer": "a", "class_name": "cat", "value": 2},
            {"layer": "a", "split": "test", "value": 3},
            {"layer": "a", "split": "train", "value": 4},
            {"layer": None, "value": 5},
        )
    ]
    return record


def test_headline_plugin_value_is_first_without_epoch_or_class():
    results = build_results(make_plugin_record())
    assert [layer.metrics for layer in results.layers] == [{"norm": 3}, {}]
    assert [layer.get_metric("norm") for layer in results.layers] == [3, None]


def test_plugin_outputs_survive_json_round_trip_and_recomputation():
    record = make_plugin_record()
    results = recompute_results(Results.model_validate_json(build_results(record).model_dump_json()), [], 0.9)
    assert (results.layer_metrics, results.artifacts) == (record.layer_metrics, record.artifacts)
    assert results.layers[0].metrics == {"norm": 3}


def test_results_list_metric_of_uninstalled_plugin_after_builtin_metrics():
    *builtin_metrics, plugin_metric = build_results(make_plugin_record()).list_metrics()
    assert (builtin_metrics, plugin_metric.name) == (list(BUILTIN_METRICS), "norm")


def test_plugin_value_cannot_shadow_builtin_metric():
    record = make_plugin_record()
    record.layer_metrics = [MetricValue(analysis="norms", metric="saturation", layer="a", value=9)]
    results = build_results(record)
    assert (results.layers[0].get_metric("saturation"), results.list_metrics()) == (0.5, [*BUILTIN_METRICS])


def test_get_metric_reads_every_builtin_metric_and_no_other_attribute():
    layer = make_results(FALLING, EARLY_PLATEAU).layers[0]
    values = {metric.name: layer.get_metric(metric.name) for metric in BUILTIN_METRICS}
    assert (values["saturation"], values["probe_accuracy"], values["entropy_rank"]) == (0.9, 0.5, None)
    assert layer.get_metric("width") is None


def test_json_has_no_plugin_keys_without_plugin_outputs():
    document = make_results(FALLING).model_dump()
    assert not {"layer_metrics", "artifacts"} & document.keys()
    assert "metrics" not in document["layers"][0]
