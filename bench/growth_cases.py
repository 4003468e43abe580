"""How costs grow when the input is ten times as large. The ratio is 1 if they grow as they should.

This file is also the process in which a peak of memory is measured.
"""

import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial

from harness import Case, memory_growth, script_gauge

import tensorplug as tp

THREADS = ("1",)
TARGET = 1.5  # The margin above 1 allows for cache misses.

Run = Callable[[], object]
Loss = Callable[[tp.Tensor], tp.Tensor]


def table(rows: int, device: tp.Device | str = "cpu") -> tp.Tensor:
    return tp.ones((rows, 64), dtype=tp.float32, device=device)


def by_rows(x: tp.Tensor) -> tp.Tensor:
    total = x[0] * 0
    for row in x:
        total = total + row * row
    return tp.sum(total)


def restacked(x: tp.Tensor) -> tp.Tensor:
    return tp.sum(tp.stack([row * row for row in tp.unstack(x)]))


def recurrence(x: tp.Tensor) -> tp.Tensor:
    y = tp.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = tp.tanh(y[i - 1] + x[i])
    return tp.sum(y)


def gradient(loss: Loss, rows: int) -> Run:
    return partial(tp.grad(loss), table(rows))


def jitted_gradient(loss: Loss, rows: int) -> Run:
    return partial(tp.jit(tp.grad(loss)), table(rows))


def first_call(loss: Loss, rows: int) -> Run:
    x = table(rows)
    return lambda: tp.jit(tp.grad(loss))(x)


def iteration(device: tp.Device, rows: int) -> Run:
    x = table(rows, device)
    return lambda: [row + 1 for row in x]


def two_rows(rows: int) -> Run:
    return partial(table(rows).__setitem__, tp.asarray([3, 77]), 1)


def two_elements(rows: int) -> Run:
    return partial(table(rows)[:, 8:24].__getitem__, (tp.asarray([3, 77]), tp.asarray([0, 5])))


def one_row(device: tp.Device, rows: int) -> Run:
    return partial(table(rows, device).__setitem__, 5, table(1, device)[0])


def cached_row(rows: int) -> Run:
    cache = tp.Variable(table(rows))

    @tp.jit
    def step(i: tp.Tensor, row: tp.Tensor) -> None:
        c = cache.read()
        c[i] = row
        cache.assign(c)

    return partial(step, tp.asarray(5), table(1)[0])


def linear(name: str, make: Callable[[int], Run], rows: int = 10_000) -> Case:
    """For work that grows with the rows."""
    small = make(rows // 10)

    def ten_times() -> None:
        for _ in range(10):
            small()

    peers = {f"10 x {rows // 10:,}": ten_times}
    return Case(f"{name}, {rows:,} rows", TARGET, make(rows), peers, rounds=5)


def constant(name: str, make: Callable[[int], Run]) -> Case:
    """For work whose cost should not depend on the rows."""
    return Case(f"{name}, of 1,000,000 rows", TARGET, make(10**6), {"of 100,000": make(10**5)})


def scaffolded(folder: str) -> tp.Device:
    build = "tensorplug new acme && meson setup acme/build acme && ninja -C acme/build"
    subprocess.run(build, shell=True, cwd=folder, check=True, capture_output=True)
    warnings.filterwarnings("ignore", ".* on acme:0 falls back")  # It has next to no kernels.
    tp.load_plugin(f"{folder}/acme/build/tensorplug_acme.so")
    return tp.device("acme")


def counting(scale: int) -> Run:
    x = tp.ones(scale * 6_400_000, dtype=tp.bool)
    return lambda: (tp.sum(x), tp.count_nonzero(x))


def all_pairs(scale: int) -> Run:
    x = tp.ones((256, scale * 100), dtype=tp.float32)
    return partial(tp.vecdot, x[:, None], x)


def tangents(scale: int) -> Run:
    def chain(y: tp.Tensor) -> tp.Tensor:
        for _ in range(scale * 10):
            y = tp.tanh(y)
        return y

    x = table(4096)
    return partial(tp.jvp, chain, (x,), (x,))


MEMORY = {
    "sum of 64 million bools": counting,
    "a broadcast vecdot of depth 1,000": all_pairs,
    "jvp through 100 ops": tangents,
}


def cases() -> Iterator[Case]:
    losses = {"for row in x": by_rows, "unstack and stack": restacked, "y[i] = ...": recurrence}
    for name, loss in losses.items():
        yield linear(f"grad of {name}", partial(gradient, loss))
        yield linear(f"jitted grad of {name}", partial(jitted_gradient, loss))
        yield linear(f"compiling grad of {name}", partial(first_call, loss))
    yield constant("x[idx] = 1 for two rows", two_rows)
    yield constant("x[i, j] on a column slice", two_elements)
    yield constant("a jitted write to a cache", cached_row)
    with tempfile.TemporaryDirectory() as folder:
        devices = {"a plugin": scaffolded(folder), "parallel": tp.device("parallel(cpu, cpu)")}
    for name, device in devices.items():
        yield constant(f"x[i] = v on {name}", partial(one_row, device))
        yield linear(f"iterating on {name}", partial(iteration, device))
    for name in MEMORY:
        whole, tenth = (script_gauge(__file__, name, scale) for scale in (10, 1))
        yield Case(f"memory of {name}", TARGET, whole, {"a tenth of it": tenth}, unit="B", rounds=3)


if __name__ == "__main__":
    # A growth of less than 4 MiB is mostly code that was paged in, so it counts as 4 MiB.
    print(max(memory_growth(MEMORY[sys.argv[1]](int(sys.argv[2]))), 4 << 20))
