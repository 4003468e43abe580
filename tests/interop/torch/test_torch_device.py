"""Programs on "tp": autograd, randomness, autocast, fallback, and what must not crash."""

import contextlib
import gc
import pickle
import threading
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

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


def test_backward_on_another_thread(where):
    w = torch.ones(2, device=where, requires_grad=True)
    thread = threading.Thread(target=lambda: (w * w).sum().backward())
    thread.start()
    thread.join()
    assert w.grad.tolist() == [2, 2]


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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_with_a_gradient_scaler(where, dtype):
    torch.manual_seed(0)
    model, x = nn.Linear(4, 3).to(where), torch.randn(2, 4, device=where)
    optimizer, scaler = torch.optim.SGD(model.parameters(), 1), torch.amp.GradScaler("tp", 4)
    (gradient,) = torch.autograd.grad(model(x).softmax(1)[0, 0], model.bias)
    expected = model.bias - gradient
    with torch.autocast("tp", dtype):
        y = model(x)
        loss = y.softmax(1)[0, 0]
    assert (y.dtype, loss.dtype) == (dtype, torch.float32)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    assert_close(model.bias, expected, atol=0.01, rtol=0)


def test_autocast_casts_a_weight_once_until_it_changes():
    model, x = nn.Linear(1024, 1024, bias=False, device="tp"), torch.ones(1, 1024, device="tp")
    gc.collect()
    before = torch.tp.memory_allocated()
    with torch.autocast("tp", torch.bfloat16):
        with torch.no_grad():
            model(x)
        total = sum(model(x.requires_grad_()).sum() for _ in range(50))
        assert torch.tp.memory_allocated() - before < 3 << 20
        total.backward()
        assert (model.weight.grad == 50).all()
        with torch.no_grad():
            model.weight.zero_()
        assert not model(x).any()
    model.weight.grad = total = None
    assert torch.tp.memory_allocated() - before < 1 << 20


def test_the_gradient_scaler_follows_overflows_as_on_the_cpu(where):
    def scales(device):
        w = torch.ones(2, device=device, requires_grad=True)
        optimizer = torch.optim.AdamW([w], 0.1, fused=True)
        scaler = torch.amp.GradScaler(w.device.type, 8, growth_interval=2)
        for factor in (1, 2, 3, torch.inf, 1, 1, 1):
            optimizer.zero_grad()
            scaler.scale((w * w).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()
            yield scaler.get_scale(), w.detach().cpu().clone()

    assert_close(list(scales(where)), list(scales("cpu")))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.Adam, {}),
        (torch.optim.Adam, {"amsgrad": True, "maximize": True, "betas": (0.0, 0.5)}),
        (torch.optim.AdamW, {}),
        (torch.optim.AdamW, {"amsgrad": True, "maximize": True, "betas": (0.0, 0.5)}),
        (torch.optim.SGD, {}),
        (torch.optim.SGD, {"momentum": 0.9, "dampening": 0.2, "maximize": True}),
        (torch.optim.SGD, {"momentum": 0.9, "nesterov": True}),
        (torch.optim.Adagrad, {"lr_decay": 0.1, "initial_accumulator_value": 0.2}),
    ],
)
def test_fused_optimizers(where, kind, options):
    def train(device):
        w = torch.linspace(-1, 2, 6).to(device).requires_grad_()
        optimizer = kind([w], 0.1, weight_decay=0.1, fused=True, **options)
        for step in range(5):
            w.grad = w.detach().cos() / (1 + step)
            optimizer.step()
        return w, optimizer.state[w]

    assert_close(train(where), train("cpu"), check_device=False)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_loader_that_pins(where, workers):
    loader = torch.utils.data.DataLoader(range(6), 3, pin_memory=True, num_workers=workers)
    assert [batch.to(where, non_blocking=True).sum().item() for batch in loader] == [3, 12]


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


@pytest.mark.parametrize("device", ["cpu", "tp"])
def test_data_parallel_calls_its_module_where_that_is(device):
    model, x = nn.Linear(2, 2, device=device), torch.ones(2, 2, device=device)
    assert_close(nn.DataParallel(model)(x), model(x))


def test_saving_on_the_cpu_needs_no_pinned_memory(where):
    x = torch.ones(2, device=where, requires_grad=True)
    with torch.autograd.graph.save_on_cpu(pin_memory=True, device_type="tp"):
        y = x * x
    assert torch.autograd.grad(y.sum(), x)[0].tolist() == [2, 2]


