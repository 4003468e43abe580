"""Unchanged PyTorch programs on a sharded device."""

import copy
import os

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorplug as tp
import tensorplug.torch
from layouts import collectives_in
from mpi_jobs import succeed
from tensorplug.torch import pack, shard, unpack

pytestmark = pytest.mark.peers

PAIR = "sharded(parallel(cpu, cpu))"
TENSOR_PARALLEL = {"words.weight": 0, "[qkv].*": 0, "up.*": 0, "out.weight": 1, "down.weight": 1}


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.first, self.second = nn.Embedding(11, 24), nn.LayerNorm(24), nn.RMSNorm(24)
        self.q, self.v, self.out = (nn.Linear(24, 24) for _ in range(3))
        self.k = nn.Linear(24, 24, bias=False)  # Adam would blow up its gradient, which is noise.
        self.up, self.down = nn.Linear(24, 40), nn.Linear(40, 24)
        self.head = nn.Linear(24, 11, bias=False)
        self.head.weight = self.words.weight

    def block(self, x):
        y = self.first(x)
        heads = (f(y).view(*x.shape[:2], 6, 4).transpose(1, 2) for f in (self.q, self.k, self.v))
        y = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(y.transpose(1, 2).reshape(x.shape))
        return x + self.down(F.gelu(self.up(self.second(x))))

    def forward(self, ids):
        return self.head(self.block(self.words(ids)))[:, -1]


def convolutional():
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 11))


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 9), nn.Tanh(), nn.Linear(9, 11))


def batches(model, count):
    generator = torch.Generator().manual_seed(1)
    for step in range(count):
        rows = 7 if step % 10 else 2
        if isinstance(model, Transformer):
            x = torch.randint(11, (rows, 5), generator=generator)
        else:
            x = torch.randn(rows, 2, 6, 6, generator=generator)
        yield x, torch.randint(11, (rows,), generator=generator)


def train(model, place, steps=50, forward=None):
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for x, y in batches(model, steps):
        optimizer.zero_grad()
        loss = F.cross_entropy((model if forward is None else forward)(place(x)), place(y))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        losses.append(loss.item())
    return losses, optimizer


def check_training(make, spec, axes=None, steps=50, backend=None):
    """With `axes` the weights are split, and otherwise the batch."""
    torch.manual_seed(0)
    model, where = make(), tensorplug.torch.device(spec)
    expected, _ = train(copy.deepcopy(model), lambda x: x, steps)
    model = shard(model, device=where, axis=axes) if axes else model.to(where)
    forward = torch.compile(model, backend=backend, dynamic=False) if backend else None
    place = (lambda x: x.to(where)) if axes else (lambda x: shard(x, device=where))
    losses, optimizer = train(model, place, steps, forward)
    assert losses == pytest.approx(expected, abs=1e-4, rel=0)
    return model, optimizer


@pytest.mark.parametrize("make", [dense, convolutional, Transformer])
def test_data_parallel_training_follows_one_device(make):
    check_training(make, PAIR)


@pytest.mark.parametrize("backend", [None, "tensorplug"])
def test_no_component_holds_a_split_weight_or_its_state(backend):
    model, optimizer = check_training(Transformer, PAIR, TENSOR_PARALLEL, backend=backend)
    assert model.head.weight is model.words.weight
    for p in (model.words.weight, model.q.weight, model.q.bias, model.down.weight):
        for t in (p, optimizer.state[p]["exp_avg"], optimizer.state[p]["exp_avg_sq"]):
            assert sum(piece.numel() for piece in unpack(t)) == p.numel()
            assert max(piece.numel() for piece in unpack(t)) < 0.6 * p.numel()


