"""Unchanged PyTorch models from random weights, through `tensorplug.torch`, against its CPU."""

import copy
import sys
from functools import partial

from harness import race

import tensorplug as tp
from stage import CUDA, HOST, SPEC, check_while_there_is_time, is_installed, open_device, report

if not is_installed("torch"):
    sys.exit()

import torch
from torch import nn

try:
    import tensorplug.torch
except ImportError as error:
    report("not run", "tensorplug.torch", str(error))
    sys.exit()

_, memory, number = open_device()
place = tensorplug.torch.device(SPEC)
WIDTH, BATCH = (16, 2) if memory == HOST else (256, 32)
torch.backends.cudnn.allow_tf32 = False  # Our float32 products are in full precision.


def encoder():
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True)
    return layer, torch.randn(BATCH, WIDTH, WIDTH)


def convolutions():
    layers = [nn.Conv2d(3, WIDTH, 5, 2), nn.BatchNorm2d(WIDTH), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(WIDTH, WIDTH, 3), nn.AdaptiveAvgPool2d(1)]
    return nn.Sequential(*layers), torch.randn(BATCH, 3, 32, 32)


def training(model, x, where, compiled=False):
    """Returns a function that takes a step, and gives the output from before it."""
    model, x = copy.deepcopy(model).to(where), x.to(where)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    forward = torch.compile(model, backend="tensorplug") if compiled else model

    def step():
        optimizer.zero_grad()
        y = forward(x)
        (y - 1).square().mean().backward()
        optimizer.step()
        return y.detach().cpu()

    return step


def compare(name, make, compiled):
    torch.manual_seed(0)
    model, x = make()
    ours, theirs = training(model, x, place, compiled), training(model, x, "cpu")
    with tp.fallback(False):
        for _ in range(3):
            torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=1e-3)
    if memory == CUDA and torch.cuda.is_available():
        teams = [{"ours": ours}, {"PyTorch": training(model, x, f"cuda:{number}")}]
        (_, seconds), (_, peer) = race(teams, {}, rounds=5)
        report(
            "note",
            f"time for {name}",
            f"{seconds * 1e3:.3g} ms; {seconds / peer:.2f} of PyTorch eager",
        )


check_while_there_is_time(
    {
        name: partial(compare, name, make, how == "compiled")
        for how in ("compiled", "eager")
        for make in (encoder, convolutions)
        for name in [f"training the {make.__name__}, {how}"]
    }
)
