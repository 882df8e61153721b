"""The effective-dimension term of the loss."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from layerspectra.measures.dimension_loss import compute_dimension_loss


def compute_reference_dimension(rows):
    values = torch.linalg.svdvals(rows.flatten(1))
    return values.norm() / values[0]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=12))
def test_loss_and_gradient_match_the_svd(classes):
    labels, generator = torch.tensor(classes), torch.Generator().manual_seed(len(classes))
    values = torch.randn(len(labels), 2, 3, 3, generator=generator, dtype=torch.float64, requires_grad=True)
    actual = compute_dimension_loss(values, labels)
    if not (
        class_dimensions := [
            compute_reference_dimension(values[labels == c]) for c in set(classes) if classes.count(c) > 1
        ]
    ):
        assert actual == 1
        return
    expected = sum(class_dimensions) / len(class_dimensions)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(torch.autograd.grad(actual, values), torch.autograd.grad(expected, values))


def test_dead_layer_has_zero_gradient():
    values = torch.zeros(4, 3, requires_grad=True)
    (term := compute_dimension_loss(values, torch.zeros(4))).backward()
    assert (term, values.grad.abs().max()) == (1, 0)
