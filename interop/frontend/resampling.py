"""Interpolation, an axis at a time, and sampling at a grid of points.

Element i of an axis lies at the coordinate i. Libraries differ in how they map the result's
elements to coordinates, so that is left to the caller.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import tensorplug as tp
from tensorplug import Tensor

_scatter_add = tp.op("scatter_add")


class Taps(NamedTuple):
    """For each element of a result, the input's elements that it sums. Each of those is a tap.

    The tensors are shaped (taps, results).
    """

    index: Tensor  # type: ignore[assignment]  # It hides a method of tuples.
    weight: Tensor | None = None  # None if all weights are 1. `resample` then reads only one tap.
    used: Tensor | None = None  # None if all taps count. One that does not is left out, even a NaN.


def _weighted(x: Tensor, axis: int, taps: Taps) -> Tensor:
    assert taps.weight is not None
    key = (..., *[None] * (x.ndim - axis - 2))
    terms = x * taps.weight[key]
    return terms if taps.used is None else tp.where(taps.used[key], terms, 0)


def resample(x: Tensor, axis: int, taps: Taps) -> Tensor:
    if taps.weight is None:
        return tp.take(x, taps.index[0], axis=axis)
    return tp.sum(_weighted(tp.take(x, taps.index, axis=axis), axis, taps), axis=axis)


def resample_transposed(grad: Tensor, axis: int, taps: Taps, length: int) -> Tensor:
    """The gradient of `resample`, for an axis that had this length."""
    shape = (*grad.shape[:axis], length, *grad.shape[axis + 1 :])
    terms = tp.expand_dims(grad, axis)
    terms = terms if taps.weight is None else _weighted(terms, axis, taps)
    zeros = tp.zeros(shape, dtype=grad.dtype, device=grad.device)
    return _scatter_add(zeros, taps.index, terms, axis=axis)


def triangle(distance: Tensor) -> Tensor:
    """The weight of linear interpolation."""
    return tp.maximum(1 - abs(distance), 0)


def cubic(distance: Tensor, a: float = -0.75) -> Tensor:
    """The weight of Keys' cubic convolution."""
    d = abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return tp.where(d <= 1, near, tp.where(d < 2, far, 0))


def _index(coordinates: Tensor, length: int) -> Tensor:
    """The nearest index that exists, for whole coordinates. A NaN gives 0."""
    index = tp.astype(tp.where(coordinates > 0, tp.minimum(coordinates, length), 0), tp.int64)
    return tp.minimum(index, length - 1)


def _neighbours(coordinates: Tensor, mode: str) -> tuple[list[Tensor], list[Tensor]]:
    """Returns the whole coordinates around each, and their weights in "linear" or "cubic" mode."""
    below = tp.floor(coordinates)
    t = coordinates - below
    if mode == "linear":
        return [below, below + 1], [1 - t, t]
    return [below + i for i in range(-1, 3)], [cubic(t - i) for i in range(-1, 3)]


def nearest_taps(whole_coordinates: Tensor, length: int) -> Taps:
    return Taps(_index(whole_coordinates, length)[None])


def interpolating_taps(coordinates: Tensor, length: int, mode: str) -> Taps:
    """Interpolates in "linear" or "cubic" mode. The elements at the edges extend beyond them."""
    places, weights = _neighbours(coordinates, mode)
    return Taps(_index(tp.stack(places), length), tp.stack(weights))


def filtering_taps(
    coordinates: Tensor,
    length: int,
    weigh: Callable[[Tensor], Tensor],
    radius: float,
    stretch: float,
) -> Taps:
    """Averages the elements within `radius * stretch`, weighted by their distance over `stretch`.

    Stretching a filter by the factor by which an axis shrinks prevents aliasing.
    """
    reach = radius * stretch
    first = tp.maximum(tp.floor(coordinates - reach) + 1, 0)
    count = min(math.ceil(2 * reach) + 1, length)
    places = first + tp.arange(count, dtype=first.dtype, device=first.device)[:, None]
    used = (places < length) & (places <= coordinates + reach)
    weight = tp.where(used, weigh((places - coordinates) / stretch), 0)
    total = tp.sum(weight, axis=0)
    return Taps(_index(places, length), weight / tp.where(total == 0, 1, total), used)


def _fold(coordinates: Tensor, length: int, outside: str, align_corners: bool) -> Tensor:
    if outside == "zeros":
        return coordinates
    if outside == "reflection":
        low, span = (0, length - 1) if align_corners else (-0.5, length)
        distance = abs(coordinates - low)
        flips = tp.floor(distance / (span or 1))
        rest = distance - flips * span
        coordinates = tp.where(flips % 2 == 0, rest, span - rest) + low
    return tp.where(coordinates > 0, tp.where(coordinates < length - 1, coordinates, length - 1), 0)


def _grid_taps(
    points: Tensor, length: int, mode: str, outside: str, align_corners: bool
) -> Sequence[tuple[Tensor, Tensor, Tensor]]:
    """For one axis, returns each tap's index, its weight, and whether it lies inside."""
    coordinates = (
        (points + 1) / 2 * (length - 1) if align_corners else ((points + 1) * length - 1) / 2
    )
    if mode == "cubic":
        places, weights = _neighbours(coordinates, mode)
        places = [_fold(place, length, outside, align_corners) for place in places]
    else:
        coordinates = _fold(coordinates, length, outside, align_corners)
        nearest = [tp.round(coordinates)], [tp.ones_like(points)]
        places, weights = nearest if mode == "nearest" else _neighbours(coordinates, mode)
    return [
        (_index(place, length), weight, (place >= 0) & (place < length))
        for place, weight in zip(places, weights, strict=True)
    ]


def grid_sample(x: Tensor, grid: Tensor, mode: str, outside: str, align_corners: bool) -> Tensor:
    """Samples (batch, channels, *spatial) at points (batch, *shape, axes), last axis first.

    An axis runs from -1 to 1: between the centres of its outer elements if `align_corners`, and
    otherwise between their edges. `mode` is "nearest", "linear" or "cubic", and `outside` is
    "zeros", "border" or "reflection".
    """
    batch, channels, *lengths = x.shape
    if grid.ndim != x.ndim or (grid.shape[0], grid.shape[-1]) != (batch, len(lengths)):
        raise ValueError(f"a grid of shape {grid.shape} does not fit an input of shape {x.shape}")
    if 0 in lengths:
        raise ValueError(f"cannot sample the empty shape {x.shape}")
    planes = tp.reshape(x, (batch, channels, math.prod(lengths)))
    points = tp.reshape(grid, (batch, 1, math.prod(grid.shape[1:-1]), len(lengths)))
    axes = [
        _grid_taps(points[..., -1 - axis], length, mode, outside, align_corners)
        for axis, length in enumerate(lengths)
    ]
    terms = []
    for (place, weight, inside), *others in product(*axes):
        for length, (index, factor, is_inside) in zip(lengths[1:], others, strict=True):
            place, weight, inside = place * length + index, weight * factor, inside & is_inside
        terms.append(tp.where(inside, tp.take_along_axis(planes, place, axis=2), 0) * weight)
    return tp.reshape(sum(terms[1:], terms[0]), (batch, channels, *grid.shape[1:-1]))
