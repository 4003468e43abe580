"""Unchanged ONNX models on our CPU device, beside ONNX Runtime."""

import functools
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_models
from harness import Case, Gauge
from onnx_models import MODELS, Feed

THREADS = ("all",)
LIBRARIES = ("tensorplug.onnx", "onnxruntime")


@functools.lru_cache(2)
def session(library: str, name: str) -> Any:
    return onnx_models.session(library, MODELS[name].path())


def run(library: str, name: str, feeds: list[Feed]) -> Any:
    for feed in feeds:
        results = session(library, name).run(None, feed)
    return results[0]


def running(title: str, name: str, feeds: list[Feed], rounds: int = 15) -> Case:
    def check() -> None:
        ours, theirs = (run(library, name, feeds[:1]) for library in LIBRARIES)
        assert np.abs(ours - theirs).mean() < (0.03 if "quantised" in name else 1e-4)

    ours, theirs = (functools.partial(run, library, name, feeds) for library in LIBRARIES)
    return Case(title, 1.0, ours, {"ONNX Runtime": theirs}, check=check, rounds=rounds)


@functools.cache
def in_new_process(library: str, name: str) -> list[float]:
    MODELS[name].path()
    command = [sys.executable, onnx_models.__file__, library, name]
    return list(map(float, subprocess.check_output(command, text=True).split()[-2:]))


def starting(title: str, name: str, figure: int, target: float, unit: str) -> Case:
    def gauge(library: str) -> Gauge:
        return Gauge(lambda: in_new_process(library, name)[figure])

    ours, theirs = map(gauge, LIBRARIES)
    return Case(title, target, ours, {"ONNX Runtime": theirs}, unit=unit, rounds=1)


def cases() -> Iterator[Case]:
    for name, model in MODELS.items():
        yield running(name, name, [model.feed(model.size)])
        yield starting(f"{name}, loading and a first run", name, 0, 2.0, "s")
        yield starting(f"{name}, memory", name, 1, 1.25, "B")
        if name.startswith("MiniLM"):
            # There are more lengths than a session keeps programs for, so each is traced.
            feeds = [model.feed(length) for length in range(8, 208)]
            yield running(f"{name}, 200 lengths", name, feeds, rounds=3)
