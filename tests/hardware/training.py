"""Unchanged PyTorch models from random weights, through `tensorplug.torch`, against its CPU."""

import subprocess
import sys
from functools import partial

from harness import Gauge, race

import tensorplug as tp
from stage import (
    CUDA,
    HOST,
    SPEC,
    check,
    check_while_there_is_time,
    is_installed,
    open_device,
    report,
)

if not is_installed("torch"):
    sys.exit()

import torch

import networks

try:
    import tensorplug.torch
except ImportError as error:
    report("not run", "tensorplug.torch", str(error))
    sys.exit()

_, memory, number = open_device()
place = tensorplug.torch.device(SPEC)
SIZES = (16, 2) if memory == HOST else (256, 32)
PEER = f"cuda:{number}" if memory == CUDA and torch.cuda.is_available() else None


def time_beside_pytorch(ours, make):
    command = [sys.executable, networks.__file__, PEER, make.__name__, *map(str, SIZES)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def sample():
            print(file=peer.stdin, flush=True)
            return float(peer.stdout.readline())

        sample()
        (_, seconds), (_, theirs) = race([{"ours": ours}, {"PyTorch": Gauge(sample)}], {}, rounds=5)
    return f"a step takes {seconds * 1e3:.3g} ms, {seconds / theirs:.2f} of PyTorch eager's time"


def compare(make, compiled):
    torch.manual_seed(0)
    model, x = make(*SIZES)
    ours, theirs = networks.training(model, x, place, compiled), networks.training(model, x, "cpu")
    with tp.fallback(False):
        for _ in range(3):
            torch.testing.assert_close(ours(), theirs(), atol=1e-3, rtol=1e-3)
    return PEER and time_beside_pytorch(ours, make)


def gradient_on_pytorchs_gpu():
    x = torch.ones((), device=PEER, requires_grad=True)
    try:
        (3 * x).backward()
    except RuntimeError as error:
        if "one accelerator" not in str(error):
            raise
        return "it is refused"
    assert x.grad == 3


if PEER:
    check("a gradient on PyTorch's own GPU device is right or refused", gradient_on_pytorchs_gpu)
check_while_there_is_time(
    {
        f"training the {make.__name__}, {how}": partial(compare, make, how == "compiled")
        for how in ("compiled", "eager")
        for make in (networks.encoder, networks.convolutions)
    }
)
