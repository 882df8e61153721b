"""Custom models and uploaded weights, through the server, a worker and the command line."""

import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

from layerspectra.client import ApiError
from layerspectra_cli.main import app
from tests.support.installation import ALL_ANALYSES_DISABLED, make_tiny_spec

MODEL_SOURCE = """
from torch import nn

def build(classes):
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes))
"""
CUSTOM_MODEL = {"name": "custom:mine", "mean": [0], "deviation": [1]}
SHAPES = {"0.weight": (4, 3, 3, 3), "0.bias": (4,), "3.weight": (10, 4), "3.bias": (10,)}


@pytest.fixture
def run_weights_command(running_server):
    return lambda *arguments: CliRunner().invoke(
        app, ["weights", *map(str, arguments), "--url", running_server.url]
    )


@pytest.fixture
def tensors(running_server, tmp_path):
    """The state dict of `custom:mine`, also saved as a checkpoint with DistributedDataParallel's prefix."""
    (running_server.home / "models").mkdir(exist_ok=True)
    (running_server.home / "models" / "mine.py").write_text(MODEL_SOURCE)
    state_dict = {key: torch.rand(shape) for key, shape in SHAPES.items()}
    torch.save(
        {"state_dict": {f"module.{key}": tensor for key, tensor in state_dict.items()}},
        tmp_path / "best é.pt",
    )
    return state_dict


def test_uploaded_weights_are_measured_and_download_unchanged(
    running_server, run_weights_command, tensors, tmp_path
):
    client, download_path = running_server.client, tmp_path / "trained.safetensors"
    assert {"vgg16", "custom:mine", "torchvision:resnet18", "timm:resnet18"} <= set(client.model_names())
    weights_id = run_weights_command("add", tmp_path / "best é.pt").stdout.strip()
    assert (weights_id, "best é.pt", 4) in [
        (weights.id, weights.name, weights.tensors) for weights in client.weights()
    ]
    assert weights_id in run_weights_command("list").stdout
    run = client.submit(
        make_tiny_spec(0, model=CUSTOM_MODEL | {"weights": weights_id}, analyses=ALL_ANALYSES_DISABLED)
    )
    assert "with these weights" in run_weights_command("delete", weights_id).stderr
    assert "its training has not finished" in run_weights_command("download", run.id, download_path).stderr
    assert (run.has_weights, download_path.exists()) == (False, False)
    assert (running_server.wait_for_results(run.id).error, client.run(run.id).has_weights) == (None, True)

    assert run_weights_command("download", run.id, download_path).exit_code == 0
    torch.testing.assert_close(load_file(download_path), tensors, rtol=0, atol=0)
    assert "--replace" in run_weights_command("download", run.id, download_path).stderr

    assert run_weights_command("delete", weights_id).exit_code == 0
    assert "no uploaded weights" in run_weights_command("delete", weights_id).stderr
    client.add_analyses(run.id, {"saturation": {}})
    results = running_server.wait_for_results(run.id)
    assert (results.error, results.layers[1].saturation_samples > 0) == (None, True)


@pytest.mark.usefixtures("tensors")
def test_retry_is_rejected_when_the_initial_weights_are_deleted(running_server, tmp_path):
    client = running_server.client
    weights = client.upload_weights(tmp_path / "best é.pt")
    run = client.submit(make_tiny_spec(model=CUSTOM_MODEL | {"weights": weights.id}))
    client.cancel(run.id)
    client.delete_weights(weights.id)
    with pytest.raises(ApiError, match=r"cannot be retried.*no uploaded weights"):
        client.retry(run.id)
    assert client.run(run.id).status == "cancelled"


@pytest.mark.parametrize("content", [b"", b"not weights" * 200_000], ids=["empty", "long"])
def test_invalid_weights_file_is_rejected_and_leaves_no_files(running_server, tmp_path, content):
    def list_stored_paths():
        return [*running_server.home.glob("uploads/*"), *running_server.home.glob("weights/*")]

    expected_paths = list_stored_paths()
    (upload_path := tmp_path / "notes.pt").write_bytes(content)
    with pytest.raises(ApiError) as raised:
        running_server.client.upload_weights(upload_path)
    assert (raised.value.status, str(running_server.home) in str(raised.value)) == (422, False)
    assert list_stored_paths() == expected_paths


@pytest.mark.usefixtures("tensors")
def test_sweep_error_names_the_field_with_the_unknown_model(running_server):
    with pytest.raises(ApiError, match="Did you mean 'custom:mine'") as raised:
        running_server.client.submit_group(
            {"spec": make_tiny_spec(model={}), "vary": {"model.name": ["custom:mien"]}}
        )
    assert list(raised.value.fields) == ["vary.model.name"]
