"""Upload of checkpoints, and their matching to a model."""

from argparse import Namespace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from layerspectra.errors import LayerSpectraError
from layerspectra.models.initial_weights import resolve_initial_weights
from layerspectra.models.inspection import inspect_model
from layerspectra.models.weight_files import store_upload
from layerspectra.spec import ModelSpec
from tests.support.custom_models import (
    CUSTOM,
    NO_NORMALIZATION,
    build_tiny_model,
    upload_checkpoint,
)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "model.module."])
@pytest.mark.parametrize("container_key", [None, "state_dict", "model", "model_state_dict"])
def test_nested_and_prefixed_checkpoints_load(model_store, prefix, container_key):
    state, model = build_tiny_model(model_store).state_dict(), build_tiny_model(model_store)
    content = {prefix + key: tensor for key, tensor in state.items()}
    if container_key:
        content = {container_key: content, "epoch": 3, "best": np.float64(0.9), "args": Namespace(lr=0.1)}
    spec = ModelSpec(**CUSTOM, **NO_NORMALIZATION, weights=upload_checkpoint(model_store, content))
    resolve_initial_weights(spec, 10, 8, model_store).load_into(model, range(10))
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


def test_only_state_dict_is_selected_under_any_key(tmp_path, model_store):
    optimizer = torch.optim.Adam((model := build_tiny_model(model_store)).parameters())
    model(torch.rand(2, 3, 8, 8)).sum().backward()
    optimizer.step()
    torch.save({"net_state_dict": model.state_dict(), "opt": optimizer.state_dict()}, tmp_path / "file")
    info = store_upload(tmp_path / "file", "mine", model_store)
    assert (info.id, info.left_out) == (upload_checkpoint(model_store, model.state_dict()), "opt")


def test_weights_id_is_independent_of_file_format(tmp_path, model_store):
    state = {"a": torch.ones(2, 3), "b": torch.arange(4)}
    save_file(state, tmp_path / "file")
    assert store_upload(tmp_path / "file", "mine", model_store).id == upload_checkpoint(
        model_store, {"net": state}
    )
    (info,) = model_store.list_weights()
    torch.testing.assert_close(load_file(model_store.get_weights_file(info.id)), state)


def test_mismatch_error_lists_keys_and_shapes(model_store):
    state = build_tiny_model(model_store).state_dict() | {
        "body.0.weight": torch.ones(6, 1, 3, 3),
        "extra": torch.ones(2),
    }
    del state["body.1.bias"]
    with pytest.raises(LayerSpectraError) as error:
        inspect_model(
            ModelSpec(**CUSTOM, **NO_NORMALIZATION, weights=upload_checkpoint(model_store, state)),
            8,
            10,
            model_store,
        )
    for message in (
        "body.0.weight [6, 1, 3, 3] instead of [6, 3, 3, 3]",
        "file: body.1.bias [6]",
        "model: extra [2]",
    ):
        assert message in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.nn.Linear(1, 1), "contains torch.nn.modules.linear.Linear.*state_dict"),
        ({"mine": 1}, "no state dict.*Its keys are 'mine'"),
        ({key: {"a": torch.ones(1)} for key in "gd"}, "several state dicts, under 'g', 'd'"),
        ({"a": torch.tensor(float("nan"))}, "'a' in mine.pt contains NaN"),
        ({"a": torch.ones(1).expand(2**33)}, "limit of 16 GiB"),
        (b"", "not a safetensors file"),
        (b"\xff" * 8 + b"{}", "not a safetensors file"),
    ],
    ids=range(7),
)
def test_invalid_checkpoint_is_rejected_and_leaves_no_files(tmp_path, model_store, content, message):
    file = tmp_path / "file"
    file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
    with pytest.raises(LayerSpectraError, match=message):
        store_upload(file, "mine.pt", model_store)
    assert not list(model_store.weights_directory.glob("*"))
