"""torch.compile(backend="tensorplug"), of tensors on "tp" and on PyTorch's CPU."""

import copy
import json

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tensorplug as tp
import tensorplug.torch

pytestmark = [pytest.mark.peers, pytest.mark.filterwarnings("error:tensorplug cannot compile")]


@pytest.fixture(autouse=True)
def _afresh():
    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture(params=["PyTorch's cpu", "cpu", "copyonly"])
def place(request):
    if request.param == "copyonly":
        request.getfixturevalue("copyonly")
    is_ours = request.param != "PyTorch's cpu"
    return tensorplug.torch.device(request.param) if is_ours else torch.device("cpu")


def compiled(function, **options):
    return torch.compile(function, backend="tensorplug", fullgraph=True, **options)


def same(ours, theirs, **options):
    assert_close(ours, theirs, check_device=False, atol=1e-4, rtol=1e-4, **options)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU())
        self.project, self.norm = nn.Linear(4, 8), nn.LayerNorm(8)

    def forward(self, x):
        x = self.project(self.stem(x).mT).unflatten(2, (2, 4)).transpose(1, 2)
        x = F.scaled_dot_product_attention(x, x.sin(), x, is_causal=True)
        return self.norm(x.transpose(1, 2).view(len(x), -1, 8))


def test_training_with_buffers_an_optimizer_and_changing_shapes(place):
    theirs = Network()
    ours = copy.deepcopy(theirs).to(place)
    runs = [(compiled(ours), place), (theirs, "cpu")]
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model, _ in runs]
    for length in (5, 5, 6, 7, 7, 7, 7):
        x = torch.randn(2, 3, length)
        for (model, device), optimizer in zip(runs, optimizers, strict=True):
            optimizer.zero_grad()
            model(x.to(device))[..., 0].square().mean().backward()
            optimizer.step()
    same(ours.state_dict(), theirs.state_dict())


def test_results_have_the_strides_and_the_aliasing_of_eager_ones(place):
    def function(x, y):
        y.add_(1)
        z = x.t() * 2
        return z, z[1:], x[:, 1], y, x.clone(), z.sum().expand(2), x.shape[0], x[:0] + 1

    for dynamic in (False, True):
        x, y = torch.randn(3, 4).to(place), torch.zeros(2, device=place)
        expected = function(x.cpu().clone(), torch.zeros(2))
        results = compiled(function, dynamic=dynamic)(x, y)
        same(results, expected, check_stride=True)
        results[1].zero_(), results[2].fill_(5), results[4].zero_()
        assert results[3] is y
        assert results[0][1:].abs().sum() == 0
        assert x[:, 1].tolist() == [5] * 3
        assert x[:, 0].abs().sum() > 0


def test_large_buffers_are_updated_in_place_and_stay_ordinary_tensors(place):
    def step(cache, index, value):
        cache.index_copy_(0, index, value)
        return cache.sum(0)[0]

    run = compiled(step)
    caches = [torch.zeros(64, 512, device=place) for _ in range(2)]
    first_row, value = caches[0][0], torch.ones(1, 512, device=place)
    totals = []
    for i, which in enumerate([0, 0, 1, 0, 1, 1]):
        totals.append(run(caches[which], torch.tensor([i], device=place), value).item())
        if i == 1:
            snapshot = caches[0].clone()
            first_row.mul_(10)
    assert totals == [1, 2, 1, 12, 2, 3]
    assert [t[:, 0].sum().item() for t in (*caches, snapshot)] == [12, 3, 2]


def test_a_failed_call_changes_no_buffer(place):
    def step(cache, index):
        cache[index] = 1.0

    cache, run = torch.zeros(1 << 15, device=place), compiled(step)
    run(cache, torch.tensor([1, 2], device=place))
    with pytest.raises(IndexError):
        run(cache, torch.tensor([3, 1 << 20], device=place))
    assert cache.sum().item() == 2


