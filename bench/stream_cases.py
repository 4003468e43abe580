"""Eager ops that pass over their data once or a few times, beside NumPy, PyTorch and JAX."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import limits
import numpy as np
import torch
from harness import Case

import tensorplug as tp

THREADS = ("1", "all")
MEAN_TARGET = 0.7
SIDES = {"64 Ki": 256, "16 Mi": 4096}


class Op(NamedTuple):
    """Expressions of the float32 matrices x and y, the int32 matrix i, and the row w."""

    name: str
    ours: str
    numpy: str
    torch: str
    jax: str
    read: int = 4  # Bytes for each element.
    written: int = 4


def cast(source: str, dtype: str) -> Op:
    name = f"{'int32' if source == 'i' else 'float32'} to {dtype}"
    ours, numpy = f"tp.astype({source}, tp.{dtype})", f"{source}.astype(np.{dtype})"
    return Op(name, ours, numpy, f"{source}.to(torch.{dtype})", numpy, 4, np.dtype(dtype).itemsize)


def reduction(name: str, in_torch: str, axis: int) -> Op:
    method = f"x.{name}(axis={axis})"
    ours = f"tp.{name}(x, axis={axis})"
    return Op(f"{name}, axis {axis}", ours, method, f"x.{in_torch}({axis})", method, written=0)


def softmax(axis: int) -> Op:
    ours, call = f"tp.nn.softmax(x, axis={axis})", f"softmax(x, {axis})"
    return Op(f"softmax, axis {axis}", ours, call, f"torch.{call}", f"jax.nn.{call}")


OPS = [
    Op("add", "x + y", "x + y", "x + y", "x + y", read=8),
    Op("exp", "tp.exp(x)", "np.exp(x)", "torch.exp(x)", "jnp.exp(x)"),
    Op("tanh", "tp.tanh(x)", "np.tanh(x)", "torch.tanh(x)", "jnp.tanh(x)"),
    cast("x", "float16"),
    cast("x", "float64"),
    cast("x", "int32"),
    cast("i", "float32"),
    *(reduction("sum", "sum", axis) for axis in (0, 1)),
    *(reduction("max", "amax", axis) for axis in (0, 1)),
    Op("transposed copy", "tp.asarray(x.T, copy=True)", "x.T.copy()", "x.T.contiguous()", "x.T"),
    softmax(0),
    softmax(1),
    Op(
        "layer norm",
        "tp.nn.layer_norm(x, w, w)",
        "layer_norm(x, w)",
        "torch.layer_norm(x, w.shape, w, w)",
        "layer_norm(x, w)",
    ),
]


def numpy_softmax(x: Any, axis: int) -> Any:
    weights = x - x.max(axis, keepdims=True)
    np.exp(weights, out=weights)
    weights /= weights.sum(axis, keepdims=True)
    return weights


def layer_norm(x: Any, weight: Any) -> Any:
    """For NumPy and JAX, which have none."""
    centred = x - x.mean(-1, keepdims=True)
    scale = ((centred * centred).mean(-1, keepdims=True) + 1e-5) ** -0.5
    return centred * scale * weight + weight


SCOPE: dict[str, Any] = {"tp": tp, "np": np, "torch": torch, "jax": jax, "jnp": jnp}
SCOPE |= {"softmax": numpy_softmax, "layer_norm": layer_norm}


def ready(function: Any, *arrays: Any) -> Any:
    return function(*arrays).block_until_ready()


def cases() -> Iterator[Case]:
    jax.config.update("jax_enable_x64", True)
    for size, side in SIDES.items():
        x, y = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
        arrays = {"x": x, "y": y, "i": (100 * x).astype(np.int32), "w": y[0]}
        # Each library has its own copy, aligned as it likes.
        ours, numpys, torchs, jaxs = (
            {name: convert(array) for name, array in arrays.items()}
            for convert in (partial(tp.asarray, copy=True), np.array, torch.tensor, jnp.array)
        )
        for op in OPS:
            run = eval(f"lambda: {op.ours}", SCOPE | ours)
            # JAX is given only the arguments that it uses, since each costs time.
            used = [name for name in arrays if name in compile(op.jax, "", "eval").co_names]
            jitted = jax.jit(eval(f"lambda {', '.join(used)}: {op.jax}", SCOPE))
            peers = {
                "NumPy": eval(f"lambda: {op.numpy}", SCOPE | numpys),
                "PyTorch": eval(f"lambda: {op.torch}", SCOPE | torchs),
                "jax.jit": partial(ready, jitted, *map(jaxs.get, used)),
            }
            limit = None
            if side == max(SIDES.values()):
                limit = limits.traffic(op.read * x.size, op.written * x.size, 0.85, suffices=0.9)
            check = partial(check_dense_and_close, run, peers["PyTorch"])
            yield Case(f"{op.name}, {size}", 1.0, run, peers, limit=limit, check=check)


def check_dense_and_close(ours: Any, theirs: Any) -> None:
    result = torch.from_dlpack(ours())
    assert result.is_contiguous()
    torch.testing.assert_close(result, theirs(), rtol=1e-4, atol=1e-3)
