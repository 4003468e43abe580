"""Random tensors. They have PyTorch's distributions, but not its values.

A row ignores its `generator`: the caller has `next_seed` draw from it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import torch

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.narrowing import seed_on

from .checks import require, unless
from .dtypes import (
    COMPLEX,
    FLOATS,
    INEXACT,
    REAL,
    REAL_NUMERIC,
    Operand,
    cast,
    check_dtype,
    float_type,
    formula,
    widened,
)
from .factories import Options, placed
from .fusion import fused
from .searching import bisect
from .seeds import next_seed
from .table import Function, row, rows

_complex = tp.op("complex")
_random_integers = tp.op("random.integers")
_top_k = tp.op("top_k")

Generator: TypeAlias = torch.Generator | None
Shape = Sequence[int]
_PARTS = {tp.complex64: tp.float32, tp.complex128: tp.float64}


def _wide(dtype: DType) -> DType:
    return tp.float64 if dtype is tp.float64 else tp.float32


def _draw(op: Function, shape: Shape, like: Tensor) -> Tensor:
    """Draws in the float dtype that `like` is computed in."""
    return op(shape, next_seed(), dtype=_wide(like.dtype), device=like.device)


def _complex_of(draw: Function, where: Options) -> Tensor:
    parts = {**where, "dtype": _PARTS[where["dtype"]]}
    return _complex(draw(parts), draw(parts))


def _uniform(shape: Shape, low: float, high: float, where: Options) -> Tensor:
    dtype = where["dtype"]
    check_dtype(dtype, INEXACT)
    if dtype in COMPLEX:
        return _complex_of(lambda parts: _uniform(shape, low, high, parts), where)
    if (low, high) == (0, 1):
        return tp.random.uniform(shape, next_seed(), **where)
    most = tp.finfo(dtype).max
    if not (-most <= low <= high <= most and high - low <= most):
        raise RuntimeError(f"cannot draw {dtype} from the range [{low}, {high})")
    unit = tp.random.uniform(shape, next_seed(), **{**where, "dtype": _wide(dtype)})
    values = cast(unit * (high - low) + low, dtype)
    return tp.where(values < high, values, low)  # Rounding may reach the end.


def _normal(shape: Shape, mean: Operand, std: Operand, where: Options) -> Tensor:
    dtype, message = where["dtype"], "normal expects std >= 0.0"
    check_dtype(dtype, INEXACT)
    if type(std) is Tensor:
        std = widened(unless(~(std >= 0), std, message))
    else:
        require(std >= 0, message)
    if dtype in COMPLEX:
        unit = _complex_of(lambda parts: _normal(shape, 0, math.sqrt(0.5), parts), where)
    else:
        unit = tp.random.normal(shape, next_seed(), **{**where, "dtype": _wide(dtype)})
    if type(mean) is Tensor or type(std) is Tensor or (mean, std) != (0, 1):
        unit = unit * std + mean
    return cast(unit, dtype)


@row("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def _normal_of_tensors(mean: Operand, std: Operand = 1.0, *, generator: Generator = None) -> Tensor:
    tensors = [x for x in (mean, std) if type(x) is Tensor]
    shape: Any = tp.broadcast_shapes(*[x.shape for x in tensors])
    device = max(tensors, key=lambda x: x.ndim).device
    return _normal(shape, mean, std, {"dtype": tensors[0].dtype, "device": device})


def _range_of(dtype: DType) -> tuple[int, int]:
    """The integers that a dtype holds without a gap, with both ends."""
    if dtype in FLOATS:
        most = int(2 / tp.finfo(dtype).eps)
        return -most, most
    return (0, 1) if dtype is tp.bool else (tp.iinfo(dtype).min, tp.iinfo(dtype).max)


def _integers(shape: Shape, low: int, high: int | None, where: Options) -> Tensor:
    dtype = where["dtype"]
    check_dtype(dtype, REAL)
    least, most = _range_of(dtype)
    high = min(most + 1, 2**63 - 1) if high is None else high
    require(low < high, f"expected 'from' to be less than 'to', but got {low} and {high}")
    if dtype not in FLOATS and (low < least or high - 1 > most):
        raise RuntimeError(f"the range [{low}, {high}) is out of bounds for {dtype}")
    seed, wide = next_seed(), {**where, "dtype": tp.int64}
    return cast(_random_integers(shape, seed, low, high, **wide), dtype)


@row("randperm randperm.generator")
def _randperm(n: int, **options: Any) -> Tensor:
    where = placed(options, tp.int64)
    require(0 <= n <= _range_of(where["dtype"])[1] + 1, f"n={n} is negative or too large")
    # A key has two halves, so that a device without int64 gives the same order.
    high, low = _integers((2, n), 0, 2**31, {**where, "dtype": tp.int64})
    if high.dtype is tp.int64:
        return cast(tp.argsort(high << 31 | low), where["dtype"])
    order = tp.argsort(low)
    return cast(tp.take(order, tp.argsort(tp.take(high, order))), where["dtype"])


@row("bernoulli.p bernoulli.Tensor")
def _bernoulli(x: Tensor, p: Operand = 0.5, *, generator: Generator = None) -> Tensor:
    check_dtype(x.dtype, REAL)
    message = "probabilities must be from 0 to 1"
    if type(p) is Tensor:
        check_dtype(p.dtype, FLOATS)
        p = tp.broadcast_to(unless(~((p >= 0) & (p <= 1)), p, message), x.shape).to_device(x.device)
    else:
        require(0 <= p <= 1, message)
    return cast(_draw(tp.random.uniform, x.shape, x) < p, x.dtype)


_masked = fused(formula(lambda x, mask, scale: x * mask * scale, 2, INEXACT, to_float=True))


@row("native_dropout_backward")
def _dropped(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    wide = tp.result_type(float_type(x, mask), tp.float32)
    return _masked(x, mask, tp.asarray(scale, dtype=wide, device="cpu"))


@fused
def _kept(x: Tensor, seed: Tensor, p: Tensor) -> Tensor:
    return tp.random.uniform(x.shape, seed, dtype=tp.float32) >= p


@row("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or x.size == 0:
        return x, tp.ones_like(x, dtype=tp.bool)
    require(0 <= p <= 1, "the probability of dropout must be from 0 to 1")
    check_dtype(x.dtype, INEXACT)
    seed = seed_on(next_seed(), x.device)
    kept = _kept(x, seed, tp.asarray(p, dtype=tp.float32, device="cpu"))
    return _dropped(x, kept, 1 / (1 - p) if p < 1 else 0), kept


def _open_uniform(x: Tensor) -> Tensor:
    """Uniform values that are neither 0 nor 1."""
    unit = _draw(tp.random.uniform, x.shape, x)
    return tp.maximum(unit, tp.finfo(unit.dtype).eps / 4)


@row("exponential")
def _exponential(x: Tensor, lambd: float = 1.0, *, generator: Generator = None) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    require(lambd > 0, "exponential expects lambda > 0.0")
    return cast(tp.log1p(-_open_uniform(x)) / -lambd, x.dtype)


@row("geometric")
def _geometric(x: Tensor, p: float, *, generator: Generator = None) -> Tensor:
    check_dtype(x.dtype, REAL_NUMERIC)
    require(0 < p < 1, "geometric expects p to be in (0, 1)")
    return cast(tp.ceil(tp.log1p(-_open_uniform(x)) / math.log1p(-p)), x.dtype)


@row("cauchy")
def _cauchy(
    x: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator = None
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    require(sigma > 0, "cauchy expects sigma > 0.0")
    return cast(tp.tan((_open_uniform(x) - 0.5) * math.pi) * sigma + median, x.dtype)


@row("log_normal")
def _log_normal(
    x: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator = None
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    require(std > 0, "log_normal expects std > 0.0")
    return cast(tp.exp(_draw(tp.random.normal, x.shape, x) * std + mean), x.dtype)


@row("multinomial")
def _multinomial(
    x: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator = None
) -> Tensor:
    check_dtype(x.dtype, FLOATS)
    require(x.ndim in (1, 2) and x.shape[-1], "expected a vector or a matrix of probabilities")
    require(num_samples > 0, "cannot sample n_sample <= 0 samples")
    require(replacement or num_samples <= x.shape[-1], "too many samples without replacement")
    weights = widened(x)
    total = tp.sum(weights, axis=-1, keepdims=True)
    valid = (weights >= 0) & (weights < math.inf) & (total > 0)
    weights = unless(~valid, weights, "probabilities must be finite, not negative and not all 0")
    if not replacement:
        # The winners of a race, whose times are exponential with these rates.
        speeds = weights / _exponential(weights)
        return _top_k(speeds, num_samples)[1]
    ends = tp.cumulative_sum(weights, axis=-1)
    points = _draw(tp.random.uniform, (*x.shape[:-1], num_samples), x)
    return bisect(ends / ends[..., -1:], points, right=True)


def _factories(name: str, draw: Function) -> None:
    """Adds the rows that take a size, and those that take a tensor to be like."""
    row(f"{name} {name}.generator")(lambda size, **options: draw(size, 0, 1, placed(options)))
    row(f"{name}_like {name}_like.generator")(
        lambda x, **options: draw(x.shape, 0, 1, placed(options, like=x))
    )


@row("randint.low randint.low_generator")
def _randint(low: int, high: int, size: Shape, **options: Any) -> Tensor:
    return _integers(size, low, high, placed(options, tp.int64))


@row("randint_like.low_dtype randint_like.low_generator_dtype random.from")
def _randint_like(x: Tensor, low: int, high: int | None, **options: Any) -> Tensor:
    return _integers(x.shape, low, high, placed(options, like=x))


_factories("rand", _uniform)
_factories("randn", _normal)
rows(
    {
        "randint randint.generator": lambda high, size, **options: _randint(
            0, high, size, **options
        ),
        "randint_like randint_like.generator random.to": lambda x, high, **options: _randint_like(
            x, 0, high, **options
        ),
        "random": lambda x, *, generator=None: _randint_like(x, 0, None),
        "uniform": lambda x, low=0.0, high=1.0, *, generator=None: _uniform(
            x.shape, low, high, placed({}, like=x)
        ),
        "normal_functional": lambda x, mean=0.0, std=1.0, *, generator=None: _normal(
            x.shape, mean, std, placed({}, like=x)
        ),
        "normal.float_float": lambda mean, std, size, **options: _normal(
            size, mean, std, placed(options)
        ),
        "bernoulli": lambda x, *, generator=None: _bernoulli(x, x),
    }
)