@pytest.mark.parametrize("freeze", [False, True])
def test_a_change_to_a_weight_is_seen(place, freeze):
    model, x = nn.Linear(128, 128).to(place), torch.randn(16, 128).to(place)
    run = compiled(model, options={"freeze": freeze})
    with torch.no_grad():
        for _ in range(2):
            for _ in range(4):  # Enough for the weight to be packed.
                same(run(x), model(x))
            # A write through `data` leaves no trace that a frozen weight could be checked by.
            (model.weight if freeze else model.weight.data).mul_(2)


def test_changing_numbers(place):
    run = compiled(lambda x, rate, count: x * rate + count)
    x = torch.ones(2, device=place)
    for i in range(12):
        assert run(x, i / 2, i).tolist() == [1.5 * i] * 2


def test_random_ops_differ_between_calls_and_follow_the_seed(place):
    run = compiled(lambda x: (F.dropout(x), F.dropout(x)))
    x = torch.ones(256, device=place, requires_grad=True)
    draws = [*run(x), *run(x)]
    assert len({tuple(draw.tolist()) for draw in draws}) == 4
    torch.manual_seed(0)
    again = run(x)
    same(again, draws[:2])
    again[0].sum().backward()
    same(x.grad, again[0])


def test_a_graph_with_several_devices_and_a_constant():
    other = tensorplug.torch.device("cpu(threads=1)")

    def function(x, scale):
        y = (x.to("tp") * scale + torch.tensor([1.0, 2.0], device="tp")).to(other, torch.float64)
        return y[torch.arange(1)], y.cpu()

    arguments = torch.ones(2), torch.tensor(3.0)
    assert_close(compiled(function)(*arguments), function(*arguments))


@torch.library.custom_op("mine::pair", mutates_args=(), device_types="cpu")
def pair(x: torch.Tensor, by: int) -> tuple[torch.Tensor, torch.Tensor]:
    return x * by, x.sum()


pair.register_fake(lambda x, by: (torch.empty_like(x), x.new_empty(())))


@pytest.mark.falls_back("mine::pair on *")
def test_an_op_without_a_row_is_a_counted_fallback(place):
    run, x = compiled(lambda x: torch.add(*pair(x + 1, 3))), torch.ones(2, device=place)
    before = sum(n for (op, _), n in tp.fallback_counts().items() if op == "mine::pair")
    assert run(x).tolist() == run(x).tolist() == [10, 10]
    assert sum(n for (op, _), n in tp.fallback_counts().items() if op == "mine::pair") == before + 2
    with tp.fallback(False), pytest.raises(RuntimeError, match="forbidden"):
        run(x)


def test_shapes_and_branches_that_depend_on_values(place):
    x = torch.tensor([1.0, -2.0, 3.0], device=place)
    assert compiled(lambda x: x[x > 0] * x.sum().item())(x).tolist() == [2, 6]
    with pytest.warns(RuntimeWarning, match="cannot compile a graph with cond"):
        result = compiled(lambda x: torch.cond(x.sum() > 0, torch.neg, torch.abs, (x,)))(x)
    assert result.tolist() == [-1, 2, -3]


def test_a_bare_compile_on_tp_makes_one_program(tmp_path):
    run, x = torch.compile(lambda x: (x.sin() + 1).tanh()), torch.zeros(4, device="tp")
    run(x)
    with tp.profile(tmp_path / "trace.json"):
        result = run(x)
    names = {
        event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    }
    assert not names & {"sin", "add", "tanh"}
    same(result, torch.ones(4).tanh())


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="no option 'froze'"):
        compiled(lambda x: x + 1, options={"froze": True})(torch.ones(1))


def test_the_entry_point_alone_registers_no_device(run_python):
    output = run_python("""
        import torch
        run = torch.compile(lambda x: x + 1, backend="tensorplug")
        print(run(torch.ones(1)), hasattr(torch, "tp"))
        import tensorplug.torch
        print(torch.compile(lambda x: x + 2)(torch.ones(1, device=tensorplug.torch.device())))
    """)
    assert output.splitlines() == ["tensor([2.]) False", "tensor([3.], device='tp:0')"]
