"""Distances between the rows of matrices, and their gradients."""

from __future__ import annotations

import math
from typing import Any

import tensorplug as tp
from tensorplug import Tensor

from .checks import require
from .dtypes import FLOATS, cast, check_dtype, same_dtype, widened
from .reductions import p_norm
from .table import row

_put = tp.op("put")


def _distance_slopes(differences: Tensor, distances: Tensor, p: float) -> Tensor:
    """Returns the derivative of each distance by its differences, which lie along the last axis."""
    sign, size, distances = tp.sign(differences), abs(differences), distances[..., None]
    if p in (0, 1):
        return sign * p
    if math.isinf(p):
        return tp.where(size == distances, sign, 0)
    return tp.where((distances == 0) | (size == 0), 0, sign * (size / distances) ** (p - 1))


def _pairwise(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    check_dtype(x1.dtype, FLOATS)
    same_dtype(x1, x2)
    require(p >= 0, "p must not be negative")
    require(min(x1.ndim, x2.ndim) >= 2, "expected tensors with at least two dimensions")
    require(x1.shape[-1] == x2.shape[-1], "the tensors must have the same number of columns")
    return widened(x1)[..., :, None, :] - widened(x2)[..., None, :, :]


def _in_blocks(x1: Tensor, x2: Tensor) -> list[slice]:
    """Divides the rows of `x1`, so that the differences to all of `x2` take little memory."""
    require(min(x1.ndim, x2.ndim) >= 2, "expected tensors with at least two dimensions")
    batch: Any = tp.broadcast_shapes(x1.shape[:-2], x2.shape[:-2])
    step = max(2**22 // max(math.prod(batch) * x2.shape[-2] * x2.shape[-1], 1), 1)
    return [slice(start, start + step) for start in range(0, x1.shape[-2] or 1, step)]


@row("_cdist_forward")
def _cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    blocks = [p_norm(_pairwise(x1[..., block, :], x2, p), p, [-1]) for block in _in_blocks(x1, x2)]
    return cast(tp.concat(blocks, axis=-2), x1.dtype)


@row("_cdist_backward")
def _cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    if grad.size == 0:
        return tp.zeros_like(x1)
    blocks = []
    for block in _in_blocks(x1, x2):
        differences = _pairwise(x1[..., block, :], x2, p)
        slopes = _distance_slopes(differences, widened(cdist[..., block, :]), p)
        blocks.append(tp.sum(slopes * widened(grad[..., block, :, None]), axis=-2))
    return cast(tp.concat(blocks, axis=-2), x1.dtype)


def _pair_places(x: Tensor) -> tuple[Tensor, Tensor]:
    """For each row and each later one, returns whether it is later, and the pair's number."""
    require(x.ndim == 2, "pdist needs a matrix")
    count = x.shape[0]
    j = tp.arange(count, device=x.device)
    i = j[:, None]
    return j > i, i * (2 * count - i - 3) // 2 + j - 1


@row("_pdist_forward")
def _pdist(x: Tensor, p: float = 2.0) -> Tensor:
    later, places = _pair_places(x)
    pairs = x.shape[0] * (x.shape[0] - 1) // 2
    slots = tp.zeros(pairs + 1, dtype=x.dtype, device=x.device)
    return _put(slots, tp.where(later, places, pairs), _cdist(x, x, p, None))[:pairs]


@row("_pdist_backward")
def _pdist_backward(grad: Tensor, x: Tensor, p: float, pdist: Tensor) -> Tensor:
    if grad.size == 0:
        return tp.zeros_like(x)
    later, places = _pair_places(x)
    grads, distances = (tp.where(later, tp.take(v, places * later), 0) for v in (grad, pdist))
    return _cdist_backward(grads + grads.mT, x, x, p, distances + distances.mT)
