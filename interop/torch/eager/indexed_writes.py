"""In-place ops that write only the elements that indices or a mask select.

Their rows give a whole new tensor. That is quicker only for a small one, so for a large one, such
as a key-value cache, the selected elements alone are read and written.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import on_axis

from .. import _schemas, _storage
from .._aten import TABLE
from .._aten.checks import axis_of, check_shape, require
from .._aten.dtypes import Operand, fitted, same_dtype
from .._aten.indexing import check_index
from .._aten.table import Function
from .._errors import translating
from . import dispatch

_SMALL_BYTES = 1 << 16
# Combining takes several passes over the selected elements, so they must be at most one in so many.
_SPARSENESS = 8
_UNUSUAL = "a case for the row"

Key = Sequence[Tensor | None]  # An index for each of the first axes, or None for all of one.


def _subscript(key: Key) -> tuple[Tensor | slice, ...]:
    return tuple(slice(None) if index is None else index for index in key)


def _combine(x: Tensor, key: Key, update: Callable[[Tensor, int, Tensor], Tensor]) -> None:
    """Applies `update(part, axis, slots)` to a copy of the selected slices, and writes them back.

    `part` has the slices along `axis`, and `slots` gives each index its place there. Equal indices
    get the same place, so that `update` combines their values.
    """
    given = {axis: index for axis, index in enumerate(key) if index is not None}
    places: Any = 0
    count = 1
    for axis, index in given.items():
        check_index(index)
        places = places * x.shape[axis] + tp.astype(index, tp.int64) % x.shape[axis]
        count *= x.shape[axis]
    require(0 < places.size * _SPARSENESS <= count, _UNUSUAL)
    old = x[_subscript(key)]
    # Only the entries that are written are read, so the table needs no filling.
    table = tp.empty(count, dtype=tp.int64, device=x.device)
    line = tp.reshape(places, -1)
    table[line] = tp.arange(line.size, device=x.device)
    slots = tp.take(table, places)
    axis = min(given) if max(given) - min(given) < len(given) else 0
    part = tp.reshape(old, (*old.shape[:axis], line.size, *old.shape[axis + places.ndim :]))
    x[_subscript(key)] = tp.take(update(part, axis, slots), slots, axis=axis)


def _not_negative(index: Tensor, length: int) -> Tensor:
    """Where a negative index is an error, it becomes one that is out of range."""
    check_index(index)
    return tp.where(index < 0, length, index)


def _index_put(
    row: Function, x: Tensor, key: Key, values: Tensor, accumulate: bool = False, *unsafe: bool
) -> None:
    same_dtype(x, values)
    given = [index for index in key if index is not None]
    require(given and len(key) <= x.ndim, _UNUSUAL)
    if accumulate:
        _combine(x, key, lambda part, axis, slots: row(part, [*[None] * axis, slots], values, True))
        return
    for index in given:
        if index.dtype is not tp.bool or values.ndim == 0:  # The row needs no count of a mask.
            check_index(index)
    x[_subscript(key)] = values


def _put(row: Function, x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> None:
    line = tp.reshape(x, -1, copy=False)
    _combine(line, [index], lambda part, _, slots: row(part, slots, source, accumulate))


def _index_copy(row: Function, x: Tensor, dim: int, index: Tensor, source: Tensor) -> None:
    axis = axis_of(dim, x.ndim)
    same_dtype(x, source)
    require(index.ndim == 1, _UNUSUAL)
    check_shape(source, (*x.shape[:axis], index.size, *x.shape[axis + 1 :]), "source")
    x[_subscript([*[None] * axis, _not_negative(index, x.shape[axis])])] = source


def _index_fill(row: Function, x: Tensor, dim: int, index: Tensor, value: Operand) -> None:
    check_index(index)
    require(index.ndim <= 1, _UNUSUAL)
    x[_subscript([*[None] * axis_of(dim, x.ndim), tp.reshape(index, -1)])] = fitted(value, x.dtype)


def _index_reduce(
    row: Function, x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any
) -> None:
    axis = axis_of(dim, x.ndim)
    key = [*[None] * axis, _not_negative(index, x.shape[axis])]
    _combine(x, key, lambda part, _, slots: row(part, axis, slots, *args, **kwargs))


def _scatter(
    row: Function, x: Tensor, dim: int, index: Tensor, src: Operand, *args: Any, **kwargs: Any
) -> None:
    axis = axis_of(dim, x.ndim)
    require(index.ndim == x.ndim, _UNUSUAL)
    key = [
        on_axis(tp.arange(length, device=x.device), each, x.ndim)
        for each, length in enumerate(index.shape)
    ]
    key[axis] = _not_negative(index, x.shape[axis])
    if type(src) is Tensor:
        src = src[tuple(map(slice, index.shape))]
        check_shape(src, index.shape, "src")
        src = tp.reshape(src, -1)
    _combine(
        x, key, lambda part, _, slots: row(part, 0, tp.reshape(slots, -1), src, *args, **kwargs)
    )


def _kernel(op: _schemas.Op, write: Function | None) -> Callable[..., Any]:
    """`write` takes the row and its arguments. If it raises, it has written nothing."""
    rewrite_all = dispatch.kernel_for(op)
    form = _schemas.functional_form(op)
    row, compute = TABLE[form], dispatch.kernel_for(form)

    @translating
    def rewrite_once_it_is_right(t: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        result = _storage.read(compute(t, *args, **kwargs))
        # A device may report a bad index only when the result is read, and `t` must survive that.
        result[(0,) * result.ndim].item()
        _storage.store(t, result, is_new=True)
        return t

    def kernel(t: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if t.is_cpu or not t.numel():
            return rewrite_all(t, *args, **kwargs)
        # Writing the whole tensor back could undo another thread's write, hence the lock.
        with _storage.lock_of(_storage.locate(t)[0]):
            if write is not None and t.nbytes >= _SMALL_BYTES:
                # The row takes any other case, or words the error as PyTorch does.
                with contextlib.suppress(IndexError, RuntimeError, TypeError, ValueError):
                    dispatch.device_of(op, (t, *args), kwargs)
                    _storage.check_writable(t)
                    if (x := _storage.view_of(t)) is not None:
                        write(row, x, *_operands(args, x.device), **kwargs)
                        return t
            return (rewrite_once_it_is_right if write else rewrite_all)(t, *args, **kwargs)

    return kernel


def _operands(args: tuple[Any, ...], device: tp.Device) -> Any:
    def read(t: torch.Tensor) -> Tensor:
        return _storage.import_cpu(t).to_device(device) if t.is_cpu else _storage.read(t)

    return _schemas.mapped(torch.Tensor, read, args)


_WRITES: dict[str, Function | None] = {
    "index_put_ _index_put_impl_": _index_put,
    "put_": _put,
    "index_copy_": _index_copy,
    "index_fill_.int_Scalar index_fill_.int_Tensor": _index_fill,
    "index_add_ index_reduce_": _index_reduce,
    "scatter_.src scatter_.value scatter_.reduce scatter_.value_reduce": _scatter,
    "scatter_add_ scatter_reduce_.two": _scatter,
    # Their masks are broadcast to the whole tensor.
    "masked_fill_.Scalar masked_fill_.Tensor masked_scatter_": None,
}
# By the name of the overload.
KERNELS = {
    name: _kernel(_schemas.find(f"aten::{name}"), write)
    for names, write in _WRITES.items()
    for name in names.split()
}
