"""Subscripts with tensors, gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import (
    gather_elements,
    on_axis,
    scatter,
    scatter_at,
    scatter_elements,
)

from .checks import IndexOutOfRange, as_vector, axis_of, check_shape, code_of, require
from .dtypes import EXACT, REAL, Number, Operand, cast, check_dtype, fitted, same_dtype, widened
from .factories import zeros_beside
from .logic import as_mask
from .table import row, rows

_flatnonzero = tp.op("flatnonzero")
_NEGATIVE = code_of("index out of range: it must not be negative")
_REDUCTIONS = {"sum": "sum", "prod": "prod", "mean": "sum", "amax": "max", "amin": "min"}


def check_index(index: Tensor) -> None:
    if index.dtype is not tp.int64 and index.dtype is not tp.int32:
        raise RuntimeError(f"expected indices of dtype int32 or int64, but got {index.dtype}")


def without_negatives(use: Callable[[Tensor], Tensor], index: Tensor, length: int) -> Tensor:
    """Calls `use(index)`, and makes a negative index an error, as most of PyTorch's ops do."""
    check_index(index)
    try:
        return use(tp.where(index < 0, max(length, _NEGATIVE), index))
    except IndexError:
        raise IndexOutOfRange(f"index out of range: each must be from 0 to {length - 1}") from None


def _arrays(x: Tensor, indices: Sequence[Tensor | None]) -> list[Tensor | None]:
    arrays = []
    for index in indices:
        if index is not None:
            if index.dtype not in (tp.int64, tp.int32, tp.bool, tp.uint8):
                raise IndexError("tensors used as indices must be long, int, byte or bool tensors")
            index = (index != 0 if index.dtype is tp.uint8 else index).to_device(x.device)
        arrays.append(index)
    if all(array is None for array in arrays):
        raise IndexError("at least one index must be provided")
    return arrays


