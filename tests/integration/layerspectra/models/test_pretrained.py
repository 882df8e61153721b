"""Pretrained weights. ResNet18's are downloaded once from the Hugging Face Hub."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torchvision.transforms.v2 import functional as transforms

from layerspectra.data.loading import add_dataset
from layerspectra.data.registry import DatasetRegistry
from layerspectra.errors import LayerSpectraError
from layerspectra.models import third_party
from layerspectra.models.factory import build_model
from layerspectra.models.initial_weights import resolve_initial_weights
from layerspectra.spec import ModelSpec
from tests.support.experiments import run_added_analyses, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec

MODEL = {"name": "resnet18", "pretrained": True}
IMAGENET_ROWS = {"n03877845 palace": 698, "n11939491 daisy": 985}  # indices in ImageNet's head


@pytest.fixture(scope="module")
def reference_model():
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval().requires_grad_(False)


@pytest.mark.parametrize("model", ["resnet18", "timm:resnet18.a1_in1k"])
def test_classes_are_mapped_by_wordnet_id(tmp_path, reference_model, model):
    """Uses crops of scikit-learn's two sample photographs, a pavilion and a flower."""
    test_images = []
    for name, photograph in zip(IMAGENET_ROWS, load_sample_images().images, strict=True):
        for split, top in (("train", 0), ("test", 40)):
            (directory := tmp_path / "photos" / split / name).mkdir(parents=True)
            for left in (60, 90, 120):
                crop = Image.fromarray(photograph[top : top + 380, left : left + 380]).resize((128, 128))
                crop.save(directory / f"{left}.png")
                test_images += [transforms.pil_to_tensor(crop) / 255] * (split == "test")
    add_dataset(DatasetRegistry(tmp_path / "datasets"), "photos", tmp_path / "photos", lambda *_: None)
    spec = {"data": {"name": "photos", "resolution": 128}, "training": {"epochs": 0}}
    spec["model"] = MODEL | {"name": model}
    results, weights = run_spec(tmp_path, spec | {"analyses": ALL_ANALYSES_DISABLED})

    images = transforms.normalize(torch.stack(test_images), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    loss = torch.nn.functional.cross_entropy(
        reference_model(images)[:, list(IMAGENET_ROWS.values())], torch.arange(6) // 3
    )
    assert (results.test_accuracy, results.setup.checkpoint) == (1, "timm/resnet18.a1_in1k")
    assert results.test_loss == pytest.approx(loss.item(), rel=1e-3)
    assert torch.equal(weights["bn1.running_var"], reference_model.bn1.running_var)

    for directory in tmp_path.glob("photos/*/n03877845 palace"):  # rename to an ID outside ImageNet
        directory.rename(directory.with_name("n00007846"))
    with pytest.raises(LayerSpectraError, match=r"Projection compares accuracies.*WordNet"):
        run_spec(tmp_path, spec | {"analyses": ALL_ANALYSES_DISABLED | {"projection": {}}})


def test_unmapped_classes_have_no_accuracy_until_head_is_trained(tmp_path, reference_model):
    spec = make_tiny_spec(0, model=MODEL, analyses=ALL_ANALYSES_DISABLED)
    spec["data"]["resolution"] = 32
    results, _ = run_spec(tmp_path, spec)
    assert (results.test_accuracy, results.test_loss, results.layers[-1].width) == (None, None, 1000)
    assert "WordNet" in results.notes[0]
    assert (
        max(probe.accuracy for probe in run_added_analyses(tmp_path, results, probes={"size": 1}).probes)
        > 0.7
    )

    sample = {"images_per_class": 5, "classes": 2}
    initial_spectra = run_added_analyses(tmp_path, results, effective_dimension=sample).class_spectra
    spec |= {
        "training": {"epochs": 1, "learning_rate": 1e-5},
        "analyses": ALL_ANALYSES_DISABLED | {"dimension_by_epoch": sample},
    }
    tuned, weights = run_spec(tmp_path, spec)
    initial_dimension = np.mean(
        [spectrum.effective_dimension for spectrum in initial_spectra if spectrum.layer == "layer4.1.conv2"]
    )
    assert tuned.main_layers[-1].dimension_by_epoch.effective_dimension[0] == pytest.approx(initial_dimension)
    assert (tuned.layers[-1].width, tuned.setup.no_accuracy) == (10, None)
    np.testing.assert_allclose(weights["conv1.weight"], reference_model.conv1.weight, atol=1e-4)


@torch.no_grad()
def test_vgg_loads_timm_weights(monkeypatch):
    """Uses random weights, because the pretrained file is 500 MB."""
    reference = timm.create_model("vgg11.tv_in1k").eval()
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: reference)
    spec = ModelSpec(name="vgg11", pretrained=True)
    model, images = build_model(spec, 2, 224), torch.randn(1, 3, 224, 224)
    resolve_initial_weights(spec, 2, 224, None).load_into(model, [7, 3])
    torch.testing.assert_close(model.eval()(images), reference(images)[:, [7, 3]], rtol=1e-3, atol=1e-5)


def test_failed_download_error_names_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(LayerSpectraError, match=r"timm/resnet18\.a1_in1k could not be fetched"):
        third_party.fetch_pretrained_weights(ModelSpec(**MODEL), 224)
