"""torch.compile(backend="tensorplug"), of tensors on "tp" and on PyTorch's CPU."""

import copy
import gc
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import tensorplug as tp
import tensorplug.torch
from profile_trace import names_of, traced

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


def test_a_buffer_is_freed_with_its_tensor():
    run = compiled(lambda x: x.add_(1).sum())
    gc.collect()
    before = torch.tp.memory_allocated()
    for calls in (3, 2, 20):
        cache = torch.zeros(1 << 20, device="tp")
        assert [run(cache).item() for _ in range(calls)][-1] == calls << 20
        del cache
        assert torch.tp.memory_allocated() - before < 1 << 20


@pytest.mark.parametrize("size", [2, 1 << 15])
def test_inputs_with_a_sign_as_a_flag(place, size):
    def run(function, device):
        pairs = torch.arange(2.0 * size, device=device).reshape(size, 2).clone()
        numbers = torch.view_as_complex(pairs)
        views = numbers.conj().imag, torch._neg_view(pairs), numbers.conj()
        return [function(view) for view in views], pairs

    for function in (lambda x: x * 2, lambda x: x.add_(1) * 2):
        same(run(compiled(function), place), run(function, "cpu"))


def test_the_gradient_of_a_product_with_a_complex_number(place):
    def function(x):
        return torch.fft.ifft(torch.fft.fft(x).conj() * 1j).imag.square().sum()

    x = torch.randn(4, requires_grad=True)
    result = compiled(function)(x.to(place))
    same(torch.autograd.grad(result, x), torch.autograd.grad(function(x), x))


def test_as_strided_counts_from_the_start_of_the_storage(place):
    def function(x):
        return x.as_strided((2,), (1,), 1) * 2, x.view(2, 2).as_strided((2,), (2,)) * 2

    big, run = torch.arange(8.0, device=place), compiled(function)
    for x in (big[:4].clone(), big[2:6], big[4:].clone()):
        same(run(x), function(x))


@pytest.mark.falls_back("aten::poisson on *")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: F.dropout(F.dropout(x * x, 0.2)),
        lambda x: x * x * torch.rand(x.shape, device=x.device),
        lambda x: x * x * torch.poisson(x.detach() * 3),
        # Only its backward graph runs op by op.
        lambda x: F.dropout(x * x).as_strided(x.shape, (1,)) * 1,
    ],
)
def test_checkpointing_repeats_random_ops(place, noisy, dynamic):
    run = compiled(lambda x: checkpoint(noisy, x, use_reentrant=False), dynamic=dynamic)
    x = torch.ones(64, device=place, requires_grad=True)
    results = [run(x) for _ in range(4)]
    assert len({tuple(y.tolist()) for y in results}) == 4
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* a graph with aten::as_strided_scatter")
        for y in results:
            same(torch.autograd.grad(y.sum(), x)[0], 2 * y)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace the builtin .*Generator")
def test_a_generator_is_used_eagerly_and_our_kernels_are_not_compiled(place):
    def function(x, given):
        made = torch.Generator(x.device).manual_seed(1)
        return sum(torch.randn(3, generator=each, device=x.device) for each in (given, made)) + x

    x = torch.ones(3, device=place)
    torch._dynamo.utils.clear_compilation_metrics()
    results = [
        run(x, torch.Generator(place).manual_seed(2))
        for run in (torch.compile(function, backend="tensorplug"), function)
    ]
    same(*results)
    traced = {each.co_filename for each in torch._dynamo.utils.get_compilation_metrics()}
    assert __file__ in traced
    assert not [name for name in traced if name.startswith(tp.__path__[0])]


def test_a_result_can_be_resized(place):
    run, x = compiled(lambda x: x + 1), torch.arange(3.0, device=place)
    assert run(x).resize_(2, 3)[0].tolist() == [1, 2, 3]
    assert run(x).resize_as_(x.repeat(2)).fill_(2).sum() == 12
    assert torch.mul(x.repeat(2), 2, out=run(x).resize_(0)).tolist() == [0, 2, 4] * 2


@pytest.mark.parametrize("foreach", [False, True])
def test_a_compiled_step_of_an_optimizer(place, foreach):
    def train(device, wrap):
        weights = [torch.linspace(-1, 2, n).to(device).requires_grad_() for n in (3, 5)]
        optimizer = torch.optim.AdamW(weights, 0.1, foreach=foreach)
        step = wrap(optimizer.step)
        for _ in range(3):
            for w in weights:
                w.grad = w.detach().cos()
            step()
        return weights

    same(train(place, torch.compile(backend="tensorplug")), train("cpu", lambda step: step))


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


def test_a_frozen_weight_that_changes_without_a_new_version():
    x = torch.randn(16, 128)
    for is_inference in (False, True):
        with torch.inference_mode(is_inference), torch.no_grad():
            model = nn.Linear(128, 128)
            run = compiled(model, options={"freeze": True})
            for _ in range(4):
                run(x)
            if is_inference:
                model.load_state_dict(nn.Linear(128, 128).state_dict())
            else:
                model.weight.grad = torch.ones(128, 128)
                torch.optim.AdamW([model.weight], 0.1, fused=True).step()
            same(run(x), model(x))


def test_constructors_that_follow_a_tensor(place):
    def function(x):
        return x.new_tensor([1, 2]) + x.new(2).zero_()

    x = torch.ones(1, device=place)
    assert_close(compiled(function)(x), torch.tensor([1.0, 2.0], device=place))


def test_a_norm_over_an_axis_whose_length_changes(place):
    def function(x):
        return F.rms_norm(x, x.shape[-1:]), F.layer_norm(x, x.shape[-1:])

    run = compiled(function, dynamic=True)
    for width in (4, 6):
        x = torch.randn(3, width)
        same(run(x.to(place)), function(x))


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


@torch.library.custom_op("mine::anywhere", mutates_args=())
def anywhere(x: torch.Tensor) -> torch.Tensor:
    return x * x[0].item()


anywhere.register_fake(torch.empty_like)


def test_an_op_with_a_kernel_for_any_device_is_no_fallback():
    with pytest.warns(RuntimeWarning, match="a graph with mine::anywhere"), tp.fallback(False):
        assert compiled(lambda x: anywhere(x + 1))(torch.ones(2, device="tp")).tolist() == [4, 4]


def test_shapes_and_branches_that_depend_on_values(place):
    x = torch.tensor([1.0, -2.0, 3.0], device=place)
    assert compiled(lambda x: x[x > 0] * x.sum().item())(x).tolist() == [2, 6]
    with pytest.warns(RuntimeWarning, match="cannot compile a graph with cond"):
        result = compiled(lambda x: torch.cond(x.sum() > 0, torch.neg, torch.abs, (x,)))(x)
    assert result.tolist() == [-1, 2, -3]


def test_a_bare_compile_on_tp_makes_one_program():
    run, x = torch.compile(lambda x: (x.sin() + 1).tanh()), torch.zeros(4, device="tp")
    run(x)
    with traced() as spans:
        result = run(x)
    assert names_of(spans).count("program") == 1
    assert {"sin", "add", "tanh"}.isdisjoint(names_of(spans))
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
