"""Eager float32 matmul beside NumPy, PyTorch and JAX."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import limits
import numpy as np
import torch
from harness import Case

import tensorplug as tp

THREADS = ("1", "all")

# The batch, rows, depth and columns, and which operand is transposed in memory.
PRODUCTS = [
    ((), 1024, 1024, 1024, ""),
    ((), 1024, 1024, 1024, "a"),
    ((), 1024, 1024, 1024, "b"),
    ((), 128, 384, 1536, ""),
    ((), 128, 384, 1536, "a"),
    ((), 128, 384, 1536, "b"),
    ((), 16, 384, 1536, "b"),
    ((), 1, 768, 3072, ""),
    ((), 1, 768, 3072, "b"),
    ((), 64, 64, 64, ""),
    ((256,), 32, 32, 32, ""),
    ((1000,), 8, 8, 8, ""),
]
LARGE = 10**8  # Operations.


def matrices(shape: tuple[int, ...], transposed: bool) -> Any:
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    return values.mT.copy().mT if transposed else values


def cases() -> Iterator[Case]:
    for batch, rows, depth, columns, transposed in PRODUCTS:
        a = matrices((*batch, rows, depth), transposed == "a")
        b = matrices((*batch, depth, columns), transposed == "b")
        operands: dict[str, Any] = {
            "ours": (tp.from_dlpack(a), tp.from_dlpack(b)),
            "numpy": (a, b),
            "torch": (torch.from_numpy(a), torch.from_numpy(b)),
            "jax": (jnp.asarray(a), jnp.asarray(b)),  # Dense copies: JAX has no strides.
            "jitted": jax.jit(jnp.matmul),
        }
        np.testing.assert_allclose(tp.matmul(*operands["ours"]), a @ b, atol=1e-3)
        name = "matmul " + " x ".join(map(str, (*batch, rows, depth, columns)))
        peers = {
            "NumPy": "numpy[0] @ numpy[1]",
            "PyTorch": "torch[0] @ torch[1]",
            "jax.jit": "jitted(*jax).block_until_ready()",
        }
        name += f", {transposed} transposed" if transposed else ""
        flops = 2 * math.prod((*batch, rows, depth, columns))
        limit = limits.arithmetic(flops, target=0.8 if flops >= LARGE else 0)
        if rows == 1:  # Then the time goes into reading the matrix, not into arithmetic.
            limit = limits.traffic(b.nbytes, 0)
        yield Case(name, 1.05, "ours[0] @ ours[1]", peers, operands, limit)
