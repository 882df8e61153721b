"""Export of a run's network with `torch.export`."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

from layerspectra.errors import LayerSpectraError
from layerspectra.models.factory import build_model
from layerspectra.models.torch_export import export_model, write_network
from tests.support.experiments import load_digits_split, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED

STANDALONE_SCRIPT = """
import json, sys, torch
sys.modules["layerspectra"] = None  # importing it now fails
files = {"about.json": ""}
network = torch.export.load("network.pt2", extra_files=files).module()
about = json.loads(files["about.json"])
mean, deviation = (torch.tensor(about[key]).view(3, 1, 1) for key in ("mean", "deviation"))
images = (torch.load("pixels.pt") - mean) / deviation
torch.save([network(images[:count]).detach() for count in (1, 2, 7, len(images))], "logits.pt")
print(files["about.json"])
"""


def make_spec(epochs):
    model = {"name": "resnet18", "width_divisor": 8, "widths": {"conv1": 6}, "cut_after": "layer2.0.conv2"}
    data = {"name": "digits", "train_images": 200}
    return {
        "model": model,
        "data": data,
        "training": {"epochs": epochs, "batch_size": 20},
        "analyses": ALL_ANALYSES_DISABLED,
    }


def test_export_reproduces_logits_without_layerspectra(tmp_path):
    results, weights = run_spec(tmp_path, make_spec(1))
    write_network(results.spec, results.setup, tmp_path, file := tmp_path / "network.pt2")
    pixels, labels = load_digits_split(tmp_path, "test", normalized=False)
    torch.save(pixels.float(), tmp_path / "pixels.pt")
    stdout = subprocess.check_output([sys.executable, "-c", STANDALONE_SCRIPT], cwd=tmp_path)

    model = build_model(results.spec.model, 10, 32).eval()
    model.load_state_dict(weights)
    expected = model(load_digits_split(tmp_path, "test")[0].float())
    for logits in torch.load(tmp_path / "logits.pt"):
        torch.testing.assert_close(logits, expected[: len(logits)], rtol=1e-4, atol=1e-4)
    loss = nn.functional.cross_entropy(logits, torch.tensor(labels).long())
    assert loss.item() == pytest.approx(results.test_loss, rel=1e-4)
    metadata = json.loads(stdout)
    assert (metadata["classes"], metadata["resolution"]) == (list("0123456789"), 32)
    assert b"resnet.py" not in file.read_bytes()


def test_untrained_run_is_not_exported(tmp_path):
    results, _ = run_spec(tmp_path, make_spec(0))
    with pytest.raises(LayerSpectraError, match="no trained network"):
        write_network(results.spec, results.setup, tmp_path, tmp_path / "network.pt2")


@pytest.mark.parametrize(
    ("forward", "message"),
    [(lambda x: x if x.sum() > 0 else -x, "cannot trace"), (nn.functional.dropout, "random in evaluation")],
)
def test_data_dependent_or_random_model_is_rejected(forward, message):
    model = nn.Module()
    model.forward = forward
    with pytest.raises(LayerSpectraError, match=message):
        export_model(model, 4)
