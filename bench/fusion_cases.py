"""What the CPU fuses, in programs and in its model ops, beside JAX and PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import Case

import tensorplug as tp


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
    return Case(name, 1.0, ours, peers, threaded=True)


def jax_layer_norm(x: Any, weight: Any) -> Any:
    scale = jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)
    return (x - x.mean(-1, keepdims=True)) * scale * weight + weight


def model_op_cases(values: Any) -> Iterator[Case]:
    arrays = values, values[0]
    names = {
        "ours": tuple(map(tp.from_dlpack, arrays)),
        "torchs": tuple(map(torch.from_numpy, arrays)),
        "jaxs": tuple(map(jnp.asarray, arrays)),
        "tp": tp,
        "torch": torch,
        "softmax": jax.jit(jax.nn.softmax, static_argnums=1),
        "layer_norm": jax.jit(jax_layer_norm),
    }
    shape = " x ".join(map(str, values.shape))
    for axis in (0, 1):
        peers = {
            "PyTorch": f"torch.softmax(torchs[0], {axis})",
            "jax.jit": f"softmax(jaxs[0], {axis}).block_until_ready()",
        }
        ours = f"tp.nn.softmax(ours[0], {axis})"
        yield Case(f"softmax of {shape}, axis {axis}", 1.0, ours, peers, names, threaded=True)
    peers = {
        "PyTorch": f"torch.layer_norm(torchs[0], {values.shape[1:]}, torchs[1], torchs[1])",
        "jax.jit": "layer_norm(*jaxs).block_until_ready()",
    }
    ours = "tp.nn.layer_norm(*ours, ours[1])"
    yield Case(f"layer norm of {shape}", 1.0, ours, peers, names, threaded=True)


def cases() -> Iterator[Case]:
    x, y = np.random.default_rng(0).standard_normal((2, 16 << 20), np.float32)
    case = against_jax("8 elementwise ops on 16 Mi floats, jitted", chain, x, y)
    eager = partial(chain, tp, tp.asarray(x), tp.asarray(y))
    yield Case(case.name, 1 / 3, case.ours, {"our eager ops": eager}, threaded=True)
    yield case
    yield against_jax("RMS norm of 16384 x 1024, jitted", rms_norm, x.reshape(-1, 1024), y[:1024])
    for side in (256, 4096):
        yield from model_op_cases(x[: side * side].reshape(side, side))
