"""Seeds and generators on "tp"."""

import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.peers


def test_a_seed_gives_the_same_values_on_every_device(where):
    def draw(device):
        torch.manual_seed(3)
        return torch.rand(5, device=device).cpu(), F.dropout(torch.ones(64, device=device)).cpu()

    assert_close(draw(where), draw("tp"))
    state = torch.get_rng_state()
    with torch.random.fork_rng(devices=[0], device_type="tp"):
        first = torch.randn(4, device=where)
    assert_close(torch.randn(4, device=where), first)
    assert not torch.equal(torch.randn(4, device=where), first)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.falls_back("aten::_standard_gamma on *")
def test_generators(where):
    generator = torch.Generator(where).manual_seed(1)
    assert generator.device == where
    assert isinstance(torch.default_generator, torch.Generator)
    assert torch.Generator().device.type == "cpu"
    twin = pickle.loads(pickle.dumps(generator))
    state = torch.tp.get_rng_state()
    for draw in (
        lambda g: torch.randn(3, generator=g, device=where),
        lambda g: torch.empty(3, device=where).uniform_(generator=g),
        lambda g: torch.ones(9, device=where).multinomial(4, generator=g),
        lambda g: torch._standard_gamma(torch.ones(3, device=where), generator=g),
    ):
        assert_close(draw(generator), draw(twin))
    assert torch.equal(torch.tp.get_rng_state(), state)


def test_checkpointing_repeats_the_dropout(where):
    x = torch.ones(64, device=where, requires_grad=True)
    y = checkpoint(lambda x: F.dropout(x * x), x, use_reentrant=False)
    y.sum().backward()
    assert_close(x.grad, 2 * y)
