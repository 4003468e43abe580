"""A small transformer in plain array API calls, with no fused op, jitted beside JAX."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from harness import Case

import tensorplug as tp

THREADS = ("1", "all")
LAYERS, WIDTH, HEADS = 4, 256, 4


def transformer(xp: Any, layers: list[list[Any]], x: Any) -> Any:
    def norm(y: Any) -> Any:
        y = y - xp.mean(y, axis=-1, keepdims=True)
        return y / xp.sqrt(xp.mean(y * y, axis=-1, keepdims=True) + 1e-5)

    def by_head(y: Any) -> Any:
        return xp.permute_dims(xp.reshape(y, (*x.shape[:2], HEADS, -1)), (0, 2, 1, 3))

    for *projections, out, up, down in layers:
        q, k, v = (by_head(norm(x) @ w) for w in projections)
        scores = q @ k.mT / (WIDTH // HEADS) ** 0.5
        weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        y = weights / xp.sum(weights, axis=-1, keepdims=True) @ v
        x = x + xp.reshape(xp.permute_dims(y, (0, 2, 1, 3)), x.shape) @ out
        y = norm(x) @ up
        x = x + 0.5 * y * (1 + xp.tanh(0.7978846 * (y + 0.044715 * y * y * y))) @ down
    return x


def finished(function: Any, *arguments: Any) -> Any:
    return function(*arguments).block_until_ready()


def cases() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    shapes = [(WIDTH, WIDTH)] * 4 + [(WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
    layers = [
        [rng.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes]
        for _ in range(LAYERS)
    ]
    for batch, tokens in (1, 32), (8, 128):
        arrays = layers, rng.standard_normal((batch, tokens, WIDTH), np.float32)
        own = jax.tree.map(partial(tp.asarray, copy=True), arrays)
        ours = partial(tp.jit(partial(transformer, tp)), *own)
        theirs = partial(
            finished, jax.jit(partial(transformer, jax.numpy)), *jax.device_put(arrays)
        )
        np.testing.assert_allclose(ours(), theirs(), atol=1e-3)
        yield Case(f"plain transformer, {batch} x {tokens} tokens", 0.65, ours, {"jax.jit": theirs})
