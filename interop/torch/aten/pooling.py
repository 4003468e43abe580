"""Pooling and its gradients."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend import pooling
from tensorplug._frontend.indexing import scatter_elements

from .checks import check_shape, each_axis, require
from .dtypes import FLOATS, REAL_NUMERIC, cast, check_dtype, widened
from .factories import zeros_beside
from .table import Function, rows

Ints = Sequence[int]


def _batched(x: Tensor, rank: int) -> Tensor:
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank - 1 :]:
        raise RuntimeError(
            f"expected a {rank + 1}-d or {rank + 2}-d tensor in which only the batch is empty, "
            f"but got shape {list(x.shape)}"
        )
    return x if x.ndim == rank + 2 else x[None]


def _like(result: Tensor, x: Tensor) -> Tensor:
    """Takes away the batch axis if `x` has none."""
    return result if result.ndim == x.ndim else result[0]


def _windows(
    rank: int,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> pooling.Windows:
    size, low = each_axis(kernel_size, rank, "kernel_size"), each_axis(padding, rank, "padding")
    stride, dilation = (
        each_axis(stride or size, rank, "stride"),
        each_axis(dilation, rank, "dilation"),
    )
    require(min(*size, *stride, *dilation) > 0, "kernel size, stride and dilation must be positive")
    for amount, length in zip(low, size, strict=True):
        require(0 <= amount <= length // 2, "padding must be from 0 to half of the kernel size")
    return pooling.Windows(size, stride, low, low, dilation, ceil_mode)


def max_pool(rank: int, x: Tensor, *window: Any, **named: Any) -> Tensor:
    """Returns only the maxima. PyTorch's own `max_pool2d` always computes their indices too."""
    check_dtype(x.dtype, REAL_NUMERIC)
    return _like(pooling.max_pool(_batched(x, rank), _windows(rank, *window, **named)), x)


def _max_pool_with_indices(rank: int, x: Tensor, *window: Any, **named: Any) -> tuple[Tensor, ...]:
    places = pooling.argmax_pool(_batched(x, rank), _windows(rank, *window, **named))
    return max_pool(rank, x, *window, **named), _like(places, x)


def _max_pool_backward(rank: int, grad: Tensor, x: Tensor, *others: Any) -> Tensor:
    """The gradient of any kind of max pooling. The last argument is the indices of the maxima."""
    check_shape(grad, others[-1].shape, "grad_output")
    planes = prod(x.shape[:-rank])
    shape = (planes, prod(grad.shape[-rank:]))
    places, terms = tp.reshape(others[-1], shape), tp.reshape(widened(grad), shape)
    terms = tp.where(places < 0, 0, terms)  # A dilated window may have missed every element.
    zeros = zeros_beside(terms, (planes, prod(x.shape[-rank:])))
    return cast(tp.reshape(scatter_elements(zeros, places, terms, 1, "sum"), x.shape), x.dtype)


def _averaging(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints = (),
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> tuple[pooling.Windows, Tensor | int]:
    """Returns the windows over a batch, and what their sums are divided by."""
    require(divisor_override != 0, "divisor must be not zero")
    windows = _windows(x.ndim - 2, kernel_size, stride, padding, (1,), ceil_mode)
    return windows, divisor_override or pooling.window_sizes(x, windows, count_include_pad)


def _avg_pool(rank: int, x: Tensor, *window: Any, **named: Any) -> Tensor:
    if x.dtype not in FLOATS:
        return NotImplemented
    batch = widened(_batched(x, rank))
    windows, divisor = _averaging(batch, *window, **named)
    return _like(cast(pooling.sum_pool(batch, windows) / divisor, x.dtype), x)


def _avg_pool_backward(rank: int, grad: Tensor, x: Tensor, *window: Any) -> Tensor:
    batch = widened(_batched(x, rank))
    windows, divisor = _averaging(batch, *window)
    check_shape(grad, (*x.shape[:-rank], *windows.counts(x.shape[-rank:])), "grad_output")
    shares = widened(_batched(grad, rank)) / divisor
    return _like(cast(pooling.sum_pool_transposed(shares, windows, x.shape[-rank:]), x.dtype), x)


def _adaptive_counts(rank: int, x: Tensor, output_size: Ints) -> Ints:
    check_dtype(x.dtype, FLOATS)
    require(len(output_size) == rank, f"output_size must have {rank} entries")
    require(min(output_size) >= 0, "output_size must not be negative")
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise RuntimeError(f"cannot pool the last {rank} dimensions of shape {list(x.shape)}")
    return output_size


def _adaptive_avg_pool(rank: int, x: Tensor, output_size: Ints) -> Tensor:
    if 0 in _adaptive_counts(rank, x, output_size) or x.size == 0:
        return zeros_beside(x, (*x.shape[:-rank], *output_size))
    result = pooling.adaptive_avg_pool(widened(_batched(x, rank)), output_size)
    return _like(cast(result, x.dtype), x)


def _adaptive_avg_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    if grad.size == 0:
        return tp.zeros_like(x)
    result = pooling.adaptive_avg_pool_transposed(widened(_batched(grad, rank)), x.shape[-rank:])
    return _like(cast(result, x.dtype), x)


def _adaptive_max_pool(rank: int, x: Tensor, output_size: Ints) -> tuple[Tensor, ...]:
    if 0 in _adaptive_counts(rank, x, output_size):
        empty = zeros_beside(x, (*x.shape[:-rank], *output_size))
        return empty, cast(empty, tp.int64)
    return tuple(
        _like(each, x) for each in pooling.adaptive_max_pool(_batched(x, rank), output_size)
    )


def of_rank(function: Function, rank: int) -> Function:
    return lambda *args, **kwargs: function(rank, *args, **kwargs)


_FUNCTIONS: dict[str, Function] = {
    "max_pool{0}d_with_indices": _max_pool_with_indices,
    "max_pool{0}d_with_indices_backward adaptive_max_pool{0}d_backward": _max_pool_backward,
    "fractional_max_pool{0}d_backward": _max_pool_backward,
    "avg_pool{0}d": _avg_pool,
    "avg_pool{0}d_backward": _avg_pool_backward,
    "_adaptive_avg_pool{0}d": _adaptive_avg_pool,
    "_adaptive_avg_pool{0}d_backward": _adaptive_avg_pool_backward,
    "adaptive_max_pool{0}d": _adaptive_max_pool,
}
for _rank in (2, 3):
    rows({names.format(_rank): of_rank(f, _rank) for names, f in _FUNCTIONS.items()})
