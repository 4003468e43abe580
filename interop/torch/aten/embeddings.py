"""Embeddings, and bags: the sum, mean or maximum of runs of an embedding's rows."""

from __future__ import annotations

import tensorplug as tp
from tensorplug import Tensor
from tensorplug._frontend.indexing import scatter, scatter_elements

from .checks import check_shape, require, unless
from .dtypes import FLOATS, cast, check_dtype, same_dtype, widened
from .factories import zeros_beside
from .indexing import check_index, without_negatives
from .table import row

_SUM, _MEAN, _MAX = range(3)


@row("embedding")
def _embedding(
    weight: Tensor,
    indices: Tensor,
    padding_idx: int = -1,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    require(weight.ndim == 2, "'weight' must be 2-D")
    return without_negatives(lambda index: tp.take(weight, index, axis=0), indices, weight.shape[0])


@row("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, num_weights: int, padding_idx: int, scale_grad_by_freq: bool
) -> Tensor:
    terms = widened(grad)
    if scale_grad_by_freq:
        ones = tp.ones_like(indices, dtype=terms.dtype)
        counts = scatter(zeros_beside(terms, (num_weights,)), indices, ones, 0, "sum")
        terms = terms / tp.take(counts, indices)[..., None]
    if padding_idx >= 0:
        terms = tp.where((indices == padding_idx)[..., None], 0, terms)
    zeros = zeros_beside(terms, (num_weights, grad.shape[-1]))
    return cast(scatter(zeros, indices, terms, 0, "sum"), grad.dtype)


def _of_bags(x: Tensor, bags: Tensor) -> Tensor:
    """Returns the row of `x` for each of `bags`, and zeros for the bag after the last one."""
    return tp.take(tp.concat([x, zeros_beside(x, (1, *x.shape[1:]))]), bags, axis=0)


@row("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = _SUM,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, ...]:
    check_dtype(weight.dtype, FLOATS)
    check_index(offsets)
    same_dtype(weight, per_sample_weights)
    check_shape(per_sample_weights, indices.shape, "per_sample_weights")
    require(weight.ndim == 2 and indices.ndim == offsets.ndim == 1, "expected a matrix and vectors")
    require(per_sample_weights is None or mode == _SUM, "per_sample_weights needs mode 'sum'")
    count = offsets.size - include_last_offset
    require(count >= 0, "include_last_offset needs at least one offset")
    places = tp.arange(indices.size, device=weight.device)
    bad = tp.concat([offsets[:1] != 0, offsets[1:] < offsets[:-1], offsets > indices.size])
    offsets = unless(bad, offsets, "offsets must rise from 0 to at most the number of indices")
    bags = tp.searchsorted(offsets[1:], places, side="right")
    bags = tp.where(indices == padding_idx, count, bags)

    rows = widened(
        without_negatives(lambda i: tp.take(weight, i, axis=0), indices, weight.shape[0])
    )
    if per_sample_weights is not None:
        rows = rows * widened(per_sample_weights)[:, None]
    sizes = scatter(zeros_beside(bags, (count + 1,)), bags, tp.ones_like(bags), 0, "sum")[:count]
    result, chosen = zeros_beside(rows, (count + 1, weight.shape[1])), sizes
    if mode == _MAX:
        result = scatter(scatter(result, bags, rows, 0), bags, rows, 0, "max")
        beaten = rows < tp.take(result, bags, axis=0)
        first = tp.full(result.shape, indices.size, dtype=tp.int64, device=weight.device)
        first = scatter(first, bags, tp.where(beaten, indices.size, places[:, None]), 0, "min")
        chosen = _of_bags(indices, first[:count])
    else:
        result = scatter(result, bags, rows, 0, "sum")
    result = result[:count]
    if mode == _MEAN:
        result = result / cast(tp.maximum(sizes, 1), result.dtype)[:, None]
    return cast(result, weight.dtype), *(cast(x, indices.dtype) for x in (bags, sizes, chosen))


@row("_embedding_bag_dense_backward")
def _dense_backward(
    grad: Tensor,
    indices: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    terms = widened(grad)
    if mode == _MAX:
        zeros = zeros_beside(terms, (num_weights, grad.shape[1]))
        terms = tp.where(bag_size[:, None] > 0, terms, 0)
        return cast(scatter_elements(zeros, maximum_indices, terms, 0, "sum"), grad.dtype)
    if mode == _MEAN:
        terms = terms / cast(tp.maximum(bag_size, 1), terms.dtype)[:, None]
    terms = _of_bags(terms, offset2bag)
    if per_sample_weights is not None:
        terms = terms * widened(per_sample_weights)[:, None]
    result = _embedding_backward(terms, indices, num_weights, padding_idx, scale_grad_by_freq)
    return cast(result, grad.dtype)


@row("_embedding_bag_backward")
def _backward(
    grad: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    bag_size: Tensor,
    maximum_indices: Tensor,
    num_weights: int,
    scale_grad_by_freq: bool,
    mode: int,
    sparse: bool,
    per_sample_weights: Tensor | None,
    padding_idx: int = -1,
) -> Tensor:
    require(not sparse, "tensorplug has no sparse gradients; pass sparse=False")
    saved = (indices, offset2bag, bag_size, maximum_indices, num_weights, scale_grad_by_freq)
    return _dense_backward(grad, *saved, mode, per_sample_weights, padding_idx)


@row("_embedding_bag_per_sample_weights_backward")
def _sample_weights_backward(
    grad: Tensor,
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    offset2bag: Tensor,
    mode: int,
    padding_idx: int = -1,
) -> Tensor:
    return tp.vecdot(_of_bags(grad, offset2bag), tp.take(weight, indices, axis=0))
