"""Programs on "tp": its devices, modules, autograd and the fallback."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import tensorplug.torch

pytestmark = pytest.mark.peers


def test_each_spec_has_an_index(copyonly):
    assert tensorplug.torch.device() == tensorplug.torch.device("cpu") == torch.device("tp:0")
    device = tensorplug.torch.device(copyonly)
    assert device == tensorplug.torch.device("copyonly:0") != torch.device("tp:0")
    assert torch.tp.get_device_name(device) == "copyonly:0"
    assert (
        repr(torch.tensor([1.5, 2], device=device))
        == f"tensor([1.5000, 2.0000], device='{device}')"
    )
    with pytest.raises(RuntimeError, match="there is no device tp:99"):
        torch.ones(2, device="tp:99")


def test_the_current_device_cannot_change():
    index = tensorplug.torch.device("cpu(threads=1)").index
    with torch.accelerator.device_index(0), pytest.raises(RuntimeError, match="always means tp:0"):
        torch.accelerator.set_device_index(index)
    with pytest.raises(RuntimeError, match="always means"), torch.accelerator.device_index(index):
        pass


@pytest.mark.falls_back("aten::*lu* on *")
def test_a_fallback_with_strided_outs(where):
    x = torch.randn(2, 5, 5)
    outs = [torch.zeros(5, 5, 4, device=where).permute(2, 1, 0)[::2] for _ in range(3)]
    torch.linalg.lu(x.to(where), out=outs)
    assert_close(outs, list(torch.linalg.lu(x)), check_device=False)


def test_factories(where):
    for make in (
        lambda **k: torch.zeros(2, 0, **k),
        lambda **k: torch.full((2,), 3, **k),
        lambda **k: torch.arange(1, 2, 0.25, **k),
        lambda **k: torch.eye(2, dtype=torch.bool, **k),
        lambda **k: torch.tensor([[1j]], **k),
        lambda **k: torch.ones(2, **k).new([1, 2]),
        lambda **k: torch.ones(2, **k).new(2, 3).zero_(),
        lambda **k: torch.ones(2, **k).new_tensor([1, 2]),
        lambda **k: torch.ones(2, **k).new_full((1, 2), 0.5),
    ):
        assert_close(make(device=where), make().to(where))
    with where:
        assert nn.Linear(2, 2).weight.device == where


def gradients(model, *inputs):
    result = model(*inputs)
    result = result[0] if isinstance(result, tuple) else result
    (result * torch.linspace(0, 1, result.shape[-1], device=result.device)).sum().backward()
    return [t.cpu() for t in (result, *(p.grad for p in model.parameters()), *model.buffers())]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(4, 3, num_layers=2),
        lambda: nn.GRU(4, 3, bidirectional=True),
        lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
        lambda: nn.Sequential(nn.Conv1d(3, 2, 2), nn.BatchNorm1d(2), nn.SiLU(), nn.RMSNorm(3)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 2, 2)),
        lambda: nn.utils.parametrizations.weight_norm(nn.Conv1d(3, 2, 2), dim=2),
    ],
)
def test_modules_and_their_gradients(where, make):
    torch.manual_seed(0)
    model, x = make(), torch.randn(2, 3, 4)
    moved = make().to(where)
    moved.load_state_dict(model.state_dict())
    assert_close(gradients(moved, x.to(where)), gradients(model, x), atol=1e-4, rtol=1e-4)
    with torch.no_grad():
        assert_close(moved.eval()(x.to(where)), model.eval()(x), check_device=False)


class Seen(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.add(op.name())
        return op(*args, **(kwargs or {}))


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.eye(5) == 0}])
def test_attention_arrives_whole_and_has_two_derivatives(where, options):
    def run(device):
        torch.manual_seed(0)
        q, k, v = (torch.randn(2, 5, n, 4).to(device).requires_grad_() for n in (4, 2, 2))
        given = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
        heads = (t.transpose(1, 2) for t in (q, k, v))
        result = F.scaled_dot_product_attention(*heads, enable_gqa=True, **given)
        first = torch.autograd.grad(result.square().sum(), (q, k, v), retain_graph=True)
        (again,) = torch.autograd.grad(result.square().sum(), q, create_graph=True)
        return result, first, torch.autograd.grad(again.sum(), k)

    with Seen() as seen:
        ours = run(where)
    assert {"tensorplug::attention", "tensorplug::attention_backward"} <= seen.names
    assert ours[0].transpose(1, 2).is_contiguous()
    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        assert_close(ours, run("cpu"), check_device=False, atol=1e-4, rtol=1e-4)


def test_function_transforms(where):
    w, x = torch.randn(3, 4), torch.randn(5, 4)

    def run(w, x):
        each = torch.func.vmap(torch.func.grad(lambda w, x: F.linear(x, w).tanh().sum()), (None, 0))
        return each(w, x), torch.func.jvp(lambda x: F.layer_norm(x, (4,)), (x,), (x.cos(),))

    assert_close(run(w.to(where), x.to(where)), run(w, x), check_device=False)


@pytest.mark.threads
def test_backward_on_another_thread(where):
    w = torch.ones(2, device=where, requires_grad=True)
    thread = threading.Thread(target=lambda: (w * w).sum().backward())
    thread.start()
    thread.join()
    assert w.grad.tolist() == [2, 2]


def test_threads_may_record_graphs_of_one_parameter(run_python):
    """An op takes the parameter's lock without the GIL, and a custom function takes it with."""
    script = """
        import sys, torch, tensorplug.torch
        from concurrent.futures import ThreadPoolExecutor
        class Same(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.detach())
        w = torch.ones(2, device="tp", requires_grad=True)
        with torch.no_grad():
            view = w[:]  # PyTorch itself takes the GIL under that lock for a second reference.
        def count_graphs(function):
            return sum(function(w).grad_fn is not None for _ in range(3000))
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            print(*pool.map(count_graphs, [torch.neg, Same.apply] * 2))
    """
    assert run_python(script) == "3000 3000 3000 3000\n"


