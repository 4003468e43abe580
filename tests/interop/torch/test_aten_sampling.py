"""Random ops have PyTorch's distributions, which its own samples cannot show."""

import pytest
import torch
import torch.nn.functional as F
from scipy import stats

import tensorplug.torch

pytestmark = pytest.mark.peers

TP = tensorplug.torch.device("cpu")
COUNT = 20_000


def _weights(x):
    return torch.tensor([4.0, 0, 1, 2, 3], device=x.device)


DRAWS = {
    "rand": torch.rand_like,
    "randn": torch.randn_like,
    "complex randn": lambda x: torch.randn_like(x, dtype=torch.complex64).abs(),
    "randint": lambda x: torch.randint(-3, 8, x.shape, device=x.device),
    "random": lambda x: x.to(torch.uint8).random_(),
    "random float": lambda x: x.random_(),
    "randperm": lambda x: torch.randperm(COUNT, device=x.device).diff(),
    "uniform": lambda x: x.uniform_(-2, 5),
    "normal": lambda x: x.normal_(1, 3),
    "normal of tensors": lambda x: torch.normal(x + 1, x + 3),
    "bernoulli": lambda x: (x + 0.3).bernoulli(),
    "bernoulli in place": lambda x: x.bernoulli_(),
    "exponential": lambda x: x.exponential_(2),
    "geometric": lambda x: x.geometric_(0.3),
    "cauchy": lambda x: x.cauchy_(1, 2),
    "log_normal": lambda x: x.log_normal_(0.5, 0.7),
    "dropout": lambda x: F.dropout(x + 1, 0.75),
    "large dropout": lambda x: F.dropout(x.repeat(4) + 1, 0.1),
    "with replacement": lambda x: _weights(x).multinomial(COUNT, True),
    "first without": lambda x: _weights(x).expand(COUNT, 5).multinomial(2)[:, 0],
    "second without": lambda x: _weights(x).expand(COUNT, 5).multinomial(2)[:, 1],
}


@pytest.mark.parametrize("name", DRAWS)
def test_distribution(name):
    torch.manual_seed(0)
    ours, again, theirs = (
        DRAWS[name](torch.zeros(COUNT, device=device)).cpu() for device in (TP, TP, "cpu")
    )
    assert ours.dtype is theirs.dtype
    assert not torch.equal(ours, again)
    assert stats.ks_2samp(ours.double(), theirs.double(), method="asymp").pvalue > 1e-4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_uniform_values_stay_below_the_end(dtype):
    for low, high in ((0, 1), (1, 2)):
        x = torch.empty(COUNT, dtype=dtype, device=TP).uniform_(low, high)
        assert low <= x.min().item() < x.max().item() < high


def test_a_permutation_has_each_number_once():
    assert sorted(torch.randperm(1000, device=TP).tolist()) == list(range(1000))


def test_what_has_no_weight_is_never_drawn():
    weights = torch.tensor([0.0, 1, 0, 1e-3, 0], device=TP)
    assert set(weights.multinomial(COUNT, True).tolist()) == {1, 3}
    assert set(weights.expand(COUNT, 5).multinomial(2).flatten().tolist()) == {1, 3}
