"""What it costs to start, and what an op costs when it has next to nothing to do."""

import ctypes
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial

import numpy as np
from harness import Case, Gauge
from limits import LOOPS

import tensorplug as tp

THREADS = ("1", "all")
CALLS = 100_000
LOOPS.add_from_c.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
LOOPS.add_from_c.restype = ctypes.c_void_p


def add_from_c() -> float:
    a, b, total = np.arange(12, dtype=np.float32).reshape(3, 4)
    start = time.perf_counter()
    error = LOOPS.add_from_c(a.ctypes.data, b.ctypes.data, CALLS, total.ctypes.data)
    seconds = time.perf_counter() - start
    assert not error
    np.testing.assert_array_equal(total, a + b)
    return seconds / CALLS


def in_new_interpreter(statement: str) -> float:
    """The time of the statement alone, without the interpreter's start."""
    script = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", script]))


def cases() -> Iterator[Case]:
    a, b = np.ones((2, 4), np.float32)
    names = {"a": a, "b": b, "x": tp.asarray(a, copy=True), "y": tp.asarray(b, copy=True)}
    yield Case("4-element a + b from Python", 0.7, "x + y", {"NumPy": "a + b"}, names)
    yield Case("4-element a + b from C", 0.25, Gauge(add_from_c), {"NumPy": "a + b"}, names)

    ours, numpy = (
        Gauge(partial(in_new_interpreter, statement))
        for statement in ("import tensorplug as tp; tp.ones(4) + 1", "import numpy")
    )
    yield Case("import and a first op", 0.5, ours, {"import numpy": numpy})
