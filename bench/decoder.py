"""A language model in the style of Llama, with random weights, in tensorplug, PyTorch and JAX.

It is written once, over the few functions in which those differ. Each uses its own fused ops.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from harness import Gauge

import tensorplug as tp

Array = Any
Weights = dict[str, Array]
# Given a layer and the keys and values of the new tokens, returns all of that layer's.
Cache = Callable[[int, Array, Array], tuple[Array, Array]]
EPSILON = 1e-5


@dataclass(frozen=True)
class Sizes:
    """By default, those of SmolLM2 with 135 million weights."""

    layers: int = 30
    width: int = 576
    hidden: int = 1536
    heads: int = 9
    key_heads: int = 3
    vocabulary: int = 49152
    positions: int = 1024


@dataclass(frozen=True)
class Framework:
    xp: Any
    permute: Callable[..., Array]
    take: Callable[[Array, Array], Array]
    norm: Callable[[Array, Array], Array]
    silu: Callable[[Array], Array]
    # Takes q, k, v, a mask and `causal`. The axes are (batch, heads, tokens, width).
    # k and v may have fewer heads than q.
    attention: Callable[..., Array]


TENSORPLUG = Framework(
    tp,
    tp.permute_dims,
    lambda table, rows: tp.take(table, rows, axis=0),
    lambda x, weight: tp.nn.rms_norm(x, weight, EPSILON),
    tp.nn.silu,
    lambda q, k, v, mask, causal: tp.nn.attention(q, k, v, mask=mask, causal=causal),
)


def pytorch() -> Framework:
    import torch
    from torch.nn import functional

    def attention(q: Array, k: Array, v: Array, mask: Array, causal: bool) -> Array:
        # Not all of its fused kernels take fewer key heads.
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
        return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal)

    return Framework(
        torch,
        torch.permute,
        lambda table, rows: functional.embedding(rows, table),
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPSILON),
        functional.silu,
        attention,
    )


def jax(implementation: str = "xla") -> Framework:
    """`implementation` is that of attention."""
    from jax import nn, numpy

    def norm(x: Array, weight: Array) -> Array:
        wide = x.astype(numpy.float32)
        scale = numpy.sqrt(numpy.mean(wide * wide, axis=-1, keepdims=True) + EPSILON)
        return (wide / scale).astype(x.dtype) * weight

    def attention(q: Array, k: Array, v: Array, mask: Array, causal: bool) -> Array:
        q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
        options = {"mask": mask, "is_causal": causal, "implementation": implementation}
        return nn.dot_product_attention(q, k, v, **options).swapaxes(1, 2)

    take = lambda table, rows: table[rows]  # noqa: E731
    return Framework(numpy, numpy.permute_dims, take, norm, nn.silu, attention)


def random_weights(sizes: Sizes) -> Weights:
    """As NumPy's arrays of float32."""
    rng = np.random.default_rng(0)
    width, head = sizes.width, sizes.width // sizes.heads

    def matrix(rows: int, columns: int, fan_in: int) -> Array:
        return rng.standard_normal((rows, columns), np.float32) / np.float32(fan_in**0.5)

    angles = np.outer(np.arange(sizes.positions), np.tile(1e-4 ** np.arange(0, 1, 2 / head), 2))
    weights = {
        "words": matrix(sizes.vocabulary, width, width),
        "norm": np.ones(width, np.float32),
        "cos": np.cos(angles, dtype=np.float32),
        "sin": np.sin(angles, dtype=np.float32),
    }
    shapes = {
        "q": (width, width),
        "k": (width, sizes.key_heads * head),
        "v": (width, sizes.key_heads * head),
        "out": (width, width),
        "gate": (width, sizes.hidden),
        "up": (width, sizes.hidden),
        "down": (sizes.hidden, width),
    }
    for layer in range(sizes.layers):
        weights |= {f"{layer}.{name}": matrix(*shape, shape[0]) for name, shape in shapes.items()}
        weights |= {f"{layer}.norm{i}": np.ones(width, np.float32) for i in (1, 2)}
    # The embedding is not reused for the result, where its transpose would be copied each time.
    return weights | {"result": matrix(width, sizes.vocabulary, width)}


