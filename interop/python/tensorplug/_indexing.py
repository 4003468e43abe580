"""Subscripts with integer arrays and boolean masks, by NumPy's rules.

The axes that arrays index are merged into one, and the arrays into one index along
it, so that reading is one `take` and writing one `put`.
"""

from __future__ import annotations

from math import prod
from typing import NamedTuple

from tensorplug._assembly import length_of
from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._dtypes import BOOL, INT64, INTEGRAL
from tensorplug._ops import ops


class _Index(NamedTuple):
    """An array of a key, and the axes of the sliced tensor that it indexes."""

    array: Tensor
    axes: range


class _Selection:
    """Splits x[key] into x[basic], a merge of axes, and an index along the merged one."""

    def __init__(self, x: Tensor, key: object) -> None:
        items = [_parse(item, x) for item in (key if isinstance(key, tuple) else (key,))]
        self.basic, indices = _split(items, x.ndim)
        view = x[self.basic]
        self._axes = [axis for index in indices for axis in index.axes]
        # Arrays that stand apart in the key put their dimensions first.
        places = [place for place, item in enumerate(items) if isinstance(item, Tensor)]
        self.axis = self._axes[0] if places[-1] - places[0] < len(places) else 0
        end = self.axis + len(self._axes)
        self._moved_axes = list(range(self.axis, end))

        self.index = _linear_index(view, indices)
        if self._moved_axes != self._axes:
            view = ops.moveaxis(view, self._axes, self._moved_axes)
        self._moved = view
        if len(self._axes) > 1:
            view = _merge(view, self.axis, end)
        self.merged = view

    def unmerge(self, merged: Tensor) -> Tensor:
        """Gives a tensor like `self.merged` the shape of x[basic]."""
        if len(self._axes) > 1:
            merged = ops.reshape_like(merged, self._moved)
        if self._moved_axes != self._axes:
            merged = ops.moveaxis(merged, self._moved_axes, self._axes)
        return merged


def read(x: Tensor, key: object) -> Tensor:
    selection = _Selection(x, key)
    return ops.take(selection.merged, selection.index, axis=selection.axis)


def write(x: Tensor, key: object, value: object) -> None:
    if not isinstance(value, Tensor):
        value = asarray(value, dtype=x.dtype, device=x.device)
    if value.dtype is not x.dtype:
        value = ops.astype(value, x.dtype)
    if value.ndim == 0 and _masks_leading_axes(key, x):
        # No shape depends on the mask's values, so a program need not stop for them.
        assert isinstance(key, Tensor)
        x[...] = ops.where(key[(..., *[None] * (x.ndim - key.ndim))], value, x)
        return
    selection = _Selection(x, key)
    rank = selection.merged.ndim - 1 + selection.index.ndim
    while value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    updated = ops.put(selection.merged, selection.index, value, axis=selection.axis)
    x[selection.basic] = selection.unmerge(updated)


def _masks_leading_axes(key: object, x: Tensor) -> bool:
    if not isinstance(key, Tensor) or key.dtype is not BOOL:
        return False
    return None not in key.shape and key.shape == x.shape[: key.ndim]


def _parse(item: object, x: Tensor) -> object:
    """Leaves slices, None and Ellipsis as they are, and makes a tensor of the rest."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if isinstance(item, Tensor) and item.ndim > 0:
        array = item
    else:
        try:
            array = asarray(item, device=x.device)
        except (TypeError, OverflowError) as error:
            raise IndexError(f"index: cannot index with this {type(item).__name__}") from error
    if array.dtype is BOOL or array.dtype in INTEGRAL:
        return array
    if isinstance(item, (list, tuple)) and array.size == 0:
        return ops.astype(array, INT64)
    raise IndexError(f"index: indices must be integers or booleans, got {array.dtype}")


def _width(item: object) -> int:
    """The number of axes that an item of a key stands for."""
    if isinstance(item, Tensor):
        return item.ndim if item.dtype is BOOL else 1
    return int(isinstance(item, slice))


def _split(items: list[object], rank: int) -> tuple[tuple[slice | None, ...], list[_Index]]:
    """Returns a key that leaves the arrays' axes whole, and the arrays."""
    indexed = sum(map(_width, items))
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("index: more than one Ellipsis")
    if indexed > rank:
        raise IndexError(f"index: {indexed} indices are too many for a tensor of rank {rank}")
    basic: list[slice | None] = []
    indices = []
    for item in items:
        start = len(basic)
        if item is None or isinstance(item, slice):
            basic.append(item)
        elif not isinstance(item, Tensor):
            basic += [slice(None)] * (rank - indexed)
        elif _width(item) == 0:  # A 0-d mask selects from a new axis.
            basic.append(None)
            indices.append(_Index(item[None], range(start, len(basic))))
        else:
            basic += [slice(None)] * _width(item)
            indices.append(_Index(item, range(start, len(basic))))
    return tuple(basic), indices


def _linear_index(view: Tensor, indices: list[_Index]) -> Tensor:
    """Returns the positions that the arrays select, counted over all their axes."""
    arrays = [
        _positions(view, index) if index.array.dtype is BOOL else index.array for index in indices
    ]
    if len(arrays) == 1:
        return arrays[0]
    linear: Tensor | None = None
    for array, index in zip(arrays, indices, strict=True):
        size = prod(length_of(view, axis) for axis in index.axes)
        if index.array.dtype is not BOOL:
            array = _checked(array, index.axes.start, ops.arange_like(view, index.axes.start))
        try:
            linear = array if linear is None else linear * size + array
        except ValueError as error:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise IndexError(f"index: arrays of shapes {shapes} do not broadcast") from error
    assert linear is not None
    return linear


def _checked(array: Tensor, axis: int, counting: Tensor) -> Tensor:
    """Wraps negative indices and checks the bounds on the device, which names `axis`."""
    return ops.take(counting[(None,) * axis], array, axis=axis)[(0,) * axis]


def _positions(view: Tensor, index: _Index) -> Tensor:
    """Returns the flat positions where a mask is true, once its shape is checked."""
    mask, axes = index
    shape = view.shape[axes.start : axes.stop]
    message = f"index: a mask of shape {mask.shape} does not match dimensions {shape}"
    if None in shape or None in mask.shape:
        # Only the components know the shapes, and `stack` has each compare them.
        others = [axis for axis in range(view.ndim) if axis not in axes]
        try:
            ops.stack([mask, ops.any(view, axis=others)])
        except ValueError as error:
            raise IndexError(message) from error
    elif any(dim not in (0, length) for dim, length in zip(mask.shape, shape, strict=True)):
        raise IndexError(message)
    return ops.flatnonzero(mask)


def _merge(x: Tensor, begin: int, end: int) -> Tensor:
    """Makes one axis of those from `begin` to `end`."""
    dims = x.shape[begin:end]
    shape = (*x.shape[:begin], None if None in dims else prod(dims), *x.shape[end:])
    if shape.count(None) > 1:
        raise ValueError("index: two dimensions differ between the components; unpack the tensor")
    return ops.reshape(x, [-1 if dim is None else dim for dim in shape])
