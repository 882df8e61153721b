"""Weight gradients of narrow strided 1 x 1 convolutions, which oneDNN's AVX2 kernel computes wrongly."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from layerspectra.data.sampling import compute_stratified_order
from layerspectra.models.factory import build_model
from layerspectra.runtime.device import CPU
from layerspectra.spec import ModelSpec
from layerspectra.training.onednn_workaround import GradientWorkaround
from tests.support.experiments import load_digits_split, run_spec
from tests.support.installation import ALL_ANALYSES_DISABLED

NARROW_RESNET = {"name": "resnet18", "width_divisor": 8, "widths": {"conv1": 3}}


class FunctionalConvolution(nn.Linear):
    def forward(self, x):
        return F.conv2d(input=x, weight=self.weight[:, :, None, None], stride=(1, 2))


def compute_gradient(model, x, has_custom_code=False):
    """Return the weight gradient, and whether oneDNN was enabled while it was computed."""
    workaround, onednn_states = GradientWorkaround(model, CPU, has_custom_code), []
    with workaround.intercept_forward():
        output = model(x)
    output.grad_fn.register_prehook(lambda _: onednn_states.append(torch.backends.mkldnn.enabled))
    workaround.run_backward(output.square().sum())
    assert torch.backends.mkldnn.enabled
    return model.weight.grad, onednn_states == [True]


def create_input(channels, rank=2):
    torch.manual_seed(0)
    return torch.randn(8, *[12] * rank, channels).movedim(-1, 1)


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (nn.Conv2d(3, 16, 1, 2), create_input(3)),
        (nn.Conv2d(7, 16, 1, (3, 1)), create_input(7)),
        (nn.Conv2d(12, 16, 1, 2, groups=4), create_input(12)),
        (nn.Conv3d(3, 16, 1, 2), create_input(3, rank=3)),
        (nn.ConvTranspose2d(16, 3, 1, 2), create_input(16)),
        (FunctionalConvolution(3, 16), create_input(3)),
    ],
    ids=["shortcut", "one axis", "grouped", "volume", "transposed", "functional"],
)
def test_affected_convolution_gets_the_float64_gradient_without_onednn(model, x):
    gradient, used_onednn = compute_gradient(model, x, isinstance(model, FunctionalConvolution))
    assert not used_onednn
    gradient = gradient.double()
    (expected,) = torch.autograd.grad(model.double()(x.double()).square().sum(), model.weight)
    assert (gradient - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize(
    ("model", "x"),
    [
        (nn.Conv2d(8, 16, 1, 2), create_input(8)),
        (nn.Conv2d(3, 16, 1), create_input(3)),
        (nn.Conv2d(3, 16, 3, 2), create_input(3)),
        (nn.Conv2d(3, 16, 1, 2), create_input(3).contiguous()),
    ],
    ids=["8 channels", "stride 1", "3 x 3", "channels first"],
)
def test_other_convolutions_keep_onednn(model, x):
    assert compute_gradient(model, x, has_custom_code=True)[1]


def test_narrow_resnet_takes_the_float64_step_on_avx2_with_two_threads(tmp_path):
    """Runs in a subprocess, because oneDNN reads its ISA limit once and the fault can corrupt the heap."""
    code = f"from {__name__} import *; assert_step_matches_float64(Path({str(tmp_path)!r}))"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "OMP_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=Path(__file__).parents[4], check=True)


def assert_step_matches_float64(run_directory):
    training = {"epochs": 1, "optimizer": "sgd", "learning_rate": 0.1, "precision": "float32"}
    data = {"name": "digits", "train_images": 20, "test_images": 20}
    spec = {"model": NARROW_RESNET, "data": data, "training": training, "analyses": ALL_ANALYSES_DISABLED}
    _, weights = run_spec(run_directory, spec)
    torch.manual_seed(0)
    model = build_model(ModelSpec(**NARROW_RESNET), 10, 32).double()
    images, labels = load_digits_split(run_directory, "train")
    subset = compute_stratified_order(labels)[:20]
    F.cross_entropy(model(images[subset]), torch.tensor(labels[subset])).backward()
    [(name, initial)] = [item for item in model.named_parameters() if item[1].shape == (16, 3, 1, 1)]
    expected_update = -0.1 * initial.grad
    relative_error = (weights[name] - initial - expected_update).norm() / expected_update.norm()
    assert relative_error < 1e-3, relative_error
