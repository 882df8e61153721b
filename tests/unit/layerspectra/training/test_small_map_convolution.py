"""The matrix-product convolution for small feature maps."""

from itertools import product

import pytest
import torch
from torch import nn

from layerspectra.graph.call_interceptor import CallInterceptor, CallSite
from layerspectra.training.small_map_convolution import patch_convolutions


def compute_output_and_gradients(model, x):
    y = model(x)
    return y, *torch.autograd.grad(y.square().sum(), [x, *model.parameters()])


def create_maps(*shape):
    return torch.randn(shape, dtype=torch.float64).to(memory_format=torch.channels_last).requires_grad_()


@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"dilation": 2}, {"groups": 2}, {"padding_mode": "replicate"}]
)
def test_output_and_gradients_match_torch_for_every_small_shape(options):
    torch.manual_seed(0)
    shapes = product(
        [(1, 1), (2, 2), (1, 2), (2, 3)], [1, 2, 3, (5, 3), 7], [1, 2, (3, 1)], [0, 1, 2, 3, (2, 1)]
    )
    for sides, kernel, stride, padding in shapes:
        model, x = nn.Conv2d(4, 6, kernel, stride, padding, **options).double(), create_maps(3, 4, *sides)
        model.to(memory_format=torch.channels_last)
        try:
            expected = compute_output_and_gradients(model, x)
        except RuntimeError:  # the kernel exceeds the padded map
            continue
        with patch_convolutions(model):
            torch.testing.assert_close(compute_output_and_gradients(model, x), expected)
        assert "_conv_forward" not in vars(model)


def test_interceptor_sees_the_matrix_product_as_a_convolution():
    model, x, sites = nn.Sequential(nn.Conv2d(4, 6, 3, padding=1)).double(), create_maps(3, 4, 2, 2), []
    with patch_convolutions(model):
        intercepted = CallInterceptor(lambda call: sites.append(call.site)).run_model(model, x)
        assert torch.equal(intercepted, model(x))
    assert sites == [CallSite("0", "conv2d", 1)]
    assert intercepted.grad_fn.name() != model(x).grad_fn.name()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("stride", 1),
        ("stride", (2,)),
        ("stride", (2, 2)),
        ("padding", 1),
        ("padding", (2, 2)),
        ("dilation", 1),
    ],
)
def test_settings_changed_after_patching_take_effect(setting, value):
    model, x = nn.Conv2d(4, 6, 3, padding=1).double(), create_maps(3, 4, 2, 2)
    with patch_convolutions(model):
        setattr(model, setting, value)
        actual = compute_output_and_gradients(model, x)
    torch.testing.assert_close(actual, compute_output_and_gradients(model, x))


@pytest.mark.parametrize("order", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(3, 4, 1, 1), (3, 1, 2, 2), (3, 4, 2, 2), (0, 4, 2, 2)])
def test_output_keeps_the_memory_format_that_torch_gives(shape, order):
    model = nn.Sequential(nn.Conv2d(shape[1], 6, 3, padding=1), nn.Upsample(4)).to(memory_format=order)
    x = torch.randn(shape).to(memory_format=order)
    expected = model(x)
    with patch_convolutions(model):
        actual = model(x)
    torch.testing.assert_close(actual, expected)
    assert actual.is_contiguous() == expected.is_contiguous()
