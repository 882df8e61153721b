"""`ls.Tracker` in several processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import layerspectra as ls
from tests.support.user_model import (
    TEST,
    X,
    Y,
    build_network,
    compute_reference_saturation,
    get_history,
)

pytestmark = pytest.mark.usefixtures("isolated_home")


def test_two_ranks_merge_their_covariances(tmp_path):
    command = [sys.executable, "-m", "tests.support.distributed_rank"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    options = {"env": environment, "cwd": Path(__file__).parents[4]}
    ranks = [subprocess.Popen([*command, str(rank), tmp_path], **options) for rank in range(2)]
    try:
        assert [rank.wait(240) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    first, second = (ls.Results.model_validate_json((tmp_path / f"{rank}.json").read_text()) for rank in "01")
    assert first.to_frame("epoch").equals(second.to_frame("epoch"))
    all_inputs = torch.cat([X[:320][(Y[:320] < 3) == rank][:90] for rank in range(2)])
    frozen_layer = build_network()[0]  # the ranks train only the later layers
    assert get_history(first, "0")[["saturation", "samples"]].values.tolist() == [
        [compute_reference_saturation(frozen_layer(all_inputs)), 180 * 64]
    ]
    assert get_history(second, "0", "test").saturation.item() == compute_reference_saturation(
        frozen_layer(TEST.tensors[0])
    )
    assert (first.setup.train_images, second.test_accuracy) == (320, None)
