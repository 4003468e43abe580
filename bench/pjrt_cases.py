"""Work on XLA's CPU library: beside JAX on its own build of XLA, and eager beside jitted."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from decoder import Sizes, decoding_gauges
from harness import Case
from minilm import embedder, jax_model, model_folder, tokens

import tensorplug as tp

THREADS = ("all",)


def updates() -> Iterator[Case]:
    """Updates a 64 MiB variable. We check the index; JAX does not, and is donated its array."""
    xla, shape = tp.device("pjrt"), (16384, 1024)
    variable = tp.Variable(tp.ones(shape, dtype=tp.float32, device=xla))
    arrays = [jax.numpy.ones(shape, np.float32)]
    given = np.array([5]), np.ones((4096, 1024), np.float32)
    i, table = (tp.asarray(array, device=xla, copy=True) for array in given)
    operands = jax.device_put(given)

    def one_row(i: tp.Tensor, table: tp.Tensor) -> None:
        cache = variable.read()
        cache[i] = table[i]
        variable.assign(cache)

    def whole(i: tp.Tensor, table: tp.Tensor) -> None:
        variable.assign(variable.read() * 0.5 + table[i])

    def ours(step: Any) -> None:
        step(i, table)
        xla.synchronize()

    def theirs(step: Any) -> None:
        arrays.append(step(arrays.pop(), *operands).block_until_ready())

    # For one row, reading the outcome of the check takes about as long as the write.
    for name, target, step, peer in [
        ("one row", 2, one_row, lambda x, i, table: x.at[i].set(table[i])),
        ("all", 1.1, whole, lambda x, i, table: x * 0.5 + table[i]),
    ]:
        peers = {"jax.jit": partial(theirs, jax.jit(peer, donate_argnums=0))}
        yield Case(
            f"updating {name} of a 64 MiB variable", target, partial(ours, tp.jit(step)), peers
        )


def cases() -> Iterator[Case]:
    yield from updates()
    folder = model_folder()
    model = embedder(folder, "pjrt")
    forward, weights = jax_model(folder)
    jitted = jax.jit(forward)

    def theirs(ids: Any, mask: Any) -> Any:
        return np.asarray(jitted(weights, ids, mask))

    for batch, length in ((32, 64), (1, 16)):
        inputs = tokens(batch, length)
        ours, peer = partial(model.embed_tokens, *inputs), partial(theirs, *inputs)
        with tp.fallback(False):
            np.testing.assert_allclose(ours(), peer(), atol=1e-4)
        name = f"MiniLM, {batch} x {length} tokens, on XLA's CPU library"
        yield Case(name, 1.1, ours, {"jax.jit": peer})

    eager, whole = decoding_gauges(Sizes(), tp.device("pjrt"), tokens=16)
    name = "a token of a 135M model, eager with a growing cache, on XLA's CPU library"
    yield Case(name, 4, eager, {"jitted": whole}, rounds=9)