@row("index.Tensor _unsafe_index.Tensor")
def _index(x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    *others, last = arrays = _arrays(x, indices)
    if last is not None and last.dtype is not tp.bool and all(each is None for each in others):
        return tp.take(x, last, axis=len(others))
    return x[tuple(slice(None) if array is None else array for array in arrays)]


@row("index_put _unsafe_index_put _index_put_impl")
def _index_put(
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    unsafe: bool = False,
) -> Tensor:
    same_dtype(x, values)
    arrays = _arrays(x, indices)
    mask, axis = arrays[-1], len(arrays) - 1
    if (
        values.ndim == 0
        and mask is not None
        and mask.dtype is tp.bool
        and all(array is None for array in arrays[:-1])
        and mask.shape == x.shape[axis : axis + mask.ndim]
    ):
        # No shape depends on the mask's values, so a program need not stop for them.
        mask = mask[(..., *[None] * (x.ndim - axis - mask.ndim))]
        return tp.where(mask, x + values if accumulate else values, x)
    return scatter_at(x, arrays, values.to_device(x.device), "sum" if accumulate else None)


def _check_vector(index: Tensor) -> None:
    if index.ndim > 1:
        raise IndexOutOfRange(f"the index must be a vector, but has shape {list(index.shape)}")


@row("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    _check_vector(index)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    result = without_negatives(
        lambda i: tp.take(line, i, axis=axis), as_vector(index), line.shape[axis]
    )
    return result if x.ndim else tp.reshape(result, ())


@row("gather")
def _gather(x: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False) -> Tensor:
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    if index.size == 0:
        return zeros_beside(x, index.shape)
    result = without_negatives(
        lambda i: gather_elements(line, i, axis), as_vector(index), line.shape[axis]
    )
    return result if index.ndim else result[0]


Scatter = Callable[[Tensor, Tensor, Tensor, int, str | None], Tensor]


def _reducing(
    how: Scatter,
    x: Tensor,
    axis: int,
    index: Tensor,
    values: Tensor,
    reduce: str | None,
    include_self: bool = True,
) -> Tensor:
    """Scatters with one of PyTorch's reductions, or with none."""
    require(reduce is None or reduce in _REDUCTIONS, f"unknown reduction {reduce!r}")
    if reduce in ("amax", "amin"):
        check_dtype(x.dtype, REAL)

    def run(index: Tensor) -> Tensor:
        if reduce is None:
            return how(as_vector(x), index, values, axis, None)
        start, terms = widened(as_vector(x)), widened(values)
        if not include_self:
            neutral = terms if reduce in ("amax", "amin") else tp.full_like(terms, reduce == "prod")
            start = how(start, index, neutral, axis, None)
        result = how(start, index, terms, axis, _REDUCTIONS[reduce])
        if reduce == "mean":
            counts = tp.full_like(start, int(include_self), dtype=tp.int64)
            counts = how(counts, index, tp.ones_like(terms, dtype=tp.int64), axis, "sum")
            counts = tp.maximum(counts, 1)
            result = result // counts if x.dtype in EXACT else result / cast(counts, result.dtype)
        return cast(result, x.dtype)

    return tp.reshape(without_negatives(run, as_vector(index), as_vector(x).shape[axis]), x.shape)


@row("scatter_reduce.two")
def _scatter_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    src: Operand,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Tensor:
    axis, shape = axis_of(dim, x.ndim), as_vector(index).shape
    if type(src) is Tensor:
        same_dtype(x, src)
    if index.size == 0:
        return x
    if type(src) is Tensor:
        values = as_vector(src)
        require(values.ndim == len(shape), "index and src must have the same number of dimensions")
        values = values[tuple(map(slice, shape))].to_device(x.device)
        require(values.shape == shape, "index must be no larger than src in any dimension")
    else:
        value = tp.asarray(fitted(src, x.dtype), dtype=x.dtype, device=x.device)
        values = tp.broadcast_to(value, shape)
    return _reducing(scatter_elements, x, axis, index, values, reduce, include_self)


@row("scatter.reduce scatter.value_reduce")
def _scatter_combining(x: Tensor, dim: int, index: Tensor, src: Operand, *, reduce: str) -> Tensor:
    require(reduce in ("add", "multiply"), "reduce must be either add or multiply")
    return _scatter_reduce(x, dim, index, src, "sum" if reduce == "add" else "prod")


@row("index_reduce")
def _index_reduce(
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> Tensor:
    _check_vector(index)
    same_dtype(x, source)
    axis, shape = axis_of(dim, x.ndim), as_vector(x).shape
    values = as_vector(source).to_device(x.device)
    check_shape(values, (*shape[:axis], index.size, *shape[axis + 1 :]), "source")
    return _reducing(scatter, x, axis, index, values, reduce, include_self)


@row("index_add")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
    source = source if alpha == 1 else source * fitted(alpha, source.dtype)
    return _index_reduce(x, dim, index, source, "sum")


@row("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(x: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    _check_vector(index)
    check_index(index)
    axis, line = axis_of(dim, x.ndim), as_vector(x)
    chosen = tp.zeros(line.shape[axis], dtype=tp.bool, device=x.device)
    chosen = scatter(chosen, index, tp.ones_like(index, dtype=tp.bool), 0)
    filled = tp.where(on_axis(chosen, axis, line.ndim), fitted(value, x.dtype), line)
    return tp.reshape(filled, x.shape)


@row("take")
def _take(x: Tensor, index: Tensor) -> Tensor:
    check_index(index)
    return tp.take(tp.reshape(x, -1), index)


@row("put")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    check_index(index)
    same_dtype(x, source)
    if index.size != source.size:
        raise IndexError(f"put: got {index.size} indices for {source.size} values")
    flat, index, source = (tp.reshape(each, -1) for each in (x, index, source))
    return tp.reshape(scatter(flat, index, source, 0, "sum" if accumulate else None), x.shape)


@row("masked_select")
def _masked_select(x: Tensor, mask: Tensor) -> Tensor:
    x, mask = tp.broadcast_arrays(x, as_mask(mask))
    return tp.take(tp.reshape(x, -1), _flatnonzero(mask))


@row("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    same_dtype(x, source)
    x, mask = tp.broadcast_arrays(x, as_mask(mask))
    flat = tp.reshape(mask, -1)
    # A first value stands for the places that keep theirs.
    values = tp.concat([zeros_beside(x, (1,)), tp.reshape(source, -1)])
    try:
        chosen = tp.take(values, tp.where(flat, tp.cumulative_sum(flat, dtype=tp.int64), 0))
    except IndexError:
        raise RuntimeError("the source has fewer elements than the mask has true ones") from None
    return tp.where(mask, tp.reshape(chosen, x.shape), x)


@row("masked_scatter_backward")
def _masked_scatter_backward(grad: Tensor, mask: Tensor, sizes: Sequence[int]) -> Tensor:
    grad, mask = (tp.reshape(each, -1) for each in tp.broadcast_arrays(grad, mask))
    zeros = tp.reshape(zeros_beside(grad, sizes), -1)
    zeros = tp.concat([zeros_beside(grad, (1,)), zeros])
    places = tp.where(mask, tp.cumulative_sum(mask, dtype=tp.int64), 0)
    return tp.reshape(scatter(zeros, places, grad, 0)[1:], sizes)


@row("nonzero")
def _nonzero(x: Tensor) -> Tensor:
    if x.ndim == 0:
        return tp.nonzero(x[None])[0][:, None][:, :0]
    return tp.stack(tp.nonzero(x), axis=1)


rows(
    {
        "scatter.src scatter.value": lambda x, dim, index, src: _scatter_reduce(
            x, dim, index, src, None
        ),
        "scatter_add": lambda x, dim, index, src: _scatter_reduce(x, dim, index, src, "sum"),
        "index_copy": lambda x, dim, index, source: _index_reduce(x, dim, index, source, None),
    }
)
