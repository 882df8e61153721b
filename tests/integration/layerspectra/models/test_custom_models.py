"""Runs of custom and third-party models, with and without uploaded weights."""

import pytest
import timm
import torch
from torch.nn import functional as F

import layerspectra as ls
from layerspectra.data.loading import open_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from layerspectra.models import third_party
from layerspectra.models.initial_weights import resolve_initial_weights
from layerspectra.models.inspection import choose_default_resolution, inspect_model
from layerspectra.models.weight_files import store_upload
from layerspectra.record import WEIGHTS_FILE
from layerspectra.spec import ModelSpec
from tests.support.custom_models import (
    CUSTOM,
    NO_NORMALIZATION,
    PARTS_SOURCE,
    TINY_MODEL_SOURCE,
    build_tiny_model,
    upload_checkpoint,
)
from tests.support.experiments import run_added_analyses, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED


def make_spec(model, epochs=0, resolution=8, **data):
    training = {"epochs": epochs, "learning_rate": 0.01, "precision": "float32"}
    data = {"name": "digits", "resolution": resolution, **data}
    return {"model": model, "data": data, "training": training, "analyses": ALL_ANALYSES_DISABLED}


def test_run_weights_reproduce_scores_with_other_training_images(tmp_path, model_store):
    model = CUSTOM | {"mean": [0.9], "deviation": [0.1]}
    trained, weights = run_spec(tmp_path, make_spec(model, 2), model_store=model_store)
    info = store_upload(tmp_path / WEIGHTS_FILE, "run", model_store)
    reloaded, reloaded_weights = run_spec(
        tmp_path, make_spec(CUSTOM | {"weights": info.id}, train_images=20), model_store=model_store
    )
    assert reloaded.test_accuracy == trained.test_accuracy > 0.8
    assert reloaded.test_loss == pytest.approx(trained.test_loss, rel=1e-5)
    torch.testing.assert_close(reloaded_weights, weights, rtol=0, atol=0)
    assert choose_default_resolution(reloaded.spec.model, 32, 10, model_store) == 8

    model_store.delete_weights(info.id)
    assert (
        run_added_analyses(
            tmp_path, reloaded, model_store=model_store, saturation={}
        ).evaluation.test_accuracy
        == trained.test_accuracy
    )


@pytest.mark.parametrize("edited", ["tiny.py", "_parts.py", "_kit/sizes.py"])
def test_adding_analyses_fails_after_model_code_changes(tmp_path, model_store, edited):
    (directory := model_store.models_directory).joinpath("_kit").mkdir()
    (directory / "_kit/sizes.py").write_text("WIDTH = 6")
    (directory / "_parts.py").write_text(f"{PARTS_SOURCE}\nfrom _kit.sizes import WIDTH")
    results, _ = run_spec(
        tmp_path, make_spec(CUSTOM, train_images=20, test_images=20), model_store=model_store
    )
    for unrelated in ("other.py", "_other.py", "_kit/other.py"):
        (directory / unrelated).write_text("broken(")
    assert (
        run_added_analyses(tmp_path, results, model_store=model_store, saturation={}).evaluation.test_loss
        == results.test_loss
    )
    (directory / edited).write_text(f"{(directory / edited).read_text()}\nCHANGED = 1")
    with pytest.raises(LayerSpectraError, match="custom:tiny has changed"):
        run_added_analyses(tmp_path, results, model_store=model_store, saturation={})


@pytest.mark.parametrize("output_expression", ["x.softmax(1)", "x if self.training else x.sigmoid()"])
def test_model_returning_probabilities_trains_on_its_logits(tmp_path, model_store, output_expression):
    spec = make_spec(CUSTOM, 1, train_images=300, test_images=100)
    expected, expected_weights = run_spec(tmp_path, spec, model_store=model_store)
    logits_expression = "self.out(x.view(len(x), -1))"
    (model_store.models_directory / "tiny.py").write_text(
        TINY_MODEL_SOURCE.replace(
            f"return {logits_expression}", f"x = {logits_expression}; return {output_expression}"
        )
    )
    results, actual_weights = run_spec(tmp_path, spec, model_store=model_store)
    torch.testing.assert_close(actual_weights, expected_weights, rtol=0, atol=0)
    assert (results.test_loss, results.epochs[0].train_loss) == (
        expected.test_loss,
        expected.epochs[0].train_loss,
    )


def test_run_head_is_matched_by_class_name(tmp_path, model_store):
    run_spec(tmp_path, make_spec(CUSTOM), model_store=model_store)
    spec = ModelSpec(**CUSTOM, weights=store_upload(tmp_path / WEIGHTS_FILE, "run", model_store).id)
    weights = resolve_initial_weights(spec, 2, 8, model_store)
    assert (weights.find_head_rows(["7", "2"]), weights.find_head_rows(list("abcdefghij"))) == ([7, 2], None)


