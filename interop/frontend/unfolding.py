"""Turns the windows of an image into columns, and back. Other libraries say im2col and col2im."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import tensorplug as tp
from tensorplug import Tensor

from .indexing import on_axis, scatter
from .pooling import Windows


def _places(lengths: Sequence[int], windows: Windows, device: tp.Device) -> Tensor:
    """Returns where in a flattened image each element of each window lies.

    The shape is (elements of a window, windows). All padding has the place just after the image.
    """
    rank, counts = len(lengths), windows.counts(lengths)
    places = tp.zeros((), dtype=tp.int64, device=device)
    inside = tp.ones((), dtype=tp.bool, device=device)
    for axis, length in enumerate(lengths):
        taps = tp.arange(windows.size[axis], device=device) * windows.dilation[axis]
        starts = tp.arange(counts[axis], device=device) * windows.stride[axis] - windows.low[axis]
        index = on_axis(taps, axis, 2 * rank) + on_axis(starts, rank + axis, 2 * rank)
        places = places * length + index
        inside = inside & ((index >= 0) & (index < length))
    return tp.reshape(tp.where(inside, places, prod(lengths)), (prod(windows.size), prod(counts)))


def unfold(x: Tensor, windows: Windows) -> Tensor:
    """Turns (..., channels, *spatial) into (..., channels * elements of a window, windows)."""
    rank = len(windows.size)
    leading, lengths = x.shape[:-rank], x.shape[-rank:]
    places = _places(lengths, windows, x.device)
    padding = tp.zeros((*leading, 1), dtype=x.dtype, device=x.device)
    planes = tp.concat([tp.reshape(x, (*leading, prod(lengths))), padding], axis=-1)
    shape = (*leading[:-1], leading[-1] * places.shape[0], places.shape[1])
    return tp.reshape(tp.take(planes, places, axis=-1), shape)


def fold(columns: Tensor, lengths: Sequence[int], windows: Windows) -> Tensor:
    """The transpose of `unfold`, for those spatial lengths. It adds up what overlaps."""
    places = _places(lengths, windows, columns.device)
    size, count = places.shape
    if columns.ndim < 2 or columns.shape[-2] % size or columns.shape[-1] != count:
        raise ValueError(f"the shape {columns.shape} is not that of {count} windows of {size}")
    leading = (*columns.shape[:-2], columns.shape[-2] // size)
    zeros = tp.zeros((*leading, prod(lengths) + 1), dtype=columns.dtype, device=columns.device)
    sums = scatter(zeros, places, tp.reshape(columns, (*leading, size, count)), len(leading), "sum")
    return tp.reshape(sums[..., :-1], (*leading, *lengths))
