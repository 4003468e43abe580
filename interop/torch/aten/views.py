"""PyTorch's views, for compiled graphs, and the ops that write a tensor into a view of another.

`as_strided` is not here: its result depends on strides, which only the caller knows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import along

from .checks import as_vector, axes_of, axis_of, check_shape, require
from .dtypes import cast, ours
from .factories import zeros_beside
from .table import F, find, row

_bitcast = tp.op("bitcast")
_complex = tp.op("complex")
_put = tp.op("put")
_scatter_add = tp.op("scatter_add")
_select = tp.op("select")


def _view(names: str) -> Callable[[F], F]:
    """As `row`, and for the forms that copy as well, such as `slice_copy.Tensor`."""
    copies = ["{}_copy{}{}".format(*name.partition(".")) for name in names.split()]
    return row(" ".join([names, *filter(find, copies)]))


@_view("alias detach lift lift_fresh")
def _alias(x: Tensor) -> Tensor:
    return x


@_view("view _unsafe_view")
def _reshape(x: Tensor, size: Sequence[int]) -> Tensor:
    return tp.reshape(x, size)


@_view("_reshape_alias")
def _reshape_alias(x: Tensor, size: Sequence[int], stride: Sequence[int]) -> Tensor:
    return tp.reshape(x, size)


@_view("view.dtype")
def _view_as_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    target = ours(dtype)
    if target is x.dtype:
        return x
    x = cast(x, tp.uint8) if x.dtype is tp.bool else x
    return cast(_bitcast(x, tp.uint8 if target is tp.bool else target), target)


@_view("view_as_real")
def _view_as_real(x: Tensor) -> Tensor:
    return tp.stack([tp.real(x), tp.imag(x)], axis=-1)


@_view("view_as_complex")
def _view_as_complex(x: Tensor) -> Tensor:
    require(x.shape[-1:] == (2,), "the tensor must have a last dimension of size 2")
    return _complex(x[..., 0], x[..., 1])


@_view("expand")
def _expand(x: Tensor, size: Sequence[int], *, implicit: bool = False) -> Tensor:
    new = len(size) - x.ndim
    shape = [x.shape[i - new] if n == -1 and i >= new >= 0 else n for i, n in enumerate(size)]
    return tp.broadcast_to(x, shape)


@_view("permute")
def _permute(x: Tensor, dims: Sequence[int]) -> Tensor:
    return tp.permute_dims(x, dims)


@_view("transpose.int")
def transpose(x: Tensor, dim0: int, dim1: int) -> Tensor:
    first, second = axis_of(dim0, x.ndim), axis_of(dim1, x.ndim)
    if first == second:
        return x
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return tp.permute_dims(x, order)


@_view("t")
def _t(x: Tensor) -> Tensor:
    require(x.ndim <= 2, "t() expects a tensor with at most 2 dimensions")
    return x.mT if x.ndim == 2 else x


@_view("unsqueeze")
def _unsqueeze(x: Tensor, dim: int) -> Tensor:
    return tp.expand_dims(x, dim)


@_view("squeeze squeeze.dim squeeze.dims")
def _squeeze(x: Tensor, dim: int | Sequence[int] | None = None) -> Tensor:
    axes = range(x.ndim) if dim is None else axes_of(dim, x.ndim)
    return tp.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


@_view("select.int")
def _select_index(x: Tensor, dim: int, index: int) -> Tensor:
    return _select(x, dim, index)


def _slicing(x: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Any:
    require(step > 0, "slice step must be positive")
    return along(axis_of(dim, x.ndim), slice(start, end, step))


@_view("slice.Tensor")
def _slice(
    x: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    return x[_slicing(x, dim, start, end, step)]


@_view("split_with_sizes unsafe_split_with_sizes")
def _split_with_sizes(x: Tensor, split_sizes: Sequence[int], dim: int = 0) -> list[Tensor]:
    axis = axis_of(dim, x.ndim)
    if x.ndim == 0 or sum(split_sizes) != x.shape[axis] or min(split_sizes, default=0) < 0:
        raise RuntimeError(f"cannot split dim {dim} of {list(x.shape)} into sizes {split_sizes}")
    ends = accumulate(split_sizes)
    return [x[along(axis, slice(end - n, end))] for n, end in zip(split_sizes, ends, strict=True)]


@_view("split.Tensor unsafe_split.Tensor")
def _split(x: Tensor, split_size: int, dim: int = 0) -> list[Tensor]:
    require(x.ndim, "split expects a tensor with at least one dimension")
    length = x.shape[axis_of(dim, x.ndim)]
    require(split_size > 0 or split_size == length == 0, "split_size must be positive")
    sizes = [min(split_size, length - start) for start in range(0, length, split_size or 1)]
    return _split_with_sizes(x, sizes or [0], dim)


@_view("unbind.int")
def _unbind(x: Tensor, dim: int = 0) -> list[Tensor]:
    return list(tp.moveaxis(x, dim, 0))


def _diagonal_places(x: Tensor, offset: int, dim1: int, dim2: int) -> tuple[Tensor, Tensor]:
    """Returns `x` with the two dims last, and the flat positions of a diagonal in those."""
    matrices = tp.moveaxis(x, (dim1, dim2), (-2, -1))
    height, width = matrices.shape[-2:]
    count = max(min(height + min(offset, 0), width - max(offset, 0)), 0)
    first = offset if offset >= 0 else -offset * width
    return matrices, tp.arange(count, device=x.device) * (width + 1) + first


def _flat_matrices(x: Tensor) -> Tensor:
    return tp.reshape(x, (*x.shape[:-2], x.shape[-2] * x.shape[-1]))


@_view("diagonal")
def _diagonal(x: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    return tp.linalg.diagonal(tp.moveaxis(x, (dim1, dim2), (-2, -1)), offset=offset)


@row("diagonal_scatter")
def _diagonal_scatter(
    x: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1
) -> Tensor:
    matrices, places = _diagonal_places(x, offset, dim1, dim2)
    check_shape(src, (*matrices.shape[:-2], places.size), "src")
    flat = _put(_flat_matrices(matrices), places, cast(src, x.dtype), axis=-1)
    return tp.moveaxis(tp.reshape(flat, matrices.shape), (-2, -1), (dim1, dim2))


@row("diag_embed")
def _diag_embed(x: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    require(x.ndim, "diag_embed expects a tensor with at least one dimension")
    side = x.shape[-1] + abs(offset)
    zeros = zeros_beside(x, (*x.shape[:-1], side, side))
    return tp.moveaxis(_diagonal_scatter(zeros, x, offset, -2, -1), (-2, -1), (dim1, dim2))


def _windows(x: Tensor, length: int, size: int, step: int) -> Tensor:
    require(0 <= size <= length and step > 0, "the window must fit, and the step be positive")
    starts = tp.arange(0, length - size + 1, step, device=x.device)
    return starts[:, None] + tp.arange(size, device=x.device)


@_view("unfold")
def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    axis, line = axis_of(dimension, x.ndim), as_vector(x)
    windows = tp.take(line, _windows(x, line.shape[axis], size, step), axis=axis)
    return tp.moveaxis(windows, axis + 1, -1) if x.ndim else windows[0]


@row("unfold_backward")
def _unfold_backward(
    grad: Tensor, input_sizes: Sequence[int], dim: int, size: int, step: int
) -> Tensor:
    if not input_sizes:
        return tp.sum(grad)
    axis = axis_of(dim, len(input_sizes))
    places = _windows(grad, input_sizes[axis], size, step)
    zeros = zeros_beside(grad, input_sizes)
    return _scatter_add(zeros, places, tp.moveaxis(grad, -1, axis + 1), axis=axis)


def _with_view(x: Tensor, key: Any, src: Tensor) -> Tensor:
    check_shape(src, x[key].shape, "src")
    if src.shape == x.shape:
        return cast(src, x.dtype)
    result = tp.copy(x)
    result[key] = cast(src, x.dtype)
    return result


@row("slice_scatter")
def _slice_scatter(
    x: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    return _with_view(x, _slicing(x, dim, start, end, step), src)


@row("select_scatter")
def _select_scatter(x: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    return _with_view(x, along(axis_of(dim, x.ndim), index), src)


@row("slice_backward")
def _slice_backward(
    grad: Tensor, input_sizes: Sequence[int], dim: int, start: int, end: int, step: int
) -> Tensor:
    if grad.shape == tuple(input_sizes):
        return grad
    return _slice_scatter(zeros_beside(grad, input_sizes), grad, dim, start, end, step)


@row("select_backward")
def _select_backward(grad: Tensor, input_sizes: Sequence[int], dim: int, index: int) -> Tensor:
    return _select_scatter(zeros_beside(grad, input_sizes), grad, dim, index)


@row("diagonal_backward")
def _diagonal_backward(
    grad: Tensor, input_sizes: Sequence[int], offset: int, dim1: int, dim2: int
) -> Tensor:
    return _diagonal_scatter(zeros_beside(grad, input_sizes), grad, offset, dim1, dim2)