def hidden_states(
    f: Framework,
    sizes: Sizes,
    w: Weights,
    ids: Array,
    angles: tuple[Array, Array],
    cache: Cache | None = None,
    mask: Array = None,
) -> Array:
    """Runs the layers on a batch of tokens. `angles` are their rotary cosines and sines."""
    xp, (batch, tokens), head = f.xp, ids.shape, sizes.width // sizes.heads

    def by_head(x: Array) -> Array:
        return f.permute(xp.reshape(x, (batch, tokens, -1, head)), (0, 2, 1, 3))

    def rotated(x: Array) -> Array:
        turned = xp.concat([-x[..., head // 2 :], x[..., : head // 2]], axis=-1)
        return x * angles[0] + turned * angles[1]

    x = f.take(w["words"], ids)
    for layer in range(sizes.layers):
        y = f.norm(x, w[f"{layer}.norm1"])
        q, k, v = (by_head(y @ w[f"{layer}.{name}"]) for name in "qkv")
        k, v = cache(layer, rotated(k), v) if cache else (rotated(k), v)
        y = f.attention(rotated(q), k, v, mask, tokens > 1)
        x = x + xp.reshape(f.permute(y, (0, 2, 1, 3)), x.shape) @ w[f"{layer}.out"]
        y = f.norm(x, w[f"{layer}.norm2"])
        x = x + (f.silu(y @ w[f"{layer}.gate"]) * (y @ w[f"{layer}.up"])) @ w[f"{layer}.down"]
    return f.norm(x, w["norm"])


def encode(f: Framework, sizes: Sizes, w: Weights, ids: Array) -> Array:
    return hidden_states(f, sizes, w, ids, (w["cos"][: ids.shape[1]], w["sin"][: ids.shape[1]]))


def decode_eagerly(sizes: Sizes, w: Weights, device: tp.Device) -> Iterator[int]:
    """Greedy tokens, with a cache that grows by concatenation, as in PyTorch's models."""
    kept: dict[int, tuple[Array, Array]] = {}

    def cache(layer: int, k: Array, v: Array) -> tuple[Array, Array]:
        if layer in kept:
            k, v = (tp.concat(pair, axis=2) for pair in zip(kept[layer], (k, v), strict=True))
        kept[layer] = k, v
        return k, v

    token = 0
    for at in range(sizes.positions):
        angles = w["cos"][at : at + 1], w["sin"][at : at + 1]
        x = hidden_states(TENSORPLUG, sizes, w, tp.asarray([[token]], device=device), angles, cache)
        yield (token := int(tp.argmax(x @ w["result"])))


def decode_jitted(sizes: Sizes, w: Weights, device: tp.Device, room: int) -> Iterator[int]:
    """The same from one program, with a cache that has room for so many tokens."""
    shape = (1, sizes.key_heads, room, sizes.width // sizes.heads)
    zeros = tp.zeros(shape, dtype=w["norm"].dtype, device=device)
    kept = [(tp.Variable(zeros), tp.Variable(zeros)) for _ in range(sizes.layers)]

    @tp.jit
    def step(ids: Array, at: Array) -> Array:
        places = tp.arange(room, device=device)

        def cache(layer: int, k: Array, v: Array) -> tuple[Array, Array]:
            for variable, new in zip(kept[layer], (k, v), strict=True):
                variable.assign(tp.where((places == at)[:, None], new, variable.read()))
            return kept[layer][0].read(), kept[layer][1].read()

        angles = TENSORPLUG.take(w["cos"], at), TENSORPLUG.take(w["sin"], at)
        x = hidden_states(TENSORPLUG, sizes, w, ids, angles, cache, places <= at)
        return tp.argmax(x @ w["result"])

    token = 0
    for at in range(room):
        ids = tp.asarray([[token]], device=device)
        yield (token := int(step(ids, tp.asarray([at], device=device))))


def decoding_gauges(sizes: Sizes, device: tp.Device, tokens: int) -> tuple[Gauge, Gauge]:
    """The seconds to decode a token, eagerly and jitted. Each sample decodes `tokens` more.

    The two must agree on the first `tokens`. The eager cache grows, so each sample has new shapes.
    """
    w = {name: tp.asarray(array, device=device) for name, array in random_weights(sizes).items()}
    texts = decode_eagerly(sizes, w, device), decode_jitted(sizes, w, device, room=16 * tokens)
    eager, jitted = (list(islice(text, tokens)) for text in texts)
    np.testing.assert_array_equal(eager, jitted)

    def gauge(text: Iterator[int]) -> Gauge:
        def read() -> float:
            start = time.perf_counter()
            for _ in range(tokens):
                next(text)
            return (time.perf_counter() - start) / tokens

        return Gauge(read)

    return gauge(texts[0]), gauge(texts[1])
