"""What the CPU fuses in programs, beside JAX."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from harness import Case

import tensorplug as tp

THREADS = ("all",)


def chain(xp: Any, x: Any, y: Any) -> Any:
    """Eight elementwise ops."""
    return xp.abs(xp.maximum(x * y + 1.5, x) * 0.5 - y) * x + 2.0


def rms_norm(xp: Any, x: Any, weight: Any) -> Any:
    return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def against_jax(name: str, function: Callable[..., Any], *arrays: Any) -> Case:
    ours = partial(tp.jit(partial(function, tp)), *map(tp.asarray, arrays))
    theirs = partial(jax.jit(partial(function, jnp)), *map(jnp.asarray, arrays))
    np.testing.assert_allclose(ours(), theirs(), rtol=1e-5, atol=1e-5)
    peers = {"jax.jit": lambda: theirs().block_until_ready()}
    return Case(name, 1.0, ours, peers)


def cases() -> Iterator[Case]:
    x, y = np.random.default_rng(0).standard_normal((2, 16 << 20), np.float32)
    case = against_jax("8 elementwise ops on 16 Mi floats, jitted", chain, x, y)
    eager = partial(chain, tp, tp.asarray(x), tp.asarray(y))
    yield Case(f"{case.name}, against eager", 1 / 3, case.ours, {"our eager ops": eager})
    yield case
    yield against_jax("RMS norm of 16384 x 1024, jitted", rms_norm, x.reshape(-1, 1024), y[:1024])
