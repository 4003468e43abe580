"""Random ops. A row whose first parameter is `seed` gets a new one at each run, as a tensor."""

from __future__ import annotations

import random
from typing import Any

import tensorplug as tp
from tensorplug import Device, DType, Tensor
from tensorplug._frontend.narrowing import seed_on

from .operands import Ints, Optional, cast, one, widened
from .table import OWN, Kind, row


@row("NextSeed", kind=Kind.STEPPED, domain=OWN)
def _next_seed(*, seeds: random.Random, device: Device) -> Tensor:
    return seed_on(seeds.getrandbits(62), device)


def _drawn(draw: Any, seed: Tensor, shape: Ints, dtype: DType | None) -> Tensor:
    real = tp.float64 if dtype is tp.float64 else tp.float32
    return draw(shape, seed, dtype=real, device=seed.device)


@row("RandomNormal")
def _normal(
    seed: Tensor, *, shape: Ints, dtype: DType | None = None, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return cast(_drawn(tp.random.normal, seed, shape, dtype) * scale + mean, dtype or tp.float32)


@row("RandomUniform")
def _uniform(
    seed: Tensor, *, shape: Ints, dtype: DType | None = None, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return cast(
        _drawn(tp.random.uniform, seed, shape, dtype) * (high - low) + low, dtype or tp.float32
    )


@row("RandomNormalLike")
def _normal_like(seed: Tensor, x: Tensor, *, dtype: DType | None = None, **how: float) -> Tensor:
    return _normal(seed, shape=x.shape, dtype=dtype or x.dtype, **how)


@row("RandomUniformLike")
def _uniform_like(seed: Tensor, x: Tensor, *, dtype: DType | None = None, **how: float) -> Tensor:
    return _uniform(seed, shape=x.shape, dtype=dtype or x.dtype, **how)


@row("Bernoulli")
def _bernoulli(seed: Tensor, x: Tensor, *, dtype: DType | None = None) -> Tensor:
    return cast(_uniform(seed, shape=x.shape) < x, dtype or x.dtype)


@row("Multinomial")
def _multinomial(
    seed: Tensor, logits: Tensor, *, dtype: DType | None = None, sample_size: int = 1
) -> Tensor:
    bounds = tp.cumulative_sum(tp.nn.softmax(widened(logits)), axis=1)
    points = _uniform(seed, shape=(logits.shape[0], sample_size)) * bounds[:, -1:]
    return cast(
        tp.count_nonzero(bounds[:, None, :-1] <= points[..., None], axis=2), dtype or tp.int32
    )


@row("Dropout", numbers="training")
def _dropout(seed: Tensor, x: Tensor, ratio: Optional = None, training: Any = None) -> Any:
    if not one(training):
        return x, tp.ones_like(x, dtype=tp.bool)
    rate = 0.5 if ratio is None else widened(ratio)
    kept = _uniform(seed, shape=x.shape) >= rate
    return cast(tp.where(kept, x / (1 - rate), 0), x.dtype), kept


row("Dropout", until=9)(lambda x, ratio=0.5: (x, tp.ones_like(x)))
row("Dropout", until=11)(lambda x, ratio=0.5: (x, tp.ones_like(x, dtype=tp.bool)))
