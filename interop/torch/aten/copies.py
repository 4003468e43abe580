"""Ops that copy elements: casts, joining, repeating, rolling and padding."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

import tensorplug as tp
from tensorplug import Tensor

from .checks import axes_of, check_shape, require, unless
from .dtypes import THEIRS, Number, cast, fitted, ours
from .factories import zeros_beside
from .table import Function, row, rows

_pad = tp.op("pad")
_concat = tp.op("concat")
_scatter_add = tp.op("scatter_add")


@row("_to_copy")
def _to_copy(x: Tensor, *, dtype: torch.dtype | None = None, **placement: Any) -> Tensor:
    return cast(x, ours(dtype, x.dtype))


@row("copy")
def _copy(x: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if type(src) is not Tensor:
        return tp.full_like(x, fitted(src, x.dtype))
    src = cast(src, x.dtype).to_device(x.device)
    return src if src.shape == x.shape else tp.broadcast_to(src, x.shape)


def _of_one_dtype(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    dtypes = {x.dtype for x in tensors}
    if len(dtypes) == 1:
        return tensors
    require(dtypes, "expected a non-empty list of tensors")
    dtype = ours(functools.reduce(torch.promote_types, [THEIRS[each] for each in dtypes]))
    return [cast(x, dtype) for x in tensors]


@row("cat")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    # An empty vector may stand beside tensors of any shape.
    tensors = _of_one_dtype(tensors)
    parts = [x for x in tensors if x.shape != (0,)]
    return _concat(parts, axis=dim) if parts else tensors[0]


@row("repeat")
def _repeat(x: Tensor, repeats: Sequence[int]) -> Tensor:
    require(len(repeats) >= x.ndim, "repeat needs a count for each dimension of the tensor")
    return tp.tile(x, repeats)


@row("repeat_interleave.Tensor")
def _repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    require(repeats.ndim == 1, "repeats must be a vector")
    require(repeats.dtype in (tp.int32, tp.int64), "repeats must be int32 or int64")
    ends = tp.cumulative_sum(unless(repeats < 0, repeats, "repeats can not be negative"))
    if output_size is None:
        output_size = tp.sum(repeats).item()
    else:
        ends = unless(tp.sum(repeats) != output_size, ends, "output_size is not the sum of repeats")
    places = tp.arange(output_size, device=repeats.device)
    return cast(tp.searchsorted(ends, places, side="right"), repeats.dtype)


@row("roll")
def _roll(x: Tensor, shifts: Sequence[int], dims: Sequence[int] = ()) -> Tensor:
    require(len(shifts) == (len(dims) or 1), "shifts and dimensions must align")
    return tp.roll(x, shifts, axis=dims) if dims else tp.roll(x, shifts[0])


def _pairs(x_shape: Sequence[int], pad: Sequence[int]) -> list[tuple[int, int]]:
    """Turns PyTorch's padding, which starts at the last axis, into a pair for every axis."""
    if len(pad) % 2 or len(pad) > 2 * len(x_shape):
        raise RuntimeError(f"cannot pad a tensor of shape {list(x_shape)} by {list(pad)}")
    pairs = list(zip(pad[::2], pad[1::2], strict=True))
    return [(0, 0)] * (len(x_shape) - len(pairs)) + pairs[::-1]


@row("constant_pad_nd")
def _constant_pad(x: Tensor, pad: Sequence[int], value: Number = 0) -> Tensor:
    pairs = _pairs(x.shape, pad)
    for length, (low, high) in zip(x.shape, pairs, strict=True):
        require(length + min(low, 0) + min(high, 0) >= 0, "the padding crops more than there is")
    lows, highs = ([pair[side] for pair in pairs] for side in (0, 1))
    return _pad(x, fitted(value, x.dtype), low=lows, high=highs)


def _sources(
    like: Tensor, shape: Sequence[int], padding: Sequence[int], rank: int, reflect: bool
) -> list[tuple[int, Tensor]]:
    """Returns each padded axis, with the index that each of its new places is read from."""
    require(len(padding) == 2 * rank, f"padding must have {2 * rank} entries")
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank - 1 :]:
        raise RuntimeError(
            f"expected a {rank + 1}-d or {rank + 2}-d tensor in which only the batch is empty, "
            f"but got shape {list(shape)}"
        )
    found = []
    for axis, (low, high) in enumerate(_pairs(shape, padding)):
        if low or high:
            last = shape[axis] - 1
            require(last + low + high >= 0, "the padding leaves no element")
            require(not reflect or max(low, high) <= last, "padding must be less than the size")
            places = tp.arange(-low, last + 1 + high, device=like.device)
            index = last - abs(last - abs(places)) if reflect else tp.clip(places, 0, last)
            found.append((axis, index))
    return found


def _pad_from_edge(rank: int, reflect: bool) -> tuple[Function, Function]:
    def forward(x: Tensor, padding: Sequence[int]) -> Tensor:
        for axis, index in _sources(x, x.shape, padding, rank, reflect):
            x = tp.take(x, index, axis=axis)
        return x

    def backward(grad: Tensor, x: Tensor, padding: Sequence[int]) -> Tensor:
        pairs = zip(x.shape, _pairs(x.shape, padding), strict=True)
        check_shape(grad, [length + sum(pair) for length, pair in pairs], "grad_output")
        for axis, index in _sources(x, x.shape, padding, rank, reflect):
            shape = (*grad.shape[:axis], x.shape[axis], *grad.shape[axis + 1 :])
            grad = _scatter_add(zeros_beside(grad, shape), index, grad, axis=axis)
        return grad

    return forward, backward


for _rank in (1, 2, 3):
    for _kind in ("reflection", "replication"):
        _forward, _backward = _pad_from_edge(_rank, _kind == "reflection")
        rows({f"{_kind}_pad{_rank}d": _forward, f"{_kind}_pad{_rank}d_backward": _backward})

rows(
    {
        "clone": lambda x, *, memory_format=None: x,
        "stack": lambda tensors, dim=0: tp.stack(_of_one_dtype(tensors), axis=dim),
        "flip": lambda x, dims: tp.flip(x, axis=axes_of(dims, x.ndim)),
        "tril": lambda x, diagonal=0: tp.tril(x, k=diagonal),
        "triu": lambda x, diagonal=0: tp.triu(x, k=diagonal),
    }
)
