"""Reductions and scans."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch

import tensorplug as tp
from tensorplug import DType, Tensor
from tensorplug._frontend.indexing import along, on_axis

from .checks import as_vector, axes_of, axis_of, require
from .dtypes import (
    COMPLEX,
    EXACT,
    FLOATS,
    INEXACT,
    REAL,
    Number,
    cast,
    check_dtype,
    float_type,
    ours,
    widened,
)
from .table import Function, row, rows

_logsumexp_op = tp.op("logsumexp")

Dims = int | Sequence[int] | None
_concat = tp.op("concat")


def reduced_axes(x: Tensor, dim: Dims) -> list[int]:
    """To most of PyTorch's reductions, an empty list means all axes."""
    return axes_of(dim, x.ndim) if dim or dim == 0 else list(range(x.ndim))


def _accumulated(x: Tensor, dtype: torch.dtype | None) -> DType:
    return ours(dtype, tp.int64 if x.dtype in EXACT else x.dtype)


def _total(op: Function, of_bools: Function) -> Function:
    def run(
        x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
    ) -> Tensor:
        target, axes = _accumulated(x, dtype), reduced_axes(x, dim)
        if target is tp.bool:
            return of_bools(x, axis=axes, keepdims=keepdim)
        x = x if dtype is None else cast(x, target)
        return op(x, axis=axes, dtype=target, keepdims=keepdim)

    return run


_sum = row("sum sum.dim_IntList")(_total(tp.sum, tp.any))
row("prod prod.dim_int")(_total(tp.prod, tp.all))


