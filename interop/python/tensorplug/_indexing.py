"""Subscripts with integer arrays and boolean masks, by NumPy's rules.

The axes that arrays index are moved side by side, and the arrays are merged into one index
over them, so that reading is one `take_at` and writing one `assign_at`.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from tensorplug._conversion import asarray
from tensorplug._core import Tensor
from tensorplug._dtypes import BOOL, INT64, INTEGRAL
from tensorplug._operands import length_of
from tensorplug._ops import ops

# Up to this length, counting along an axis costs less than a few more ops.
_SHORT_AXIS = 4096


class _Index(NamedTuple):
    """An array of a key, and the axes of the sliced tensor that it indexes."""

    array: Tensor | None  # None for an integer, whose axis the slicing has cut to length 1.
    axes: range


class _Selection:
    """Splits x[key] into a view of x, and an index over `count` of its axes from `axis` on."""

    def __init__(self, x: Tensor, key: object) -> None:
        items = [_parse(item, x) for item in (key if isinstance(key, tuple) else (key,))]
        basic, indices = _split(items, x.shape)
        self.view = x[basic]
        axes = [axis for index in indices for axis in index.axes]

        # Arrays that stand apart in the key put their dimensions first.
        places = [place for place, item in enumerate(items) if isinstance(item, (Tensor, int))]
        self.axis = axes[0] if places[-1] - places[0] < len(places) else 0
        self.count = len(axes)
        self.index = _linear_index(self.view, indices)
        together = list(range(self.axis, self.axis + self.count))
        if together != axes:
            self.view = ops.moveaxis(self.view, axes, together)


def read(x: Tensor, key: object) -> Tensor:
    found = _Selection(x, key)
    if found.count == 1:
        return ops.take(found.view, found.index, axis=found.axis)
    return ops.take_at(found.view, found.index, found.axis, found.count)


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
    found = _Selection(x, key)
    rank = found.view.ndim - found.count + found.index.ndim
    while value.ndim > rank and value.shape[0] == 1:
        value = value[0]
    ops.assign_at(found.view, found.index, value, found.axis, found.count)


def _masks_leading_axes(key: object, x: Tensor) -> bool:
    if not isinstance(key, Tensor) or key.dtype is not BOOL:
        return False
    return None not in key.shape and key.shape == x.shape[: key.ndim]


def _parse(item: object, x: Tensor) -> object:
    """Leaves slices, None, Ellipsis and most integers as they are; makes tensors of the rest."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if type(item) is int and None not in x.shape:
        return item
    if isinstance(item, Tensor) and item.ndim > 0:
        array = item
    else:
        # The device may lack the integers of a NumPy array.
        given: Any = getattr(item, "dtype", None)
        is_short = getattr(given, "kind", None) in ("i", "u") and given.itemsize < 8
        try:
            array = asarray(item, dtype=INT64 if is_short else None, device=x.device)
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
    return int(isinstance(item, (slice, int)))


def _split(
    items: list[object], shape: tuple[int | None, ...]
) -> tuple[tuple[slice | None, ...], list[_Index]]:
    """Returns a key that leaves the arrays' axes whole, and the arrays."""
    rank, indexed = len(shape), sum(map(_width, items))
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
        elif isinstance(item, int):
            axis = start - basic.count(None)
            length = shape[axis] or 0
            if not -length <= item < length:
                raise IndexError(f"index {item} is out of range for axis {axis} of length {length}")
            basic.append(slice(item, item + 1 or None))
            indices.append(_Index(None, range(start, start + 1)))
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
    given = [(index.array, index.axes) for index in indices if index.array is not None]
    arrays = [_positions(view, x, axes) if x.dtype is BOOL else x for x, axes in given]
    if len(indices) == 1:
        return arrays[0]
    linear: Tensor | None = None
    for array, (original, axes) in zip(arrays, given, strict=True):
        size = prod(length_of(view, axis) for axis in axes)
        if original.dtype is not BOOL:
            array = _checked(array, view, axes.start)
        try:
            linear = array if linear is None else linear * size + array
        except ValueError as error:
            shapes = " and ".join(str(array.shape) for array in arrays)
            raise IndexError(f"index: arrays of shapes {shapes} do not broadcast") from error
    assert linear is not None
    return linear


def _checked(array: Tensor, view: Tensor, axis: int) -> Tensor:
    """Wraps negative indices and checks the bounds on the device, which names `axis`."""
    length = view.shape[axis]
    if length is None or length <= _SHORT_AXIS:
        return ops.take(ops.arange_like(view, axis)[(None,) * axis], array, axis=axis)[(0,) * axis]
    zero = asarray(False, device=view.device)
    zeros = ops.take(ops.broadcast_to(zero, (*[1] * axis, length)), array, axis=axis)
    return (ops.astype(array, INT64) + zeros[(0,) * axis]) % length


def _positions(view: Tensor, mask: Tensor, axes: range) -> Tensor:
    """Returns the flat positions where a mask is true, once its shape is checked."""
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
