"""Converting uploaded weights in a child process of the server."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from layerspectra.client import ApiError
from layerspectra.models.model_store import ModelStore, WeightsInfo
from tests.support.installation import wait_until


def test_killed_conversion_process_fails_the_upload_and_leaves_no_files(installation, tmp_path):
    server, client = installation.start_server("serve"), installation.client
    save_file({"a": np.arange(4.0)}, weights_path := tmp_path / "mine.safetensors")
    with ThreadPoolExecutor(1) as pool, FileLock(installation.home / "locks" / "weights.lock"):
        upload = pool.submit(client.upload_weights, weights_path)
        (process,) = wait_until(
            lambda: installation.list_descendants(server, "layerspectra.subprocesses.weights_conversion")
        )
        process.kill()
        with pytest.raises(ApiError, match="may be out of memory"):
            upload.result()
    assert [*installation.home.glob("uploads/*"), *installation.home.glob("weights/*")] == []

    weights_info = client.upload_weights(weights_path)
    assert load_file(installation.home / "weights" / f"{weights_info.id}.safetensors")["a"].tolist() == [
        0,
        1,
        2,
        3,
    ]
    assert (len(list(installation.home.glob("weights/*"))), list(installation.home.glob("uploads/*"))) == (
        2,
        [],
    )
    assert installation.list_descendants(server, "layerspectra.subprocesses.inspector") == []


def test_identical_weights_keep_their_first_name(tmp_path):
    model_store = ModelStore(tmp_path / "models", tmp_path / "weights")
    for name in ("first", "second"):
        (weights_path := tmp_path / "scratch.safetensors").write_bytes(b"same")
        assert (
            model_store.add_weights(
                weights_path, WeightsInfo(id="0" * 16, name=name, bytes=4, tensors=1)
            ).name
            == "first"
        )
    assert [weights.name for weights in model_store.list_weights()] == ["first"]
