"""The comparison that judges PyTorch's samples notices what it should."""

import pytest
import torch
from comparison import compare

import tensorplug.torch

pytestmark = pytest.mark.peers

TP = tensorplug.torch.device("cpu")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (torch.exp, lambda x: x.exp() + 0.1, "result 0"),
        (torch.clone, lambda x: x.cpu(), "device of result"),
        (torch.clone, lambda x: x, "shared by result"),
        (torch.t, lambda x: x.t().clone(), "shared by result"),
        (torch.clone, lambda x: x.detach().mul_(2) / 2, "argument 0"),
        (torch.clone, lambda x: 2 * x - x.detach(), "gradient 0"),
    ],
)
def test_a_difference_is_noticed(right, wrong, message):
    def function(x, device):
        return (wrong if device == TP else right)(x)

    x = torch.tensor([0.0, 30.0], requires_grad=True)
    assert compare(lambda x, device: right(x), x, TP)
    with pytest.raises(AssertionError, match=message):
        compare(function, x, TP)
