"""`ls.Tracker` under `torch.compile`."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn

import layerspectra as ls
from tests.support.user_model import (
    X,
    build_network,
    capture_state,
    get_history,
    train_model,
)

pytestmark = pytest.mark.usefixtures("isolated_home")


@pytest.mark.parametrize(
    "compilation", ["compiled", "compiled later", "compiled in place", "run compiled before"]
)
def test_compiled_training_is_bit_identical_in_one_graph(compilation):
    def run_training(tracked):
        torch.compiler.reset()
        model, options = build_network(), {"backend": "aot_eager", "fullgraph": True}
        compiled = torch.compile(model, **options)
        if compilation == "compiled in place":
            (compiled := ScaledInput(model)).compile(**options)
        if compilation == "run compiled before":
            compiled(X[:64])
        tracked_model = compiled if compilation in ("compiled", "run compiled before") else model
        with ls.Tracker(tracked_model) if tracked else nullcontext() as tracker:
            train_model(compiled, 1, autocast=True)
        return capture_state(model), tracker

    (untracked_state, _), (tracked, tracker) = run_training(False), run_training(True)
    assert tracked == untracked_state
    assert tracker.results.setup.precision == "bfloat16"
    assert [get_history(tracker.results, "7", split).samples.item() for split in ("train", "test")] == [
        320,
        160,
    ]


class ScaledInput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(x * 2)
