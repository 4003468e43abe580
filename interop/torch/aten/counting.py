"""Distinct values, and how often each occurs."""

from __future__ import annotations

import math

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import scatter

from .checks import check_shape, require
from .dtypes import FLOATS, HALVES, INTEGERS, REAL, REAL_NUMERIC, cast, check_dtype
from .factories import zeros_beside
from .table import row


@row("_unique2")
def _unique(
    x: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    check_dtype(x.dtype, REAL)
    values, _, inverse, counts = tp.unique_all(x)
    return (
        values,
        inverse if return_inverse else counts[:0],
        counts if return_counts else counts[:0],
    )


row("_unique")(lambda x, sorted=True, return_inverse=False: _unique(x, True, return_inverse)[:2])


@row("unique_consecutive")
def _unique_consecutive(
    x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    if dim is not None or x.size == 0:
        return NotImplemented
    flat = tp.reshape(x, -1)
    begins = tp.concat([tp.ones_like(flat[:1], dtype=tp.bool), flat[1:] != flat[:-1]])
    (starts,) = tp.nonzero(begins)
    inverse = tp.reshape(tp.cumulative_sum(begins) - 1, x.shape) if return_inverse else starts[:0]
    counts = tp.diff(starts, append=flat.size) if return_counts else starts[:0]
    return tp.take(flat, starts), inverse, counts


@row("bincount")
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    require(x.ndim == 1 and x.dtype in INTEGERS, "bincount needs a vector of integers")
    require(minlength >= 0, "minlength must not be negative")
    check_shape(weights, x.shape, "weights")
    if weights is None or x.size == 0:
        weights = tp.ones_like(x, dtype=tp.int64)
    elif weights.dtype is not tp.float32:
        weights = cast(weights, tp.float64)
    if x.size:
        require(tp.min(x).item() >= 0, "bincount needs integers that are not negative")
        minlength = max(minlength, tp.max(x).item() + 1)
    return scatter(zeros_beside(weights, (minlength,)), x, weights, 0, "sum")


@row("histc")
def _histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    # Unlike PyTorch's CPU, its GPUs count integers too, which mixtures of experts rely on.
    if min == max or x.dtype in HALVES:
        return NotImplemented
    check_dtype(x.dtype, REAL_NUMERIC)
    require(bins > 0, "bins must be positive")
    require(-math.inf < min < max < math.inf, "the range must be finite, and max greater than min")
    values = tp.reshape(x if x.dtype in FLOATS else cast(x, tp.float32), -1)
    inside = (values >= min) & (values <= max)
    places = cast(tp.where(inside, (values - min) * bins / (max - min), 0), tp.int64)
    zeros = zeros_beside(places, (bins,))
    counts = scatter(zeros, tp.minimum(places, bins - 1), cast(inside, tp.int64), 0, "sum")
    return cast(counts, x.dtype)
