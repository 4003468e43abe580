"""Sorting, selecting by rank, searching and counting."""

from __future__ import annotations

import math

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import scatter

from .checks import as_vector, axis_of, check_shape, require, unless
from .dtypes import (
    FLOATS,
    HALVES,
    INTEGERS,
    REAL,
    REAL_NUMERIC,
    Operand,
    as_tensors,
    cast,
    check_dtype,
    is_int64,
    result_type,
)
from .table import Function, row, rows
from .views import zeros_beside

_top_k = tp.op("top_k")

Pair = tuple[Tensor, Tensor]


@row("sort")
def _sort(x: Tensor, dim: int = -1, descending: bool = False) -> Pair:
    check_dtype(x.dtype, REAL)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    order = tp.argsort(line, axis=axis, descending=descending)
    values = tp.take_along_axis(line, order, axis=axis)
    return (values, order) if x.ndim else (x, order[0])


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


def bisect(lines: Tensor, values: Tensor, right: bool) -> Tensor:
    """A binary search of each line for its own values."""
    length = lines.shape[-1]
    found = tp.zeros_like(values, dtype=tp.int64)
    for power in reversed(range(length.bit_length())):
        further = tp.minimum(found + 2**power, length)
        probe = tp.take_along_axis(lines, further - 1, axis=-1)
        found = tp.where(probe > values if right else probe >= values, found, further)
    return found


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


@row("searchsorted.Tensor searchsorted.Scalar")
def _searchsorted(
    sorted_sequence: Tensor,
    x: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    require(side in (None, "left", "right"), "side can only be 'left' or 'right'")
    require(not (right and side == "left"), "side and right can't be set to opposites")
    require(sorted_sequence.ndim, "the boundaries must have at least one dimension")
    right, dtype = right or side == "right", result_type(sorted_sequence, x)
    check_dtype(dtype, REAL_NUMERIC)
    lines, values = as_tensors(dtype, sorted_sequence, x)
    values = values.to_device(lines.device)
    if sorter is not None:
        check_shape(sorter, lines.shape, "sorter")
        require(is_int64(sorter), "sorter must have dtype int64")
        sorter = unless((sorter < 0) | (sorter >= lines.shape[-1]), sorter, "sorter out of range")
        lines = tp.take_along_axis(lines, sorter, axis=-1)
    if lines.ndim == 1:
        found = tp.searchsorted(lines, values, side="right" if right else "left")
    else:
        require(lines.shape[:-1] == values.shape[:-1], "the leading dimensions must match")
        found = bisect(lines, values, right)
    return cast(found, tp.int32 if out_int32 else tp.int64)


@row("bucketize.Tensor bucketize.Scalar")
def _bucketize(
    x: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    require(boundaries.ndim == 1, "the boundaries must be a vector")
    return _searchsorted(boundaries, x, out_int32=out_int32, right=right)


@row("isin.Tensor_Tensor isin.Tensor_Scalar isin.Scalar_Tensor")
def _isin(
    elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False
) -> Tensor:
    dtype = result_type(elements, test_elements)
    check_dtype(dtype, REAL_NUMERIC)
    elements, test_elements = as_tensors(dtype, elements, test_elements)
    if test_elements.size == 1:  # As in `generate`, which looks for its last token at each step.
        return (tp.not_equal if invert else tp.equal)(elements, tp.reshape(test_elements, ()))
    return tp.isin(elements, test_elements, invert=invert)


@row("_unique2")
def _unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    check_dtype(x.dtype, REAL)
    values, _, inverse, counts = tp.unique_all(x)
    return (
        values,
        inverse if return_inverse else counts[:0],
        counts if return_counts else counts[:0],
    )


@row("unique_consecutive")
def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if dim is not None or x.size == 0:
        return NotImplemented
    flat = tp.reshape(x, -1)
    begins = tp.concat([tp.ones_like(flat[:1], dtype=tp.bool), flat[1:] != flat[:-1]])
    (starts,) = tp.nonzero(begins)
    inverse = tp.reshape(tp.cumulative_sum(begins) - 1, x.shape) if return_inverse else starts[:0]
    counts = tp.diff(starts, append=flat.size) if return_counts else starts[:0]
    return tp.take(flat, starts), inverse, counts


@row("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(x.ndim == 1 and x.dtype in INTEGERS, "bincount needs a vector of integers")
    require(minlength >= 0, "minlength must not be negative")
    check_shape(weights, x.shape, "weights")
    if weights is None or x.size == 0:
        weights = tp.ones_like(x, dtype=tp.int64)
    elif weights.dtype is not tp.float32:
        weights = cast(weights, tp.float64)
    if x.size:
        require(tp.min(x).item() >= 0, "bincount needs integers that are not negative")
        minlength = max(minlength, tp.max(x).item() + 1)
    return scatter(zeros_beside(weights, (minlength,)), x, weights, 0, "sum")


@row("histc")
def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    # Unlike PyTorch's CPU, its GPUs count integers too, which mixtures of experts rely on.
    if min == max or x.dtype in HALVES:
        return NotImplemented
    check_dtype(x.dtype, REAL_NUMERIC)
    require(bins > 0, "bins must be positive")
    require(-math.inf < min < max < math.inf, "the range must be finite, and max greater than min")
    values = tp.reshape(x if x.dtype in FLOATS else cast(x, tp.float32), -1)
    inside = (values >= min) & (values <= max)
    places = cast(tp.where(inside, (values - min) * bins / (max - min), 0), tp.int64)
    zeros = zeros_beside(places, (bins,))
    counts = scatter(zeros, tp.minimum(places, bins - 1), cast(inside, tp.int64), 0, "sum")
    return cast(counts, x.dtype)


rows(
    {
        "sort.stable": lambda x, *, stable, dim=-1, descending=False: _sort(x, dim, descending),
        "_unique": lambda x, sorted=True, return_inverse=False: _unique(x, True, return_inverse)[
            :2
        ],
    }
)