def test_external_weights_score_as_in_plain_torch(tmp_path, model_store):
    reference = build_tiny_model(model_store)
    reference(torch.rand(9, 3, 8, 8))
    model = CUSTOM | {"weights": upload_checkpoint(model_store, reference.state_dict())}
    with pytest.raises(LayerSpectraError, match="does not record its input normalization"):
        run_spec(tmp_path, make_spec(model), model_store=model_store)
    results, _ = run_spec(tmp_path, make_spec(model | NO_NORMALIZATION), model_store=model_store)
    data = open_dataset(DatasetRegistry(tmp_path / "datasets"), "digits", 8, print)
    images = torch.tensor(data.images["test"][:, None, :, :, 0] / 255).float().repeat(1, 3, 1, 1)
    loss = F.cross_entropy(reference.eval()(images), torch.tensor(data.labels["test"]).long())
    assert results.test_loss == pytest.approx(loss.item(), rel=1e-5)
    batches = [(images, data.labels["test"].copy())]
    analyzed = ls.analyze(reference, batches, batches, analyses=ALL_ANALYSES_DISABLED)
    assert analyzed.test_loss == pytest.approx(loss.item(), rel=1e-5)
    order_warning, batch_norm_warning = results.setup.caveats
    assert "order: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9." in order_warning
    assert [batch_norm_warning] == analyzed.setup.caveats


def test_mismatched_head_has_no_accuracy_until_retrained(tmp_path, model_store):
    model = (
        CUSTOM
        | NO_NORMALIZATION
        | {"weights": upload_checkpoint(model_store, build_tiny_model(model_store, 7).state_dict())}
    )
    untrained, _ = run_spec(tmp_path, make_spec(model), model_store=model_store)
    assert (untrained.test_accuracy, untrained.layers[-1].width) == (None, 7)
    assert "head has 7 classes" in untrained.setup.no_accuracy
    assert (
        run_added_analyses(
            tmp_path, untrained, model_store=model_store, saturation={}
        ).evaluation.test_accuracy
        is None
    )
    refitted, _ = run_spec(tmp_path, make_spec(model, 1), model_store=model_store)
    assert refitted.test_accuracy > 0.5
    assert refitted.setup.checkpoint.endswith("with a new head")


def test_tensors_outside_model_prefix_are_skipped_and_reported(tmp_path, model_store):
    state = build_tiny_model(model_store).state_dict()

    def upload_with_prefixes(*prefixes):
        content = {prefix + key: tensor for prefix in prefixes for key, tensor in state.items()}
        content["criterion.weight"] = torch.ones(10)
        return (
            CUSTOM | NO_NORMALIZATION | {"weights": upload_checkpoint(model_store, {"state_dict": content})}
        )

    results, loaded = run_spec(
        tmp_path,
        make_spec(upload_with_prefixes("model."), train_images=20, test_images=20),
        model_store=model_store,
    )
    torch.testing.assert_close(loaded["out.weight"], state["out.weight"], rtol=0, atol=0)
    note = "The weights are the file's model.* tensors. Left out: criterion.weight."
    assert note in results.notes
    assert note in inspect_model(results.spec.model, 8, 10, model_store).notes
    with pytest.raises(LayerSpectraError, match=r"several matching models, under student\.\*, teacher"):
        inspect_model(ModelSpec(**upload_with_prefixes("student.", "teacher.")), 8, 10, model_store)


def test_fixed_size_transformer_trains_at_run_resolution(tmp_path):
    spec = make_spec({"name": "timm:test_vit"}, 1, 32, train_images=40, test_images=20)
    results, weights = run_spec(tmp_path, spec)
    assert weights["pos_embed"].shape[1] == 1 + (32 // 16) ** 2
    assert results.setup.versions["timm"] == timm.__version__
    assert third_party.get_pretrained_config(results.spec.model).resolution == 160


def test_batch_norm_of_untrained_model_is_calibrated(tmp_path, model_store):
    _, weights = run_spec(tmp_path, make_spec(CUSTOM | NO_NORMALIZATION), model_store=model_store)
    images = open_dataset(DatasetRegistry(tmp_path / "datasets"), "digits", 8, print).images["train"]
    pixels = torch.tensor(images[:, None, :, :, 0] / 255).float().repeat(1, 3, 1, 1)
    feature_maps = F.conv2d(pixels, weights["body.0.weight"], weights["body.0.bias"])
    torch.testing.assert_close(
        weights["body.1.running_mean"], feature_maps.mean((0, 2, 3)), rtol=0, atol=5e-3
    )
