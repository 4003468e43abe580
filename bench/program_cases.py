"""What a jitted function costs beyond its ops: a cached call, and tracing and compiling."""

from collections.abc import Iterator
from functools import partial

from harness import Case

import tensorplug as tp

THREADS = ("all",)


def chain(x: tp.Tensor, ops: int) -> tp.Tensor:
    y = x
    for _ in range(ops // 2):
        y = tp.tanh(y) + x
    return y


def first_calls(x: tp.Tensor, ops: int, times: int) -> None:
    for _ in range(times):
        tp.jit(chain)(x, ops)


def cases() -> Iterator[Case]:
    x, y = tp.ones(4, dtype=tp.float32), tp.ones(4, dtype=tp.float32)
    names = {"x": x, "y": y, "add": tp.jit(lambda a, b: a + b)}
    yield Case("4-element a + b, jitted", 2.0, "add(x, y)", {"our eager op": "x + y"}, names)

    # Linear time is a ratio of 1; the rest of the target is for cache misses.
    yield Case(
        "trace, compile and run 100,000 ops",
        1.5,
        partial(first_calls, x, 100_000, 1),
        {"10 x 10,000 ops": partial(first_calls, x, 10_000, 10)},
    )