@pytest.mark.parametrize(("chosen", "expected"), [("tp", "tp:0"), ("cpu", "cpu")])
def test_the_trainers_arguments_agree_with_accelerate(chosen, expected):
    from transformers import TrainingArguments

    # As it is set up with accelerate, which these tests do without.
    arguments = object.__new__(TrainingArguments)
    arguments._setup_devices = torch.device("cpu")
    arguments.distributed_state = types.SimpleNamespace(device=torch.device(chosen))
    assert arguments.device == torch.device(expected)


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


@pytest.mark.falls_back("aten::linalg_inv_ex on *")
def test_errors_are_pytorchs(where):
    x = torch.ones(2, 3, device=where)
    with pytest.raises(RuntimeError, match=r"broadcast|must match"):
        x + x.t()
    with pytest.raises(IndexError):
        x[torch.tensor([2], device=where)]
    with pytest.raises(torch.linalg.LinAlgError):
        torch.linalg.inv(x[:, :2])


def fail(*args):
    raise KeyError("from a hook")


@pytest.mark.parametrize(
    "attach",
    [
        lambda w, y: y.register_hook(fail),
        lambda w, y: w.register_hook(fail),
        lambda w, y: w.register_post_accumulate_grad_hook(fail),
        lambda w, y: y.grad_fn.register_hook(fail),
        lambda w, y: y.grad_fn.register_prehook(fail),
        lambda w, y: y.grad_fn._raw_saved_self.register_hooks(lambda t: t.detach(), fail),
        lambda w, y: y.register_hook(
            lambda _: torch.autograd.Variable._execution_engine.queue_callback(fail)
        ),
    ],
)
def test_the_exception_of_a_backward_hook_reaches_the_caller(where, attach):
    w = torch.ones(2, device=where, requires_grad=True)
    y = w.sin()
    attach(w, y)
    with pytest.raises(KeyError, match="from a hook"):
        y.sum().backward()


def test_a_failed_backward_pass_frees_its_graph_at_once(where):
    x = torch.ones(2, device=where, requires_grad=True)
    x.register_hook(fail)
    reference = weakref.ref(x)
    gc.disable()
    try:
        with contextlib.suppress(KeyError):
            x.exp().sum().backward()
        del x
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.falls_back("*")
def test_no_method_of_a_tensor_or_a_storage_crashes(run_python):
    """PyTorch's code may take a device to have an allocator, or an address to be mapped."""
    output = run_python("""
        import contextlib, io, re, warnings, torch, tensorplug.torch
        warnings.simplefilter("ignore")
        new = lambda: torch.ones(2, 2, device="tp")
        subjects = [new, lambda: new().untyped_storage(), lambda: new().storage()]
        subjects += [lambda: torch.accelerator, lambda: torch.tp, lambda: torch.Generator("tp")]
        subjects += [lambda: torch.Stream("tp"), lambda: torch.Event("tp")]
        calls = 0
        for make in subjects:
            for name in dir(make()):
                # These take raw pointers or trust their arguments, on the CPU too.
                if re.match("__|.*weak|_expired|_set_cdata|_write_file|_set_from_file", name):
                    continue
                for args in [(), (4,), (make(),), (new(), new()), ("tp",)]:
                    with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
                        repr(getattr(make(), name)(*args))
                        calls += 1
        for make in (torch.UntypedStorage, torch.TypedStorage):
            for args in [(), (3,), ([1, 2],)]:
                assert make(*args, device="tp").device == torch.device("tp:0")
        for name in ["fbgemm_linear_quantize_weight", "_saturate_weight_to_fp16"]:
            with contextlib.suppress(RuntimeError):
                getattr(torch, name)(new())
        torch.choose_qparams_optimized(new().flatten(), 4, 2, 0.5, 4)
        torch._grid_sampler_2d_cpu_fallback(new()[None, None], new()[None, None], 0, 0, True)
        print(calls)
    """)
    assert int(output) > 500


def test_importing_tensorplug_imports_no_pytorch_and_a_taken_slot_is_named(run_python):
    output = run_python("""
        import sys, tensorplug
        assert "torch" not in sys.modules
        import torch
        torch.utils.rename_privateuse1_backend("npu")
        try:
            import tensorplug.torch
        except ImportError as error:
            print(error)
    """)
    assert "'npu' has taken it" in output


def test_a_gradient_on_pytorchs_own_gpu_names_its_cause():
    def fail(_):
        """As PyTorch 2.11 did on an H200."""
        raise RuntimeError("opt_ready_stream && opt_parent_stream INTERNAL ASSERT FAILED at")

    x = torch.ones((), requires_grad=True)
    x.register_hook(fail)
    with pytest.raises(RuntimeError, match="it has one accelerator in a process"):
        x.backward()
