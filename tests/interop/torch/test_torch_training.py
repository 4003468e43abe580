"""The tools of a training loop on "tp": autocast, optimizers, loaders and wrappers."""

import gc
import types

import pytest
import torch
from torch import nn
from torch.testing import assert_close

pytestmark = pytest.mark.peers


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
