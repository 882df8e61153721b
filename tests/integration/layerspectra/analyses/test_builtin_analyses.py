"""The built-in analyses of a finished run, compared with scikit-learn and plain torch on its weights."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import trustworthiness
from sklearn.metrics import confusion_matrix, log_loss, silhouette_score, top_k_accuracy_score
from torch.nn import functional as F

from layerspectra.data.sampling import compute_stratified_order
from layerspectra.errors import LayerSpectraError
from layerspectra.findings.recomputation import recompute_results
from layerspectra.findings.results_builder import build_results
from layerspectra.findings.taps import select_tap
from layerspectra.measures.probes import fit_probe
from layerspectra.schemas.api import Spectrum
from layerspectra.spec import AnalysesSpec
from tests.support.experiments import (
    DEVICES,
    compute_module_outputs,
    merge_records,
    run_added_analyses,
    run_spec,
)
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec

MODEL = {"name": "vgg11", "width_divisor": 16, "head": "two-layer"}


class FinishedRun:
    def __init__(self, run_directory, model, device, **training):
        spec = {
            "model": model,
            "data": {"name": "digits"},
            "analyses": ALL_ANALYSES_DISABLED | {"saturation": {}},
        }
        self.run_directory, self.model, self.device, messages = run_directory, model, device, []
        training = {"epochs": 4, "batch_size": 32, "learning_rate": 0.003} | training
        self.results, self.weights = run_spec(run_directory, spec | {"training": training}, device, messages)
        self.record, self.train, self.test = (
            merge_records(messages),
            self.compute_outputs("train"),
            self.compute_outputs("test"),
        )

    def compute_outputs(self, *arguments):
        return compute_module_outputs(self.run_directory, self.model, self.weights, *arguments)

    def add_analyses(self, **analyses):
        return run_added_analyses(self.run_directory, self.results, self.device, **analyses)

    def compute_projected_outputs(self, names, delta, centered=True):
        """Return each layer's k, and the test outputs with scikit-learn's PCA applied after those layers."""
        fitted = {name: PCA(delta).fit(to_rows(self.train[1][name])) for name in names}

        def project_output(name, x):
            if not (pca := fitted.get(name)):
                return x
            projected = to_rows(x) @ pca.components_.T @ pca.components_
            projected = pca.inverse_transform(pca.transform(to_rows(x))) if centered else projected
            return torch.from_numpy(projected).view(x.movedim(1, -1).shape).movedim(-1, 1)

        return {name: pca.n_components_ for name, pca in fitted.items()}, self.compute_outputs(
            "test", project_output
        )[1]


def to_rows(values):
    return values.movedim(1, -1).flatten(0, -2).numpy()


@pytest.fixture(scope="module", params=DEVICES)
def vgg(request, tmp_path_factory):
    return FinishedRun(tmp_path_factory.mktemp("vgg"), MODEL, request.param, schedule="cosine")


def test_stored_covariances_match_numpy(vgg):
    stored, samples = load_file(vgg.run_directory / "covariances.safetensors"), to_rows(vgg.train[1]["conv3"])
    assert stored["conv3/samples"] == len(samples)
    np.testing.assert_allclose(stored["conv3/mean"], samples.mean(0), atol=1e-5)
    np.testing.assert_allclose(stored["conv3/covariance"], np.cov(samples.T), atol=1e-5)


def test_projection_matches_pca_after_each_layer(vgg):
    settings = {"deltas": [0.8, 0.99], "methods": ["centered", "uncentered"], "layers": ["main", "all"]}
    projections, labels = vgg.add_analyses(projection=settings).projections, vgg.test[0]
    assert len(projections) == 8
    for projection in projections:
        names = [f"conv{count}" for count in range(1, 9)] + ["hidden", "fc"] * (projection.layers == "all")
        counts, values = vgg.compute_projected_outputs(
            names, projection.delta, projection.method == "centered"
        )
        assert projection.dimensions == sum(counts.values())
        assert projection.mean_saturation == pytest.approx(
            np.mean([k / values[n].shape[1] for n, k in counts.items()])
        )
        assert projection.test_accuracy == np.mean(values["fc"].argmax(1).numpy() == labels)
        assert projection.test_loss == pytest.approx(
            F.cross_entropy(values["fc"], torch.tensor(labels)).item(), rel=1e-4
        )


def test_projection_at_delta_one_keeps_accuracy_and_random_directions_lower_it(vgg):
    settings = {"deltas": [1, 0.99], "methods": ["centered", "random"]}
    full, principal, full_random, random = vgg.add_analyses(projection=settings).projections
    assert full.test_accuracy == full_random.test_accuracy == vgg.results.test_accuracy > 0.9
    assert full.dimensions == sum(layer.width for layer in vgg.results.main_layers)
    assert random.dimensions == principal.dimensions
    assert random.test_accuracy < principal.test_accuracy - 0.3
    assert vgg.add_analyses(projection=settings).projections[-1] == random


def test_projection_recomputes_missing_covariances(vgg):
    with_stored = vgg.add_analyses(projection={"deltas": [0.9]})
    (vgg.run_directory / "covariances.safetensors").unlink()
    assert vgg.add_analyses(projection={"deltas": [0.9]}) == with_stored


def test_downsampled_saturation_matches_pca_and_keeps_the_stored_covariances(vgg):
    before = (vgg.run_directory / "covariances.safetensors").read_bytes()
    for saturation in vgg.add_analyses(saturation={"max_side": 2}).saturations:
        values = getattr(vgg, saturation.split)[1][saturation.layer]
        step = max(values.shape[-1] // 2, 1)
        samples = to_rows(values[..., ::step, ::step] if values.ndim == 4 else values)
        assert (saturation.samples, saturation.dimensions) == (
            len(samples),
            PCA(0.99).fit(samples).n_components_,
        )
    assert (vgg.run_directory / "covariances.safetensors").read_bytes() == before


def test_probe_ablation_fits_pooled_and_subsampled_maps(vgg):
    ablated = vgg.add_analyses(probe_ablation={"sizes": [4, 1]}).ablated_probes
    probes_by_case = {(probe.layer, probe.downsampling, probe.size): probe for probe in ablated}
    assert len(probes_by_case) == len(ablated) == 11 * 2 * 2
    reductions = {
        ("conv2", "pool", 1): lambda x: x.mean((2, 3)),
        ("conv2", "nearest", 1): lambda x: x[..., 0, 0],
        ("conv2", "nearest", 4): lambda x: x[..., ::4, ::4],
        ("conv8", "nearest", 4): lambda x: x,
        ("hidden", "nearest", 1): lambda x: x,
    }
    for key, reduce in reductions.items():
        train, test = (reduce(values[key[0]]).flatten(1) for _, values in (vgg.train, vgg.test))
        assert probes_by_case[key].features == train.shape[1]
        assert probes_by_case[key].accuracy == pytest.approx(
            fit_probe(train, vgg.train[0], test, vgg.test[0]).accuracy, abs=0.02
        )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_saga_probe_matches_scikit_learn_on_raw_features(vgg):
    order = compute_stratified_order(vgg.train[0])[:400]
    for probe in vgg.add_analyses(probes={"solver": "saga", "size": 1, "max_images": 400}).probes[1:9]:
        train, test = (values[probe.layer].mean((2, 3)) for _, values in (vgg.train, vgg.test))
        oracle = LogisticRegression(solver="saga", max_iter=100, random_state=0).fit(
            train[order], vgg.train[0][order]
        )
        assert probe.accuracy == pytest.approx(oracle.score(test, vgg.test[0]), abs=0.003)
        difference = confusion_matrix(vgg.test[0], oracle.predict(test))
        for true, predicted, count in probe.confusion:
            difference[true, predicted] -= count
        assert abs(difference).sum() <= 2


def test_tsne_preserves_neighbors_and_separates_classes(vgg):
    embeddings = vgg.add_analyses(
        embedding={"images_per_class": 12, "classes": 10, "perplexity": 10}
    ).embeddings
    assert [embedding.layer for embedding in embeddings] == [layer.name for layer in vgg.results.layers]
    labels, values = vgg.train
    order = compute_stratified_order(labels)
    selected = np.concatenate([order[labels[order] == digit][:12] for digit in range(10)])
    for embedding in embeddings[:-1]:
        points = np.concatenate([embedding.points[str(digit)] for digit in range(10)])
        activations = values[embedding.layer.replace("conv", "bn")][selected].flatten(1).numpy()
        assert trustworthiness(activations, points) > 0.93
    assert silhouette_score(points, labels[selected]) > 0.5


def test_added_analysis_equals_one_in_the_original_spec(tmp_path):
    analyses = {"effective_dimension": {}, "probes": {}, "projection": {"deltas": [0.9]}}
    run_spec(tmp_path / "first", make_tiny_spec(analyses=analyses), messages=(messages := []))
    results, _ = run_spec(tmp_path / "later", make_tiny_spec(analyses=ALL_ANALYSES_DISABLED))
    first, later = (
        merge_records(messages),
        run_added_analyses(tmp_path / "later", results, saturation={}, **analyses),
    )
    assert later.saturations == [saturation for saturation in first.saturations if saturation.frozen]
    for field in ("evaluation", "class_spectra", "probes", "projections"):
        assert getattr(later, field) == getattr(first, field)

    results.setup.fingerprint = "of other images"
    with pytest.raises(LayerSpectraError, match="changed since this run was trained"):
        run_added_analyses(tmp_path / "later", results, probes={})


@pytest.mark.parametrize("device", DEVICES)
def test_autoencoder_losses_and_image_strips_match_plain_torch(tmp_path, device):
    finished = FinishedRun(tmp_path, {"name": "autoencoder", "width_divisor": 2}, device)
    results, images = finished.results, finished.test[1]["input"]
    strip_indices = compute_stratified_order(finished.test[0])[:8]

    def assert_strip_and_loss(picture, loss, expected):
        pixels = np.asarray(Image.open(BytesIO(b64decode(picture.png)))) / 255
        strip = np.hstack(expected[strip_indices].clamp(0, 1).permute(0, 2, 3, 1).numpy())
        np.testing.assert_allclose(pixels, strip, atol=0.51 / 255)
        assert loss == pytest.approx(F.mse_loss(expected, images).item(), rel=1e-4)

    original, reconstructed = finished.record.pictures
    assert_strip_and_loss(original, 0, images)
    assert_strip_and_loss(reconstructed, results.test_loss, finished.test[1]["decoder4_relu"])
    assert results.test_loss < 0.7 * images.var(0).mean()  # better than always giving the mean image
    assert (results.test_accuracy, results.tail, results.epochs[0].train_accuracy) == (None, None, None)

    added = finished.add_analyses(projection={"deltas": [0.9]})
    convolutions = [layer.name for layer in results.main_layers if layer.name != "encoding"]
    for projection, picture, names in zip(
        added.projections, added.pictures, (convolutions, ["encoding"]), strict=True
    ):
        counts, values = finished.compute_projected_outputs(names, 0.9)
        assert (projection.dimensions, projection.test_accuracy) == (sum(counts.values()), None)
        assert_strip_and_loss(picture, projection.test_loss, values["decoder4_relu"])


def test_extra_tap_equals_a_run_at_that_tap(vgg):
    sections = {"effective_dimension": {"images_per_class": 10}, "probes": {"size": 1}}
    record = vgg.add_analyses(**sections, taps={"taps": ["output", "activated"]})
    analyses = AnalysesSpec(**sections)
    direct = vgg.add_analyses(
        **{name: settings | {"tap": "activated"} for name, settings in sections.items()}
    )
    for field in ("class_spectra", "probes"):
        at_tap = getattr(select_tap(record, analyses, "activated"), field)
        assert [item.model_dump(exclude={"tap"}) for item in at_tap] == [
            item.model_dump() for item in getattr(direct, field)
        ]
    assert select_tap(record, analyses, "output").probes == record.probes != direct.probes
    assert (
        select_tap(record, analyses, "block").probes
        == select_tap(record, analyses, "normalized").probes
        == []
    )


@pytest.mark.parametrize(("split", "delta"), [("train", 0.9), ("test", 0.999)])
def test_saturation_is_recomputed_at_any_delta_from_the_eigenvalues(vgg, split, delta):
    def list_spectra(split):
        frozen = [
            saturation
            for saturation in vgg.record.saturations
            if saturation.frozen and saturation.split == split
        ]
        return [
            Spectrum(layer=saturation.layer, samples=saturation.samples, values=saturation.spectrum)
            for saturation in frozen
        ]

    before = vgg.results.model_copy(deep=True)
    for layer in recompute_results(vgg.results, list_spectra(split), delta).main_layers:
        assert (
            layer.saturation_dimensions
            == PCA(delta).fit(to_rows(getattr(vgg, split)[1][layer.name])).n_components_
        )
    assert recompute_results(vgg.results, list_spectra("train"), 0.99) == vgg.results == before
    assert recompute_results(vgg.results, list_spectra("train"), 1).tail is None


def test_accuracy_and_loss_match_the_saved_weights(vgg):
    results, splits = vgg.results, {"train": vgg.train, "test": vgg.test}
    for reported, (labels, values) in zip(
        (results.train_accuracy, results.test_accuracy), splits.values(), strict=True
    ):
        assert reported == np.mean(values["fc"].argmax(1).numpy() == labels) > 0.9
    labels, values = splits["test"]
    assert results.test_top5_accuracy == top_k_accuracy_score(labels, values["fc"], k=5)
    assert results.test_loss == pytest.approx(log_loss(labels, values["softmax"]), rel=1e-4)


def test_saturation_matches_pca_of_each_output(vgg):
    results, splits = vgg.results, {"train": vgg.train, "test": vgg.test}
    for layer in results.layers[1:-1]:
        rows = [
            values[layer.name].movedim(1, -1).reshape(-1, layer.width).numpy()
            for _, values in splits.values()
        ]
        train, test = (PCA(0.99).fit(matrix).n_components_ / layer.width for matrix in rows)
        assert (layer.saturation, layer.test_saturation, layer.saturation_samples) == (
            train,
            test,
            len(rows[0]),
        )
        assert [len(history.saturation) for history in layer.saturation_by_epoch.values()] == [4, 4]


def test_effective_dimension_and_tracks_match_the_svd_of_each_class(vgg):
    results = build_results(vgg.record.merge(vgg.add_analyses(effective_dimension={})))
    splits = {"train": vgg.train, "test": vgg.test}
    labels, values = splits["train"]
    assert results.class_samples == {str(c): int(np.sum(labels == c)) for c in range(10)}
    for layer in results.layers:
        matrices = [values[layer.name.replace("conv", "bn")][labels == c].flatten(1) for c in range(10)]
        uncentered = [(s := torch.linalg.svdvals(x.T).numpy()) / s[0] for x in matrices]
        centered = [(s := torch.linalg.svdvals((x - x.mean(0)).T).numpy()) / s[0] for x in matrices]
        by_class = list(map(np.linalg.norm, uncentered))
        assert list(layer.effective_dimension_by_class.values()) == pytest.approx(by_class, rel=1e-5)
        assert layer.effective_dimension == pytest.approx(np.mean(by_class), rel=1e-5)
        assert layer.centered_effective_dimension == pytest.approx(
            np.mean([*map(np.linalg.norm, centered)]), rel=1e-4
        )
        tracks = {
            str(i): np.mean([s[i - 1] for s in uncentered]) if i <= len(uncentered[0]) else None
            for i in (2, 3, 10, 100)
        }
        assert layer.singular_values == pytest.approx(tracks, abs=1e-6)


def test_probes_match_scikit_learn_on_the_pooled_output(vgg):
    results = build_results(vgg.record.merge(vgg.add_analyses(probes={})))
    splits = {"train": vgg.train, "test": vgg.test}
    for layer in results.layers[:-1:2]:
        maps = [values[layer.name] for _, values in splits.values()]
        train, test = (
            (F.adaptive_avg_pool2d(x, 4) if x.shape[-1] > 4 and x.ndim == 4 else x).flatten(1).numpy()
            for x in maps
        )
        scale = (train - train.mean(0)).std()
        oracle = LogisticRegression(max_iter=2000).fit(train / scale, splits["train"][0])
        assert layer.probe_features == train.shape[1]
        assert layer.probe_accuracy == pytest.approx(oracle.score(test / scale, splits["test"][0]), abs=0.015)
    assert results.layers[-1].probe_accuracy is None