@row("nansum")
def _nansum(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    x = tp.where(tp.isnan(x), 0, x) if x.dtype in INEXACT else x
    return _sum(x, dim, keepdim, dtype=dtype)


@row("mean mean.dim")
def _mean(
    x: Tensor, dim: Dims = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    x = x if dtype is None else cast(x, ours(dtype))
    require(x.dtype in INEXACT, "mean needs a floating point or complex dtype")
    return tp.mean(x, axis=reduced_axes(x, dim), keepdims=keepdim)


def _wide_variance(x: Tensor, dim: Dims, correction: Number, keepdim: bool) -> Tensor:
    require(x.dtype in INEXACT, "std and var only support floating point and complex dtypes")
    if x.dtype in COMPLEX:
        real, imag = (_wide_variance(f(x), dim, correction, keepdim) for f in (tp.real, tp.imag))
        return real + imag
    axes, correction = reduced_axes(x, dim), 1 if correction is None else correction
    count = math.prod(x.shape[axis] for axis in axes)
    if 0 <= correction < count:
        return tp.var(widened(x), axis=axes, correction=correction, keepdims=keepdim)
    return tp.var(widened(x), axis=axes, keepdims=keepdim) * count / max(count - correction, 0)


def _spread(root: bool, with_mean: bool) -> Function:
    def run(
        x: Tensor, dim: Dims = None, *, correction: Number = None, keepdim: bool = False
    ) -> Tensor | tuple[Tensor, Tensor]:
        variance = _wide_variance(x, dim, correction, keepdim)
        spread = tp.sqrt(variance) if root else variance
        spread = spread if x.dtype in COMPLEX else cast(spread, x.dtype)
        return (spread, _mean(x, dim, keepdim)) if with_mean else spread

    return run


def _extreme(op: Function) -> Function:
    def run(x: Tensor, dim: Dims = (), keepdim: bool = False) -> Tensor:
        check_dtype(x.dtype, REAL)
        return op(x, axis=reduced_axes(x, dim), keepdims=keepdim)

    return run


def _place_of(op: Function) -> Function:
    def run(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
        check_dtype(x.dtype, REAL)
        axis = None if dim is None else axis_of(dim, x.ndim)
        return op(x, axis=axis if x.ndim else None, keepdims=keepdim)

    return run


_amax, _amin = _extreme(tp.max), _extreme(tp.min)
_argmax, _argmin = _place_of(tp.argmax), _place_of(tp.argmin)


def _truth(op: Function) -> Function:
    def run(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
        truth = op(x, axis=None if dim is None else axes_of(dim, x.ndim), keepdims=keepdim)
        return cast(truth, tp.uint8 if x.dtype is tp.uint8 else tp.bool)

    return run


@row("logsumexp")
def _logsumexp(x: Tensor, dim: Dims, keepdim: bool = False) -> Tensor:
    if x.dtype in COMPLEX:
        return NotImplemented
    x = cast(x, float_type(x))
    return _logsumexp_op(x, axis=reduced_axes(x, dim), keepdims=keepdim)


def p_norm(x: Tensor, order: float, axes: Sequence[int], keepdim: bool = False) -> Tensor:
    sizes = abs(x) if order != 2 or x.dtype in COMPLEX else x
    if math.isinf(order) and x.size:
        return (tp.max if order > 0 else tp.min)(sizes, axis=axes, keepdims=keepdim)
    if order in (0, 1) or math.isinf(order):
        terms = sizes if order else cast(sizes != 0, sizes.dtype)
        return tp.sum(terms, axis=axes, keepdims=keepdim)
    if order == 2:
        return tp.sqrt(tp.sum(sizes * sizes, axis=axes, keepdims=keepdim))
    return tp.sum(sizes**order, axis=axes, keepdims=keepdim) ** (1 / order)


@row("linalg_vector_norm")
def _vector_norm(
    x: Tensor,
    ord: Number = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    target, axes = ours(dtype, x.dtype), reduced_axes(x, dim)
    require(x.dtype in INEXACT, "a norm needs a floating point or complex tensor")
    if (target in COMPLEX) != (x.dtype in COMPLEX) or tp.result_type(x.dtype, target) is not target:
        raise RuntimeError(f"a norm of {x.dtype} cannot be computed in {target}")
    if (ord < 0 or ord == math.inf) and any(x.shape[axis] == 0 for axis in axes):
        raise RuntimeError(f"cannot compute the {ord} norm over an empty dimension")
    norm = p_norm(widened(cast(x, target)), ord, axes, keepdim)
    return norm if target in COMPLEX else cast(norm, target)


@row("norm.Scalar norm.ScalarOpt_dim norm.ScalarOpt_dtype norm.ScalarOpt_dim_dtype")
def _norm(
    x: Tensor,
    p: Number = 2,
    dim: Dims = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    if x.size == 0:
        return NotImplemented
    return _vector_norm(cast(x, ours(dtype, x.dtype)), 2 if p is None else p, dim, keepdim)


def _cumulative(op: Function) -> Function:
    def run(x: Tensor, dim: int, *, dtype: torch.dtype | None = None) -> Tensor:
        target = _accumulated(x, dtype)
        line = as_vector(cast(x, target))
        return tp.reshape(op(line, axis=axis_of(dim, x.ndim), dtype=target), x.shape)

    return run


def _scan(combine: Function, parts: Sequence[Tensor], axis: int) -> Sequence[Tensor]:
    """Runs `combine(earlier, later)` along an axis, over distances that double."""
    distance = 1
    while distance < parts[0].shape[axis]:
        head, earlier, later = (
            [part[along(axis, key)] for part in parts]
            for key in (slice(distance), slice(-distance), slice(distance, None))
        )
        pairs = zip(head, combine(earlier, later), strict=True)
        parts = [_concat(pair, axis=axis) for pair in pairs]
        distance *= 2
    return parts


def _running_extreme(wins: Function) -> Function:
    def combine(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        newer = wins(later[0], earlier[0]) | tp.isnan(later[0])
        return [tp.where(newer, b, a) for a, b in zip(earlier, later, strict=True)]

    def run(x: Tensor, dim: int) -> tuple[Tensor, ...]:
        check_dtype(x.dtype, REAL)
        axis, line = axis_of(dim, x.ndim), as_vector(x)
        index = on_axis(tp.arange(line.shape[axis], device=x.device), axis, line.ndim)
        index = tp.broadcast_to(index, line.shape)
        return tuple(tp.reshape(part, x.shape) for part in _scan(combine, [line, index], axis))

    return run


@row("logcumsumexp _logcumsumexp")
def _logcumsumexp(x: Tensor, dim: int) -> Tensor:
    if x.dtype in COMPLEX:
        return NotImplemented
    check_dtype(x.dtype, FLOATS)
    line = as_vector(widened(x))
    (sums,) = _scan(lambda a, b: [tp.logaddexp(*a, *b)], [line], axis_of(dim, x.ndim))
    return cast(tp.reshape(sums, x.shape), x.dtype)


@row("trace")
def _trace(x: Tensor) -> Tensor:
    require(x.ndim == 2, "trace expects a matrix")
    return _sum(tp.linalg.diagonal(x))


rows(
    {
        "var.correction": _spread(root=False, with_mean=False),
        "std.correction": _spread(root=True, with_mean=False),
        "var_mean.correction": _spread(root=False, with_mean=True),
        "std_mean.correction": _spread(root=True, with_mean=True),
        "amax max": _amax,
        "amin min": _amin,
        "argmax": _argmax,
        "argmin": _argmin,
        "max.dim": lambda x, dim, keepdim=False: (_amax(x, dim, keepdim), _argmax(x, dim, keepdim)),
        "min.dim": lambda x, dim, keepdim=False: (_amin(x, dim, keepdim), _argmin(x, dim, keepdim)),
        "aminmax": lambda x, *, dim=None, keepdim=False: (
            _amin(x, dim, keepdim),
            _amax(x, dim, keepdim),
        ),
        "any any.dim any.dims _is_any_true": _truth(tp.any),
        "all all.dim all.dims _is_all_true": _truth(tp.all),
        "count_nonzero count_nonzero.dim_IntList": lambda x, dim=None: tp.count_nonzero(
            x, axis=reduced_axes(x, dim)
        ),
        "cumsum": _cumulative(tp.cumulative_sum),
        "cumprod": _cumulative(tp.cumulative_prod),
        "cummax": _running_extreme(tp.greater_equal),
        "cummin": _running_extreme(tp.less_equal),
    }
)
