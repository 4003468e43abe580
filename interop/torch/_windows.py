"""Turns PyTorch's sizes, strides and offset into our reshapes, slices and transposes.

A window is the part of a dense tensor that such a layout selects.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

Dims = tuple[int, ...]
Step = tuple[Callable[[Tensor, Any], Tensor], Any]


def window(base: Tensor, shape: Dims, strides: Dims, offset: int) -> Tensor:
    """Returns a view of `base`, or a copy where no view has these strides."""
    steps = _steps(base.shape, shape, strides, offset)
    if steps is None:
        return tp.take(tp.reshape(base, -1), _places(base, shape, strides, offset))
    for function, argument in steps:
        base = function(base, argument)
    return base


def is_view(base: Tensor, shape: Dims, strides: Dims, offset: int) -> bool:
    return _steps(base.shape, shape, strides, offset) is not None


def assign(base: Tensor, shape: Dims, strides: Dims, offset: int, value: Tensor) -> None:
    if is_view(base, shape, strides, offset):
        window(base, shape, strides, offset)[...] = value
    else:
        tp.reshape(base, -1)[_places(base, shape, strides, offset)] = value


def memory_order(strides: Sequence[int]) -> list[int]:
    """Returns the axes from the outermost in."""
    return sorted(range(len(strides)), key=strides.__getitem__, reverse=True)


def is_dense(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the layout is contiguous in some order of its axes."""
    expected = 1
    for axis in reversed(memory_order(strides)):
        if shape[axis] > 1 and strides[axis] != expected:
            return False
        expected *= shape[axis]
    return True


def span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Returns the number of elements from the first to the last."""
    return 0 if 0 in shape else 1 + sum((n - 1) * s for n, s in zip(shape, strides, strict=True))


def _places(base: Tensor, shape: Dims, strides: Dims, offset: int) -> Tensor:
    places = tp.asarray(offset, device=base.device)
    for length, stride in zip(shape, strides, strict=True):
        places = places[..., None] + tp.arange(length, device=base.device) * stride
    return places


@functools.lru_cache(maxsize=4096)
def _steps(base: Dims, shape: Dims, strides: Dims, offset: int) -> list[Step] | None:
    count = math.prod(base)
    if offset + span(shape, strides) > count:
        raise RuntimeError(f"a view of shape {list(shape)} reaches past the end of its storage")
    moving = [axis for axis in memory_order(strides) if shape[axis] > 1 and strides[axis]]
    runs = _merged([(shape[axis], strides[axis]) for axis in moving])
    steps: list[Step] = []
    have = base

    def reshape(wanted: Dims) -> None:
        nonlocal have
        if wanted != have:
            steps.append((tp.reshape, wanted))
        have = wanted

    cut = _cut(count, runs, offset)
    if cut is None:
        # The rows may line up once the elements before them are gone.
        length = runs[0][0] * runs[0][1]
        start = min(offset, count - length)
        if start < 0 or (cut := _cut(length, runs, offset - start)) is None:
            return None
        reshape((count,))
        steps.append((getitem, slice(start, start + length)))
        have = (length,)
    frame, key = cut
    if math.prod(frame) != math.prod(length for length, _ in runs):
        reshape(frame)
        steps.append((getitem, key))
        have = tuple(length for length, _ in runs)

    unrepeated = tuple(length if axis in moving else 1 for axis, length in enumerate(shape))
    if moving != sorted(moving):
        # Axes of length 1 keep their places, so that no reshape need follow.
        others = iter(moving)
        order = [next(others) if axis in moving else axis for axis in range(len(shape))]
        reshape(tuple(unrepeated[axis] for axis in order))
        steps.append((tp.permute_dims, [order.index(axis) for axis in range(len(shape))]))
    else:
        reshape(unrepeated)
    if unrepeated != shape:
        steps.append((tp.broadcast_to, shape))
    return steps


def _merged(axes: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Joins each (length, stride) with its inner neighbour, where the two make one run."""
    runs: list[tuple[int, int]] = []
    for length, stride in axes:
        if runs and runs[-1][1] == length * stride:
            length *= runs.pop()[0]
        runs.append((length, stride))
    return runs


def _cut(count: int, runs: list[tuple[int, int]], offset: int) -> tuple[Dims, Any] | None:
    """Returns a shape for `count` elements and a subscript that selects the runs, if any does."""
    frame: list[int] = []
    key: list[slice | int] = []
    for length, stride in runs:
        inner = math.gcd(count, stride)
        size, step = count // inner, stride // inner
        start, offset = divmod(offset, inner)
        last = start + (length - 1) * step
        if last >= size:
            return None
        frame.append(size)
        key.append(slice(start, last + 1, step))
        count = inner
    if count > 1:
        frame.append(count)
        key.append(offset)
    return tuple(frame), tuple(key)
