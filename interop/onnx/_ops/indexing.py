"""Gathers, scatters, and the selections whose shapes depend on data."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import indexing
from tensorplug._frontend.indexing import on_axis

from .fallback import run_with_numpy
from .operands import INTEGERS, Ints, axis_of, cast, one, widened
from .table import Kind, choice, row

_flatnonzero = tp.op("flatnonzero")
_REDUCTIONS = {"none": None, "add": "sum", "mul": "prod", "max": "max", "min": "min", "mean": "sum"}

row("Gather")(lambda x, indices, axis=0: tp.take(x, indices, axis=axis))


@row("GatherElements")
def _gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return indexing.gather_elements(x, indices, axis_of(axis, x.ndim))


def _scatter(
    scatter: Any, x: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    reduce = choice("reduction", reduction, _REDUCTIONS)
    if reduction != "mean":
        return scatter(x, indices, updates, axis, reduce)
    dtype, wide = x.dtype, tp.int64 if x.dtype in INTEGERS else widened(x).dtype
    x, updates = cast(x, wide), cast(updates, wide)
    sums = scatter(x, indices, updates, axis, reduce)
    counts = scatter(tp.ones_like(x), indices, tp.ones_like(updates), axis, reduce)
    return cast(sums // counts if dtype in INTEGERS else sums / counts, dtype)


@row("Scatter ScatterElements")
def _scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    if updates.shape != indices.shape:
        raise ValueError(f"the updates must have the shape {indices.shape}, not {updates.shape}")
    return _scatter(
        indexing.scatter_elements, x, indices, updates, axis_of(axis, x.ndim), reduction
    )


def _places(indices: Tensor, lengths: Ints) -> Tensor:
    """Turns coordinates, along the last axis, into places among the flattened `lengths`."""
    if indices.shape[-1] != len(lengths):
        raise ValueError(f"{indices.shape[-1]} indices are too many for {len(lengths)} axes")
    if len(lengths) == 1:
        return indices[..., 0]
    places = tp.zeros(indices.shape[:-1], dtype=tp.int64, device=indices.device)
    for axis, length in enumerate(lengths):
        # A `take` checks each coordinate, and counts a negative one from the end.
        offsets = tp.arange(length, device=indices.device) * math.prod(lengths[axis + 1 :])
        places = places + tp.take(offsets, indices[..., axis])
    return places


@row("GatherND")
def _gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    end = batch_dims + indices.shape[-1]
    batch, lengths, rest = x.shape[:batch_dims], x.shape[batch_dims:end], x.shape[end:]
    places, count = _places(indices, lengths), math.prod(lengths)
    if batch_dims:
        starts = tp.reshape(tp.arange(math.prod(batch), device=x.device) * count, batch)
        starts = starts[(..., *[None] * (places.ndim - batch_dims))]
        places = tp.take(tp.arange(count, device=x.device), places) + starts
    return tp.take(tp.reshape(x, (math.prod(batch) * count, *rest)), places, axis=0)


@row("ScatterND")
def _scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    lengths, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    if updates.shape != (shape := (*indices.shape[:-1], *rest)):
        raise ValueError(f"the updates must have the shape {shape}, not {updates.shape}")
    merged = tp.reshape(x, (math.prod(lengths), *rest))
    places = _places(indices, lengths)
    return tp.reshape(_scatter(indexing.scatter, merged, places, updates, 0, reduction), x.shape)


@row("TensorScatter")
def _tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    axis = axis_of(axis, cache.ndim)
    places = on_axis(tp.arange(update.shape[axis], device=cache.device), axis, cache.ndim)
    if starts is not None:
        places = places + on_axis(starts, 0, cache.ndim)
    if choice("mode", mode, {"linear": False, "circular": True}):
        places = places % cache.shape[axis]
    return indexing.scatter_elements(cache, tp.broadcast_to(places, update.shape), update, axis)


@row("OneHot", numbers="depth")
def _one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    axis, depth = axis_of(axis, indices.ndim + 1), int(one(depth))
    indices = tp.expand_dims(cast(indices, tp.int64), axis)
    classes = on_axis(tp.arange(depth, device=indices.device), axis, indices.ndim)
    return tp.where((indices == classes) | (indices == classes - depth), values[1], values[0])


@row("ReverseSequence")
def _reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    time = on_axis(tp.arange(x.shape[time_axis], device=x.device), time_axis, x.ndim)
    lengths = on_axis(lengths, batch_axis, x.ndim)
    places = tp.where(time < lengths, lengths - 1 - time, time)
    return tp.take_along_axis(x, tp.broadcast_to(places, x.shape), axis=time_axis)


@row("NonZero", kind=Kind.DYNAMIC)
def _non_zero(x: Tensor) -> Tensor:
    return tp.stack(tp.nonzero(x if x.ndim else x[None]))


@row("Compress", kind=Kind.DYNAMIC)
def _compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    if axis is None:
        x, axis = tp.reshape(x, -1), 0
    axis = axis_of(axis, x.ndim)
    return tp.take(x, _flatnonzero(condition[: x.shape[axis]]), axis=axis)


@row("Unique", kind=Kind.DYNAMIC)
def _unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    if axis is None:
        x, axis = tp.reshape(x, -1), 0
    _, firsts, inverse, counts = run_with_numpy(
        "Unique", lambda a: np.unique(a, True, True, True, axis), x
    )
    if not sorted:
        order = np.argsort(firsts)
        firsts, inverse, counts = firsts[order], np.argsort(order)[inverse], counts[order]
    found = [tp.asarray(each.reshape(-1), device=x.device) for each in (firsts, inverse, counts)]
    return tp.take(x, found[0], axis=axis), *found
