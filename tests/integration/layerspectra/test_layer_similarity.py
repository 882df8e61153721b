"""Linear CKA between the layers of a run, or of a model passed to `analyze`."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import layerspectra as ls
from layerspectra.data.sampling import compute_stratified_order
from layerspectra.measures.cka import sample_batches
from layerspectra.stats.cka import compute_similarity, get_grams_error
from tests.support import reference_formulas
from tests.support.experiments import (
    DEVICES,
    compute_module_outputs,
    merge_records,
    run_added_analyses,
    run_spec,
)
from tests.support.installation import ALL_ANALYSES_DISABLED

X = load_digits().data
MODEL = {"name": "vgg11", "width_divisor": 16}


def measure_similarity(run_directory, device="cpu", seed=0, **data):
    """Measure an untrained model, and return its results, weights and Gram matrices."""
    spec = {
        "model": MODEL,
        "data": {"name": "digits", "train_images": 64, "test_images": 50} | data,
        "training": {"epochs": 0, "seed": seed},
        "analyses": ALL_ANALYSES_DISABLED | {"similarity": {"tap": "output", "batch_size": 16}},
    }
    results, weights = run_spec(run_directory, spec, device, messages := [])
    return results, weights, merge_records(messages).grams


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    return (run_directory := tmp_path_factory.mktemp("first")), *measure_similarity(run_directory)


@pytest.mark.parametrize("device", DEVICES)
def test_cka_within_and_between_runs_matches_reference_formula(reference_run, tmp_path, device):
    run_directory, results, weights, grams = reference_run
    _, other_weights, other_grams = measure_similarity(tmp_path, device, seed=1)
    (labels, outputs), (_, other_outputs) = (
        compute_module_outputs(run_directory, MODEL, state, "test") for state in (weights, other_weights)
    )
    batches = compute_stratified_order(labels)[sample_batches(50, 16)]
    for similarity, columns in (
        (results.similarity, outputs),
        (compute_similarity(grams, other_grams), other_outputs),
    ):
        assert (similarity.images, similarity.batch_size) == (48, 12)
        expected = [
            [reference_formulas.compute_cka(outputs[a], columns[b], batches) for b in similarity.columns]
            for a in similarity.rows
        ]
        assert np.array(similarity.values) == pytest.approx(np.array(expected), abs=1e-3)


def test_layer_over_memory_budget_gives_same_grams(reference_run, monkeypatch):
    run_directory, results, _, grams = reference_run
    monkeypatch.setattr("layerspectra.engine.activation_collector.get_memory_budget", lambda _: 4 * 12 * 3000)
    chunked_grams = run_added_analyses(
        run_directory, results, similarity={"tap": "output", "batch_size": 16}
    ).grams
    assert np.diagonal(compute_similarity(grams, chunked_grams).values) == pytest.approx(1, abs=1e-4)


def test_runs_at_different_resolutions_use_same_images(reference_run, tmp_path):
    similarity = compute_similarity(
        reference_run[-1], measure_similarity(tmp_path, resolution=40, train_images=32)[-1]
    )
    assert similarity.values[0][0] > 0.99


def test_runs_on_different_images_are_rejected(reference_run, tmp_path):
    grams = reference_run[-1]
    cases = {
        "subset_seed is 0 and 1": measure_similarity(tmp_path / "seed", subset_seed=1)[-1],
        "48 test images in batches of 12, and on 10 in": measure_similarity(tmp_path / "ten", test_images=10)[
            -1
        ],
        "B has no layer similarity": [],
        "A and B were measured on different data": [x.model_copy(update={"fingerprint": "0"}) for x in grams],
    }
    for message, other_grams in cases.items():
        with pytest.raises(ls.LayerSpectraError, match=message):
            compute_similarity(grams, other_grams, ("A", "B"))


def test_similarity_is_skipped_with_three_test_samples():
    x = torch.tensor(X).float()
    results = ls.analyze(torch.nn.Linear(64, 5), [x[:20]], [x[20:23]])
    assert results.similarity is None
    assert results.layers[1].saturation


def test_batch_dependent_control_flow_fails_only_similarity():
    class Gated(torch.nn.Sequential):
        def forward(self, x):
            return self[0](x) if len(x) == 10 else super().forward(x)

    model, x = Gated(torch.nn.Linear(64, 5), torch.nn.Linear(5, 5)), torch.tensor(X).float()
    results = ls.analyze(model, [x[:20]], [x[20:30]], analyses={"saturation": {"enabled": False}})
    assert any(note.startswith("Layer similarity could not") for note in results.notes)
    with pytest.raises(ls.LayerSpectraError, match="similarity could not"):
        ls.analyze(model, [x[:20]], [x[20:30]], analyses={"saturation": {"enabled": False}, "similarity": {}})


def test_dead_layer_has_no_cka_on_unlabeled_data():
    model = torch.nn.Sequential(torch.nn.Linear(64, 5), torch.nn.ReLU(), torch.nn.Linear(5, 3))
    torch.nn.init.constant_(model[0].bias, -1e4)
    batches = [torch.tensor(X[:40]).float()]
    similarity = ls.analyze(model, batches, batches, analyses={"similarity": {"tap": "output"}}).similarity
    values_by_layer = dict(zip(similarity.rows, similarity.values, strict=True))
    assert set(values_by_layer["2"]) == {None}
    assert values_by_layer["0"][0] == pytest.approx(
        reference_formulas.compute_cka(X[:40], X[:40] @ model[0].weight.detach().numpy().T, [range(40)]),
        abs=2e-3,
    )


@pytest.mark.parametrize("change", [{"entries": "?"}, {"entries": "AAAA"}, {"batch_size": 0}, {"images": 24}])
def test_corrupt_grams_fail_validation(reference_run, change):
    assert get_grams_error(valid_grams := reference_run[-1][0]) is None
    assert get_grams_error(valid_grams.model_copy(update=change))
