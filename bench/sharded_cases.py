"""The sharded device on two components, beside `parallel`, JAX's sharded jit and DTensor.

It sets JAX's device count, and so must be the first to use JAX in its process.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import torch
from harness import Case
from torch.distributed.tensor import DeviceMesh, DTensor, Shard
from torch.testing._internal.distributed.fake_pg import FakeStore

import tensorplug as tp

THREADS = ("all",)
PAIR = "parallel(cpu, cpu)"
SHARDED = f"sharded({PAIR})"
RATE = 0.01

jax.config.update("jax_num_cpu_devices", 2)

Step = Callable[[], float]


def squared_errors(xp: Any, weights: list[Any], x: Any, y: Any) -> Any:
    for w, b in zip(weights[:-2:2], weights[1::2], strict=False):
        x = xp.tanh(x @ w + b)
    error = x @ weights[-2] + weights[-1] - y
    return error * error


def our_step(device: str, arrays: list[Any], batch: tuple[Any, Any]) -> Step:
    variables = [tp.Variable(tp.asarray(array, device=device)) for array in arrays]

    def loss(weights: list[tp.Tensor], x: tp.Tensor, y: tp.Tensor) -> tp.Tensor:
        errors: tp.Tensor = squared_errors(tp, weights, x, y)
        return errors.mean() if device == SHARDED else errors.sum() / batch[1].size

    @tp.jit
    def step(x: tp.Tensor, y: tp.Tensor) -> tp.Tensor:
        value, gradients = tp.value_and_grad(loss)([v.read() for v in variables], x, y)
        if device == PAIR:
            value, gradients = tp.all_reduce(value), [tp.all_reduce(g) for g in gradients]
        for variable, gradient in zip(variables, gradients, strict=True):
            variable.assign(variable.read() - RATE * gradient)
        return value  # type: ignore[no-any-return]

    x, y = (tp.shard(array, device=device) for array in batch)
    return lambda: float(step(x, y))


def jax_step(arrays: list[Any], batch: tuple[Any, Any]) -> Step:
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("i",))
    whole, by_row = (
        jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes)) for axes in ((), ("i",))
    )

    def update(weights: list[Any], x: Any, y: Any) -> tuple[Any, list[Any]]:
        value, gradients = jax.value_and_grad(lambda w: squared_errors(jax.numpy, w, x, y).mean())(
            weights
        )
        return value, [w - RATE * g for w, g in zip(weights, gradients, strict=True)]

    jitted = jax.jit(update, donate_argnums=0)
    weights, (x, y) = jax.device_put(arrays, whole), jax.device_put(batch, by_row)

    def step() -> float:
        value, weights[:] = jitted(weights, x, y)
        jax.block_until_ready(weights)
        return float(value)

    return step


def training_cases(rows: int, widths: tuple[int, ...]) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    arrays = []
    for into, out in pairwise(widths):
        arrays += [rng.standard_normal((into, out), np.float32) / into**0.5, np.zeros(out, "f")]
    x, y = (rng.standard_normal((rows, n), np.float32) for n in (widths[0], widths[-1]))
    ours, by_hand = (our_step(device, arrays, (x, y)) for device in (SHARDED, PAIR))
    theirs = jax_step(arrays, (x, y))
    for _ in range(3):
        np.testing.assert_allclose([by_hand(), theirs()], ours(), rtol=1e-4)
    name = f"data-parallel step, {rows} rows, widths {'-'.join(map(str, widths))}"
    yield Case(f"{name}, beside parallel", 1.1, ours, {"by hand": by_hand})
    yield Case(f"{name}, beside JAX", 1.0, ours, {"jax.jit": theirs})


def tiny_cases() -> Iterator[Case]:
    """DTensor plays one of two ranks, with no other process, and so computes half as much."""
    torch.distributed.init_process_group("fake", rank=0, world_size=2, store=FakeStore())
    names = {
        "x": tp.shard(np.ones(4, "f"), device=SHARDED),
        "d": DTensor.from_local(torch.ones(2), DeviceMesh("cpu", [0, 1]), [Shard(0)]),
    }
    assert (names["x"] + names["x"]).shape == (names["d"] + names["d"]).shape == (4,)
    yield Case("4-element x + x, split", 0.1, "x + x", {"DTensor": "d + d"}, names)


def cases() -> Iterator[Case]:
    yield from training_cases(64, (64, 128, 10))
    yield from training_cases(512, (784, 512, 512, 10))
    yield from tiny_cases()
