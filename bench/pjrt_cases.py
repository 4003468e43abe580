"""The jitted embedding model on XLA's CPU library, beside JAX on its own build of XLA."""

from collections.abc import Iterator
from functools import partial
from importlib.metadata import distribution
from typing import Any

import jax
import numpy as np
from harness import Case
from minilm import embedder, jax_model, model_folder, tokens

import tensorplug as tp

THREADS = ("all",)


def cases() -> Iterator[Case]:
    library = distribution("xla-cpu-pjrt").locate_file("xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so")
    folder = model_folder()
    model = embedder(folder, f'pjrt(library="{library}")')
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
