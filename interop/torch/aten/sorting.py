"""Sorting, and selecting by rank."""

from __future__ import annotations

import math

import tensorplug as tp
from tensorplug import Tensor

from .checks import as_vector, axis_of, require
from .dtypes import FLOATS, REAL, REAL_NUMERIC, cast, check_dtype
from .searching import bisect
from .table import Function, row

_top_k = tp.op("top_k")

Pair = tuple[Tensor, Tensor]


@row("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False) -> Pair:
    check_dtype(x.dtype, REAL)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    order = tp.argsort(line, axis=axis, descending=descending)
    values = tp.take_along_axis(line, order, axis=axis)
    return (values, order) if x.ndim else (x, order[0])


row("sort.stable")(lambda x, *, stable, dim=-1, descending=False: _sort(x, dim, descending))


@row("topk")
def _topk(x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Pair:
    check_dtype(x.dtype, REAL_NUMERIC)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    require(0 <= k <= line.shape[axis], "selected index k out of range")
    if x.ndim == 0:
        return _sort(x)
    values, order = _top_k(x, k, axis=axis, mode="largest" if largest else "smallest")
    return values, order


def _ranked(x: Tensor, dim: int, keepdim: bool, rank_of: Function) -> Pair:
    """Selects from each line the element whose rank `rank_of(nans, length)` gives."""
    check_dtype(x.dtype, REAL_NUMERIC)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    if line.shape[axis] == 0:
        raise IndexError(f"expected reduction dim {dim} to have non-zero size")
    nans = tp.count_nonzero(tp.isnan(line), axis=axis, keepdims=True)
    rank = rank_of(nans, line.shape[axis])
    index = tp.take_along_axis(tp.argsort(line, axis=axis), rank, axis=axis)
    return _kept(tp.take_along_axis(line, index, axis=axis), index, axis, keepdim and x.ndim > 0)


def _kept(value: Tensor, index: Tensor, axis: int, keepdim: bool) -> Pair:
    return (value, index) if keepdim else (tp.squeeze(value, axis), tp.squeeze(index, axis))


@row("kthvalue")
def _kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> Pair:
    def rank_of(nans: Tensor, length: int) -> Tensor:
        require(1 <= k <= length, f"selected number k out of range for dimension {dim}")
        return tp.full_like(nans, k - 1)

    return _ranked(x, dim, keepdim, rank_of)


def _medians(name: str, rank_of: Function) -> None:
    def of_all(x: Tensor) -> Tensor:
        if x.size == 0:
            return cast(tp.full((), math.nan, dtype=tp.float32, device=x.device), x.dtype)
        return _ranked(tp.reshape(x, -1), 0, False, rank_of)[0]

    row(name)(of_all)
    row(f"{name}.dim")(lambda x, dim, keepdim=False: _ranked(x, dim, keepdim, rank_of))


_medians("median", lambda nans, length: tp.where(nans > 0, length - nans, (length - 1) // 2))
_medians("nanmedian", lambda nans, length: tp.maximum(length - nans - 1, 0) // 2)


@row("mode")
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> Pair:
    """The least of the most frequent values, and its last place."""
    axis = axis_of(dim, x.ndim)
    if as_vector(x).shape[axis] == 0:
        raise IndexError(f"expected reduction dim {dim} to have non-zero size")
    lines, order = _sort(tp.moveaxis(as_vector(x), axis, -1))
    keys = tp.where(tp.isnan(lines), math.inf, lines) if x.dtype in FLOATS else lines
    ends = bisect(keys, keys, right=True)
    counts = tp.where(tp.isnan(lines), 0, ends - bisect(keys, keys, right=False))
    last = tp.take_along_axis(ends - 1, tp.argmax(counts, axis=-1, keepdims=True))
    value, index = (
        tp.moveaxis(tp.take_along_axis(each, last), -1, axis) for each in (lines, order)
    )
    return _kept(value, index, axis, keepdim and x.ndim > 0)