def test_a_lazy_module_moves_before_its_first_call(where):
    model = nn.LazyLinear(3).to(where)
    x = torch.ones(2, 4, device=where)
    assert_close(model(x), x @ model.weight.T + model.bias)


def test_an_encoder_with_padding(where):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 1).eval(), torch.randn(2, 3, 4)
    padding = torch.arange(3) >= torch.tensor([[3], [2]])
    expected = model(x, src_key_padding_mask=padding)
    with torch.no_grad():
        result = model.to(where)(x.to(where), src_key_padding_mask=padding.to(where))
    assert_close(result.cpu(), expected)


@pytest.mark.falls_back("mine::twice on *")
def test_an_op_of_pytorchs_cpu_is_a_fallback(run_python):
    output = run_python("""
        import warnings, torch, tensorplug as tp, tensorplug.torch

        @torch.library.custom_op("mine::twice", mutates_args=["count"], device_types="cpu")
        def twice(x: torch.Tensor, count: torch.Tensor) -> torch.Tensor:
            count += 1
            return x * 2

        x, count = torch.ones(2, device="tp"), torch.zeros((), device="tp")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(twice(twice(x, count), count), count.item())
        print(*[warning.message for warning in caught], tp.fallback_counts())
        try:
            with tp.fallback(False):
                twice(x, count)
        except RuntimeError as error:
            print(error)
    """)
    assert output.splitlines() == [
        "tensor([4., 4.], device='tp:0') 2.0",
        "mine::twice on cpu:0 falls back to the CPU: tensorplug lacks it "
        "{('mine::twice', 'cpu:0'): 2}",
        "mine::twice on cpu:0: tensorplug lacks it, and falling back to the CPU is forbidden",
    ]


@pytest.mark.falls_back("aten::special_airy_ai on *")
def test_a_fallback_warns_at_the_users_line(run_python, build):
    output = run_python(f"""
        import warnings, torch, tensorplug as tp, tensorplug.torch
        plugin = tp.load_plugin("{build}/tests/fixtures/tensorplug_copyonly.so")
        x = torch.ones(2).to(tensorplug.torch.device(plugin))
        with warnings.catch_warnings(record=True) as caught:
            torch.nn.Tanh()(x)
            torch.special.airy_ai(x)
        print(*[(warning.filename, warning.lineno) for warning in caught])
    """)
    assert output == "('<string>', 6) ('<string>', 7)\n"
