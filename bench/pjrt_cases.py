"""Models on XLA's CPU library: beside JAX on its own build of XLA, and eager beside jitted."""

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


def cases() -> Iterator[Case]:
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