@pytest.mark.parametrize("name", ["words.weight", "up.weight"])
def test_a_gradient_that_comes_whole_is_split(name):
    model = shard(Transformer(), device=PAIR, axis={"*": -1, "*.bias": None})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    model(shard(torch.ones(3, 5, dtype=torch.int64), device=PAIR)).sum().backward()
    optimizer.step()
    p = model.get_parameter(name)
    for t in (p, p.grad, optimizer.state[p]["momentum_buffer"]):
        assert [piece.shape for piece in unpack(t)] == [(len(p), 12)] * 2


def test_unpack_opens_a_nested_mesh():
    x = shard(torch.arange(5), device="sharded(parallel(parallel(cpu, cpu), parallel(cpu, cpu)))")
    assert [piece.tolist() for piece in unpack(x)] == [[0, 1], [2], [3], [4]]


def test_training_under_mpirun(monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.path.parent), prepend=os.pathsep)
    script = """
        from test_torch_sharded import *
        torch.set_num_threads(1)
        check_training(convolutional, "sharded(mpi(cpu))")
        check_training(Transformer, "sharded(mpi(cpu))", TENSOR_PARALLEL)
        test_a_step_sums_only_the_loss_and_gradients(Transformer, "sharded(mpi(cpu))")
        test_a_tensor_parallel_block_needs_two_all_reduces("sharded(mpi(cpu))")
        x = pack([torch.full((rank,), rank)], device="sharded(mpi(cpu))")
        assert (x.tolist(), unpack(x + 1)[0].tolist()) == ([1, 2, 2], [rank + 1] * rank)
    """
    succeed(script, ranks=3)


@pytest.mark.parametrize("spec", [PAIR])
@pytest.mark.parametrize("make", [dense, Transformer])
def test_a_step_sums_only_the_loss_and_gradients(make, spec):
    torch.manual_seed(0)
    model = make().to(tensorplug.torch.device(spec))
    optimizer = torch.optim.Adam(model.parameters())
    x, y = (shard(t, device=spec) for t in list(batches(model, 2))[1])
    with tp.profile() as profile:
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    # The mean is a sum and a count.
    assert collectives_in(profile) == {"all_reduce": len(list(model.parameters())) + 2}


@pytest.mark.parametrize("spec", [PAIR])
def test_a_tensor_parallel_block_needs_two_all_reduces(spec):
    torch.manual_seed(0)
    model = shard(Transformer(), device=spec, axis=TENSOR_PARALLEL)
    x = torch.randn(3, 5, 24).to(tensorplug.torch.device(spec))
    with tp.profile() as profile:
        model.block(x)
    assert collectives_in(profile) == {"all_reduce": 2}


def test_writes_keep_the_splits():
    layer = shard(nn.Linear(3, 5), device=PAIR, axis={"weight": 0})
    saved = nn.Linear(3, 5).state_dict()
    for write in (nn.init.normal_, nn.init.ones_, lambda _: layer.load_state_dict(saved)):
        write(layer.weight)
        for t in (layer.weight, torch.full_like(layer.weight, 2)):
            assert [piece.shape for piece in unpack(t)] == [(3, 3), (2, 3)]
    assert torch.equal(layer.weight.cpu(), saved["weight"])


def test_a_gradient_passes_through_shard():
    x = torch.arange(5.0, requires_grad=True)
    shard(x, device=PAIR).square().sum().backward()
    assert x.grad.tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: shard(dense(), device=PAIR, axis={"1.wieght": 0}), ValueError, "'1.wieght'"),
        (lambda: shard(dense(), device=PAIR, axis={"1.*": 1}), IndexError, "1.bias, of shape"),
        (lambda: shard(dense(), device=PAIR), TypeError, "maps names to axes"),
        (lambda: shard(torch.ones(4), device="parallel(cpu, cpu)"), ValueError, "use sharded"),
        (lambda: pack([nn.Parameter(torch.ones(1))] * 2, device=PAIR), RuntimeError, "detach"),
        (lambda: unpack(torch.ones(1)), ValueError, "not on a sharded device"),
    ],
)
def test_bad_input_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
