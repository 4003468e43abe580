"""Unchanged PyTorch programs on "tp", eager and compiled, beside PyTorch's CPU and Inductor."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import pytorch_programs
import torch
from harness import Case, Gauge

import tensorplug.torch  # noqa: F401

THREADS = ("all",)

# The name of each row, its function in pytorch_programs.py, and its target when eager.
STEADY = [
    ("MiniLM, 8 x 64 tokens", "encoding", 1.2),
    ("MiniLM, 1 x 16 tokens", "encoding_a_sentence", 1.2),
    ("ResNet-50, one image", "classifying", 1.2),
    ("SmolLM2, one token", "decoding", 2.0),
    ("MiniLM, a step of AdamW", "training", 1.2),
]
# Nearly every call in these has a shape that no recent call had.
CHANGING = [
    ("SmolLM2, generate() of 200 tokens", "generating"),
    ("MiniLM, 200 lengths", "encoding_many_lengths"),
]


class Ways:
    """One program on each device and backend. A row that does not run builds nothing."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._build = functools.cache(getattr(pytorch_programs, name))
        self._measure = functools.cache(self._in_new_process)

    def run(self, device: str, backend: str = "") -> Any:
        return lambda: self._build(device, backend)()

    def check(self, backend: str = "") -> None:
        # New ones, since a training step changes its model.
        ours, theirs = (self._build.__wrapped__(*way)() for way in [("tp", backend), ("cpu",)])
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)

    def first_call(self, device: str, backend: str) -> Gauge:
        return Gauge(lambda: self._measure(device, backend)[0])

    def memory(self, device: str, backend: str = "") -> Gauge:
        return Gauge(lambda: self._measure(device, backend)[1])

    def _in_new_process(self, device: str, backend: str) -> list[float]:
        command = [sys.executable, pytorch_programs.__file__, self._name, device, backend]
        return list(map(float, subprocess.check_output(command, text=True).split()[-2:]))


def steady_cases(title: str, ways: Ways, eager_target: float) -> Iterator[Case]:
    eager, ours = {"PyTorch eager": ways.run("cpu")}, ways.run("tp", "tensorplug")
    yield Case(f"{title}, eager", eager_target, ways.run("tp"), eager, check=ways.check)
    check = functools.partial(ways.check, "tensorplug")
    yield Case(f"{title}, compiled", 0.7, ours, eager, check=check)
    # This comes first, while Inductor's cache is empty.
    first = {"Inductor": ways.first_call("cpu", "inductor")}
    yield Case(f"{title}, first call", 0.2, ways.first_call("tp", "tensorplug"), first, rounds=1)
    yield Case(f"{title}, against Inductor", 1.0, ours, {"Inductor": ways.run("cpu", "inductor")})
    for how, backend in [("eager", ""), ("compiled", "tensorplug")]:
        grown, peers = ways.memory("tp", backend), {"PyTorch eager": ways.memory("cpu")}
        yield Case(f"{title}, {how}, memory", 1.25, grown, peers, unit="B", rounds=1)


def cases() -> Iterator[Case]:
    names = {"ours": torch.ones(4, device="tp"), "theirs": torch.ones(4)}
    yield Case("4-element a + b on tp", 5.0, "ours + ours", {"PyTorch": "theirs + theirs"}, names)
    for title, name, eager_target in STEADY:
        torch.compiler.reset()
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TORCHINDUCTOR_CACHE_DIR"] = cache
            yield from steady_cases(title, Ways(name), eager_target)
    del os.environ["TORCHINDUCTOR_CACHE_DIR"]
    for title, name in CHANGING:
        torch.compiler.reset()
        ways = Ways(name)
        eager = {"PyTorch eager": ways.run("cpu")}
        yield Case(f"{title}, compiled", 1.0, ways.run("tp", "tensorplug"), eager, rounds=3)
