"""General gathers and scatters, over `take`, `put` and `scatter_add`.

A negative index counts from the end, and one out of range is an IndexError. A scatter's `reduce`
says what becomes of values that meet in one place: with None the last replaces what was there, and
with "sum", "prod", "max" or "min" all are combined with it.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

_concat = tp.op("concat")
_put = tp.op("put")
_scatter_add = tp.op("scatter_add")
_COMBINE = {"prod": tp.multiply, "max": tp.maximum, "min": tp.minimum}


def on_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shapes a vector to broadcast along one axis of a tensor of that rank."""
    return tp.reshape(vector, (vector.size, *[1] * (rank - axis - 1)))


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """Returns the subscript that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def _from_the_start(index: Tensor, length: int) -> Tensor:
    """Checks indices into an axis of that length, and returns them with none negative."""
    return tp.take(tp.arange(length, device=index.device), index)


def scatter(
    x: Tensor, index: Tensor, values: Tensor, axis: int, reduce: str | None = None
) -> Tensor:
    """Returns `x` with `values` in the slices that `take(x, index, axis=axis)` would read."""
    if reduce == "sum" and x.dtype is tp.bool:
        reduce = "max"
    if reduce is None or reduce == "sum":
        return (_scatter_add if reduce else _put)(x, index, values, axis=axis)
    combine = _COMBINE[reduce]
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    values = tp.broadcast_to(values, (*before, *index.shape, *after))
    values = tp.moveaxis(tp.reshape(values, (*before, index.size, *after)), axis, 0)
    index = _from_the_start(tp.reshape(index, -1), x.shape[axis])

    # Sorting brings equal indices together. A scan over distances that double then leaves the
    # result of each run in its last value, which is the one that `put` keeps.
    order = tp.argsort(index)
    index, values = tp.take(index, order), tp.take(values, order, axis=0)
    distance = 1
    while distance < index.size:
        in_one_run = on_axis(index[distance:] == index[:-distance], 0, values.ndim)
        later = values[distance:]
        later = tp.where(in_one_run, combine(values[:-distance], later), later)
        values = _concat([values[:distance], later])
        distance *= 2
    values = combine(tp.take(x, index, axis=axis), tp.moveaxis(values, 0, axis))
    return _put(x, index, values, axis=axis)


def _check_fits(index: Tensor, x: Tensor, axis: int) -> None:
    lengths = enumerate(zip(index.shape, x.shape, strict=False))
    if index.ndim != x.ndim or any(n > limit and each != axis for each, (n, limit) in lengths):
        raise ValueError(
            f"indices of shape {index.shape} must have the rank of a tensor of shape {x.shape}, "
            f"and be no longer on any axis but {axis}"
        )


def gather_elements(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """Reads an element for each of `index`, which replaces its coordinate on one axis."""
    shape, limits = index.shape, x.shape
    if shape[:axis] != limits[:axis] or shape[axis + 1 :] != limits[axis + 1 :]:
        _check_fits(index, x, axis)
        x = x[tuple(slice(None if each == axis else n) for each, n in enumerate(shape))]
    return tp.take_along_axis(x, index, axis=axis)


def scatter_elements(
    x: Tensor, index: Tensor, values: Tensor, axis: int, reduce: str | None = None
) -> Tensor:
    """Returns `x` with `values` in the places that `gather_elements` would read."""
    _check_fits(index, x, axis)
    if x.size and x.size == x.shape[axis]:
        line = scatter(tp.reshape(x, -1), index, values, 0, reduce)
        return tp.reshape(line, x.shape)
    places = None
    for each, length in enumerate(x.shape):
        count = length if each == axis else index.shape[each]
        offsets = tp.arange(count, device=x.device) * prod(x.shape[each + 1 :])
        offsets = tp.take(offsets, index) if each == axis else on_axis(offsets, each, x.ndim)
        places = offsets if places is None else places + offsets
    assert places is not None
    return tp.reshape(scatter(tp.reshape(x, -1), places, values, 0, reduce), x.shape)


def scatter_at(
    x: Tensor, arrays: Sequence[Tensor | None], values: Tensor, reduce: str | None = None
) -> Tensor:
    """Returns `x` with `values` in the places that the subscript `arrays` would read.

    As in NumPy, an array holds integers or is a mask. None stands for a whole axis.
    """
    axes: list[int] = []
    given = [array for array in arrays if array is not None]
    rank = 0
    for array in arrays:
        width = array.ndim if array is not None and array.dtype is tp.bool else 1
        if array is not None:
            axes += range(rank, rank + width)
        rank += width
    if rank > x.ndim:
        raise IndexError(f"{rank} indices are too many for a tensor of rank {x.ndim}")
    lengths = [x.shape[axis] for axis in axes]
    if not given or any(array.dtype is tp.bool for array in given):
        places = tp.reshape(tp.arange(prod(lengths), device=x.device), lengths)[tuple(given)]
    elif len(given) == 1:
        places = given[0]
    else:
        places, *others = map(_from_the_start, given, lengths)
        for index, length in zip(others, lengths[1:], strict=True):
            places = places * length + index

    # The indexed axes become one: in their place if they are neighbours, and otherwise in front.
    first = axes[0] if axes and axes[-1] - axes[0] < len(axes) else 0
    together = list(range(first, first + len(axes)))
    moved = tp.moveaxis(x, axes, together)
    before, after = moved.shape[:first], moved.shape[first + len(axes) :]
    while values.ndim > len(before) + places.ndim + len(after) and values.shape[0] == 1:
        values = values[0]
    merged = tp.reshape(moved, (*before, prod(lengths), *after))
    merged = scatter(merged, places, values, first, reduce)
    return tp.moveaxis(tp.reshape(merged, moved.shape), together, axes)
